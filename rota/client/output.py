"""Reading and following the files that a job writes."""

from __future__ import annotations

from rota.client.record import Record
from rota.model.errors import Refused
from rota.model.ids import TaskIds, format_id, parse_id
from rota.model.outputs import default_name, output_path
from rota.protocol.excerpt import LARGEST, excerpt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping

    from rota.client.cluster import Cluster

_LOOK_EVERY = 0.1
_CLOCK_SLACK = 2.0  # file times are coarse, and may come from another machine's clock


def path_of(record: Record, stream: str, task: int | None = None) -> str:
    """The file of one task of an array, or else of what the record is about."""
    job, tasks = parse_id(record.id)
    task = tasks and tasks[0] if task is None else task
    return output_path(record.cwd, record[stream], job, task, *record.hosts[:1])


def is_per_task(record: Record, stream: str) -> bool:
    if record.cwd is None:
        raise Refused(f"job {record.id} is {record.user}'s, and so is its output")
    return "array" in record and "{task}" in record[stream]


def files(cluster: Cluster, record: Record, stream: str) -> list[tuple[int | None, Tail]]:
    """The files that have been written to, each with its task if tasks have their own."""
    if is_per_task(record, stream):
        started = cluster.gateway.ask("started", id=record.id)
        return [(task, Tail(cluster, record, stream, task)) for task in started]
    return [] if record.started_at is None else [(None, Tail(cluster, record, stream, None))]


class Tail:
    """Gives what has been added to a file since the last look.

    A file that is not to be had here is read on the task's host.
    """

    def __init__(
        self, cluster: Cluster, record: Record, stream: str, task: int | None, position: int = 0
    ) -> None:
        self._cluster, self._stream, self._position = cluster, stream, position
        self._path = path_of(record, stream, task)
        self._id = record.id if task is None else format_id(parse_id(record.id)[0], task)
        # Job 1 of another cluster may have left a file of the same name.
        self._submitted = record.submitted_at - _CLOCK_SLACK
        is_usual = stream == "result_file" or record[stream] in (
            default_name(True),
            default_name(False),
        )
        self._since = self._submitted if is_usual else 0.0
        self.problem: str | None = None  # why the last look found no file

    def read(self) -> Iterator[bytes]:
        while content := self._next():
            yield content
            if len(content) < LARGEST:
                return

    def _next(self) -> bytes:
        """An old file here may only be a namesake of the one there."""
        self.problem = None
        try:
            content, self._position = excerpt(self._path, self._position, self._submitted)
            return content
        except OSError:
            request: dict[str, object] = {"op": "output", "id": self._id, "stream": self._stream}
            request |= {"position": self._position, "since": self._since}
            found, content = self._cluster.gateway.exchange(request)
        if "position" in found:
            self._position = found["position"]
            return content
        try:
            content, self._position = excerpt(self._path, self._position, self._since)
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
    shared: dict[str, Tail] = {}  # by stream, for a file that every task writes to

    def pass_on(task: int | None, times: Iterable[None]) -> None:
        tails = []
        for stream, write in streams.items():
            path = path_of(record, stream, task)
            tail = Tail(cluster, record, stream, task, (positions or {}).get(path, 0))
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
