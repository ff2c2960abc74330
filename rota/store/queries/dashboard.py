"""Queries the counts and charts behind the web page, `rota report` and `rota top`."""

from bisect import bisect_left, bisect_right
from collections import Counter
from itertools import chain
from sqlite3 import Connection

from msgspec import msgpack

from rota.model.jobs.job import Target
from rota.model.jobs.states import State
from rota.model.units import Moment
from rota.model.views import trends
from rota.model.views.dashboard import NameGroup, NameGroups
from rota.model.views.trends import STEPS, WAIT_BOUNDS, CpuUse, RunTotals
from rota.store import row_decoding
from rota.store.queries import accounting, cluster_state, running_attempts

# These two are SQL expressions over a row of `records`.
WAIT_BAND = " + ".join(f"(started_at - submitted_at >= {bound})" for bound in WAIT_BOUNDS)
IS_FIRST_ATTEMPT = (
    "NOT EXISTS (SELECT 1 FROM records AS earlier WHERE earlier.job = records.job "
    "AND earlier.task_index = records.task_index AND earlier.attempt < records.attempt)"
)

_MOST_NAMES, _JOBS_FOR_NAMES = 30, 20_000


def task_counts(database: Connection) -> dict[str, int]:
    """Counts the tasks of the unfinished jobs, by state."""
    tasks: dict[str, int] = {}
    query = "SELECT counts, count(*) FROM jobs WHERE NOT ended GROUP BY 1"
    for counts, jobs in database.execute(query):
        _add_tasks(tasks, counts, jobs)
    return tasks


def name_groups(database: Connection) -> NameGroups:
    """Groups the latest jobs by name and user."""
    groups: dict[tuple[str, str], NameGroup] = {}
    for name, user, counts, jobs, latest in database.execute(
        "SELECT name, user, counts, count(*), max(id) FROM "
        f"(SELECT * FROM jobs ORDER BY id DESC LIMIT {_JOBS_FOR_NAMES}) "
        "GROUP BY 1, 2, 3 ORDER BY 5 DESC"
    ):
        if (name, user) not in groups and len(groups) < _MOST_NAMES:
            new = NameGroup(name=name, user=user, latest=str(latest), jobs=0, tasks={})
            groups[name, user] = new
        if group := groups.get((name, user)):
            group["jobs"] += jobs
            _add_tasks(group["tasks"], counts, jobs)
    (total,) = database.execute("SELECT count(*) FROM jobs").fetchone()
    left_out = total - sum(group["jobs"] for group in groups.values())
    return {"groups": list(groups.values()), "jobs_left_out": left_out}


def _add_tasks(tasks: dict[str, int], counts: bytes, jobs: int) -> None:
    for state, count in zip(State, row_decoding.decode_counts(counts), strict=True):
        tasks[state.label] = tasks.get(state.label, 0) + count * jobs


def cpu_use(database: Connection, since: Moment, until: Moment, now: Moment) -> CpuUse:
    step = (until - since) / STEPS
    ended = database.execute(
        f"""
        SELECT user, cast(start AS INTEGER), cast(stop AS INTEGER), total(cpus),
            total(cpus * start), total(cpus * stop)
        FROM (
            SELECT user, cpus, max((started_at - :since) / :step, 0) AS start,
                min((ended_at - :since) / :step, {STEPS}) AS stop
            FROM records WHERE number >= :first AND ended_at > :since AND started_at < :until
        ) GROUP BY 1, 2, 3
        """,
        period_values(database, since, until) | {"step": step},
    )
    running = (
        RunTotals.of(each.user, each.slots, (each.start - since) / step, (now - since) / step)
        for each in accounting.running_allocations(database, {}, now)
    )
    return trends.cpu_use(chain(map(RunTotals._make, ended), running), since, until)


def waits(database: Connection, since: Moment, until: Moment) -> list[int]:
    """Returns a histogram of the waits of the tasks that first started in the period."""
    ended = database.execute(
        f"SELECT {WAIT_BAND}, count(*) FROM records WHERE number >= :first "
        f"AND started_at BETWEEN :since AND :until AND {IS_FIRST_ATTEMPT} GROUP BY 1",
        period_values(database, since, until),
    )
    counts = Counter(dict(ended))
    earlier = "SELECT 1 FROM records WHERE job = ? AND task_index = ?"
    for attempt, _, submitted_at, started_at in running_attempts.of_all_jobs(database):
        task = attempt.job, attempt.index
        if since <= started_at <= until and not database.execute(earlier, task).fetchone():
            counts[bisect_right(WAIT_BOUNDS, started_at - submitted_at)] += 1
    return [counts[band] for band in range(len(WAIT_BOUNDS) + 1)]


def jobs_that_ran(database: Connection, since: Moment, until: Moment) -> list[Target]:
    found = database.execute(
        "SELECT +job FROM records WHERE number >= :first AND ended_at >= :since "
        "AND started_at <= :until UNION SELECT job FROM attempts WHERE started_at <= :until",
        period_values(database, since, until),
    )
    return [Target(job) for (job,) in found]


def pruned_before(database: Connection) -> Moment | None:
    """Returns the moment before which ended jobs have been pruned, and so count in no figure."""
    through, pruned_at = database.execute("SELECT through, at FROM pruned").fetchone()
    if not through:
        return None
    history = cluster_state.settings(database).retention.history
    if history is not None and pruned_at is not None:
        return float(pruned_at - history)
    oldest = database.execute("SELECT ended_at FROM records ORDER BY number LIMIT 1").fetchone()
    horizon: Moment | None = oldest[0] if oldest else pruned_at
    return horizon


def curve(database: Connection, target: Target) -> list[list[float]]:
    """Returns the latest usage curve that is stored for any attempt of these tasks."""
    row = database.execute(
        "SELECT body FROM curves WHERE job = ? AND task_index >= ? AND task_index < ? "
        "ORDER BY attempt DESC LIMIT 1",
        (target.job, *row_decoding.read_spec_and_launch(database, target.job)[0].span(target)),
    ).fetchone()
    return msgpack.decode(row[0]) if row else []


def period_values(database: Connection, since: Moment, until: Moment) -> dict[str, float]:
    """Returns the SQL parameters of a period, with the number of its `first` record.

    Records are written as tasks end, so a binary search by number finds that one. A record that
    was reported late has an earlier end than its neighbours, so each probe looks at many.
    """

    def latest_end(number: int) -> Moment:
        query = "SELECT max(ended_at) FROM records WHERE number BETWEEN ? AND ?"
        return float(database.execute(query, (number - 1000, number)).fetchone()[0] or 0.0)

    first = bisect_left(range(accounting.last_record(database) + 1), since, key=latest_end)
    return {"since": since, "until": until, "first": first}
