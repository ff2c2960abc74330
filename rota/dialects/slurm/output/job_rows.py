"""Fetches jobs as Slurm sees them: each attempt is a job, and tasks that wait together are one."""

import json
import math
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from rota.dialects.slurm import Fields, host_lists
from rota.dialects.slurm.file_patterns import NO_TASK
from rota.dialects.slurm.job_ids import SlurmId
from rota.dialects.slurm.output import states
from rota.model.files.output_names import output_path, placeholders
from rota.model.jobs.ids import format_id, task_number
from rota.model.units import Moment, Seconds
from rota.protocol.connection import GatewayClient

MIN_JOB_AGE = 300  # For so many seconds, `squeue` and `scontrol` still know a job that has ended.
_SHORT_RANGE = 10  # A range with a step is written in full up to here, since few tools read steps.


class JobRow:
    """Has the fields of an `AttemptRow`.

    `job` has those of its `JobWithAttempts`, and its `place` in the scheduler's order, from 0.
    """

    state: str
    reason: str | None = None
    task: int | None = None
    tasks: Sequence[Sequence[int]] | None = None
    restarts = 0
    is_superseded = False
    stop_reason: str | None = None
    queue: str | None = None
    hosts: Sequence[str] = ()
    cpus = memory = 0
    gpus = suspended_seconds = 0.0
    time_limit: Seconds | None = None
    started_at: Moment | None = None
    ended_at: Moment | None = None
    exit_code: int | None = None
    usage: Fields | None = None
    steps: Sequence[Fields] = ()
    grants: Sequence[Fields] = ()
    expected_start: Moment | None = None  # `add_expected_starts` sets it.

    def __init__(self, job: Fields, fields: Fields) -> None:
        self.__dict__.update(fields)
        self.job = job
        self.original: JobRow | None = None  # the row that a lookalike was copied from
        self.request: Fields = job["request"]
        self.has_started = self.started_at is not None
        # `sacct` shows the `outcome`. The other commands also tell if a job is being stopped.
        self.outcome = states.state_of(self.state, self.reason, has_started=self.has_started)
        self.slurm_state = "COMPLETING" if self.stop_reason else self.outcome
        if not self.has_started:
            self.queue, self.time_limit = self.request.get("queue"), self.request.get("time_limit")
            self.cpus, self.memory, self.gpus = self.requested
        elif self.resources["cpus"] % 1:
            self.cpus = self.requested[0]
        self.cpus = math.ceil(self.cpus)  # An earlier attempt may have had another request.

    def lookalike(self, own: Fields) -> "JobRow":
        """Copies the row for a job that differs only in these fields, with no new calculation."""
        row = object.__new__(JobRow)
        row.__dict__ = {**self.__dict__, "job": self.job | own, "original": self}
        return row

    def each_task(self) -> Iterator["JobRow"]:
        if self.tasks is None:
            yield self
        for first, last, step in self.tasks or ():
            for task in range(first, last + 1, step):
                yield JobRow(self.job, self.__dict__ | {"task": task, "tasks": None})

    def in_each_partition(self) -> list["JobRow"]:
        if self.has_started:
            return [self]
        jobs = (self.job | {"request": self.request | {"queue": each}} for each in self.partitions)
        return [JobRow(job, self.__dict__) for job in jobs]

    def is_named_by(self, named: SlurmId) -> bool:
        if named.job != self.job["id"] or named.tasks is None:
            return bool(named.job == self.job["id"])
        own = self.tasks or ([] if self.task is None else [(self.task, self.task, 1)])
        return any(range(*named.tasks.span(first, last)) for first, last, _ in own)

    def is_within(
        self, partitions: set[str], hosts: set[str], reservations: set[int] | None = None
    ) -> bool:
        """An empty set of partitions or of hosts lets every job through."""
        return (
            not (partitions and partitions.isdisjoint(self.partitions))
            and not (hosts and hosts.isdisjoint(self.hosts))
            and (reservations is None or self.request.get("reservation") in reservations)
        )

    @property
    def has_one_task(self) -> bool:
        return self.tasks is None or self.tasks[0][0] == self.tasks[-1][1]

    @property
    def id(self) -> str:
        if self.tasks is not None:
            return f"{self.job['id']}_[{self.task_text}]"
        return str(self.job["id"]) if self.task is None else f"{self.job['id']}_{self.task}"

    @property
    def task_text(self) -> str | None:
        if self.tasks is None:
            return None if self.task is None else str(self.task)
        limit = self.job.get("max_running")
        return ",".join(_range_text(*each) for each in self.tasks) + (f"%{limit}" if limit else "")

    @property
    def number(self) -> str:
        """Returns the id without a task. Only Slurm's own arrays have a number for each task."""
        if self.task is not None and not self.job.get("has_task_numbers"):
            return self.id
        return str(task_number(self.job["id"], self.task))

    @property
    def order(self) -> tuple[int, float]:
        return self.job["id"], float("inf") if self.task is None else self.task

    @property
    def rota_ids(self) -> list[str]:
        if self.tasks is None:
            return [format_id(self.job["id"], self.task)]
        return [f"{self.job['id']}.{first}-{last}" for first, last, _ in self.tasks]

    @property
    def slurm_reason(self) -> str:
        return states.reason_of(self.state, self.reason)

    @property
    def partitions(self) -> list[str]:
        entries = (self.queue or "").split(",")
        if len(entries) == 1:
            return [entries[0].partition("@")[0]]
        return list(dict.fromkeys(entry.partition("@")[0] for entry in entries))

    @property
    def node_list(self) -> str:
        return host_lists.fold(self.hosts)

    @property
    def nodes(self) -> int:
        return len(self.hosts) or int(self.request.get("host_count", 1))

    @property
    def resources(self) -> Fields:
        """Returns what the job asks for on each host. GPU memory alone counts as one GPU."""
        asked = self.request.get("resources", {})
        return {"cpus": 1, "memory": 0, "gpus": int("gpu_memory" in asked), **asked}

    @property
    def requested(self) -> tuple[int, int, float]:
        """Returns the CPUs, memory and GPUs that the job asks for in all, with whole CPUs."""
        each, count = self.resources, self.request.get("host_count", 1)
        for_cpus = round(each["cpus"] * count * self.request.get("slot_memory", 0))
        return (
            math.ceil(each["cpus"]) * count,
            each["memory"] * self.nodes + for_cpus,
            each["gpus"] * count,
        )

    @property
    def ranks(self) -> tuple[int, int]:
        """Returns Slurm's tasks and the CPUs of each. A job without ranks has one on each host."""
        if (ranks := self.request.get("ranks")) is None:
            return self.nodes, max(self.cpus // self.nodes, 1)
        return ranks["count"], ranks.get("cpus", 1)

    @property
    def priority(self) -> int:
        """Moves rota's range of priorities above 0, which in Slurm means that a job is held."""
        return 0 if self.state in ("held", "error") else 1024 + int(self.job.get("priority", 0))

    @property
    def eligible_at(self) -> Moment | None:
        if self.outcome == "PENDING" and self.reason in ("held", "dependency"):
            return None
        at: Moment = max(self.job["submitted_at"], self.job.get("start_at", 0))
        return min(at, self.started_at or self.ended_at or at)

    @property
    def elapsed(self) -> int:
        if self.started_at is None:
            return 0
        end = int(self.ended_at or time.time())
        return max(end - int(self.started_at) - round(self.suspended_seconds), 0)

    @property
    def start(self) -> Moment | None:
        """Returns when it started, or else when it is expected to."""
        if self.reason == "start_time":
            return self.job.get("start_at")
        return self.started_at or self.expected_start

    @property
    def end(self) -> Moment | None:
        """Returns when it ended, or else when it will reach its limit."""
        if self.ended_at is not None or self.start is None or self.time_limit is None:
            return self.ended_at
        return self.start + self.time_limit + self.suspended_seconds

    @property
    def exit_status(self) -> tuple[int, int]:
        """Returns the exit code and the signal. rota stores a signal as 128 plus its number."""
        code = self.exit_code or 0
        if code > 128 and self.reason != "exit_code":
            return 0, code - 128
        return code or int(self.outcome == "FAILED"), 0

    @cached_property
    def origin(self) -> Fields:
        """Returns what `sbatch` stored. That is nothing for other jobs, and for others' jobs."""
        launch = self.job.get("launch", {})
        return dict(json.loads(launch["origin"])) if launch.get("dialect") == "slurm" else {}

    def option(self, name: str) -> str | None:
        value: str | None = self.origin.get("options", {}).get(name)
        return value

    @property
    def is_batch(self) -> bool:
        is_allocation = self.origin.get("command", "sbatch") != "sbatch"
        return not (is_allocation or self.job.get("is_interactive"))

    @property
    def command(self) -> str | None:
        words = self.job.get("launch", {}).get("command", [])
        is_slurms_own = self.origin.get("command") == "salloc" or words == ["wrap"]
        return None if is_slurms_own else " ".join(words) or None

    @property
    def folder(self) -> str | None:
        if self.origin.get("command") == "salloc":
            return str(self.origin["submit_folder"])
        folder: str | None = self.job.get("launch", {}).get("cwd")
        return folder

    def path(self, stream: str) -> str | None:
        if "launch" not in self.job or not self.is_batch:
            return None
        launch = self.job["launch"]
        values = placeholders(self.job["id"], self.task, self.hosts[0] if self.hosts else "%N")
        if self.tasks is not None:
            values["task"] = NO_TASK
        return output_path(launch["cwd"], launch[stream] or os.devnull, values)


def fetch(
    gateway: GatewayClient, ids: Iterable[SlurmId] | None, **query: object
) -> Iterator[JobRow]:
    """Takes ids from `find_ids`, or None for all jobs, and the fields of the request `attempts`."""
    named = set()
    if ids is not None:
        ids = [each for each in ids if each.exists]
        query["ids"] = [rota_id for each in ids for rota_id in each.rota_ids]
        named = {each.job for each in ids if each.tasks is not None}
    start = [0, 0]
    while start is not None:
        page = gateway.query("attempts", start=start, **query)
        start = page["next"]
        yield from _rows_of_page(page, named)


def _rows_of_page(page: Fields, named: set[int]) -> Iterator[JobRow]:
    places = {job_id: place for place, job_id in enumerate(page["ranked"])}
    lookalikes = []
    for job in page["jobs"]:
        job["place"] = places.get(job["id"], math.inf)
        rows = [JobRow(job, fields) for fields in job.pop("rows")]
        # A job that has lookalikes has only waited, and so has a single row.
        lookalikes += [(*each, rows[0]) for each in job.pop("lookalikes", ())]
        for row in rows:
            # Slurm shows a task by itself if it has run, is the last, or was singled out.
            is_split = job["id"] in named or "has_started" in job or row.outcome == "CANCELLED"
            is_apart = row.restarts or (row.has_one_task and is_split)
            yield from row.each_task() if is_apart else (row,)

    # Later passes over the rows are faster if the rows lie in memory in the order of their ids.
    for job_id, name, submitted_at, original in sorted(lookalikes):
        own = {"id": job_id, "name": name, "submitted_at": submitted_at}
        own["place"] = places.get(job_id, math.inf)
        yield original.lookalike(own)


def recently() -> Moment:
    return time.time() - MIN_JOB_AGE


def add_expected_starts(gateway: GatewayClient, rows: Sequence[JobRow], most: int = 0) -> None:
    """Uses backfill's reservations, and asks for an estimate for the first `most` other jobs."""
    if not (waiting := [row for row in rows if row.state == "pending"]):
        return
    planned = reversed(gateway.query("reservations"))
    starts = {int(each["job"]): each["start"] for each in planned if each["job"]}
    others = dict.fromkeys(row.job["id"] for row in waiting if row.job["id"] not in starts)
    for job in list(others)[:most]:
        starts[job] = gateway.query("why", id=job)["expected_start"]
    for row in waiting:
        row.expected_start = starts.pop(row.job["id"], None)  # It is for the job's first task.


def _range_text(first: int, last: int, step: int) -> str:
    tasks = range(first, last + 1, step)
    if len(tasks) == 1 or (step > 1 and len(tasks) <= _SHORT_RANGE):
        return ",".join(map(str, tasks))
    return f"{first}-{last}" + (f":{step}" if step > 1 else "")
