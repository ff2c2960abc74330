"""Finds the jobs and tasks that a command's job list names, such as `12,13.1-4,build*`."""

import re
from fnmatch import fnmatchcase

from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.options import values
from rota.model.wildcards import matches_pattern
from rota.protocol.connection import GatewayClient

_JOB_AND_TASKS = re.compile(r"(\d+|.+(?=\.\d+-\d+:\d+$))\.([\d:-]*)")


class JobListEntry:
    """One word of a job list, with the unfinished jobs that it names."""

    def __init__(self, word: str, tasks: list[int] | None) -> None:
        self.word = word
        self.tasks = tasks  # the first task, the last task and the step
        self.jobs: list[Fields] = []

    def has_tasks_of(self, job: Fields) -> bool:
        """Says whether the job has any of the named tasks. A job that is no array has task 1."""
        if self.tasks is None:
            return True
        first, last, step = self.tasks
        return bool(self.task_ids(job)) if job["array"] else 1 in range(first, last + 1, step)

    def selectors(self, job: Fields) -> list[str]:
        """Returns the ids with which a request selects the named tasks of the job."""
        if self.tasks is None or job["array"] is None:
            return [str(job["id"])]
        first, last, step = self.tasks
        if step == 1:
            return [f"{job['id']}.{first}-{last}"]
        return [f"{job['id']}.{task}" for task in self.task_ids(job)]

    def task_ids(self, job: Fields) -> list[int]:
        """Returns the named tasks that have not ended, or none if the word names a whole job."""
        if self.tasks is None or job["array"] is None:
            return []
        first, last, step = self.tasks
        ids = [task["task"] for task in job["running"]]
        for _, start, stop, stride in job["queued"]:
            skipped = len(range(start, first, stride))
            ids += range(start + skipped * stride, min(stop, last) + 1, stride)
        return sorted(task for task in ids if first <= task <= last and not (task - first) % step)

    def not_found_message(self, users: str | None) -> str:
        if users is None:
            return f'denied: job "{self.word}" does not exist'
        if self.word == "*":
            return f"There is no job registered for the following users: {users}"
        return f"The job {self.word} of user(s) {users} does not exist"


def find_jobs(
    gateway: GatewayClient,
    words: list[str],
    tasks: str | None = None,
    *,
    users: str | None = None,
    detailed: bool = False,
) -> list[JobListEntry]:
    """Finds only the jobs of `users`. Without `users`, a name matches only the caller's jobs."""
    entries = [_entry(word, tasks) for text in words for word in text.split(",") if word]
    patterns = ["*" if entry.word == "all" else entry.word for entry in entries]
    ids, names = values.ids_and_names(patterns)
    jobs = gateway.query("tasks", ids=ids, names=names, detailed=detailed)["jobs"]
    by_id = {job["id"]: job for job in jobs if matches_any(job["user"], users or "*")}
    own_jobs = [job for job in jobs if matches_any(job["user"], users or gateway.user)]
    for entry, pattern in zip(entries, patterns, strict=True):
        if not values.is_job_id(pattern):
            entry.jobs = [job for job in own_jobs if matches_pattern(pattern, job["name"])]
        elif int(pattern) in by_id:
            entry.jobs = [by_id[int(pattern)]]
    return entries


def _entry(word: str, tasks: str | None) -> JobListEntry:
    if (found := _JOB_AND_TASKS.fullmatch(word)) is None:
        return JobListEntry(word, None if tasks is None else values.parse_task_range(tasks))
    if tasks is not None:
        problem = f'"-t {tasks}" cannot come before "{word}", which names its tasks'
        raise CommandError(f"ERROR! {problem}")
    try:
        return JobListEntry(found[1], values.parse_task_range(found[2]))
    except CommandError:
        raise CommandError(f'ERROR! "{word}" is an invalid job-task identifier') from None


def with_tasks(jobs: str, tasks: list[int]) -> str:
    """Applies a `-t` range to the last job of a list, in addition to the tasks that it names."""
    if found := _JOB_AND_TASKS.fullmatch(jobs.rpartition(",")[2]):
        jobs += f",{found[1]}"
    return f"{jobs}.{values.format_task_range(tasks)}"


def refuse_tasks(entries: list[JobListEntry]) -> None:
    if any(entry.tasks for entry in entries):
        raise CommandError("denied: the selected option works only on jobs and not on tasks", 4)


def matches_any(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split(","))
