"""The checker, on a small run that kept every promise, and on that run doctored."""

import pytest
from msgspec.structs import replace

from tests.chaos import promises
from tests.chaos.evidence import (
    Account,
    Control,
    Evidence,
    Job,
    Printed,
    Record,
    Request,
    Strike,
    Task,
    read_marks,
)

PLAIN, RETRIED, DEPENDANT, HELD, SHEPHERDLESS = JOBS = range(1, 6)
MARKS = """\
plain 1 0 0 node1 10.1
plain 1 0 0 node1 10.1 10.9 0
retried 2 0 0 node2 10.2
retried 2 0 0 node1 30.1
retried 2 0 0 node1 30.1 30.9 0
dependant 3 0 0 node1 40.1
dependant 3 0 0 node1 40.1 40.9 3
held 4 0 0 node1 50.1
held 4 0 0 node1 50.1 50.9 0
"""


@pytest.fixture
def evidence():
    requests = [
        Request("plain"),
        Request("retried", retries=1),
        Request("dependant", after=RETRIED),
        Request("held", hold=True),
        Request("shepherdless"),
    ]
    records = [
        Record(PLAIN, None, "node1", 1, 10, 11, "succeeded", 0, None),
        Record(RETRIED, None, "node2", 1, 10, 29, "failed", None, "host_lost"),
        Record(RETRIED, None, "node1", 1, 30, 31, "succeeded", 0, None),
        Record(DEPENDANT, None, "node1", 1, 40, 41, "failed", 3, "exit_code"),
        Record(HELD, None, "node1", 1, 50, 51, "succeeded", 0, None),
        Record(SHEPHERDLESS, None, "node1", 1, 60, 61, "failed", None, "shepherd_lost"),
    ]
    jobs = {}
    for id, request in zip(JOBS, requests, strict=True):
        own = [each for each in records if each.job == id]
        jobs[id] = Job(request.label, {0: Task(own[-1].state, len(own))})
    printed = [Printed(job.label, id) for id, job in jobs.items()]
    return Evidence(
        slots=1,
        diary=[*requests, *printed, Control("release", HELD, 45)],
        runs=read_marks(MARKS),
        account=Account(jobs, records, 6, 24.0, 24.0),
        strikes=[Strike("kill shepherd", "node1", 60.5, 0)],
    )


def task_of(evidence, job):
    return evidence.account.jobs[job].tasks[0]


def request_again(evidence, job, **changes):
    evidence.diary[job - 1] = replace(evidence.diary[job - 1], **changes)


def set_fields(thing, **fields):
    for name, value in fields.items():
        setattr(thing, name, value)


LOST = promises.no_job_is_lost
TWICE = promises.no_task_runs_more_often_than_it_allows
RECORDS = promises.each_attempt_has_one_record
USAGE = promises.usage_is_charged_once
OUTCOMES = promises.outcomes_agree_with_the_marks
EARLY = promises.no_task_starts_before_it_may
SLOTS = promises.no_slot_is_given_twice
LEAKS = promises.nothing_leaks
TRIPS = promises.nothing_trips_over_a_fault

