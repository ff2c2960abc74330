from pathlib import Path

import pytest
import yaml

from rota.capacity.autoscaler import read_config
from tests.support.machines import PROJECT
from tests.support.waiting import until

TOKEN = ".rota-token"
MARKERS = ("marker-in-script", "marker-in-environment", "marker-in-input", "MARKER-IN-OUTPUT")
MARKED_SCRIPT = """#!/bin/sh
echo marker-in-script $WORD $(cat input) $(echo marker-in-output | tr a-z A-Z)
env | grep ^RAY_ || true
"""


@pytest.mark.parametrize("path", ["cluster.yaml", "examples/deploy/aws.yaml"])
def test_the_launchers_configs_pass_rays_own_validation(path):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((PROJECT / path).read_text()))
    validate_config(config)
    assert "start-worker" in config["worker_start_ray_commands"][0]


def test_the_aws_example_leaves_no_choice_of_image_to_ray():
    config = yaml.safe_load((PROJECT / "examples/deploy/aws.yaml").read_text())
    images = {each["node_config"]["ImageId"] for each in config["available_node_types"].values()}
    assert len(images) == 1


def test_node_types_are_read_from_the_examples():
    types = read_config(str(PROJECT / "examples/deploy/aws.yaml")).types
    assert [(each.name, each.cpus, each.gpus, each.max_workers) for each in types] == [
        ("cpu", 16, 0, 16),
        ("gpu", 4, 1, 4),
    ]
    kuberay = next(yaml.safe_load_all((PROJECT / "examples/deploy/kuberay.yaml").read_text()))
    Path("types.yaml").write_text(kuberay["data"]["types.yaml"])
    assert [(each.cpus, each.memory) for each in read_config("types.yaml").types] == [(4, 8 << 30)]


@pytest.mark.parametrize(
    ("words", "status", "told"),
    [
        ("--head --join a", 2, "only one of"),
        ("--submit-only", 2, "needs --head or --join"),
        ("--address auto --cpus 2", 2, "--cpus cannot go with --address"),
        ("--join 127.0.0.1:x", 2, "neither HOST nor HOST:PORT"),
        ("--head --ip 192.0.2.1", 2, "this machine has no address 192.0.2.1"),
        ("--join 127.0.0.1:9", 1, "needs the cluster's token"),
        ("--address 127.0.0.1:9", 1, "no Ray answers at 127.0.0.1:9"),
    ],
)
def test_a_start_that_cannot_work_says_why(own_cluster, words, status, told):
    assert told in own_cluster.rota("start", *words.split(), status=status).stderr


def states(machine):
    return {host["name"]: host["state"] for host in machine.json("rota hosts")}


