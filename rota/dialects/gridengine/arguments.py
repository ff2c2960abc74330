"""Reading the words of the q* commands other than qsub, and finding the jobs that they name."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from rota.dialects.gridengine.errors import Complaint
from rota.dialects.gridengine.messages import usage
from rota.dialects.gridengine.options import values
from rota.dialects.gridengine.options.translation import is_number
from rota.protocol.cluster_folder import this_host, this_user

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Mapping
    from typing import Any

    from rota.protocol.connection import Gateway

    Fields = dict[str, Any]

NONE, ONE, MAYBE = range(3)  # how many values follow an option
_TASKS_FOLLOW_JOBS = ("qdel", "qhold", "qrls")
_JOB_AND_TASKS = re.compile(r"(\d+|.+(?=\.\d+-\d+:\d+$))\.([\d:-]*)")


def read(
    command: str, words: list[str], known: Mapping[str, int], once: Collection[str] = ()
) -> tuple[dict[str, str], list[str]]:
    """A repeated option gathers its values, with commas between, unless it is among `once`."""
    options: dict[str, str] = {}
    others, rest = [], words[::-1]
    while rest:
        if not (word := rest.pop()).startswith("-"):
            others.append(word)
            continue
        name = word[1:]
        if name != "help" and name not in known:
            raise invalid(command, word)
        if name in once and name in options:
            raise Complaint(f'error: "{word}" option has already been set, and takes one value')
        takes = known.get(name, NONE)
        if takes == ONE and not rest:
            raise Complaint(f"{usage(command)}\nerror: ERROR! {word} option must have argument")
        if name == "t" and command in _TASKS_FOLLOW_JOBS:
            tasks = _read_tasks(command, rest[-1])
            if others:
                others[-1] = with_tasks(others[-1], tasks)
                rest.pop()
                continue
        has_value = takes == ONE or (takes == MAYBE and rest and not rest[-1].startswith("-"))
        options[name] = ",".join(filter(None, [options.get(name), rest.pop() if has_value else ""]))
    return options, others


def _read_tasks(command: str, text: str) -> list[int]:
    try:
        return values.task_range(text)
    except Complaint as error:
        if command == "qdel":
            raise Complaint(f"error: {error}") from None
        raise Complaint(f"{command}: {error}", error.status) from None


def with_tasks(jobs: str, tasks: list[int]) -> str:
    """`-t` is about the job before it, and adds to the tasks that are named there already."""
    if found := _JOB_AND_TASKS.fullmatch(jobs.rpartition(",")[2]):
        jobs += f",{found[1]}"
    return "{}.{}-{}:{}".format(jobs, *tasks)


def invalid(command: str, word: str) -> Complaint:
    return Complaint(f'{usage(command)}\nerror: ERROR! invalid option argument "{word}"')


def caller() -> str:
    return f"{this_user()}@{this_host()}"


def is_among(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split(","))


class Named:
    """One word of a list of jobs, with the unfinished jobs that it names."""

    def __init__(self, word: str, tasks: list[int] | None) -> None:
        self.word, self.tasks = word, tasks  # the first, the last and the step
        self.jobs: list[Fields] = []

    def covers(self, job: Fields) -> bool:
        """Whether the job has any of the named tasks. One that is no array has only task 1."""
        if self.tasks is None:
            return True
        first, last, step = self.tasks
        return bool(self.task_ids(job)) if job["array"] else 1 in range(first, last + 1, step)

    def targets(self, job: Fields) -> list[str]:
        if self.tasks is None or job["array"] is None:
            return [str(job["id"])]
        first, last, step = self.tasks
        if step == 1:
            return [f"{job['id']}.{first}-{last}"]
        return [f"{job['id']}.{task}" for task in self.task_ids(job)]

    def task_ids(self, job: Fields) -> list[int]:
        """Those of the named tasks that have not ended."""
        if self.tasks is None or job["array"] is None:
            return []
        first, last, step = self.tasks
        ids = [task["task"] for task in job["running"]]
        for _, start, stop, stride in job["queued"]:
            begin = start + max(-(-(first - start) // stride), 0) * stride
            ids += range(begin, min(stop, last) + 1, stride)
        return sorted(task for task in ids if first <= task <= last and not (task - first) % step)


def find(
    gateway: Gateway,
    words: list[str],
    tasks: str | None = None,
    *,
    users: str | None = None,
    detailed: bool = False,
) -> list[Named]:
    """Only jobs of `users` are found. Without them, a name means the caller's own jobs."""
    named = [_named(word, tasks) for text in words for word in text.split(",") if word]
    ids = [int(each.word) for each in named if is_number(each.word)]
    names = ["*" if each.word == "all" else each.word for each in named if not is_number(each.word)]
    jobs = gateway.ask("tasks", ids=ids, names=names, detailed=detailed)["jobs"]
    by_id = {job["id"]: job for job in jobs if is_among(job["user"], users or "*")}
    named_ones = [job for job in jobs if is_among(job["user"], users or this_user())]
    for each in named:
        if is_number(each.word):
            each.jobs = list(filter(None, [by_id.get(int(each.word))]))
        else:
            pattern = "*" if each.word == "all" else each.word
            each.jobs = [job for job in named_ones if is_called(job, pattern)]
    return named


def _named(word: str, tasks: str | None) -> Named:
    if (found := _JOB_AND_TASKS.fullmatch(word)) is None:
        return Named(word, None if tasks is None else values.task_range(tasks))
    if tasks is not None:
        raise Complaint(f'ERROR! "-t {tasks}" cannot come before "{word}", which names its tasks')
    try:
        return Named(found[1], values.task_range(found[2]))
    except Complaint:
        raise Complaint(f'ERROR! "{word}" is an invalid job-task identifier') from None


def is_called(job: Fields, pattern: str) -> bool:
    return job["name"] == pattern or fnmatchcase(job["name"], pattern)


def refuse_tasks(named: list[Named]) -> None:
    if any(each.tasks for each in named):
        raise Complaint("denied: the selected option works only on jobs and not on tasks", 4)


def missing(named: Named, users: str | None) -> str:
    if users is None:
        return f'denied: job "{named.word}" does not exist'
    if named.word == "*":
        return f"There is no job registered for the following users: {users}"
    return f"The job {named.word} of user(s) {users} does not exist"
