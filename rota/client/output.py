"""Reading and following the files that a job writes."""

from __future__ import annotations

import os
import stat

from rota.client.record import ENDED, Record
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


def files(record: Record, stream: str) -> Iterator[tuple[str, str]]:
    """Each task's id and file. A file that all tasks share comes once, under the job's id."""
    job, tasks = parse_id(record.id)
    if "array" in record and "{task}" in record[stream]:
        for task in TaskIds.parse(record.array):
            yield format_id(job, task), output_path(record.cwd, record[stream], job, task)
    else:
        yield record.id, output_path(record.cwd, record[stream], job, tasks and tasks[0])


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

    def tail(stream: str, task: int | None) -> Tail:
        path = output_path(record.cwd, record[stream], job, task)
        new = Tail(record, stream, path, (positions or {}).get(path, 0))
        return new if "{task}" in record[stream] else shared.setdefault(stream, new)

    job, tasks = parse_id(record.id)
    has_ended = record.state in ENDED and record.started_at is not None
    if "array" in record and any("{task}" in record[stream] for stream in streams):
        parts: Iterable[tuple[str, int | None]]
        parts = ((format_id(job, task), task) for task in TaskIds.parse(record.array))
    else:
        parts = [(record.id, tasks and tasks[0])]

    for part, task in parts:
        tails = [(tail(stream, task), write) for stream, write in streams.items()]
        for _ in [None] if has_ended else _while_running(cluster, part):
            for source, write in tails:
                for chunk in source.read():
                    write(chunk)


def _while_running(cluster: Cluster, part: str) -> Iterator[None]:
    """Yields each time that there may be more output, the last time once there can be no more."""
    settled = False
    while not settled:
        settled, (record,) = cluster.poll([part], _LOOK_EVERY)
        if record.started_at is not None:
            yield
