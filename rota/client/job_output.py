"""Reading and following the files that a job writes."""

from __future__ import annotations

import math
import time

from rota.client.record import Record
from rota.model.errors import Refused
from rota.model.files.output_names import is_chosen_by_rota, output_path, placeholders
from rota.model.jobs.ids import TaskIds, format_id, parse_id
from rota.protocol.output_excerpt import LARGEST, excerpt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping

    from rota.client.cluster import Cluster

_LOOK_EVERY = 0.1
_CLOCK_SLACK = 2.0  # file times are coarse, and may come from another machine's clock


def path_of(
    record: Record, stream: str, task: int | None = None, sweep: Mapping[str, str] | None = None
) -> str:
    """The file of one task of an array, or else of what the record is about."""
    job, tasks = parse_id(record.id)
    task = tasks and tasks[0] if task is None else task
    host = record.hosts[0] if record.hosts else "{host}"
    values = placeholders(job, task, host, sweep or record.parameters)
    return output_path(record.cwd, record[stream], values)


def _has_sweep_values(record: Record, stream: str) -> bool:
    return any(f"{{{name}}}" in record[stream] for name in record.sweep)


def is_per_task(record: Record, stream: str) -> bool:
    if record.cwd is None:
        raise Refused(f"job {record.id} is {record.user}'s, and so is its output")
    return "array" in record and ("{task}" in record[stream] or _has_sweep_values(record, stream))


def files(cluster: Cluster, record: Record, stream: str) -> list[tuple[int | None, Tail]]:
    """The files that have been written to, each with its task if tasks have their own."""
    if is_per_task(record, stream):
        started = cluster.gateway.ask("started", id=record.id)
        by_path: dict[str, tuple[int | None, Tail]] = {}  # tasks with equal values may share one
        for task in started:
            tail = Tail(cluster, record, stream, task)
            by_path.setdefault(tail.path, (task, tail))
        return list(by_path.values())
    return [] if record.started_at is None else [(None, Tail(cluster, record, stream, None))]


class Tail:
    """Gives what has been added to a file since the last look.

    A file that is not to be had here is read on the task's host.
    """

    def __init__(self, cluster: Cluster, record: Record, stream: str, task: int | None) -> None:
        self._cluster, self._stream, self.position = cluster, stream, 0
        self._id = record.id if task is None else format_id(parse_id(record.id)[0], task)
        needs_values = task is not None and _has_sweep_values(record, stream)
        sweep = cluster.gateway.ask("show", id=self._id)["parameters"] if needs_values else None
        self.path = path_of(record, stream, task, sweep)
        # Job 1 of another cluster may have left a file of the same name, which the task moves aside
        # only as it starts.
        self._submitted_at = record.submitted_at
        self._is_named_by_rota = stream == "result_file" or is_chosen_by_rota(record[stream])
        self.may_be_starting = _has_just_started(record)
        self.problem: str | None = None  # why the last look found no file

    def read(self) -> Iterator[bytes]:
        while content := self._next():
            yield content
            if len(content) < LARGEST:
                return

    def _next(self) -> bytes:
        """An old file here may only be a namesake of the one there."""
        self.problem = None
        submitted = self._submitted_at - (0.0 if self.may_be_starting else _CLOCK_SLACK)
        since = submitted if self._is_named_by_rota else 0.0
        try:
            content, self.position = excerpt(self.path, self.position, submitted)
            return content
        except OSError:
            request: dict[str, object] = {"op": "output", "id": self._id, "stream": self._stream}
            request |= {"position": self.position, "since": since}
            found, content = self._cluster.gateway.exchange(request)
        if "position" in found:
            self.position = found["position"]
            return content
        try:
            content, self.position = excerpt(self.path, self.position, since)
        except OSError:
            self.problem = found["problem"]
        return content


def follow(
    cluster: Cluster,
    record: Record,
    streams: Mapping[str, Callable[[bytes], object]],
    positions: Mapping[str, int] | None = None,
) -> None:
    """Pass on what a job writes until it has settled; for an array, task after task.

    `positions` says where to begin in files that had content before the job.
    """
    if "stdout" in streams and record.stderr == record.stdout:
        streams = {"stdout": streams["stdout"]}
    positions = dict(positions or {})  # by path, since tasks may share a file

    def pass_on(task: int | None, looks: Iterable[bool]) -> None:
        tails = {Tail(cluster, record, stream, task): write for stream, write in streams.items()}
        for may_be_starting in looks:
            for tail, write in tails.items():
                tail.position, tail.may_be_starting = positions.get(tail.path, 0), may_be_starting
                for chunk in tail.read():
                    write(chunk)
                positions[tail.path] = tail.position

    if not any(is_per_task(record, stream) for stream in streams):
        pass_on(None, _while_running(cluster, record.id))
        return

    job, _ = parse_id(record.id)
    for task in TaskIds.parse(record.array):
        if cluster.poll([record.id], 0)[0]:  # there is no need to ask after each of the rest
            for later in cluster.gateway.ask("started", id=record.id):
                if later >= task:
                    pass_on(later, [False])
            return
        pass_on(task, _while_running(cluster, format_id(job, task)))


def _while_running(cluster: Cluster, part: str) -> Iterator[bool]:
    """Yields each time that there may be more output, the last time once there can be no more.

    It gives whether the task may not have opened its files yet.
    """
    settled = False
    while not settled:
        settled, (record,) = cluster.poll([part], _LOOK_EVERY)
        if record.started_at is not None:
            yield not settled and _has_just_started(record)


def _has_just_started(record: Record) -> bool:
    return record.ended_at is None and time.time() < (record.started_at or math.inf) + _CLOCK_SLACK
