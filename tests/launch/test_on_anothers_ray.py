import os
import signal
import textwrap
from itertools import accumulate
from pathlib import Path

import pytest

from tests.support.cluster import LiveCluster
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

FREE = (
    "import time; time.sleep(0.3); r = ray.available_resources(); print(r.get('CPU'), r.get('GPU'))"
)
# It notes when it held how many CPUs and which GPUs, and who it was.
HOLD = 'a=$(date +%s.%N); sleep 0.3; echo "$0 $a $(date +%s.%N) $1 $CUDA_VISIBLE_DEVICES" >> held'


def attach(ray, cluster, config="ray: {idle_timeout: 1s}", options=()):
    Path("rota.yaml").write_text(config)
    cluster.rota("start", "--address", ray.address, "--config", "rota.yaml", *options)


def holders(ray):
    names = ray.ask("print(*(each['name'] for each in ray.util.list_named_actors(True)))").split()
    return sorted(name for name in names if name.startswith("rota-lease:"))


def most_at_once(spans):
    changes = sorted([(a, n) for a, _, n in spans] + [(b, -n) for _, b, n in spans])
    return max(accumulate(change for _, change in changes))


def test_nothing_is_held_twice_and_ray_gets_it_all_back(plain_ray, own_cluster):
    plain_ray.start("--num-cpus=4", "--num-gpus=2")
    attach(plain_ray, own_cluster)
    assert plain_ray.ask(FREE) == "4.0 2.0"
    assert own_cluster.api.submit("true", gpus=1, now=True).wait().state == "succeeded"

    work = plain_ray.driver(f"""
        import os, subprocess, time
        @ray.remote(max_calls=0)
        def hold(has_gpu):
            env = os.environ | {{"CUDA_VISIBLE_DEVICES": ",".join(map(str, ray.get_gpu_ids()))}}
            subprocess.run(["sh", "-c", {HOLD!r}, "ray", "1"], env=env, cwd={str(Path.cwd())!r})
        while not os.path.exists("enough"):
            ray.wait([hold.options(num_gpus=n % 2).remote(n % 2) for n in range(4)], num_returns=4)
            time.sleep(0.3)  # so that rota gets more than its guarantee too
    """)
    until(lambda: lines("held"))
    for _ in range(3):
        jobs = [
            own_cluster.api.submit(
                ["sh", "-c", HOLD, "rota", cpus], array="1-3", cpus=cpus, gpus=gpus
            )
            for cpus, gpus in ((1, 1), (2, 0))
        ]
        own_cluster.api.wait(jobs, timeout=120)
        seen = len(lines("held"))
        until(lambda seen=seen: len(lines("held")) > seen + 8)
    Path("enough").touch()
    work.communicate()

    held = [line.split() for line in lines("held")]
    assert most_at_once([(float(a), float(b), int(n)) for _, a, b, n, *_ in held]) == 4
    for device in "01":
        assert most_at_once([(float(e[1]), float(e[2]), 1) for e in held if e[4:] == [device]]) == 1
    assert {each[0] for each in held if each[4:]} == {"ray", "rota"}
    until(lambda: plain_ray.ask(FREE) == "4.0 2.0")


