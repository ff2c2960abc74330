"""rota's promises. Each is a function of the evidence, and yields the ways it was broken."""

from collections import Counter, defaultdict
from itertools import accumulate
from typing import NamedTuple

from tests.chaos.evidence import Control, Printed, Record, Request, Run, Task
from tests.chaos.faults import HEAVY

ENDED = ("succeeded", "failed", "cancelled")
_SLACK = 0.005  # between two readings of the clock, or two sums of them
# An attempt with one of these may have been cut short anywhere, even before its first mark.
_CUT_SHORT = ("cancelled", "host_lost", "lease_expired", "shepherd_lost", "setup_failed")


class History(NamedTuple):
    """All that is known of one task."""

    job: int
    task: int
    request: Request
    reported: Task
    runs: list[Run]
    records: list[Record]
    controls: list[Control]

    def __str__(self):
        return f"task {self.job}.{self.task} ({self.request.label})"

    def asked(self, action):
        return [each.at for each in self.controls if each.action == action]

    @property
    def leading_runs(self):
        """One for each attempt that ran: of a parallel task, the part on the first host."""
        return [run for run in self.runs if run.rank == 0]


def histories(evidence):
    requests = {each.label: each for each in evidence.entries(Request)}
    runs = _grouped(evidence.runs, lambda run: (run.job, run.task))
    records = _grouped(evidence.account.records, lambda record: (record.job, record.task or 0))
    controls = _grouped(evidence.entries(Control), lambda control: control.job)
    for id, job in evidence.account.jobs.items():
        for task, reported in job.tasks.items():
            key = id, task
            yield History(
                *key, requests[job.label], reported, runs[key], records[key], controls[id]
            )


def no_job_is_lost(evidence):
    jobs = evidence.account.jobs
    sizes = {each.label: each.tasks for each in evidence.entries(Request)}
    for printed in evidence.entries(Printed):
        job = jobs.get(printed.job)
        if job is None or job.label != printed.label:
            yield f"job {printed.job} ({printed.label}) was printed, and rota does not have it"
        elif len(job.tasks) != sizes[job.label]:
            yield f"job {printed.job} has {len(job.tasks)} of its {sizes[job.label]} tasks"
    for history in histories(evidence):
        if history.reported.state not in ENDED:
            yield f"{history} is still {history.reported.state}"


def no_task_runs_more_often_than_it_allows(evidence):
    for label, count in Counter(job.label for job in evidence.account.jobs.values()).items():
        if count > 1:
            yield f"one request ({label}) became {count} jobs"
    for history in histories(evidence):
        allowed = _attempts_due(history)
        for count in Counter(run.rank for run in history.runs).values():
            if count > allowed:
                yield f"{history} ran {count} times, and was allowed {allowed}"


def _attempts_due(history):
    """The first, and one for each that ended in a way for which the user asked for another."""
    due, retries = 1, history.request.retries
    for record in history.records:
        is_lost = record.reason == "host_lost"
        if is_lost and history.request.may_rerun:
            due += 1
        elif record.reason == "lease_expired" and (retries or history.request.may_rerun):
            due += 1  # This uses up no retry.
        elif (is_lost or record.state == "failed") and retries:
            due, retries = due + 1, retries - 1
        elif record.state == "error" and history.asked("release"):
            due, retries = due + 1, history.request.retries
        else:
            break
    return due


def each_attempt_has_one_record(evidence):
    known = {(id, task) for id, job in evidence.account.jobs.items() for task in job.tasks}
    for each in (*evidence.runs, *evidence.account.records):
        if (each.job, each.task or 0) not in known:
            yield f"{each} is of no task that rota lists"
    for history in histories(evidence):
        pairs, unrecorded = _paired(history)
        for run in unrecorded:
            yield f"{history} ran on {run.host} at {run.began}, and that has no record"
        for record, run in pairs:
            if run is None and record.reason not in _CUT_SHORT:
                yield f"{history} has a record of an attempt that left no mark: {record}"
        if len(history.records) > _attempts_due(history):
            yield f"{history} has {len(history.records)} records: {history.records}"
        if history.reported.attempts != len(history.records):
            counts = history.reported.attempts, len(history.records)
            yield "{} shows {} attempts, and has {} records".format(history, *counts)


def _paired(history):
    """Each record with its run, if it has one, and the runs that are left over.

    The times of a lost attempt are the scheduler's guess, so those take what the others leave.
    """
    pairs, runs = [], history.leading_runs
    for record in sorted(history.records, key=_is_guessed):
        start, end = record.started_at - _SLACK, record.ended_at + _SLACK
        fitting = (
            run
            for run in runs
            if run.host == record.host and (_is_guessed(record) or start <= run.began <= end)
        )
        if (run := next(fitting, None)) is not None:
            runs.remove(run)
        pairs.append((record, run))
    return pairs, runs


def _is_guessed(record):
    return record.exit_code is None


