import os
from itertools import islice, pairwise

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from rota.model.jobs.launch import Launch, digest
from rota.store import checksums
from rota.store.decayed_usage_cache import UsageLedger
from rota.store.maintenance import integrity_check

DAY = 86400.0


def submit(scenario, environment=b"usual", **options):
    launch = msgpack.encode(Launch((b"true",), b"/", digest(environment), 0o22))
    command = scenario.job(launch=digest(launch), **options)
    blobs = {digest(each): each for each in (launch, environment)}
    return scenario.command(replace(command, blobs=blobs)).job


def run(scenario, *arguments, **options):
    job = submit(scenario, *arguments, **options)
    scenario.finish_all()
    return job


def steps(scenario, history=DAY):
    return scenario.store.prune(scenario.now - history, scenario.now, lambda jobs: None)


def prune(scenario):
    return len(list(steps(scenario)))


def left(scenario, table="jobs", column="id"):
    return [each for (each,) in scenario.query(f"SELECT DISTINCT {column} FROM {table} ORDER BY 1")]


@pytest.fixture(autouse=True)
def _with_a_host(scenario):
    scenario.add_host(cpus=4)


def test_old_jobs_go_with_all_that_is_theirs_and_the_rest_stays(scenario):
    old, held = run(scenario, b"old", array="1-3"), submit(scenario, b"held", hold=True)
    checksums.insert_rows(scenario.store._database, "INSERT INTO curves", [(old, 0, 1, b"\x90")])
    run(scenario, b"shared")
    scenario.pass_time(2 * DAY)
    new = run(scenario, b"shared")
    prune(scenario)
    assert left(scenario) == left(scenario, "runs", "job") == [held, new]
    assert (left(scenario, "records", "job"), left(scenario, "curves", "job")) == ([new], [])
    blobs = left(scenario, "blobs", "content")
    assert (len(blobs), {b"held", b"shared"} <= set(blobs)) == (4, True)


def test_a_job_that_an_unfinished_one_depends_on_is_kept(scenario):
    needed = run(scenario)
    waiting = submit(scenario, after=[needed], hold=True)
    scenario.pass_time(2 * DAY)
    prune(scenario)
    scenario.restart()
    scenario.connect()
    scenario.control("release", waiting)
    assert (left(scenario), scenario.states(waiting)) == ([needed, waiting], ["running"])


def test_a_job_can_be_requeued_after_its_dependency_has_gone(scenario):
    first = run(scenario)
    scenario.pass_time(2 * DAY)
    second = run(scenario, after=[first])
    prune(scenario)
    scenario.control("requeue", second)
    scenario.restart()
    assert (left(scenario), scenario.states(second)) == ([second], ["running"])


@pytest.mark.parametrize("done", range(1, 10))
@pytest.mark.parametrize("act", ["resubmit", "requeue", "depend"])
def test_what_comes_into_use_during_a_pass_is_spared(scenario, done, act):
    old = run(scenario, b"old")
    run(scenario, b"other")
    scenario.pass_time(2 * DAY)
    submit(scenario, hold=True)
    remaining = steps(scenario)
    list(islice(remaining, done))
    if act == "resubmit" or old not in left(scenario):
        job = submit(scenario, b"old")
    elif act == "requeue":
        scenario.control("requeue", job := old)
    else:
        job = submit(scenario, b"old", after=[old])
    list(remaining)
    integrity_check.check(scenario.path)
    assert (scenario.states(job), b"old" in left(scenario, "blobs", "content")) == (["running"], 1)
    assert 2 not in left(scenario)


def test_no_id_or_record_number_is_used_again_when_all_has_gone(scenario):
    run(scenario, array="1-3")
    scenario.pass_time(2 * DAY)
    prune(scenario)
    assert left(scenario) == []
    scenario.restart()
    scenario.connect()
    run(scenario)
    assert scenario.query("SELECT job, attempt, number FROM records") == [(2, 4, 4)]


@pytest.mark.parametrize("ledger", ["is up to date", "is behind", "is lost"])
def test_fair_share_remembers_what_pruned_jobs_used(scenario, ledger):
    def usage(of):
        return of.usage(scenario.state.settings.shares, {}, scenario.now, scenario.clock)

    follower = UsageLedger(scenario.path)
    kept = run(scenario, user="bob")
    submit(scenario, after=[kept], hold=True)
    usage(follower)
    run(scenario, user="ada", array="1-5")
    scenario.pass_time(2 * DAY)
    run(scenario, user="ada")
    before = usage(follower if ledger == "is up to date" else UsageLedger(scenario.path))
    prune(scenario)
    if ledger == "is lost":
        os.unlink(f"{scenario.path}.ledger")
        follower = UsageLedger(scenario.path)
    assert len(left(scenario, "records", "number")) == 2
    assert usage(follower) == pytest.approx(before)


def test_no_step_deletes_more_than_a_few_hundred_rows(scenario):
    host = scenario.add_host("large", cpus=300)
    submit(scenario, array="1-300", hosts=("large",))
    for attempt in list(host.running):
        host.end(attempt)
    scenario.deliver()
    scenario.pass_time(2 * DAY)
    counts = [300, *(len(left(scenario, "records", "number")) for _ in steps(scenario))]
    assert counts[-1] == 0
    assert max(before - after for before, after in pairwise(counts)) <= 250


def test_the_file_stops_growing(scenario):
    pages = []
    for _ in range(5):
        for _ in range(5):
            run(scenario, os.urandom(20_000))
        scenario.pass_time(2 * DAY)
        prune(scenario)
        pages += scenario.query("PRAGMA page_count")[0]
    assert pages[-1] <= pages[1] + 2