@pytest.mark.slow
@pytest.mark.timeout(500)
def test_three_machines_make_one_cluster_which_outlasts_its_head_and_the_network(network):
    head, second, third = machines = [network.add_machine() for _ in range(3)]
    head.run(f"{PROJECT}/scripts/start-head --cpus 1")
    join = f"{PROJECT}/scripts/start-worker node1"
    second.write(TOKEN, "wrong")
    assert "does not take this machine's token" in second.run(join, status=1)
    token = head.run(f"cat {TOKEN}")
    second.write(TOKEN, token)
    third.write(TOKEN, f"\ufeff{token}\r\n\r\n")

    with network.capturing(third) as link:
        joins = [machine.popen(f"{join} --cpus 1") for machine in (second, third)]
        assert ["has joined node1" in each.communicate()[1] for each in joins] == [True, True]
        second.write("job.sh", MARKED_SCRIPT)
        second.write("input", "marker-in-input")
        options = "--host node3 --env WORD=marker-in-environment --stage-in input"
        assert tuple(second.run(f"rota run {options} job.sh").split()) == MARKERS
        driver = "import ray; ray.init(); print(len(ray.nodes()))"
        assert third.run(f'eval "$(rota ray-env)"; python -c "{driver}"') == "3"
    rays_token = head.run('eval "$(rota ray-env)"; cat "$RAY_AUTH_TOKEN_PATH"')
    assert (link.shows([*MARKERS, token, rays_token]), link.openings()) == ([], {"TLS"})

    # No folder is shared, so output can come only through the gateways.
    gated = "hostname; rota jobs > /dev/null && until [ -e go ]; do sleep 0.1; done; echo done"
    job = second.run(f"cd /srv/work && rota submit --array 1-3 --shell '{gated}'")
    until(lambda: sorted(second.run(f"rota logs {job}").split()) == ["node1", "node2", "node3"])
    (far,) = (n for n in "123" if second.json(f"rota show {job}.{n}")["hosts"] == ["node3"])
    following = second.popen(f"rota logs -f {job}.{far}")
    assert following.stdout.readline() == "node3\n"
    third.run("touch /srv/work/go")
    assert following.communicate()[0] == "done\n"

    head.run("rota stop")
    head.run(f"{PROJECT}/scripts/start-head --cpus 1")
    network.on_switch("ip link set port3 down")
    until(lambda: states(head) == {"node1": "up", "node2": "up", "node3": "down"}, timeout=150)
    network.on_switch("ip link set port3 up")
    until(lambda: set(states(head).values()) == {"up"}, timeout=150)
    for machine in machines:
        machine.run("touch /srv/work/go")
    third.run(f"rota wait {job}")

    assert "has left the cluster" in third.run("rota stop 2>&1")
    assert "start it with `rota start`" in third.run("rota run true", status=1)
    third.run("echo wrong > wrong; rota start --join node1 --token-file wrong", status=1)
    third.run("rota start --join node1 --submit-only")
    assert "with another token" in third.run("rota start --join node1 --token-file wrong", status=1)
    program = "import rota; job = rota.connect().submit(['hostname'], host='node2'); "
    program += "job.wait(); print(job.logs())"
    assert third.run(f'cd /srv/work && python -c "{program}"') == "node2"
    assert states(third) == {"node1": "up", "node2": "up", "node3": "down"}

    third.run("rota stop")
    plain = "ray start --address=node1:6379 --node-ip-address=10.77.0.3 --num-cpus=1"
    third.run(f'eval "$(rota ray-env --token-file {TOKEN})"; {plain} > ray.log 2>&1')
    until(lambda: states(head)["node3"] == "up", timeout=150)
    assert head.run("cd /srv/work && rota run --host node3 hostname") == "node3"


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_retry_never_overlaps_the_attempt_on_a_host_that_is_cut_off(network):
    head, second = network.add_machine(), network.add_machine()
    head.write("rota.yaml", "{scheduler: {host_grace: 5s}, jobs: {kill_grace: 1s}}")
    head.run(f"{PROJECT}/scripts/start-head --cpus 1 --config rota.yaml")
    second.write(TOKEN, head.run(f"cat {TOKEN}"))
    second.run(f"{PROJECT}/scripts/start-worker node1 --cpus 1")
    head.run("rota drain node1")
    ticking = "trap : TERM; while :; do date +%s.%N >>ticks; sleep 0.1; done"
    job = head.run(f"cd /srv/work && rota submit --retries 1 --shell '{ticking}'")

    def ticks(machine):
        return [float(each) for each in machine.run("cat /srv/work/ticks || true").split()]

    until(lambda: ticks(second))
    head.run("rota drain --undo node1")
    network.cut(second)
    until(lambda: len(ticks(head)) > 10, timeout=200, pause=0.5)
    assert max(ticks(second)) < min(ticks(head))
    network.mend(second)
    head.run(f"rota cancel {job}")


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_on_a_plain_ray_commands_work_on_every_node(network):
    head, worker = network.add_machine(), network.add_machine()
    for machine, role in (
        (head, "--head --include-dashboard=false"),
        (worker, "--address=node1:6379"),
    ):
        machine.write(".ray/auth_token", "secret")
        start = (
            f"ray start {role} --node-ip-address={machine.ip} --num-cpus=1 --disable-usage-stats"
        )
        machine.run(f"{start} --temp-dir=/srv/ray > ray.log 2>&1")
    head.run("rota start --address auto")
    until(lambda: states(head) == {"node1": "up", "node2": "up"})

    assert worker.run("cd /srv/work && rota run --host node1 hostname") == "node1"
    assert "started and stopped on node1" in worker.run("rota start", status=1)
    head.run("rota stop")
    assert "has left this Ray node" in worker.run("rota submit true", status=1)