def usage_is_charged_once(evidence):
    account = evidence.account
    held = sum((each.ended_at - each.started_at) * each.cpus for each in account.records)
    if account.billed_attempts != len(account.records):
        yield f"{account.billed_attempts} attempts are billed, of {len(account.records)}"
    charges = {"the bill": account.billed_slot_seconds, "the share tree": account.share_usage}
    for who, charged in charges.items():
        if abs(charged - held) > _SLACK:
            yield f"{who} has {charged:.3f} slot seconds, and the records {held:.3f}"
    for history in histories(evidence):
        for record, run in _paired(history)[0]:
            if run and not _is_guessed(record) and (run.ended or 0) > record.ended_at + _SLACK:
                yield f"{history} ran until {run.ended}, and was charged until {record.ended_at}"


def outcomes_agree_with_the_marks(evidence):
    for history in histories(evidence):
        yield from _disagreements(history, _may_be_cancelled(history, evidence.account.jobs))
    kills = sum(strike.kind == "kill shepherd" for strike in evidence.strikes)
    losses = sum(record.reason == "shepherd_lost" for record in evidence.account.records)
    if losses > kills:
        yield f"{losses} attempts lost their shepherd, and only {kills} were killed"
    heavy = [strike.at for strike in evidence.strikes if strike.kind in map(str, HEAVY)]
    for record in evidence.account.records:
        if record.reason == "lease_expired" and not any(at < record.ended_at for at in heavy):
            yield f"a lease ran out before any fault had taken a machine out: {record}"


def _disagreements(history, may_be_cancelled):
    for record, run in _paired(history)[0]:
        if record.reason in (None, "exit_code"):
            expected = "failed" if record.exit_code else "succeeded"
            if run and (run.status != record.exit_code or record.state != expected):
                yield f"{history} marked the status {run.status}, and has {record}"
        elif record.reason not in _CUT_SHORT:
            yield f"{history} ended in a way that no fault explains: {record}"

    state, records = history.reported.state, history.records
    if state == "cancelled":
        if not may_be_cancelled:
            yield f"{history} is cancelled, and nobody asked for that"
    elif state in ENDED and state != (records[-1].state if records else None):
        yield f"{history} is {state}, and its records are {records}"
    elif state == "failed" and len(records) < _attempts_due(history) and not may_be_cancelled:
        yield f"{history} has failed, though it allows another attempt"
    whole_ranks = {run.rank for run in history.runs if run.status == 0}
    if state == "succeeded" and len(whole_ranks) != history.request.hosts:
        yield f"{history} has succeeded, and its marks are {history.runs}"


def _may_be_cancelled(history, jobs):
    needed = _awaited(history, jobs, ("after", "after_each"))
    return bool(history.asked("cancel")) or any(
        jobs[job].tasks[task].state != "succeeded" for job, task in needed
    )


def _awaited(history, jobs, kinds):
    for kind in kinds:
        if (job := getattr(history.request, kind)) in jobs:
            tasks = [history.task] if kind == "after_each" else jobs[job].tasks
            yield from ((job, task) for task in tasks)


def no_task_starts_before_it_may(evidence):
    jobs, everyone = evidence.account.jobs, list(histories(evidence))
    successes = {(run.job, run.task): run.ended for run in evidence.runs if run.status == 0}
    ends = {(each.job, each.task): each.records[-1].ended_at for each in everyone if each.records}
    for history in (each for each in everyone if each.runs):
        began = min(run.began for run in history.runs)
        if history.request.hold and not any(at < began for at in history.asked("release")):
            yield f"{history} ran while it was held"
        for job, task in _awaited(history, jobs, ("after", "after_each")):
            if successes.get((job, task), float("inf")) > began:
                yield f"{history} ran before task {job}.{task} had succeeded"
        for job, task in _awaited(history, jobs, ("after_any",)):
            if ends.get((job, task), 0) > began:
                yield f"{history} ran before task {job}.{task} had ended"


def no_slot_is_given_twice(evidence):
    whole = (run for run in evidence.runs if run.ended is not None)
    for host, runs in _grouped(whole, lambda run: run.host).items():
        steps = sorted([(run.began, 1) for run in runs] + [(run.ended, -1) for run in runs])
        if (most := max(accumulate(step for _, step in steps))) > evidence.slots:
            yield f"{host} ran {most} tasks at once in {evidence.slots} slots"


def nothing_leaks(evidence):
    """No slot, lease, scratch folder or process."""
    yield from evidence.leftovers


def nothing_trips_over_a_fault(evidence):
    """Neither a user's call nor a daemon, whose successor would hide the bug."""
    for name, text in evidence.logs.items():
        if count := text.count("Traceback (most recent call last)"):
            yield f"{name} has {count} tracebacks"


def _grouped(things, key):
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return groups


PROMISES = (
    no_job_is_lost,
    no_task_runs_more_often_than_it_allows,
    each_attempt_has_one_record,
    usage_is_charged_once,
    outcomes_agree_with_the_marks,
    no_task_starts_before_it_may,
    no_slot_is_given_twice,
    nothing_leaks,
    nothing_trips_over_a_fault,
)


def breaches(evidence):
    """By promise, in words."""
    return {each.__name__.replace("_", " "): list(each(evidence)) for each in PROMISES}
