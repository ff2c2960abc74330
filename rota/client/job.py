"""Defines `Job`, through which a Python program follows and controls a job or its tasks."""

from __future__ import annotations

from rota.client.jobs import waiting
from rota.client.record import Record
from rota.client.tables import Rows
from rota.model.errors import NotFound, Refused
from rota.model.jobs.ids import TaskIds, format_id, parse_id
from rota.protocol.options.combining import read_keywords
from rota.protocol.options.value_types import number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from datetime import timedelta
    from os import PathLike
    from typing import Any, Protocol

    from rota.protocol.connection import GatewayClient

    class ClusterHandle(Protocol):
        """The part of `Cluster` that is used by the modules which `Cluster` itself imports."""

        gateway: GatewayClient

        def start_if_personal(self) -> GatewayClient: ...

        def wait(self, jobs: list[str], timeout: Any, /) -> list[Record]: ...


class Job:
    """A job, one task of an array, or a range of tasks.

    It holds only its `cluster` and `id`, so it works in another process and after a restart.
    """

    def __init__(self, cluster: ClusterHandle, id: str) -> None:
        self.cluster = cluster
        self.id = id

    def __repr__(self) -> str:
        return f"<rota.Job {self.id}>"

    def _repr_html_(self) -> str:
        return self.record()._repr_html_()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[str, str]:
        return self.cluster.gateway.location, self.id

    def record(self) -> Record:
        """Fetches the job's current record, which has the fields of `rota show --json`."""
        return Record(self.cluster.gateway.query("show", id=self.id))

    @property
    def state(self) -> str:
        """The job's current state, such as `pending`, `running` or `succeeded`."""
        return self.record().state

    def wait(self, timeout: float | str | timedelta | None = None) -> Record:
        """Waits until the job has ended or is in `error`, and returns its record.

        A job that has failed raises nothing. Raises `TimeoutError` when `timeout` has passed.
        """
        self.cluster.wait([self.id], timeout)
        return self.record()

    def result(self, timeout: float | str | timedelta | None = None) -> Any:
        """Waits for a function's job, and returns the function's value or raises its exception.

        Raises `JobFailed` if the job ended with neither. For an array, it returns a list.
        """
        from rota.client import functions

        record = self.wait(timeout)
        functions.check_has_result(self.cluster.gateway, record)
        if "array" in record:
            ids = (format_id(parse_id(self.id)[0], task) for task in TaskIds.parse(record.array))
            return [Job(self.cluster, task).result() for task in ids]
        return functions.read_result(self.cluster.gateway, record)

    def tasks(self, *states: str) -> list[Record]:
        """Lists the job's tasks, or only those in `states`, as `rota jobs JOB --tasks` does."""
        rows: list[Record] = Rows()
        skip = 0
        while skip is not None:
            page = self.cluster.gateway.query("task_rows", id=self.id, states=states, skip=skip)
            rows += map(Record, page["rows"])
            skip = page["skip"]
        return rows

    def results(
        self, timeout: float | str | timedelta | None = None, *, wait: bool = True
    ) -> list[Record]:
        """Waits for the job, and lists its tasks with their results, as `rota results` does.

        A row has the fields of `tasks`, `run_seconds` and `result`, which is None unless the task
        has succeeded. With `wait=False`, it lists the tasks as they are now.
        """
        from rota.client.jobs.results import add_results

        record = self.wait(timeout) if wait else self.record()
        tasks, whole = self.tasks(), Job(self.cluster, str(parse_id(self.id)[0]))
        add_results(self.cluster.gateway, record, tasks, tasks if whole == self else whole.tasks())
        return tasks

    def __await__(self) -> Generator[Any, None, Record]:
        """`await job` waits as `wait` does, without blocking the asyncio event loop."""
        return waiting.wait_async(self.cluster.gateway, self.id).__await__()

    def logs(self, *, stderr: bool = False) -> str:
        """Returns the job's output so far. For an array, each task's output follows in turn."""
        from rota.client.jobs.output import output_files

        files = output_files(self.cluster.gateway, self.record(), "stderr" if stderr else "stdout")
        return b"".join(chunk for file in files for chunk in file.read()).decode(errors="replace")

    def fetch(self, to: str | PathLike[str] = ".") -> list[str]:
        """Brings back what a remote job wrote, as `rota fetch` does. Returns the files' paths."""
        from pathlib import Path

        from rota.client.remote.fetch import fetch

        return [
            file["path"] for file in fetch(self.cluster.gateway, self.id, Path(to).expanduser())
        ]

    def why(self) -> str:
        """Explains in a sentence why the job is waiting, or how it ended."""
        answer = self.explain()
        reasons = "; ".join(reason["message"] for reason in answer["reasons"])
        return f"job {self.id}: {answer['state']}: {reasons}"

    def explain(self) -> dict[str, Any]:
        """Returns the same explanation as data, with the fields of `rota why --json`."""
        return dict(self.cluster.gateway.query("why", id=self.id))

    def cancel(self) -> bool:
        """Ends the job's tasks and all their processes. Returns whether any task was affected."""
        return self._control("cancel")

    def hold(self) -> bool:
        """Keeps the job's tasks from starting. Returns whether any task was affected."""
        return self._control("hold")

    def release(self) -> bool:
        """Lets held tasks start, and retries those in `error`. Returns whether there were any."""
        return self._control("release")

    def requeue(self, *, failed: bool = False, script: str | None = None) -> bool:
        """Runs the tasks again, or only the `failed` ones. Returns whether there were any.

        If the script has been edited since submission, `script` must be `"new"` or `"old"`.
        """
        from rota.client.jobs.requeue import requeue

        select = {"ids": [self.id], "states": ["failed"] if failed else []}
        return _has_changed(requeue(self.cluster.gateway, select, script), stacklevel=3)

    def suspend(self) -> bool:
        """Pauses every process of the running tasks. Returns whether any task was affected."""
        return self._control("suspend")

    def resume(self) -> bool:
        """Lets the suspended tasks continue. Returns whether any task was affected."""
        return self._control("resume")

    def deliver(self) -> list[str]:
        """Fetches the staged outputs that did not arrive, and returns the ids of their tasks."""
        delivered: list[str] = []
        for task, reason in self._tasks_with_reason("undelivered", "host_lost").items():
            position = 0
            try:
                while position is not None:
                    position = self.cluster.gateway.change("deliver", id=task, position=position)
            except NotFound:
                if reason == "undelivered":
                    raise
            else:
                delivered.append(task)
        return delivered

    def undelivered(self) -> list[str]:
        """Returns the ids of the tasks whose staged outputs are still on their hosts."""
        return list(self._tasks_with_reason("undelivered"))

    def _tasks_with_reason(self, *reasons: str) -> dict[str, str]:
        """Finds the failed or `error` tasks that ended for one of these reasons, by their id."""
        rows = self.tasks("error", "failed")
        return {row.id: row.reason for row in rows if row.reason and row.reason in reasons}

    def charge_process(self, pid: int) -> None:
        """Adds the usage of a process of yours on the task's host, with its descendants."""
        self.cluster.gateway.change("charge", id=self.id, pid=pid)

    def charge_utilization(self, utilization: float, vcpus: int = 1) -> None:
        """Counts `utilization * vcpus` more busy CPUs towards the task's usage from now on."""
        self.cluster.gateway.change("charge", id=self.id, cpus=number(utilization) * number(vcpus))

    def alter(
        self,
        *,
        first: bool = False,
        running_too: bool = False,
        no_dependencies: bool = False,
        **options: object,
    ) -> None:
        """Changes the submit options of the tasks that have not started.

        With `first=True`, it also puts the job ahead of its owner's other jobs. With
        `running_too=True`, a new `time` also applies to the tasks that are running.

        `after` and the like replace the dependencies of their kind, so `after=[]` removes those.
        `no_dependencies=True` removes those of every kind that is not given.
        """
        from rota.client.jobs import alter

        values = read_keywords(options, alter.OPTIONS_OF_ALTER)
        fields = alter.request_fields(values, no_dependencies=no_dependencies)
        fields |= {"select": {"ids": [self.id]}, "first": first, "running_too": running_too}
        answer = self.cluster.gateway.change("alter", b"", **fields)
        if problems := answer["unaffected"] + answer["problems"]:
            raise Refused("; ".join(problems))

    def _control(self, action: str) -> bool:
        answer = self.cluster.gateway.change(action, select={"ids": [self.id]})
        return _has_changed(answer, stacklevel=4)


def _has_changed(answer: dict[str, Any], stacklevel: int) -> bool:
    if answer["problems"]:
        import warnings

        warnings.warn("; ".join(answer["problems"]), stacklevel=stacklevel)
    return bool(answer["changed"])
