import ipaddress
import os
import re
import resource
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import rota
from rota.protocol.cluster_folder import this_host
from rota.store.queries import cluster_state
from rota.store.reader import read_transaction
from tests.support.cluster import ROTA, LiveCluster, run_rota
from tests.support.waiting import gated, is_alive, pid_in, until


def processes_of(cluster):
    """All of a cluster's Ray, its keeper and its shepherds."""
    roots = [psutil.Process(cluster.pids(role)[0]) for role in ("supervisor", "keeper")]
    return [each for root in roots for each in (root, *root.children(recursive=True))]


def test_status_lists_every_role(cluster):
    status = until(lambda: cluster.pids("share_tree") and cluster.json("status"))
    roles = {process["role"] for process in status["processes"]}
    assert roles == {"scheduler", "share_tree", "host", "keeper", "gateway", "ray", "supervisor"}
    assert all(is_alive(process["pid"]) for process in status["processes"])
    assert {"ray_address", "dashboard_url", "metrics_url", "web_url"} <= status.keys()


def test_ray_listens_on_loopback_only(cluster):
    sockets = []
    for process in processes_of(cluster):
        with suppress(psutil.NoSuchProcess):  # Ray has some processes that end by themselves.
            sockets += process.net_connections()
    addresses = {
        each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"
    }
    assert addresses
    assert all(ipaddress.ip_address(address).is_loopback for address in addresses)


def test_a_local_cluster_runs_no_dashboard_and_says_how_to_get_one(cluster):
    assert cluster.api.status()["dashboard_url"] is None
    assert "rota start --dashboard" in cluster.rota("status").stdout
    assert not [each for each in processes_of(cluster) if "dashboard" in each.name().lower()]


@pytest.mark.slow
def test_a_plain_ray_program_has_its_runtime_environment_without_the_dashboard(cluster):
    cluster.on_ray("""
        import os
        read = ray.remote(num_cpus=0, runtime_env={"env_vars": {"COLOUR": "red"}})
        assert ray.get(read(lambda: os.environ["COLOUR"]).remote(), timeout=120) == "red"
    """)


def test_jobs_are_not_niced(cluster):
    job = cluster.api.submit("nice > niceness")
    assert job.wait().state == "succeeded"
    assert int(Path("niceness").read_text()) <= max(os.nice(0), 0)


def test_a_second_start_changes_nothing_and_says_so(cluster):
    assert "running already" in cluster.rota("start").stderr
    assert "options were not used" in cluster.rota("start", "--cpus", 9, status=1).stderr


@pytest.fixture(scope="module")
def started_at_once(tmp_path_factory):
    """A cluster that four commands started at the same time, with what each of them said."""
    cluster = LiveCluster(tmp_path_factory.mktemp("at-once") / "cluster")
    starts = [cluster.popen("start", stderr=subprocess.PIPE) for _ in range(4)]
    yield cluster, [(start.communicate()[1], start.returncode) for start in starts]
    cluster.close()