def test_a_job_waits_for_ray_and_its_lease_outlasts_restarts_but_not_a_stop(plain_ray, own_cluster):
    plain_ray.start("--num-cpus=2", "--num-gpus=2", "--labels=zone=a", '--resources={"TPU": 1}')
    attach(plain_ray, own_cluster)
    holder = plain_ray.driver("""
        import os, time
        ray.get(ray.util.placement_group([{"CPU": 2, "GPU": 1}]).ready())
        open("holding", "w").close()
        while not os.path.exists("yield"):
            time.sleep(0.05)
    """)
    until(Path("holding").exists)
    job = own_cluster.api.submit(gated("a"), gpus=1, resource={"zone": "a", "TPU": 1})
    until(lambda: "waits for Ray to free 1 CPU" in job.why())
    Path("yield").touch()
    holder.communicate()
    pid = pid_in("a.started")
    assert plain_ray.ask(FREE) == "1.0 1.0"

    own_cluster.kill("scheduler")
    until(
        lambda: [(h["cpus_leased"], h["gpus_leased"]) for h in own_cluster.api.hosts()] == [(1, 1)]
    )
    assert plain_ray.ask(FREE) == "1.0 1.0"

    other = LiveCluster(Path("other").resolve())
    other.env = own_cluster.env | other.env
    assert (
        "rota already runs on this Ray"
        in other.rota("start", "--address", plain_ray.address, status=1).stderr
    )

    own_cluster.rota("stop")
    assert plain_ray.ask(FREE) == "2.0 2.0"
    assert plain_ray.ask("print(ray.util.list_named_actors(all_namespaces=True))") == "[]"
    assert "start it with `rota start`" in own_cluster.rota("jobs", status=1).stderr

    attach(plain_ray, own_cluster)
    plain_ray.kill()
    plain_ray.start("--num-cpus=2", "--num-gpus=2")
    until(lambda: plain_ray.ask(FREE) == "1.0 1.0", timeout=120)
    assert is_alive(pid)
    open_gate("a")
    assert job.wait().state == "succeeded"

    # A scheduler that cannot open its store gives everything back too.
    own_cluster.api.submit(gated("b"), gpus=1)
    pid_in("b.started")
    (scheduler,) = until(lambda: own_cluster.pids("scheduler"))
    os.kill(scheduler, signal.SIGSTOP)  # Otherwise it could miss its store and exit by itself.
    Path(own_cluster.home.store).rename("moved.db")
    os.kill(scheduler, signal.SIGKILL)
    until(Path(f"{own_cluster.home.store}.fault").exists)
    own_cluster.rota("stop")
    open_gate("b")
    assert plain_ray.ask(FREE) == "2.0 2.0"
    assert plain_ray.ask("print(ray.util.list_named_actors(all_namespaces=True))") == "[]"


def test_jobs_run_under_an_endless_backlog_of_ray_tasks(plain_ray, own_cluster):
    plain_ray.start("--num-cpus=3", "--num-gpus=1")
    plain_ray.start_endless_backlog(seconds_each=0.3)

    def ray_gets_to_run(kind):
        done = len(lines(kind))
        until(lambda: len(lines(kind)) > done + 3)

    def leased():
        return [(host["cpus_leased"], host["gpus_leased"]) for host in own_cluster.api.hosts()]

    ray_gets_to_run("cpu"), ray_gets_to_run("gpu")
    attach(plain_ray, own_cluster)

    # An array gets the guaranteed half, and Ray keeps the rest.
    array = own_cluster.api.submit(gated("array"), array="1-5")
    until(lambda: len(lines("array.started")) == 2, timeout=120)
    assert "Ray has 1 CPU; rota has 2 CPUs, and is guaranteed 2 CPUs" in array.why()
    assert "guaranteed 2 of 3 CPUs and 1 of 1 GPU" in own_cluster.rota("status").stdout
    ray_gets_to_run("cpu")

    # The next scheduler keeps the same holders, even a silent one, and replaces one that dies.
    first = holders(plain_ray)
    ask_pid = f"ray.get_actor({first[1]!r}, 'rota').__ray_call__.remote(lambda _: os.getpid())"
    os.kill(silent := int(plain_ray.ask(f"import os; print(ray.get({ask_pid}))")), signal.SIGSTOP)
    own_cluster.kill("scheduler")
    until(lambda: leased() == [(2, 0)])
    os.kill(silent, signal.SIGCONT)
    assert (len(first), holders(plain_ray)) == (2, first)
    plain_ray.ask(f"ray.kill(ray.get_actor({first[0]!r}, 'rota'))")
    until(lambda: len(now := holders(plain_ray)) == 2 and now != first and leased() == [(2, 0)])
    open_gate("array")
    assert array.wait().state == "succeeded"

    # A job that is larger than the guarantee runs too, and then Ray gets everything back.
    whole = own_cluster.api.submit(["sh", "-c", "echo $CUDA_VISIBLE_DEVICES"], cpus=3, gpus=1)
    assert (whole.wait(timeout=120).state, whole.logs()) == ("succeeded", "0\n")
    until(lambda: leased() == [(0, 0)])
    ray_gets_to_run("cpu"), ray_gets_to_run("gpu")

    # A whole node is obtained too. A guarantee that is not lent is held with no job.
    for settings, lease in (
        ("leases: whole", (3, 1)),
        ("guarantee: {cpus: 1, gpus: 0}, lend_idle: false", (1, 0)),
    ):
        Path("rota.yaml").write_text(f"ray: {{idle_timeout: 1s, {settings}}}")
        own_cluster.apply_config("rota.yaml")
        until(lambda lease=lease: leased() == [lease], timeout=120)
    own_cluster.rota("stop")
    assert holders(plain_ray) == []
    ray_gets_to_run("cpu")


