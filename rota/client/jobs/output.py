"""Reads and follows the output files of a job, for `rota logs` and `rota run`."""

import errno
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from rota.client.jobs import waiting
from rota.client.record import Record
from rota.model.errors import Refused
from rota.model.files.output_names import (
    has_task_placeholder,
    is_default_name,
    output_path,
    placeholders,
)
from rota.model.jobs.ids import TaskIds, format_id, parse_id
from rota.protocol.connection import GatewayClient
from rota.protocol.read_log_chunk import LARGEST_EXCERPT, Excerpt, read_excerpt

_POLL_EVERY, _POLL_REMOTE_EVERY = 0.1, 0.5
_SLOWEST_START = 10.0  # A staged task on a busy host takes seconds to create its log.
_CLOCK_SLACK = 2.0  # File times are coarse, and may come from another machine's clock.


def path_of(
    record: Record, stream: str, task: int | None = None, sweep: Mapping[str, str] | None = None
) -> str:
    """Returns the path of a stream's file, for `task` or else for the record's job or task."""
    job, tasks = parse_id(record.id)
    if task is None and tasks:
        task = tasks[0]
    host = record.hosts[0] if record.hosts else "{host}"
    values = placeholders(job, task, host, sweep or record.parameters)
    return output_path(record.cwd, record[stream], values)


def read_here(gateway: GatewayClient, path: str, position: int, since: float) -> Excerpt:
    """Reads one of the cluster's files on this machine, where a remote cluster has none."""
    if gateway.is_remote:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    return read_excerpt(path, position, since)


def _has_sweep_values(record: Record, stream: str) -> bool:
    return any(f"{{{name}}}" in record[stream] for name in record.sweep)


def is_per_task(record: Record, stream: str) -> bool:
    if record.cwd is None:
        raise Refused(f"job {record.id} is {record.user}'s, and so is its output")
    varies = has_task_placeholder(record[stream]) or _has_sweep_values(record, stream)
    return "array" in record and varies


def output_files(gateway: GatewayClient, record: Record, stream: str) -> list["OutputFile"]:
    """Lists the files that the started tasks of a job write a stream to."""
    if not is_per_task(record, stream):
        return [] if record.started_at is None else [OutputFile(gateway, record, stream, None)]
    by_path: dict[str, OutputFile] = {}  # Tasks with the same sweep values may share a file.
    for task in gateway.query("started", id=record.id):
        file = OutputFile(gateway, record, stream, task)
        by_path.setdefault(file.path, file)
    return list(by_path.values())


class OutputFile:
    """Reads what has been added to a file. If the file is not here, the task's host reads it."""

    def __init__(
        self, gateway: GatewayClient, record: Record, stream: str, task: int | None
    ) -> None:
        self._gateway, self._stream, self.task, self.position = gateway, stream, task, 0
        self._id = record.id if task is None else format_id(parse_id(record.id)[0], task)
        needs_values = task is not None and _has_sweep_values(record, stream)
        sweep = gateway.query("show", id=self._id)["parameters"] if needs_values else None
        self.path = path_of(record, stream, task, sweep)
        # A job with the same id on another cluster may have left a file with the same name. The
        # task moves that file aside only when it starts.
        self._submitted_at = record.submitted_at
        self._is_named_by_rota = stream == "result_file" or is_default_name(record[stream])
        self.may_be_starting = _has_just_started(record)
        self.problem: str | None = None  # why the last read found no file

    def read(self) -> Iterator[bytes]:
        while content := self._next():
            yield content
            if len(content) < LARGEST_EXCERPT:
                return

    def _next(self) -> bytes:
        """Prefers the host's file to an old local one, which may only have the same name."""
        self.problem = None
        submitted = self._submitted_at - (0.0 if self.may_be_starting else _CLOCK_SLACK)
        since = submitted if self._is_named_by_rota else 0.0
        try:
            content, self.position = read_here(self._gateway, self.path, self.position, submitted)
            return content
        except OSError:
            request: dict[str, object] = {"op": "output", "id": self._id, "stream": self._stream}
            request |= {"position": self.position, "since": since}
            found, content = self._gateway.exchange(request)
        if "position" in found:
            self.position = found["position"]
            return content
        try:
            content, self.position = read_here(self._gateway, self.path, self.position, since)
        except OSError:
            self.problem = found["problem"]
        return content


def follow(
    gateway: GatewayClient,
    record: Record,
    streams: Mapping[str, Callable[[bytes], object]],
    positions: Mapping[str, int] | None = None,
) -> None:
    """Copies a job's output until it has settled. An array's tasks are copied in turn.

    `positions` says where to begin in files that had content before the job.
    """
    if "stdout" in streams and record.stderr == record.stdout:
        streams = {"stdout": streams["stdout"]}
    positions = dict(positions or {})  # by path, since tasks may share a file

    def copy(task: int | None, polls: Iterable[bool]) -> None:
        files = {OutputFile(gateway, record, name, task): write for name, write in streams.items()}
        for may_be_starting in polls:
            for file, write in files.items():
                file.position, file.may_be_starting = positions.get(file.path, 0), may_be_starting
                for chunk in file.read():
                    write(chunk)
                positions[file.path] = file.position

    if not any(is_per_task(record, stream) for stream in streams):
        copy(None, _poll_until_settled(gateway, record.id))
        return

    job, _ = parse_id(record.id)
    for task in TaskIds.parse(record.array):
        if waiting.wait(gateway, [record.id], 0)[0]:  # The remaining tasks need no polling.
            for later in gateway.query("started", id=record.id):
                if later >= task:
                    copy(later, [False])
            return
        copy(task, _poll_until_settled(gateway, format_id(job, task)))


def _poll_until_settled(gateway: GatewayClient, id: str) -> Iterator[bool]:
    """Yields whenever there may be more output, and for the last time once there can be no more.

    The value says whether the task may not have opened its files yet.
    """
    settled, interval = False, _POLL_REMOTE_EVERY if gateway.is_remote else _POLL_EVERY
    while not settled:
        settled, (record,) = waiting.wait(gateway, [id], interval)
        if record.started_at is not None:
            yield not settled and _has_just_started(record)


def _has_just_started(record: Record) -> bool:
    started_at = record.started_at or math.inf
    return record.ended_at is None and time.time() < started_at + _SLOWEST_START