@pytest.mark.slow
@pytest.mark.xdist_group("launch")  # with the next test
def test_many_starts_at_once_give_one_cluster(started_at_once):
    cluster, answers = started_at_once
    assert [status for _, status in answers] == [0] * 4
    assert sum("running already" in told for told, _ in answers) == 3
    commands = (each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"]))
    wanted = ["rota.launch.supervisor", cluster.home.path]
    assert sum(command[-2:] == wanted for command in commands) == 1


@pytest.mark.slow
def test_stop_kill_ends_all_of_its_own_and_nothing_of_another_ray(cluster, started_at_once):
    own_cluster, _ = started_at_once
    running = own_cluster.api.submit(gated("a"))
    pid_in("a.started")
    ours, theirs = processes_of(own_cluster), cluster.pids("ray")
    runtime = Path(own_cluster.home.runtime_link(this_host())).readlink()

    own_cluster.rota("stop", "--kill")
    until(lambda: not any(is_alive(process.pid) for process in ours))
    assert not runtime.exists()
    assert [record["state"] for record in own_cluster.records(running)] == ["cancelled"]
    assert all(map(is_alive, theirs))
    assert cluster.api.submit("true").wait().state == "succeeded"


@pytest.mark.slow
def test_the_personal_cluster_starts_unasked_and_dies_whole(tmp_path):
    env = {"XDG_STATE_HOME": str(tmp_path)}
    personal = LiveCluster(tmp_path / "rota" / this_host())
    try:
        done = run_rota("run", "echo", "hello", env=env)
        assert (done.stdout, "starting your personal cluster" in done.stderr) == ("hello\n", True)
        everything = processes_of(personal)
        personal.kill("supervisor")
        until(lambda: not any(is_alive(process.pid) for process in everything))
        assert "is not running" in run_rota("jobs", env=env, status=1).stderr
    finally:
        personal.close()


@pytest.mark.slow
def test_ray_may_open_more_files_than_the_shell_that_started_it(own_cluster):
    start = ["prlimit", "--nofile=1024:4000", *ROTA, "start"]
    subprocess.run(start, env=os.environ | own_cluster.env, check=True)
    daemons = [*own_cluster.pids("ray"), *own_cluster.pids("scheduler")]
    assert {resource.prlimit(pid, resource.RLIMIT_NOFILE) for pid in daemons} == {(4000, 4000)}


def test_a_damaged_store_is_reported_by_start(own_cluster):
    os.mkdir(own_cluster.home.path)
    Path(own_cluster.home.store).write_text("not a database" * 100)
    assert "cannot open the store" in own_cluster.rota("start", status=1).stderr


@pytest.mark.timeout(400)
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_cluster_makes_no_outward_connection(own_cluster, tmp_path):
    rota = " ".join(ROTA)
    driver = f"{sys.executable} -c 'import ray, time; ray.init(); time.sleep(10)'"
    work = f"{rota} start && {rota} run --ray {driver} && touch ran; {rota} stop --kill"
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto", "-o", "trace"]
    environment = os.environ | own_cluster.env | {"HOME": str(tmp_path)}
    subprocess.run([*trace, "sh", "-c", work], env=environment, check=True)

    assert Path("ran").exists()
    calls = Path("trace").read_text(errors="replace")
    found = re.findall(r'sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', calls)
    assert len(found) > 10
    assert {address.removeprefix("::ffff:") for _, address in found} <= {"127.0.0.1", "::1"}
    assert "53" not in {port for port, _ in found}


@pytest.mark.slow
@pytest.mark.xdist_group("restarts")  # whose cluster no other test disposes of
def test_stop_kill_on_a_stopped_cluster_starts_nothing(disposable_cluster):
    cluster = disposable_cluster
    running, queued = cluster.api.submit(gated("a"), cpus=4), cluster.api.submit("true")
    pid = pid_in("a.started")
    cluster.rota("stop")
    cluster.rota("stop", "--kill")
    assert not is_alive(pid)
    assert [len(cluster.records(job)) for job in (running, queued)] == [1, 0]


@pytest.mark.timeout(400)
@pytest.mark.slow
def test_a_cluster_that_started_unasked_stops_when_idle_and_any_call_wakes_it(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    cluster = rota.connect()
    home = cluster.gateway.home
    try:
        held = cluster.submit("echo hello", hold=True)
        Path("rota.yaml").write_text("scheduler: {idle_stop: 1s}")
        run_rota("config", "apply")
        first = cluster.status()["processes"]
        with read_transaction(home.store) as database:
            assert cluster_state.idle_since(database) is None

        held.release()
        until(lambda: not home.is_running)
        assert "was idle and has stopped" in run_rota("status", status=1).stderr
        until(lambda: not any(is_alive(each["pid"]) for each in first))
        assert held.logs() == "hello\n"

        run_rota("start")
        assert "is_unasked" not in home.plan
    finally:
        run_rota("stop", "--kill", status=None)
    assert "is not running" in run_rota("jobs", status=1).stderr
