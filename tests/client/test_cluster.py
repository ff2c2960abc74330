import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

import rota


def test_a_pipeline_of_words_and_a_shell_line(cluster):
    api = rota.connect(cluster.home.path)
    prepare = api.submit(["cp", "/etc/passwd", Path("copy")], memory="1G", hold=True)
    count = api.submit("wc -l <copy", gpus=1, time=timedelta(hours=2), after=[prepare])
    assert count.why() == f"job {count.id}: waiting: waits for job {prepare.id} to succeed"
    assert api.jobs() == [prepare, count]

    assert prepare.release()
    record = count.wait()
    assert (record.state, record["exit_code"], record.time_limit) == ("succeeded", 0, 7200)
    assert int(count.logs()) == Path("/etc/passwd").read_text().count("\n")
    assert not count.cancel()
    assert pickle.loads(pickle.dumps(count)) == api.job(int(count.id))


def test_jobs_can_be_awaited(cluster):
    async def both():
        slow, quick = cluster.api.submit("sleep 0.2; exit 3"), cluster.api.submit("true")
        return await asyncio.gather(slow, quick)

    assert [record.exit_code for record in asyncio.run(both())] == [3, 0]


def test_a_wait_can_time_out(cluster):
    job = cluster.api.submit("true", hold=True)
    with pytest.raises(TimeoutError):
        job.wait(timeout=0.05)
    job.alter(priority=4)
    assert job.record().priority == 4


def test_threads_can_share_a_cluster(cluster):
    with ThreadPoolExecutor(8) as threads:
        jobs = list(threads.map(lambda n: cluster.api.submit(["echo", n]), range(40)))
    cluster.api.wait(jobs)
    assert [int(job.logs()) for job in jobs] == list(range(40))


@pytest.mark.parametrize(
    ("command", "options", "error", "message"),
    [
        ("true", {"cpu": 1}, rota.Invalid, 'did you mean "cpus"'),
        ("true", {"cpus": 1.0005}, rota.Invalid, "not a number of CPUs"),
        ("true", {"time": float("nan")}, rota.Invalid, "not a duration"),
        ("true", {"array": 10}, rota.Invalid, "not a range"),
        (["a\0b"], {}, rota.Invalid, "NUL"),
        (Path("missing"), {}, rota.Invalid, "neither a file"),
        ([], {}, rota.Invalid, "no command"),
        ("true", {"gpus": 3}, rota.Refused, "largest host"),
        ("true", {"after": 999999}, rota.NotFound, "no job 999999"),
    ],
)
def test_a_bad_submit_raises(cluster, command, options, error, message):
    with pytest.raises(error, match=message):
        cluster.api.submit(command, **options)


def test_many_jobs_are_submitted_in_order_each_with_its_own_command(cluster):
    Path("script.sh").write_text("#!/bin/sh\necho script\n")
    commands = [*(["echo", number] for number in range(130)), Path("script.sh"), "echo line"]
    jobs = cluster.api.submit_many(iter(commands), name="many")
    assert [int(job.id) - int(jobs[0].id) for job in jobs] == list(range(132))
    assert {record.state for record in cluster.api.wait(jobs)} == {"succeeded"}
    assert [job.logs().strip() for job in jobs[128:]] == ["128", "129", "script", "line"]


def test_a_refusal_among_many_jobs_stops_the_rest_and_names_those_taken(cluster):
    Path("huge.sh").write_text("#!/bin/sh\n#ROTA --cpus 1000\n")
    with pytest.raises(rota.Refused, match="no host could ever") as refusal:
        cluster.api.submit_many(["sleep 60", Path("huge.sh"), "sleep 60"])
    assert [job.id for job in refusal.value.submitted] == [job.id for job in cluster.api.jobs()]
    assert len(refusal.value.submitted) == 1


@pytest.mark.parametrize(
    ("bad", "message"),
    [("", "no command"), (["echo", "a\0b"], "NUL"), (["echo", "x" * (1 << 17)], "limit")],
)
def test_a_bad_command_among_many_is_named_and_all_before_it_are_taken(cluster, bad, message):
    with pytest.raises(rota.Invalid, match=rf"commands\[3\]: .*{message}") as failure:
        cluster.api.submit_many(["true", "true", "true", bad, "true"], hold=True)
    assert [job.id for job in failure.value.submitted] == [job.id for job in cluster.api.jobs()]
    assert len(failure.value.submitted) == 3


def test_a_failure_of_the_callers_own_among_many_jobs_names_those_taken(cluster):
    commands = ({0: "true", 1: "true"}[number] for number in range(3))
    with pytest.raises(KeyError) as failure:
        cluster.api.submit_many(commands, hold=True)
    assert [job.id for job in failure.value.submitted] == [job.id for job in cluster.api.jobs()]
    assert len(failure.value.submitted) == 2


def test_the_notes_of_those_taken_outlast_a_failure_among_many_jobs(cluster):
    with pytest.warns(UserWarning, match="has passed"), pytest.raises(rota.Invalid):
        cluster.api.submit_many(["true", ""], hold=True, at="2020-01-01T00:00")


def test_an_option_that_is_an_iterator_holds_for_each_of_many_jobs(cluster):
    first = cluster.api.submit("true", hold=True)
    jobs = cluster.api.submit_many([max, min], args=iter([1, 2]), after=iter([first]))
    assert [job.record().state for job in jobs] == ["waiting", "waiting"]
    first.release()
    assert [job.result() for job in jobs] == [2, 1]


@pytest.mark.parametrize("commands", ["hostname", b"ls", {"true": 1}, Path("job.sh"), None])
def test_one_command_is_not_taken_for_many(cluster, commands):
    with pytest.raises(rota.Invalid, match="expected several commands"):
        cluster.api.submit_many(commands)
    assert not cluster.api.jobs()
