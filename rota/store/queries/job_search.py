"""Searches jobs, and pages through jobs and tasks, for the web page and `rota top`."""

from functools import lru_cache
from itertools import chain, islice
from sqlite3 import Connection
from typing import NamedTuple

from rota.model.errors import Invalid, NotFound
from rota.model.jobs.ids import parse_id
from rota.model.jobs.job import Target
from rota.model.jobs.states import ENDED, LABELS, states_with_labels
from rota.model.text_search import fold, has_words, search_words
from rota.model.views.listings import Selection, TaskRow
from rota.store import row_decoding
from rota.store.queries import job_list, task_list

_TEXT = "(name || ' ' || user || ' ' || coalesce(project, ''))"
_IS_ASCII = f"length({_TEXT}) = length(cast({_TEXT} AS BLOB))"
_IS_RUNNING = "id IN (SELECT job FROM attempts WHERE started_at IS NOT NULL)"
_FAILURES = ["failed", "error"]
_MOST_LATEST = 100


class Search(NamedTuple):
    text: str = ""
    state: str | None = None  # The job has a task in this state.


def jobs(
    database: Connection, search: Search, skip: int = 0, most: int | None = None
) -> list[Target]:
    """Returns the matching jobs in the order in which the page lists them.

    First comes the job whose id is the text. Then come the running jobs and the other unfinished
    ones, oldest first, and last the ended ones, newest first.
    """
    named = _named(database, search)
    condition, values = _condition(database, search, named)
    found = chain.from_iterable(
        database.execute(f"SELECT id FROM jobs WHERE {which} AND {condition} ORDER BY {by}", values)
        for which, by in (
            (_IS_RUNNING, "id"),
            (f"NOT ended AND NOT {_IS_RUNNING}", "id"),
            ("ended" if _may_have_ended(search) else "0", "id DESC"),
        )
    )
    targets = chain(named, (Target(job) for (job,) in found))
    return list(islice(targets, skip, most and skip + most))


def count_jobs(database: Connection, search: Search) -> int:
    named = _named(database, search)
    condition, values = _condition(database, search, named)
    which = "1" if _may_have_ended(search) else "NOT ended"
    query = f"SELECT count(*) FROM jobs WHERE {which} AND {condition}"
    return len(named) + int(database.execute(query, values).fetchone()[0])


def latest_jobs(database: Connection, user: str) -> list[Target]:
    query = f"SELECT id FROM jobs WHERE user = ? ORDER BY id DESC LIMIT {_MOST_LATEST}"
    return [Target(job) for (job,) in database.execute(query, (user,))]


def _may_have_ended(search: Search) -> bool:
    return search.state is None or not states_with_labels([search.state]).isdisjoint(ENDED)


def _named(database: Connection, search: Search) -> list[Target]:
    """Returns the job or the tasks whose id is the text of the search, if there are any."""
    try:
        target = Target(*parse_id(fold(search.text)))
        states = [search.state] if search.state else []
        return job_list.select(database, Selection([target], states=states))
    except (Invalid, NotFound):
        return []


def _condition(
    database: Connection, search: Search, named: list[Target]
) -> tuple[str, list[object]]:
    conditions = ["1"]
    values: list[object] = []
    for target in named:
        if target.tasks is None:
            conditions.append("id != ?")
            values.append(target.job)

    if words := search_words(search.text):
        # SQLite folds only ASCII, but it rules most jobs out many times faster than Python does.
        database.create_function("has_words", 1, lambda text: has_words(text, words))
        conditions.append(f"(instr(lower({_TEXT}), ?) OR NOT {_IS_ASCII}) AND has_words({_TEXT})")
        values.append(max(words, key=len))

    if search.state is not None:
        states = states_with_labels([search.state])

        @lru_cache(maxsize=256)
        def has_state(counts: bytes) -> bool:
            return any(map(row_decoding.decode_counts(counts).__getitem__, states))

        database.create_function("has_state", 1, has_state)
        conditions.append("has_state(counts)")
    return " AND ".join(conditions), values


def tasks(
    database: Connection, target: Target, state: str | None, skip: int, most: int
) -> tuple[str, list[TaskRow], int]:
    """Returns the owner, a page of tasks with the failed ones first, and the number of tasks.

    If `skip` is past the end, the page is the last one.
    """
    spec = row_decoding.read_spec_and_launch(database, target.job)[0]
    runs = list(row_decoding.read_tasks(database, target.job, spec.size).runs(*spec.span(target)))
    others = [label for label in LABELS if label not in _FAILURES]
    groups = []  # Each has some states, and the ranges of indexes that are in them.
    for labels in [[state]] if state else [_FAILURES, others]:
        states = states_with_labels(labels)
        groups.append((labels, [range(start, stop) for start, stop, own in runs if own in states]))
    total = sum(len(span) for _, spans in groups for span in spans)

    skip = min(skip, max(total - 1, 0) // most * most)
    found: list[TaskRow] = []
    for labels, spans in groups:
        for span in spans:
            if skip < len(span):
                found += task_list.page(database, target, labels, span[skip], most - len(found))[1]
                skip = 0
                break
            skip -= len(span)
        if len(found) == most:
            break
    return spec.user, found, total