FORGERIES = [
    (LOST, "rota does not have it", lambda e: e.account.jobs.pop(PLAIN)),
    (LOST, "rota does not have it", lambda e: e.diary.append(Printed("held", PLAIN))),
    (LOST, "1 of its 2 tasks", lambda e: request_again(e, PLAIN, tasks=2)),
    (LOST, "still running", lambda e: set_fields(task_of(e, PLAIN), state="running")),
    (TWICE, "ran 2 times", lambda e: e.runs.append(replace(e.runs[0], host="node3"))),
    (TWICE, "ran 2 times", lambda e: request_again(e, RETRIED, retries=0)),
    (TWICE, "ran 2 times", lambda e: e.account.records.pop(1)),
    (TWICE, "became 2 jobs", lambda e: e.account.jobs.update({9: e.account.jobs[PLAIN]})),
    (RECORDS, "has no record", lambda e: e.account.records.pop(1)),
    (RECORDS, "has no record", lambda e: set_fields(e.account.records[0], host="node3")),
    (RECORDS, "left no mark", lambda e: e.runs.pop(0)),
    (RECORDS, "left no mark", lambda e: e.account.records.append(e.account.records[0])),
    (RECORDS, "has 2 records", lambda e: e.account.records.append(e.account.records[-1])),
    (RECORDS, "shows 2 attempts", lambda e: set_fields(task_of(e, PLAIN), attempts=2)),
    (RECORDS, "no task that rota lists", lambda e: e.runs.append(replace(e.runs[0], job=9))),
    (USAGE, "7 attempts are billed", lambda e: set_fields(e.account, billed_attempts=7)),
    (USAGE, "the bill has 23", lambda e: set_fields(e.account, billed_slot_seconds=23)),
    (USAGE, "the share tree has 24.05", lambda e: set_fields(e.account, share_usage=24.05)),
    (USAGE, "was charged until 11", lambda e: set_fields(e.runs[0], ended=12)),
    (OUTCOMES, "marked the status 3", lambda e: set_fields(e.runs[0], status=3)),
    (OUTCOMES, "marked the status None", lambda e: set_fields(e.runs[0], status=None)),
    (OUTCOMES, "is failed", lambda e: set_fields(task_of(e, PLAIN), state="failed")),
    (OUTCOMES, "nobody asked", lambda e: set_fields(task_of(e, DEPENDANT), state="cancelled")),
    (OUTCOMES, "allows another", lambda e: request_again(e, DEPENDANT, retries=1)),
    (OUTCOMES, "has succeeded, and its marks", lambda e: request_again(e, PLAIN, hosts=2)),
    (OUTCOMES, "no fault explains", lambda e: set_fields(e.account.records[3], reason="signal")),
    (OUTCOMES, "only 0 were killed", lambda e: e.strikes.clear()),
    (EARLY, "while it was held", lambda e: e.diary.pop()),
    (EARLY, "before task 4.0 had succeeded", lambda e: request_again(e, DEPENDANT, after=HELD)),
    (EARLY, "before task 3.0 had succeeded", lambda e: request_again(e, HELD, after=DEPENDANT)),
    (EARLY, "before task 4.0 had ended", lambda e: request_again(e, PLAIN, after_any=HELD)),
    (SLOTS, "2 tasks at once", lambda e: set_fields(e.runs[0], ended=30.5)),
    (LEAKS, "a process", lambda e: e.leftovers.append("a process")),
    (TRIPS, "a has 1", lambda e: e.logs.update(a="Traceback (most recent call last):")),
]  # fmt: skip


def test_a_true_account_breaks_no_promise(evidence):
    assert not any(promises.breaches(evidence).values())


@pytest.mark.parametrize(("promise", "told", "doctor"), FORGERIES)
def test_a_doctored_account_breaks_the_promise(evidence, promise, told, doctor):
    doctor(evidence)
    assert told in "\n".join(promise(evidence))


def test_every_promise_can_be_broken():
    assert {promise for promise, _, _ in FORGERIES} == set(promises.PROMISES)


def test_a_lease_may_run_out_only_after_a_heavy_fault_and_for_a_task_with_a_retry(evidence):
    set_fields(evidence.account.records[1], state="cancelled", reason="lease_expired")
    assert "a lease ran out" in "\n".join(OUTCOMES(evidence))
    evidence.strikes.append(Strike("cut past the grace time", "node2", 11, 40))
    assert not any(promises.breaches(evidence).values())
    request_again(evidence, RETRIED, retries=0)
    assert "ran 2 times" in "\n".join(TWICE(evidence))


def test_a_lost_task_may_run_again_if_it_is_rerunnable_or_released(evidence):
    request_again(evidence, RETRIED, retries=0, may_rerun=True)
    assert not list(TWICE(evidence))

    request_again(evidence, RETRIED, may_rerun=False)
    evidence.account.records[1].state = "error"
    assert list(TWICE(evidence))
    evidence.diary.append(Control("release", RETRIED, 29.5))
    assert not list(TWICE(evidence))
