"""Reading and following the files that a job writes."""

from __future__ import annotations

import os
import stat

from rota.client.record import Record
from rota.model.errors import RotaError
from rota.model.ids import TaskIds, format_id, parse_id
from rota.model.outputs import default_name, output_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping

    from rota.client.cluster import Cluster

_CHUNK = 1 << 16
_LOOK_EVERY = 0.1
_CLOCK_SLACK = 2.0  # file times are coarse, and may come from another machine's clock


def path_of(record: Record, stream: str, task: int | None = None) -> str:
    """The file of one task of an array, or else of what the record is about."""
    job, tasks = parse_id(record.id)
    task = tasks and tasks[0] if task is None else task
    return output_path(record.cwd, record[stream], job, task, *record.hosts[:1])


def is_per_task(record: Record, stream: str) -> bool:
    return "array" in record and "{task}" in record[stream]


def files(cluster: Cluster, record: Record, stream: str) -> list[tuple[int | None, str]]:
    """The files that have been written to, each with its task if tasks have their own."""
    if is_per_task(record, stream):
        started = cluster.gateway.ask("started", id=record.id)
        return [(task, path_of(record, stream, task)) for task in started]
    return [] if record.started_at is None else [(None, path_of(record, stream))]


class Tail:
    """Gives what has been added to a file since the last look."""

    def __init__(self, record: Record, stream: str, path: str, position: int = 0) -> None:
        self._path = path
        self._position = position
        # Job 1 of another cluster may have left a file of the same name.
        is_usual = record[stream] in (default_name(True), default_name(False))
        self._not_before = record.submitted_at - _CLOCK_SLACK if is_usual else 0.0

    def read(self) -> Iterator[bytes]:
        try:
            found = os.stat(self._path)
            if not stat.S_ISREG(found.st_mode) or found.st_mtime < self._not_before:
                return
            with open(self._path, "rb") as file:
                file.seek(self._position if self._position <= found.st_size else 0)
                while chunk := file.read(_CHUNK):
                    self._position = file.tell()
                    yield chunk
        except FileNotFoundError:
            return
        except OSError as error:
            raise RotaError(f"cannot read {self._path}: {error.strerror}") from None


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
    shared: dict[str, Tail] = {}  # by stream, for a file that every task writes to

    def pass_on(task: int | None, times: Iterable[None]) -> None:
        tails = []
        for stream, write in streams.items():
            path = path_of(record, stream, task)
            tail = Tail(record, stream, path, (positions or {}).get(path, 0))
            tails.append(
                (tail if is_per_task(record, stream) else shared.setdefault(stream, tail), write)
            )
        for _ in times:
            for tail, write in tails:
                for chunk in tail.read():
                    write(chunk)

    if not any(is_per_task(record, stream) for stream in streams):
        pass_on(None, _while_running(cluster, record.id))
        return

    job, _ = parse_id(record.id)
    for task in TaskIds.parse(record.array):
        if cluster.poll([record.id], 0)[0]:  # there is no need to ask after each of the rest
            for later in cluster.gateway.ask("started", id=record.id):
                if later >= task:
                    pass_on(later, [None])
            return
        pass_on(task, _while_running(cluster, format_id(job, task)))


def _while_running(cluster: Cluster, part: str) -> Iterator[None]:
    """Yields each time that there may be more output, the last time once there can be no more."""
    settled = False
    while not settled:
        settled, (record,) = cluster.poll([part], _LOOK_EVERY)
        if record.started_at is not None:
            yield
