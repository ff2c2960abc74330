"""The advice on what to ask for, from the records of a real store."""

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from rota.engine.mail_sender import with_advice
from rota.model.cluster.usage import Usage
from rota.model.jobs.job import Cause
from rota.model.jobs.launch import Launch, digest
from rota.model.jobs.limits import Limits
from rota.model.messages.events import HostReported
from rota.model.messages.host_reports import Ended
from rota.model.messages.outgoing import Mail
from rota.policies.runtime.efficiency import Thresholds
from rota.policies.runtime.request_advice import Needs
from rota.store.queries import job_list, needs
from rota.store.reader import read_transaction
from tests.support.scenario import target

G = 1 << 30


@pytest.fixture(autouse=True)
def hosts(scenario):
    sizes = dict.fromkeys("0123", 80 * G)
    for name in "ab":
        scenario.add_host(name, cpus=8, memory=256 * G, gpus="0123", gpu_memory=sizes)


def end(scenario, seconds=100, cpus=1, reason=None, exit_code=0, **usage):
    """Ends the earliest attempt, with this usage on each of its hosts."""
    attempt = min(scenario.state.tables.attempts, key=lambda each: each.id)
    began, cause = scenario.now, reason and Cause(reason, "")
    scenario.now += seconds
    for host in attempt.hosts:
        del scenario.hosts[host].running[attempt.id]
        used = Usage(cpus * seconds, **usage)
        report = Ended(attempt.id, began, scenario.now, exit_code, used, cause)
        scenario.state.notify(HostReported(host, [report]), scenario.now)
    scenario.commit()


def advice(scenario, job):
    with read_transaction(scenario.path) as database:
        found = needs.advice_on_ended(database, job_list.find_one(database, target(job)))
    return found and found[:2]


def run(scenario, asked, **used):
    job = scenario.submit(**asked)
    end(scenario, **used)
    return advice(scenario, job)


def on_gpus(held, busy, memory=0):
    watched = {"gpu_watched_seconds": 100 * held, "gpu_busy_seconds": 100 * busy}
    return watched | {"max_gpu_memory": memory * G}


@pytest.mark.parametrize(
    ("asked", "used", "options"),
    [
        ({}, {"cpus": 1.04}, None),
        ({}, {"cpus": 1.9}, "--cpus 2"),
        ({"cpus": 8}, {}, "--cpus 1"),
        ({"cpus": 8}, {"seconds": 0.5}, None),
        ({"cpus": 8, "parallel_environment": "smp"}, {}, None),
        ({"memory": 64 * G}, {"max_rss": 2 * G}, "--memory 2.5G"),
        ({"memory": G}, {"max_rss": 2 * G}, "--memory 2.5G"),
        ({"memory": G}, {"max_rss": G, "reason": "memory_limit"}, "--memory 2G"),
        ({}, {"max_rss": 3 * G, "reason": "memory_limit"}, "--memory 6G"),
        ({"cpus": 8, "slot_memory": G}, {"max_rss": 5 * G}, "--cpus 1 --slot-memory 6G"),
        ({"memory": 8 * G, "limits": Limits(soft_memory=4 * G)}, {"max_rss": G}, None),
        ({"memory": 8 * G, "host_count": 2}, {"max_rss": G}, "--memory 2.5G"),
        ({"time": 36000}, {}, "--time 3m"),
        ({"time": 36000, "limits": Limits(signal=(10, 300))}, {}, "--time 8m"),
        ({"time": 3600}, {"seconds": 3600, "reason": "time_limit"}, "--time 2h"),
        ({"cpus": 8, "memory": 64 * G, "time": 36000}, {"exit_code": 1}, None),  # It crashed.
        ({"gpus": 1}, on_gpus(1, 0), "--gpus 0"),
        ({"gpus": 2, "gpu_memory": 40 * G}, on_gpus(2, 0), "--gpus 0 --gpu-memory 0"),
        ({"gpus": 1}, {}, None),  # Nothing measured its GPU.
        ({"gpus": 1}, on_gpus(1, 0.1, memory=10), "--gpus 0.25"),
        ({"gpus": 1}, on_gpus(1, 0.1, memory=70), None),
        ({"gpus": 4}, on_gpus(4, 0.9, memory=10), "--gpus 1"),
        ({"gpus": 4}, on_gpus(4, 0.9, memory=190), "--gpus 3"),
        ({"gpus": 0.25}, on_gpus(0.25, 0.1, 22) | {"reason": "gpu_memory_limit"}, "--gpus 0.5"),
    ],
)
def test_what_one_run_is_told(scenario, asked, used, options):
    assert run(scenario, asked, **used) == (options and (options, 1))


