"""A cluster, as a Python program sees it."""

from __future__ import annotations

import os
import sys
import time

from rota.client import options as job_options
from rota.client.connection import Gateway
from rota.client.job import Job
from rota.client.record import Record
from rota.model.errors import Invalid
from rota.protocol.home import Home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from datetime import timedelta
    from typing import Any

    from rota.client.executor import Executor
    from rota.client.submission import Submission

    Path = str | os.PathLike[str]

_LONGEST_POLL = 30.0


def connect(home: Path | None = None) -> Cluster:
    """The cluster in `home`, else in ROTA_HOME, else the personal one, started if need be."""
    cluster = Cluster(home)
    cluster.start_if_personal()
    cluster.gateway.ask("hosts")
    return cluster


class Cluster:
    def __init__(self, home: Path | None = None) -> None:
        self.gateway = Gateway(Home.find() if home is None else Home(home))

    def __repr__(self) -> str:
        return f"<rota.Cluster {self.home}>"

    def __reduce__(self) -> tuple[type[Cluster], tuple[str]]:
        return Cluster, (self.home,)

    @property
    def home(self) -> str:
        return self.gateway.home.path

    def start_if_personal(self) -> None:
        """Any other cluster is somebody's to start, or colleagues would each get a scheduler."""
        home = self.gateway.home
        if home.is_personal and not home.is_running and "ROTA_JOB_ID" not in os.environ:
            from rota.client import lifecycle

            print("rota: starting your personal cluster; `rota stop` ends it", file=sys.stderr)
            lifecycle.start(home)

    def submit(self, command: Path | Sequence[object], **options: object) -> Job:
        """Submit a list of words, a shell line, or a script given as a `pathlib.Path`.

        Keyword arguments are the options of `rota submit`. The job is on disk when this returns.
        """
        from rota.client.submission import Submission

        values = job_options.read_keywords(options)
        if isinstance(command, str):
            submission = Submission.of_shell_line(command, values)
        elif isinstance(command, os.PathLike):
            submission = Submission([os.fspath(command)], values, must_exist=True)
        elif isinstance(command, list | tuple) and None not in command:
            words = [
                os.fsdecode(word) if isinstance(word, bytes) else str(word) for word in command
            ]
            submission = Submission(words, values, must_exist=False)
        else:
            raise Invalid(f"expected a list of words, a shell line or a path, not {command!r}")

        job, notes = self.send(submission)
        for note in notes:
            import warnings

            warnings.warn(note, stacklevel=2)
        return job

    def send(self, submission: Submission) -> tuple[Job, list[str]]:
        """The job, and what its submitter should be told."""
        answer = self.gateway.tell("submit", submission.payload, **submission.fields)
        return Job(self, answer["id"]), submission.notes + answer["notes"]

    def job(self, id: str | int) -> Job:
        """A job, a task (`"12.3"`) or several (`"12.3-9"`). Raises `NotFound`."""
        (found,) = self.gateway.ask("jobs", select={"ids": [str(id)]})
        return Job(self, found["id"])

    def jobs(self, **selectors: Any) -> list[Job]:
        """Handles on the jobs that `records` finds."""
        return [Job(self, record.id) for record in self.records(**selectors)]

    def records(
        self,
        *,
        all: bool = False,
        user: str | None = None,
        name: str | None = None,
        state: str | None = None,
        mine: bool = False,
    ) -> list[Record]:
        """The rows of `rota jobs`: the unfinished jobs, or with `all` the finished ones too."""
        given = {"users": user, "names": name, "states": state}
        select = {key: [value] for key, value in given.items() if value is not None}
        found = self.gateway.ask("jobs", select={**select, "all": all, "mine": mine})
        return [Record(fields) for fields in found]

    def wait(
        self, jobs: Iterable[Job | str | int], timeout: float | str | timedelta | None = None
    ) -> list[Record]:
        """Wait until each job has ended or is in `error`. Raises `TimeoutError`."""
        ids = job_options.job_ids(jobs)
        seconds = float("inf") if timeout is None else job_options.duration(timeout)
        deadline = time.monotonic() + seconds
        while True:
            settled, records = self.poll(ids, deadline - time.monotonic())
            if settled:
                return records
            if time.monotonic() >= deadline:
                raise TimeoutError(f"still waiting for job {', '.join(ids)} after {seconds:g}s")

    def poll(self, ids: list[str], timeout: float) -> tuple[bool, list[Record]]:
        """Wait for a short while at most. Says whether all have settled, and how they stand."""
        reply = self.gateway.ask("wait", ids=ids, timeout=min(max(timeout, 0.0), _LONGEST_POLL))
        return reply["settled"], [Record(fields) for fields in reply["jobs"]]

    def executor(self, max_workers: int | None = None, **options: object) -> Executor:
        """A `concurrent.futures.Executor` whose workers are jobs with these submit options."""
        from rota.client.executor import Executor

        return Executor(self, max_workers, **options)

    def hosts(self) -> list[dict[str, Any]]:
        """The rows of `rota hosts`."""
        return list(self.gateway.ask("hosts"))

    def usage(self, by: str = "user") -> list[dict[str, Any]]:
        """The rows of `rota usage`."""
        return list(self.gateway.ask("usage", by=by))

    def efficiency(
        self, by: str = "job", below: float = 0.5, above: float = 1.05
    ) -> list[dict[str, Any]]:
        """The rows of `rota efficiency --all`."""
        report = self.gateway.ask("efficiency", select={}, by=by, below=below, above=above)
        return list(report["rows"])

    def shares(self) -> list[dict[str, Any]]:
        """The rows of `rota shares`."""
        return list(self.gateway.ask("shares"))

    def reset_usage(self, path: str = "/") -> None:
        """Make fair share forget what a part of the share tree has used. Accounting stays."""
        self.gateway.tell("reset", path=path)

    def status(self) -> dict[str, Any]:
        """The fields of `rota status`. Raises `Unreachable` within seconds."""
        return dict(Gateway(self.gateway.home, patience=5.0, timeout=10.0).ask("status"))
