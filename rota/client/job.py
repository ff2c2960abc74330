"""A handle on a job, or on some of its tasks."""

from __future__ import annotations

from rota.client import job_output
from rota.client.record import Record
from rota.client.tables import Rows
from rota.model.errors import NotFound, Refused
from rota.protocol.options.combining import read_keywords
from rota.protocol.options.table import ALTER_OPTIONS
from rota.protocol.options.value_types import number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from datetime import timedelta
    from typing import Any

    from rota.client.cluster import Cluster


class Job:
    """A job, a task or a range of tasks.

    It holds nothing but its `cluster` and `id`, so it is as good in another process or after a
    restart.
    """

    def __init__(self, cluster: Cluster, id: str) -> None:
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
        return self.cluster.home, self.id

    def record(self) -> Record:
        """The fields of `rota show`, as they are now."""
        return Record(self.cluster.gateway.ask("show", id=self.id))

    @property
    def state(self) -> str:
        """As it is now, such as `pending` or `succeeded`."""
        return self.record().state

    def wait(self, timeout: float | str | timedelta | None = None) -> Record:
        """Wait until the job has ended or is in `error`.

        A job that failed raises nothing. A time-out raises `TimeoutError`.
        """
        self.cluster.wait([self], timeout)
        return self.record()

    def result(self, timeout: float | str | timedelta | None = None) -> Any:
        """Wait for a function's job, and give what it returned or raise what it raised.

        Raises `JobFailed` if it did neither. An array gives a list.
        """
        from rota.client import functions

        return functions.result(self, self.wait(timeout))

    def tasks(self, *states: str) -> list[Record]:
        """The rows of `rota jobs JOB --tasks`: all, or those in some states."""
        rows: list[Record] = Rows()
        skip = 0
        while skip is not None:
            page = self.cluster.gateway.ask("task_rows", id=self.id, states=states, skip=skip)
            rows += map(Record, page["rows"])
            skip = page["skip"]
        return rows

    def __await__(self) -> Generator[Any, None, Record]:
        """`await job` is `wait` for asyncio."""
        from rota.client.async_wait import wait

        return wait(self).__await__()

    def logs(self, *, stderr: bool = False) -> str:
        """What the job has written so far; for an array, task after task."""
        record, stream = self.record(), "stderr" if stderr else "stdout"
        tails = (tail for _, tail in job_output.files(self.cluster, record, stream))
        return b"".join(chunk for tail in tails for chunk in tail.read()).decode(errors="replace")

    def why(self) -> str:
        """Why the job waits, or how it ended, in sentences."""
        answer = self.explain()
        reasons = "; ".join(reason["message"] for reason in answer["reasons"])
        return f"job {self.id}: {answer['state']}: {reasons}"

    def explain(self) -> dict[str, Any]:
        """The fields of `rota why`."""
        return dict(self.cluster.gateway.ask("why", id=self.id))

    def cancel(self) -> bool:
        """End its tasks, with all their processes. Says whether any was affected."""
        return self._control("cancel")

    def hold(self) -> bool:
        """Keep its tasks from starting. Says whether any was affected."""
        return self._control("hold")

    def release(self) -> bool:
        """Let its held tasks, and those in `error`, start. Says whether any was affected."""
        return self._control("release")

    def requeue(self, *, failed: bool = False, script: str | None = None) -> bool:
        """Run its tasks again, or only those that `failed`. Says whether any was affected.

        If its script has been edited since, `script` must say which is to run: "new" or "old".
        """
        from rota.client.requeue import requeue

        select = {"ids": [self.id], "states": ["failed"] * failed}
        return _has_changed(requeue(self.cluster.gateway, select, script), stacklevel=3)

    def suspend(self) -> bool:
        """Stop every process of its running tasks. Says whether any was affected."""
        return self._control("suspend")

    def resume(self) -> bool:
        """Let its suspended tasks go on. Says whether any was affected."""
        return self._control("resume")

    def deliver(self) -> list[str]:
        """Bring back the outputs that hosts have kept, and give the ids of their tasks."""
        delivered: list[str] = []
        for task, reason in self._ended_for("undelivered", "host_lost").items():
            position = 0
            try:
                while position is not None:
                    position = self.cluster.gateway.tell("deliver", id=task, position=position)
            except NotFound:
                if reason == "undelivered":
                    raise
            else:
                delivered.append(task)
        return delivered

    def undelivered(self) -> list[str]:
        """The ids of the tasks whose hosts keep their outputs."""
        return list(self._ended_for("undelivered"))

    def _ended_for(self, *reasons: str) -> dict[str, str]:
        """By id, the tasks in error, or failed, whose latest attempts had one of these reasons."""
        rows = self.tasks("error", "failed")
        return {row.id: row.reason for row in rows if row.reason and row.reason in reasons}

    def charge_process(self, pid: int) -> None:
        """Count one of your processes on the task's host, and its descendants, towards the task."""
        self.cluster.gateway.ask("charge", id=self.id, pid=pid)

    def charge_utilization(self, utilization: float, vcpus: int = 1) -> None:
        """From now on, add `utilization * vcpus` busy CPUs to the task's usage."""
        self.cluster.gateway.ask("charge", id=self.id, cpus=number(utilization) * number(vcpus))

    def alter(self, *, first: bool = False, **options: object) -> None:
        """Change submit options, for the tasks that have not started. `first` is `--first`."""
        values = read_keywords(options, ALTER_OPTIONS)
        answer = self.cluster.gateway.tell(
            "alter", select={"ids": [self.id]}, options=values, first=first
        )
        if trouble := answer["unaffected"] + answer["problems"]:
            raise Refused("; ".join(trouble))

    def _control(self, action: str) -> bool:
        answer = self.cluster.gateway.tell(action, select={"ids": [self.id]})
        return _has_changed(answer, stacklevel=4)


def _has_changed(answer: dict[str, Any], stacklevel: int) -> bool:
    if answer["problems"]:
        import warnings

        warnings.warn("; ".join(answer["problems"]), stacklevel=stacklevel)
    return bool(answer["changed"])
