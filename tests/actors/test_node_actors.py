"""Ray nodes that join and leave. The tests share one head, which has 2 CPUs."""

import json
import os
from pathlib import Path

import pytest

from rota.protocol.cluster_folder import this_host
from tests.launch.test_job_ray import contents, submit
from tests.support.cluster import ROTA, LiveCluster
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400), pytest.mark.xdist_group("nodes")]


def hosts_up(cluster):
    return {name for name, state in cluster.host_states().items() if state == "up"}


def configure(cluster, text):
    Path("rota.yaml").write_text(text)
    cluster.apply_config("rota.yaml")


@pytest.fixture(scope="module")
def _started_head(tmp_path_factory):
    cluster = LiveCluster(tmp_path_factory.mktemp("head") / "cluster")
    cluster.rota("start", "--cpus", 2)
    yield cluster
    cluster.close()


@pytest.fixture
def head(_started_head):
    """It has no other host that is up, though earlier tests have left some that are down."""
    until(lambda: hosts_up(_started_head) == {this_host()})
    configure(_started_head, "jobs: {kill_grace: 1s}")
    yield _started_head
    _started_head.remove_nodes()


@pytest.fixture
def app():
    Path("app").mkdir()
    Path("app/notes").write_text("before")
    return {"working_dir": "app"}


def test_jobs_spread_over_three_nodes_and_each_has_a_gateway(head):
    head.add_node("twin", cpus=2), head.add_node("twin", cpus=2)
    hosts = {this_host(), "twin", "twin-2"}
    until(lambda: hosts_up(head) == hosts)

    ask = f"{' '.join(ROTA)} show $ROTA_JOB_ID.$ROTA_TASK_ID | grep -E '^host +'$ROTA_HOST'$'"
    job = head.api.submit(gated("a", ask), array=range(3))
    until(lambda: len(lines("a.started")) == 3)
    head.kill("scheduler")
    open_gate("a")
    assert job.wait().state == "succeeded"
    assert {record["host"] for record in head.records(job)} == hosts

    head.api.submit(["sleep", "600"], cpus=2)  # the head, as the first of equals
    with head.api.executor() as pool:
        assert pool.submit(os.getenv, "ROTA_HOST").result() in hosts - {this_host()}


def test_a_node_that_goes_for_too_long_loses_its_job_and_can_come_back(head):
    node = head.add_node("worker", cpus=3)
    until(lambda: head.host_states().get("worker") == "up")
    configure(head, "scheduler: {host_grace: 1s}")
    job = head.api.submit(gated("a"), cpus=3)
    pid = pid_in("a.started")

    head.remove_node(node)
    assert (job.wait().reason, is_alive(pid)) == ("host_lost", True)
    assert head.host_states()["worker"] == "down"

    head.add_node("worker", cpus=3)
    assert head.api.submit("true", cpus=3).wait().hosts == ["worker"]
    assert (is_alive(pid), len(head.records(job))) == (False, 1)


def test_a_job_on_two_hosts_joins_them_all_and_keeps_the_files_of_each(head, app):
    head.add_node("other", 1)
    until(lambda: "other" in hosts_up(head))
    code = """
        ray.init(num_cpus=1)

        @ray.remote(num_cpus=1)
        class Writer:
            def write(self):
                open("host", "w").write(os.environ["ROTA_HOST"])

        writers = [Writer.remote() for _ in range(2)]
        ray.get([each.write.remote() for each in writers])
    """
    job = submit(head, code, runtime_env=app, hosts=2)
    record = job.wait()
    assert record.state == "succeeded", job.logs()
    assert "num_cpus=1, but it joins the job's Ray, with 2 CPUs" in job.logs()
    first, second = record.hosts
    assert contents(f"rota-{job.id}.files") == {"host": first}
    assert contents(f"rota-{job.id}.{second}.files") == {"host": second}


def test_a_preempted_node_warns_its_job_and_gives_it_to_another(head):
    head.add_node("spot", cpus=2)
    until(lambda: head.host_states().get("spot") == "up")
    script = 'trap "echo warned >> told" USR1; echo $ROTA_HOST >> told; '
    script += "while [ $ROTA_HOST = spot ]; do sleep 0.1; done"
    job = head.api.submit(script, retries=1, prefer={"hostname": "spot"})
    until(lambda: lines("told"))

    head.on_ray("""
        import time
        (node,) = (each["NodeID"] for each in ray.nodes() if each["NodeName"] == "spot")
        client = ray._private.worker.global_worker.gcs_client
        assert client.drain_node(node, 2, "preempted", int(time.time() + 12) * 1000)[0]
    """)
    assert job.wait(timeout=60).state == "succeeded"
    assert lines("told") == ["spot", "warned", this_host()]
    assert [each["reason"] for each in head.records(job)] == ["host_lost", None]


def test_a_node_with_another_rota_is_left_out_and_named(head, monkeypatch):
    Path("old/rota").mkdir(parents=True)
    Path("old/rota/__init__.py").write_text('__version__ = "0.0.1"')
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path("old").resolve()))
        head.add_node("stale", cpus=1)

    def problems():
        found = json.loads(head.rota("status", "--json").stdout)["problems"]
        return [each for each in found if "stale" in each]

    (problem,) = until(problems)
    assert "stale is left out: it has rota 0.0.1, and the head has" in problem
    assert "stale" not in head.host_states()
