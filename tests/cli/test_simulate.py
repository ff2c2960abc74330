import csv
import json
import time
from pathlib import Path

import pytest

from tests.support.cluster import run_rota

# When each comes, how long it runs, its CPUs and its limit. Whatever bears on another's start is
# at least a unit away from it, so the little delays of a real cluster cannot change the order.
LOG = [
    (0, 6, 3, 9),
    (1, 2, 4, 4),
    (2, 1, 1, 20),
    (3, 1, 1, 4),
    (4, 3, 2, 5),
    (5, 2, 1, 3),
    (8, 1, 2, 9),
]
UNIT = 0.6


def write_log():
    rest = "-1 -1 -1 -1 -1"
    lines = (
        f"{number} {submit} -1 {run} {cpus} -1 -1 {cpus} {limit} -1 1 {number % 2} 1 {rest}\n"
        for number, (submit, run, cpus, limit) in enumerate(LOG, 1)
    )
    Path("log.swf").write_text("; MaxProcs: 4\n" + "".join(lines))


@pytest.mark.slow
def test_policies_and_configs_stand_side_by_side_with_no_cluster():
    Path("mine.yaml").write_text("preset: easy\nbackfill: {reservations: 3}\n")
    policies = ["--policy", "easy", "--policy", "predictive", "--config", "mine.yaml"]
    easy, predictive, _ = json.loads(run_rota("simulate", "--example", *policies, "--json").stdout)
    assert predictive["mean_bounded_slowdown"] < 0.8 * easy["mean_bounded_slowdown"]

    write_log()
    done = run_rota("simulate", "log.swf", *policies, "--by", "user", "--cpus", 3)
    assert "6 jobs on 3 CPUs; dropped 1 record (1 wider than the machine)" in done.stderr
    assert done.stdout.count("mine.yaml") == 3
    assert (
        'did you mean "easy"'
        in run_rota("simulate", "log.swf", "--policy", "eazy", status=2).stderr
    )


@pytest.mark.slow
def test_a_real_cluster_starts_a_log_in_the_simulators_order(cluster, configure):
    write_log()
    run_rota("simulate", "log.swf", "--policy", "easy", "--schedule", "schedule.csv")
    rows = list(csv.DictReader(Path("schedule.csv").read_text().splitlines()))
    expected = [row["job"] for row in sorted(rows, key=lambda row: float(row["start"]))]
    assert expected != sorted(expected)

    configure("{preset: easy, scheduler: {look_ahead: 0s}}")
    began = time.time() + 1.5
    jobs = [
        cluster.api.submit(
            ["sleep", run * UNIT],
            name=str(number),
            at=began + submit * UNIT,
            cpus=cpus,
            time=limit * UNIT,
        )
        for number, (submit, run, cpus, limit) in enumerate(LOG, 1)
    ]
    records = cluster.api.wait(jobs)
    assert [
        each.name
        for each in sorted(
            records, key=lambda each: (round(each.started_at - began, 1), int(each.id))
        )
    ] == expected

    # The same jobs come back from the cluster's history, and by way of an exported log.
    period = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(began))
    replayed = cluster.json("simulate", "--history", period)
    assert replayed["jobs"] == len(LOG)
    Path("hosts.csv").write_text("host,cpus\nlarge,64\n")
    cluster.rota("simulate", "--history", period, "--hosts", "hosts.csv", "--schedule", "new.csv")
    rows = list(csv.DictReader(Path("new.csv").read_text().splitlines()))
    assert [(row["host"], row["start"]) for row in rows] == [("large", r["submit"]) for r in rows]
    assert len(rows) == len(LOG)
    Path("history.swf").write_text(cluster.rota("usage", "--swf").stdout)
    exported = json.loads(run_rota("simulate", "history.swf", "--json").stdout)
    assert (exported["jobs"], exported["cpus"]) == (len(cluster.api.history()), 4)


def test_it_says_what_it_cannot_replay_and_how_many_jobs_a_config_leaves_out():
    write_log()
    Path("site.yaml").write_text("queues: {all.q: {slots: 3}}\nshares: {tree: {physics: }}\n")
    done = run_rota("simulate", "log.swf", "--config", "site.yaml")
    assert "changes the meaning of a queue's slots" in done.stderr
    assert "no jobs of physics" in done.stderr
    titles, row = done.stdout.splitlines()
    assert (titles[-8:], row.split()[-1]) == ("LEFT OUT", "1")
    told = run_rota("simulate", "log.swf", "--schedule", "./log.swf", status=2).stderr
    assert "would overwrite the log" in told


@pytest.mark.parametrize(
    ("queue", "ends", "cut_short"),
    [("", [60, 560, 570], 1), ("{default_time: 100s}", [60, 160, 170], 2)],
)
def test_a_job_runs_until_its_own_or_its_queues_time_limit(queue, ends, cut_short):
    lines = (
        f"{number} 0 -1 {run} 1 -1 -1 1 {limit} -1 1 1 1 -1 -1 -1 -1 -1\n"
        for number, (run, limit) in enumerate([(90, 60), (500, -1), (10, 60)], 1)
    )
    Path("log.swf").write_text("; MaxProcs: 1\n" + "".join(lines))
    Path("site.yaml").write_text(f"preset: fcfs\nqueues:\n  all.q: {queue}\n")
    done = run_rota("simulate", "log.swf", "--config", "site.yaml", "--schedule", "s.csv", "--json")
    rows = csv.DictReader(Path("s.csv").read_text().splitlines())
    assert [int(row["end"]) for row in rows] == ends
    result = json.loads(done.stdout)
    assert (result["cut_short"], result["utilization"]) == (cut_short, 1)
    assert f"site.yaml ends {cut_short} job" in done.stderr