OUT_OF_MEMORY, OUT_OF_TIME = {"reason": "memory_limit"}, {"reason": "time_limit", "seconds": 3600}
OUT_OF_GPU = on_gpus(0.75, 0.5, 61) | {"reason": "gpu_memory_limit"}


@pytest.mark.parametrize(
    ("queue", "asked", "used", "options"),
    [
        ("", {"memory": 200 * G}, OUT_OF_MEMORY, "--memory 256G"),
        ("max_memory: 100M", {"memory": 64 << 20}, OUT_OF_MEMORY, "--memory 100M"),
        ("max_memory: 6G", {"slot_memory": G, "cpus": 4}, OUT_OF_MEMORY, "--slot-memory 1.5G"),
        ("max_time: 90m", {"time": 3600}, OUT_OF_TIME, "--time 1h30m"),
        ("max_cpus: 2", {}, {"cpus": 6}, "--cpus 2"),
        ("", {"gpu_memory": 60 * G}, OUT_OF_GPU, "--gpu-memory 80G"),
    ],
)
def test_no_advice_is_more_than_the_job_could_get(scenario, queue, asked, used, options):
    scenario.configure(f"queues: {{all.q: {{{queue}}}}}")
    assert run(scenario, asked, **used) == (options, 1)


def test_a_host_without_the_jobs_gpus_does_not_raise_the_advice(scenario):
    scenario.add_host("large", cpus=8, memory=1024 * G)
    assert run(scenario, {"memory": 200 * G, "gpus": 1}, **OUT_OF_MEMORY) == ("--memory 256G", 1)


def test_a_job_that_ran_out_of_the_most_that_it_can_get_is_only_flagged(scenario):
    scenario.configure("queues: {all.q: {max_time: 1h}}")
    assert run(scenario, {}, **OUT_OF_TIME) is None
    with read_transaction(scenario.path) as database:
        found = job_list.find_one(database, target(1))
        (flagged,) = needs.advice_on_each(database, [(found, Needs())], Thresholds())
    assert (flagged.options, flagged.flags) == (None, ["time_over"])


def test_no_advice_is_less_than_a_job_like_it_has_needed(scenario):
    asked = {"cpus": 8, "memory": 64 * G, "time": 36000}
    run(scenario, asked, cpus=3, max_rss=10 * G, seconds=1000)
    run(scenario, asked | {"name": "other"}, cpus=8, max_rss=60 * G)
    run(scenario, asked | {"user": "bob"}, cpus=8, max_rss=60 * G)
    assert run(scenario, asked, max_rss=G) == ("--cpus 3 --memory 12G --time 25m", 2)
    run(scenario, asked | {"memory": 40 * G}, max_rss=30 * G, reason="memory_limit")
    run(scenario, asked | {"time": 3600}, seconds=3600, reason="time_limit")
    assert run(scenario, asked, max_rss=G) == ("--cpus 3 --time 2h", 5)


def test_a_retry_that_succeeded_shows_what_was_needed(scenario):
    job = scenario.submit(memory=4 * G, retries=1, retry_memory=4)
    end(scenario, max_rss=4 * G, reason="memory_limit")
    assert advice(scenario, job) is None  # It has not ended.
    end(scenario, max_rss=5 * G)
    assert advice(scenario, job) == ("--memory 6G", 2)
    mail = with_advice(scenario.path, Mail(0, "", (), "", target(job)))
    assert mail.text == " Would Fit        = --memory 6G (from 2 runs)\n"


def test_a_task_is_advised_from_its_siblings_while_the_array_goes_on(scenario):
    scenario.submit(memory=64 * G, array="1-3")
    end(scenario, max_rss=10 * G)
    end(scenario, max_rss=G)
    assert advice(scenario, "1.2") == ("--memory 12G", 2)


def test_jobs_that_are_named_after_an_interpreter_are_told_apart_by_their_program(scenario):
    for words, peak in ((b"big.py", 50), (b"-u ./small.py 1", 5), (b"small.py 2", 1)):
        launch = msgpack.encode(Launch((b"python", *words.split()), b"/", b"", 0))
        command = scenario.job(memory=64 * G, name="python", launch=digest(launch))
        job = scenario.command(replace(command, blobs={digest(launch): launch})).job
        end(scenario, max_rss=peak * G)
    assert advice(scenario, job) == ("--memory 6G", 2)
