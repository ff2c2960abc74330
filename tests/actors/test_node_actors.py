import os
from pathlib import Path

import pytest

from rota.protocol.cluster_folder import this_host
from tests.support.cluster import ROTA
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until


@pytest.mark.slow
def test_jobs_spread_over_three_nodes_and_each_has_a_gateway(own_cluster):
    own_cluster.rota("start", "--cpus", 2)
    own_cluster.add_node("twin", cpus=2), own_cluster.add_node("twin", cpus=2)
    hosts = {this_host(), "twin", "twin-2"}
    until(lambda: own_cluster.host_states() == dict.fromkeys(hosts, "up"))

    ask = f"{' '.join(ROTA)} show $ROTA_JOB_ID.$ROTA_TASK_ID | grep -E '^host +'$ROTA_HOST'$'"
    job = own_cluster.api.submit(gated("a", ask), array=range(3))
    until(lambda: len(lines("a.started")) == 3)
    own_cluster.kill("scheduler")
    open_gate("a")
    assert job.wait().state == "succeeded"
    assert {record["host"] for record in own_cluster.records(job)} == hosts

    own_cluster.api.submit(["sleep", "600"], cpus=2)  # the head, as the first of equals
    with own_cluster.api.executor() as pool:
        assert pool.submit(os.getenv, "ROTA_HOST").result() in hosts - {this_host()}


@pytest.mark.slow
def test_a_node_that_goes_for_too_long_loses_its_job_and_can_come_back(own_cluster):
    Path("rota.yaml").write_text("scheduler: {host_grace: 1s}")
    own_cluster.rota("start", "--cpus", 1)
    node = own_cluster.add_node("worker", cpus=2)
    until(lambda: own_cluster.host_states().get("worker") == "up")
    own_cluster.rota("config", "apply")
    job = own_cluster.api.submit(gated("a"), cpus=2)
    pid = pid_in("a.started")

    own_cluster.remove_node(node)
    assert (job.wait().reason, is_alive(pid)) == ("host_lost", True)
    assert own_cluster.host_states()["worker"] == "down"

    own_cluster.add_node("worker", cpus=2)
    assert own_cluster.api.submit("true", cpus=2).wait().hosts == ["worker"]
    assert (is_alive(pid), len(own_cluster.records(job))) == (False, 1)


@pytest.mark.slow
def test_actors_that_ray_has_given_up_are_created_again(own_cluster):
    own_cluster.rota("start", "--cpus", 1)
    job = own_cluster.api.submit(gated("a"))
    pid_in("a.started")
    own_cluster.on_ray("""
        for actor in ray.util.list_named_actors(all_namespaces=True):
            if actor["name"].startswith(("host:", "gateway:")):
                ray.kill(ray.get_actor(**actor), no_restart=True)
    """)
    open_gate("a")
    assert (job.wait(120).state, len(own_cluster.records(job))) == ("succeeded", 1)
