"""Finds what a job and the jobs like it have needed, for the advice on what to ask for."""

import json
import os
import re
from collections.abc import Hashable
from functools import cache, cached_property, partial
from sqlite3 import Connection

from msgspec.structs import replace

from rota.model.cluster.hosts import HostInfo
from rota.model.jobs import growth
from rota.model.jobs.job import JobSpec
from rota.model.jobs.request import ResourceRequest, Resources
from rota.model.jobs.states import count_on_hosts
from rota.model.messages.host_reports import NEVER_STARTED
from rota.model.units import Bytes
from rota.policies.placement.host_classes import HostClasses
from rota.policies.runtime.efficiency import SHORTEST_JUDGED, Thresholds
from rota.policies.runtime.request_advice import Advice, Evidence, LargestRequest, Needs, advise
from rota.store import row_decoding
from rota.store.queries import cluster_state
from rota.store.queries.job_list import FoundJob
from rota.store.queries.largest_request import gpu_sizes, largest_request

_MOST_JOBS, _MOST_RUNS = 200, 10_000  # The history of a job reaches back no further.
_INTERPRETER = re.compile(r"python[\d.]*|(ba|da|z)?sh|perl|Rscript|julia|node|java|torchrun")


def _is_in(reasons: tuple[str, ...]) -> str:
    return f"reason IN ({', '.join(map(repr, reasons))})"


def _on_one_host(used: str, held: str) -> str:
    """Only the sum over a task's hosts is recorded. One host may have used all that it held."""
    return f"CASE WHEN hosts > 1 AND {held} THEN min({used}, 1.0 * {held} / hosts) ELSE {used} END"


_MEMORY = _on_one_host("max_rss + max_swap", "memory")
_GPUS_BUSY = "gpus * coalesce(gpu_busy_seconds / gpu_watched_seconds, 1)"
_OUT_OF_TIME = " OR ".join(
    [_is_in(growth.TIME_REASONS), *(f"warning LIKE '%{each}'" for each in growth.TIME_WARNINGS)]
)
_PEAKS = (  # These follow the counts in `Needs`.
    _MEMORY,
    f"(state = 'succeeded') * {_MEMORY}",
    f"({_is_in(growth.MEMORY_REASONS)}) * coalesce(nullif(memory, 0) / hosts, max_rss)",
    "seconds",
    f"(state = 'succeeded' AND NOT coalesce({_OUT_OF_TIME}, 0)) * seconds",
    f"({_OUT_OF_TIME}) * coalesce(time_limit, seconds)",
    f"(seconds >= {SHORTEST_JUDGED}) * {_on_one_host('(user_cpu + system_cpu) / seconds', 'cpus')}",
    "gpus / hosts",
    _on_one_host(_GPUS_BUSY, "gpus"),
    "max_gpu_memory",
    "(reason = 'gpu_memory_limit') * gpus / hosts",
)
_NEEDS = f"""
    SELECT count(*), count(CASE WHEN state = 'succeeded' THEN 1 END),
        {", ".join(f"coalesce(max({each}), 0)" for each in _PEAKS)}
    FROM (
        SELECT *, {row_decoding.RUN_SECONDS} AS seconds, {row_decoding.HOST_COUNT} AS hosts
        FROM records
        WHERE NOT coalesce({_is_in(("cannot_start", *sorted(NEVER_STARTED)))}, 0) AND {{which}}
    )
"""
_OF_TASKS = _NEEDS.format(which="job = ? AND task_index >= ? AND task_index < ?")
_OF_JOBS = _NEEDS.format(
    which=f"job {row_decoding.IN_JSON_LIST} ORDER BY job DESC LIMIT {_MOST_RUNS}"
)


class Adviser:
    """Serves one transaction. Jobs that are alike share one look at their history."""

    def __init__(self, database: Connection, thresholds: Thresholds) -> None:
        self._database, self._thresholds = database, thresholds
        self._histories: dict[Hashable, tuple[set[int], Needs]] = {}
        self._program = cache(self._read_program)
        self._gpu_size = cache(self._read_gpu_size)
        self._largest = cache(self._read_largest)

    def advice(self, job: FoundJob, running: Needs | None = None) -> Advice | None:
        """`running` has the needs so far of the job's running tasks."""
        spec, running = job.spec, running or Needs()
        ended = self._needs(_OF_TASKS, job.target.job, *spec.span(job.target))
        alike_jobs, alike = self._history(spec)
        is_counted = job.target.job in alike_jobs
        if not is_counted and job.target.tasks is not None:  # Its siblings are like it.
            alike, is_counted = alike + self._needs(_OF_JOBS, json.dumps([job.target.job])), True
        runs = max(alike.runs, ended.runs) if is_counted else alike.runs + ended.runs
        alike = replace(alike + ended, runs=runs)  # A long history may have left its runs out.
        gpu_size = partial(self._gpu_size, spec.request.resources)
        largest = partial(self._largest, spec.request)
        is_running = count_on_hosts(job.counts) > 0
        evidence = Evidence(spec, ended + running, alike + running, is_running, gpu_size, largest)
        return advise(evidence, self._thresholds)

    def _history(self, spec: JobSpec) -> tuple[set[int], Needs]:
        """Returns the latest ended jobs with this owner, name and program, and their needs."""
        key = spec.user, spec.name, (program := self._program(spec.name, spec.launch))
        if key not in self._histories:
            query = "SELECT id, spec FROM jobs WHERE ended AND user = ? AND name = ?"
            rows = self._database.execute(f"{query} ORDER BY id DESC LIMIT {_MOST_JOBS}", key[:2])
            jobs = [
                job
                for job, other in rows.fetchall()
                if program is None
                or self._program(spec.name, row_decoding.decode_spec(other).launch) == program
            ]
            self._histories[key] = set(jobs), self._needs(_OF_JOBS, json.dumps(jobs))
        return self._histories[key]

    def _needs(self, query: str, *values: object) -> Needs:
        return Needs(*self._database.execute(query, values).fetchone())

    def _read_program(self, name: str, launch: bytes) -> bytes | None:
        """A job that is named after an interpreter is known by what the interpreter runs."""
        if not _INTERPRETER.fullmatch(name):
            return None
        arguments = row_decoding.read_launch(self._database, launch).command[1:]
        return next((os.path.normpath(x) for x in arguments if not x.startswith(b"-")), None)

    @cached_property
    def _hosts(self) -> list[HostInfo]:
        return cluster_state.hosts(self._database)

    @cached_property
    def _classes(self) -> HostClasses:
        return HostClasses(cluster_state.settings(self._database))

    def _read_gpu_size(self, wanted: Resources) -> Bytes:
        return min((size for host in self._hosts for size in gpu_sizes(host, wanted)), default=0)

    def _read_largest(self, request: ResourceRequest) -> LargestRequest:
        return largest_request(self._classes, self._hosts, request)


def advice_on_ended(database: Connection, job: FoundJob) -> Advice | None:
    if job.progress.ended_at is None or not job.progress.attempts:
        return None
    advice = Adviser(database, Thresholds()).advice(job)
    return advice if advice and advice.options else None


def advice_on_each(
    database: Connection, jobs: list[tuple[FoundJob, Needs]], thresholds: Thresholds
) -> list[Advice | None]:
    """Each job comes with the needs so far of its running tasks."""
    adviser = Adviser(database, thresholds)
    return [adviser.advice(job, running) for job, running in jobs]