def test_a_backlog_adds_nodes_and_an_empty_queue_removes_them(plain_ray, own_cluster):
    provider = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    Path("ray.yaml").write_text(
        textwrap.dedent(f"""
            cluster_name: fake
            max_workers: 3
            idle_timeout_minutes: 0.05
            provider:
              type: external
              module: {provider}
              gcs_address: {plain_ray.address}
              launch_multiple: true
              head_node_id: {"f" * 51}00000
              use_node_id_as_ip: true
              disable_node_updaters: true
              disable_launch_config_check: true
            head_node_type: ray.head.default
            available_node_types:
              ray.head.default: {{resources: {{CPU: 0}}, node_config: {{}}, max_workers: 0}}
              small:
                resources: {{CPU: 2, object_store_memory: {100 << 20}}}
                node_config: {{}}
                min_workers: 0
                max_workers: 3
            auth: {{}}
            upscaling_speed: 1.0
            file_mounts: {{}}
            cluster_synced_files: []
            setup_commands: []
            head_setup_commands: []
            worker_setup_commands: []
            worker_start_ray_commands: []
        """)
    )
    plain_ray.start(
        "--num-cpus=0",
        f"--autoscaling-config={Path('ray.yaml').resolve()}",
        RAY_FAKE_CLUSTER="1",
        RAY_enable_autoscaler_v2="1",
        RAY_CLOUD_INSTANCE_ID=f"{'f' * 51}00000",
        RAY_NODE_TYPE_NAME="ray.head.default",
        AUTOSCALER_UPDATE_INTERVAL_S="1",
    )
    quota = "quotas: [{name: all, limit: {cpus: 4}}]"
    attach(plain_ray, own_cluster, f"ray: {{idle_timeout: 1s}}\n{quota}")
    workers = "print(sum(node['Alive'] for node in ray.nodes()) - 1)"
    assert (own_cluster.json("status")["healthy"], own_cluster.api.hosts()) == (True, [])
    assert "Ray could add" in own_cluster.rota("submit", "--cpus", 3, "true", status=1).stderr

    lasting = own_cluster.api.submit(gated("lasting"), cpus=2)
    backlog = own_cluster.api.submit(gated("a"), array="1-8")
    until(lambda: len(lines("a.started")) == 2 and lines("lasting.started"), timeout=180)
    assert plain_ray.ask(workers) == "2"

    open_gate("a")
    assert backlog.wait().state == "succeeded"
    until(lambda: plain_ray.ask(workers) == "1", timeout=120)
    open_gate("lasting")
    assert lasting.wait().state == "succeeded"
    until(lambda: plain_ray.ask(workers) == "0", timeout=120)
    assert own_cluster.api.hosts() == []


def test_a_node_that_was_let_go_but_is_still_there_is_used_again(plain_ray, own_cluster):
    plain_ray.start("--num-cpus=0")
    plain_ray.add_node("spare", cpus=2)
    Path("types.yaml").write_text("available_node_types: {pair: {resources: {CPU: 2}}}")
    attach(plain_ray, own_cluster, options=["--autoscaling-config", "types.yaml"])
    for _ in range(2):
        assert own_cluster.api.submit("true").wait(timeout=90).hosts == ["spare"]
        until(lambda: own_cluster.api.hosts() == [])
