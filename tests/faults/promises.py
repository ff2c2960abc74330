"""The promises, checked by holding the store against what the hosts really did."""

import math
from collections import Counter, defaultdict

from rota.engine import clock
from rota.model.jobs.job import DependencyKind
from rota.model.jobs.states import State
from rota.store import row_decoding
from rota.store.reader import read_transaction

_UNKNOWN_END = ("host_lost", "cancelled", "host_fault")


def check(world):
    with read_transaction(world.store) as database:
        ids = [job for (job,) in database.execute("SELECT id FROM jobs")]
        jobs = {job: row_decoding.read_job(database, job) for job in ids}
        found = database.execute("SELECT * FROM records")
        names = [column[0] for column in found.description]
        records = [dict(zip(names, row, strict=True)) for row in found]
        (attempts,) = database.execute("SELECT count(*) FROM attempts").fetchone()
    yield from _no_job_is_lost(world, jobs)
    yield from _tasks_run_no_more_than_they_allow(world)
    yield from _no_retry_overlaps_an_earlier_run(world)
    yield from _each_attempt_has_one_record(world, records)
    yield from _outcomes_are_true(world, jobs)
    yield from _usage_is_charged_once(world, jobs, records)
    yield from _nothing_leaks(world, attempts)


def _no_job_is_lost(world, jobs):
    for wish in world.users.printed:
        if wish.id not in jobs or jobs[wish.id].spec.launch != wish.spec.launch:
            yield f"job {wish.id} was lost after its id was printed"
    if len({job.spec.launch for job in jobs.values()}) < len(jobs):
        yield "one submission made two jobs"
    yield from (f"job {job.id} never ended" for job in jobs.values() if not job.ended)
    yield from (f"{token} was never answered" for token in sorted(world.users.unanswered))


def _commands(world):
    return [run for run in world.runs if not run.order.rank]


def _tasks_run_no_more_than_they_allow(world):
    """A run that its host ended for its lease uses up no retry."""
    counts = Counter(
        (run.order.launch, run.order.job, run.order.task)
        for run in _commands(world)
        if run.order.attempt not in world.ended_for_leases
    )
    for (launch, job, task), count in counts.items():
        wish = world.users.wishes[launch]
        if count > (1 + wish.spec.retries) * (1 + wish.reruns):
            yield f"task {job}.{task} ran {count} times"
    for (attempt, host), count in Counter((r.order.attempt, r.host) for r in world.runs).items():
        if count > 1:
            yield f"attempt {attempt} ran {count} times on {host}"


def _no_retry_overlaps_an_earlier_run(world):
    """A person may choose to run a lost task again all the same."""
    ends = {}
    for run in _commands(world):
        task = run.order.job, run.order.task
        if ends.get(task, 0) > run.began and not world.users.wishes[run.order.launch].reruns:
            yield f"task {task} started again while it still ran"
        ends[task] = math.inf if run.ended is None else run.ended


def _each_attempt_has_one_record(world, records):
    counts = Counter(record["attempt"] for record in records)
    runs = {run.order.attempt: run for run in _commands(world)}
    for attempt in sorted(runs.keys() | counts.keys()):
        if counts[attempt] != 1:
            yield f"attempt {attempt} has {counts[attempt]} records"
    for record in records:
        run = runs.get(record["attempt"])
        if record["exit_code"] is None and record["reason"] in _UNKNOWN_END:
            continue
        if run is None or run.report is None or run.report.exit_code != record["exit_code"]:
            yield f"the record of attempt {record['attempt']} tells of an end that it did not have"
        elif not record["other_hosts"] and record["user_cpu"] != run.report.usage.user_cpu:
            yield f"the record of attempt {record['attempt']} has another's usage"


def _outcomes_are_true(world, jobs):
    successes = defaultdict(lambda: math.inf)
    for run in _commands(world):
        if run.report is not None and run.report.exit_code == 0:
            successes.setdefault((run.order.job, run.order.task), run.ended)

    def succeeded_at(job):
        return [successes[job.id, job.spec.task_id(index)] for index in range(job.spec.size)]

    for job in jobs.values():
        wish = world.users.wishes[job.spec.launch]
        for index, moment in enumerate(succeeded_at(job)):
            if job.tasks[index] is State.SUCCEEDED and moment == math.inf:
                yield f"job {job.id} succeeded without having done so"
        if job.tasks.counts[State.CANCELLED] and not (wish.is_cancelled or job.spec.dependencies):
            yield f"job {job.id} was cancelled unasked"
    for run in _commands(world):
        for each in world.users.wishes[run.order.launch].spec.dependencies:
            needed = jobs.get(each.target.job)
            if (
                needed
                and each.kind is DependencyKind.SUCCESS
                and max(succeeded_at(needed)) > run.began
            ):
                yield f"job {run.order.job} started before job {needed.id} had succeeded"


def _usage_is_charged_once(world, jobs, records):
    held, used = Counter(), Counter()
    for record in records:
        seconds = record["ended_at"] - record["started_at"]
        if not 0 <= seconds <= world.agenda.now:
            yield f"attempt {record['attempt']} is charged for {seconds:.0f} s"
        held[record["user"], ""] += seconds * record["cpus"]
        used[record["job"]] += record["user_cpu"]
    for job in jobs.values():
        total = job.progress.usage.user_cpu if job.progress.usage else 0.0
        if not math.isclose(total, used[job.id], abs_tol=1e-6):
            yield f"the usage of job {job.id} is not that of its records"

    shares = world.SETTINGS.shares
    charged = world.ledger.usage(shares, {}, *clock.read())
    least_left = 2 ** -((world.agenda.now + 3600) / shares.half_life)
    for account, seconds in held.items():
        if not seconds * least_left - 1e-3 <= charged.get(account, 0.0) <= seconds + 1e-3:
            yield f"{account[0]} held {seconds:.2f} slot seconds, and is charged otherwise"


def _nothing_leaks(world, stored_attempts):
    if stored_attempts:
        yield f"{stored_attempts} attempts are left in the store"
    for host in world.hosts.values():
        if host.running or host.journal:
            yield f"host {host.name} still holds attempts {[*host.running, *host.journal]}"
    if (engine := world.scheduler.engine) is None:
        yield "the scheduler never came back"
        return
    for view in engine.state.hosts():
        if view.used.cpus or view.state == "cleaning":
            yield f"host {view.info.name} is {view.state}, with {view.used.cpus} slots taken"
    if list(engine.state.tables.jobs) or any(
        row.slots for row in engine.state.shares(engine.now())
    ):
        yield "jobs are left in the scheduler's memory"
