"""Queues, resources and reservations on a real cluster of 4 CPUs."""

import json
import time
from pathlib import Path

import pytest

import rota
from tests.support.waiting import gated, lines, open_gate, pid_in, until


def process_state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def test_a_consumable_lets_only_so_many_run(cluster, configure):
    configure("""
        resources: {licence: {consumable: true, cluster: 2}}
        quotas: [{name: per-user, users: ["*"], each: true, limit: {cpus: 3}}]
    """)
    job = cluster.submit("--array", "1-3", "--resource", "licence=1", "--shell", gated("go"))
    assert job.record().tasks["running"] == 2
    assert (
        "needs licence=1; 0 of 2 free in the cluster" in cluster.rota("why", f"{job.id}.3").stdout
    )
    assert [(row["used"], row["value"]) for row in cluster.json("resources")] == [(2, 2)]
    assert "licence   cluster  -          2     2" in cluster.rota("resources").stdout
    assert cluster.rota("quotas").stdout.split()[-3:] == ["cpus", "2", "3"]
    open_gate("go")
    job.wait()
    *first, last = sorted(cluster.records(job), key=lambda record: record["started_at"])
    assert last["started_at"] >= min(record["ended_at"] for record in first)
    assert "status 0" in job.why()


def test_host_is_a_must_and_prefer_only_a_wish(cluster):
    (host,) = cluster.host_states()
    job = cluster.submit("--host", host, "--exclude-host", "x*", "--prefer", "hostname=x", "true")
    assert (job.wait().hosts, job.record().preferred) == ([host], {"hostname": "x"})
    for words in (["--exclude-host", host], ["--host", "x"], ["--resource", "hostname=x"]):
        assert cluster.rota("submit", *words, "true", status=1).stdout == ""


def test_a_higher_priority_starts_first(cluster):
    whole = ["--hold", "--cpus", 4, "--shell"]
    jobs = [cluster.submit("--priority", n, *whole, f"echo {n} >> order") for n in (-5, 0, 5)]
    cluster.rota("release", *(job.id for job in jobs))
    cluster.api.wait(jobs)
    assert lines("order") == ["5", "0", "-5"]


def test_a_subordinates_processes_really_stop_and_go_on(cluster, configure):
    configure("queues: {all.q: , urgent: {priority: 10, max_time: 1h, subordinates: [all.q]}}")
    low = cluster.submit("--cpus", 4, "--shell", "sleep 600 & echo $! > pid; wait")
    pid = pid_in("pid")
    urgent = cluster.submit("--queue", "urgent", "--shell", gated("go"))
    until(lambda: process_state(pid) == "T")
    assert 'gives way to the queue "urgent"' in cluster.rota("jobs").stdout
    open_gate("go")
    assert urgent.wait().time_limit == 3600
    until(lambda: process_state(pid) == "S")
    assert low.state == "running"


def test_a_short_job_backfills_and_a_long_one_is_told_how_to(cluster):
    cluster.submit("--cpus", 3, "--time", "2h30m", "--shell", gated("go"))
    wide = cluster.submit("--cpus", 4, "true")
    dry = json.loads(cluster.rota("submit", "--dry-run", "--json", "true").stdout)
    long = cluster.submit("true")
    assert cluster.submit("--time", "1m", "true").wait().state == "succeeded"

    why = cluster.json("why", long.id)
    assert [each["code"] for each in why["reasons"]] == [each["code"] for each in dry["reasons"]]
    assert why["suggestion"] == "with --time 2h"
    assert wide.explain()["expected_start"] == pytest.approx(time.time() + 9060, abs=60)
    assert f"could delay job {wide.id}" in cluster.rota("jobs").stdout
    assert [row["job"] for row in cluster.json("reservations")] == [wide.id, long.id]
    assert any(
        cycle["backfilled"] and cycle["seconds"]["commit"] for cycle in cluster.json("cycles")
    )
    assert "BACKFILLED" in cluster.rota("cycles").stdout
    open_gate("go")
    assert wide.wait().ended_at <= long.wait().started_at


def test_an_advance_reservation_keeps_its_room_and_ends_its_jobs(cluster):
    key = cluster.rota(
        "reserve", "--at", "+2s", "--time", "1h", "--cpus", 4, "--name", "demo"
    ).stdout.strip()
    try:
        (reservation,) = cluster.api.reservations()
        outside = cluster.submit("true")
        inside = cluster.submit("--reservation", key, "--shell", "echo $$ > pid; sleep 600")
        pid_in("pid")
        assert inside.record().started_at >= reservation["start"]
        assert outside.state == "pending"
        assert "demo" in cluster.rota("reservations").stdout
        with pytest.raises(rota.Refused, match="earliest start"):
            cluster.api.reserve(time="1m")
    finally:
        cluster.rota("reserve", "--cancel", key)
    assert (inside.wait().reason, outside.wait().state) == ("reservation_ended", "succeeded")


def test_operators_close_queues_and_hosts_with_a_reason(cluster):
    (host,) = cluster.host_states()
    for close, reopen in (
        (["drain", host], ["drain", host, "--undo"]),
        (["queues", "disable", f"all.q@{host}"], ["queues", "enable", "all.q"]),
    ):
        cluster.rota(*close, "--reason", "bad disk")
        try:
            job = cluster.submit("true")
            for view in (["queues"], ["queues", "--hosts"], ["jobs"], ["why", job.id]):
                assert "bad disk" in cluster.rota(*view).stdout
        finally:
            cluster.rota(*reopen)
        assert job.wait().state == "succeeded"


def test_a_parallel_job_has_its_host_file_and_a_prolog_and_epilog_run_round_it(cluster, configure):
    configure(f"""
        queues: {{all.q: {{prolog: echo before $ROTA_QUEUE, epilog: echo after $ROTA_EXIT_CODE}}}}
        scheduler: {{record: {Path("record").resolve()}}}
    """)
    line = "cat $ROTA_HOST_FILE; echo $ROTA_SLOTS $ROTA_PE; exit 3"
    job = cluster.api.submit(line, pe="mpi", slots="2-")
    record = job.wait()
    assert job.logs().splitlines() == [
        "before all.q",
        f"{record.hosts[0]} slots=4",
        "4 mpi",
        "after 3",
    ]
    assert "mpi, 2- slots" in cluster.rota("show", job.id).stdout
    assert [json.loads(line)["kind"] for line in lines("record")] == ["starting"]
