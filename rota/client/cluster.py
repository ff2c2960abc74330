"""A cluster, as a Python program sees it."""

from __future__ import annotations

import os
import sys
import time

from rota.client.job import Job
from rota.client.record import Record
from rota.client.tables import Rows
from rota.model.errors import Invalid, Refused, RotaError, Unreachable, suggestion
from rota.protocol.cluster_folder import Home
from rota.protocol.connection import Gateway
from rota.protocol.options import value_types
from rota.protocol.options.combining import read_keywords
from rota.protocol.options.table import RESERVATION_OPTIONS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence
    from datetime import timedelta
    from typing import Any

    from rota.client.executor import Executor
    from rota.client.submit.submission import Submission

    Path = str | os.PathLike[str]
    Command = Path | Sequence[object] | Callable[..., object]

_LONGEST_POLL = 30.0

# By action: the mark that it is about, and whether it puts that on.
OPERATIONS = {
    "disable": ("disabled", True),
    "enable": ("disabled", False),
    "suspend": ("suspended", True),
    "resume": ("suspended", False),
    "clear": ("error", False),
    "drain": ("drained", True),
    "undrain": ("drained", False),
}


def connect(home: Path | None = None) -> Cluster:
    """The cluster in `home`, ROTA_HOME or the machine's shared one, else the personal one.

    The personal one is started if need be. Raises `Unreachable` if any other is not running.
    """
    cluster = Cluster(home)
    cluster.start_if_personal()
    cluster.gateway.ask("hosts")
    return cluster


class Cluster:
    """A cluster, as `connect` gives it. Threads may share one, and it can be pickled."""

    def __init__(self, home: Path | None = None) -> None:
        self.gateway = Gateway(Home.find() if home is None else Home(home), wake=_start_unasked)

    def __repr__(self) -> str:
        return f"<rota.Cluster {self.home}>"

    def __reduce__(self) -> tuple[type[Cluster], tuple[str]]:
        return Cluster, (self.home,)

    @property
    def home(self) -> str:
        """The cluster's folder."""
        return self.gateway.home.path

    def start_if_personal(self) -> None:
        """Any other cluster is somebody's to start, or colleagues would each get a scheduler."""
        home = self.gateway.home
        if not home.is_personal or home.is_running or "ROTA_JOB_ID" in os.environ:
            return
        if (plan := home.plan)["mode"] == "local" and not plan.get("is_shared"):
            _start_unasked(home)

    def submit(self, command: Command, **options: object) -> Job:
        """Submit a list of words, a shell line, a script as a `pathlib.Path`, or a function.

        A function takes `args` and `kwargs`. Other keyword arguments are the options of
        `rota submit`. The job is on disk when this returns.
        """
        job, notes = self.send(_submitter(options, self)(command))
        for note in notes:
            import warnings

            warnings.warn(note, stacklevel=2)
        return job

    def submit_many(self, commands: Iterable[Command], **options: object) -> list[Job]:
        """Submit a job for each command, in order, with the same options and far fewer commits.

        It stops at the first error, whose `submitted` has the jobs of all the commands before.
        """
        import warnings

        from rota.client.submit import bulk

        if isinstance(commands, str | bytes | dict) or not hasattr(commands, "__iter__"):
            raise Invalid(f"expected several commands, such as in a list, not {commands!r}")
        submissions, sender = map(_submitter(options, self), commands), bulk.Sender(self.gateway)
        try:
            try:
                sender.send(submissions)
            finally:
                for note in dict.fromkeys(note for _, notes in sender.taken for note in notes):
                    warnings.warn(note, stacklevel=2)
            return Rows(Job(self, job_id) for job_id, _ in sender.taken)
        except BaseException as error:
            jobs = [Job(self, job_id) for job_id, _ in sender.taken]
            if isinstance(error, Invalid | Refused):
                error.args = (f"commands[{len(jobs)}]: {error}",)
            error.submitted, error.in_doubt = jobs, sender.in_doubt  # type: ignore[attr-defined]
            error.add_note(f"rota has taken {len(jobs)} of the jobs; see this error's `submitted`")
            if sender.in_doubt:
                error.add_note(
                    f"it did not answer for the next {sender.in_doubt}, and may have them"
                )
            raise

    def send(self, submission: Submission) -> tuple[Job, list[str]]:
        """The job, and what its submitter should be told.

        After an interrupt, the error's `submitted` has the job if the cluster has taken it.
        """
        if (snapshot := submission.snapshot) is None:
            answer = self._submit(submission)
        else:
            with snapshot.taken():
                answer = self._submit(submission)
            snapshot.register(self, answer["id"])
            answer["notes"].append(
                f"the job runs in {snapshot.path}, and what it writes stays there"
            )
        return Job(self, answer["id"]), submission.notes + answer["notes"]

    def _submit(self, submission: Submission) -> dict[str, Any]:
        fields = submission.fields | {"token": os.urandom(12).hex()}
        try:
            return dict(self.gateway.tell("submit", submission.payload, **fields))
        except KeyboardInterrupt as interrupt:
            try:  # the same token gets the same answer, and makes no second job
                answer = self.gateway.impatient().tell("submit", submission.payload, **fields)
                interrupt.submitted = [Job(self, answer["id"])]  # type: ignore[attr-defined]
                interrupt.add_note(f"rota has taken the job, as job {answer['id']}")
            except Unreachable:
                interrupt.add_note("the cluster does not answer, and may have taken the job")
            except RotaError:
                pass
            raise

    def dry_run(self, command: Command, **options: object) -> dict[str, Any]:
        """The fields of `rota submit --dry-run`. Raises `Refused` where `submit` would."""
        return self.try_out(_submitter(options, self)(command))

    def try_out(self, submission: Submission) -> dict[str, Any]:
        answer = self.gateway.tell("dry_run", submission.payload, **submission.fields)
        return dict(answer, notes=submission.notes + answer["notes"])

    def job(self, id: str | int) -> Job:
        """A job, a task (`"12.3"`) or several (`"12.3-9"`). Raises `NotFound`."""
        (found,) = self.gateway.ask("jobs", select={"ids": [str(id)]})
        return Job(self, found["id"])

    def jobs(self, **selectors: Any) -> list[Job]:
        """Handles on the jobs that `records` finds."""
        return Rows(Job(self, record.id) for record in self.records(**selectors))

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
        return Rows(map(Record, found))

    def wait(
        self, jobs: Iterable[Job | str | int], timeout: float | str | timedelta | None = None
    ) -> list[Record]:
        """Wait until each job has ended or is in `error`. Raises `TimeoutError`."""
        ids = value_types.job_ids(jobs)
        seconds = float("inf") if timeout is None else value_types.duration(timeout)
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
        return Rows(self.gateway.ask("hosts"))

    def queues(self) -> list[dict[str, Any]]:
        """The rows of `rota queues`."""
        return Rows(self.gateway.ask("queues"))

    def resources(self) -> list[dict[str, Any]]:
        """The rows of `rota resources`."""
        return Rows(self.gateway.ask("resources"))

    def quotas(self) -> list[dict[str, Any]]:
        """The rows of `rota quotas`."""
        return Rows(self.gateway.ask("quotas"))

    def reservations(self) -> list[dict[str, Any]]:
        """The rows of `rota reservations`."""
        return Rows(self.gateway.ask("reservations"))

    def cycles(self) -> list[dict[str, Any]]:
        """The rows of `rota cycles`."""
        return Rows(self.gateway.ask("cycles"))

    def operate(self, action: str, *names: str, reason: str | None = None) -> dict[str, Any]:
        """`disable`, `enable`, `suspend`, `resume` or `clear` queues; `drain`, `undrain` hosts."""
        if action not in OPERATIONS:
            raise Invalid(f'there is no action "{action}"{suggestion(action, OPERATIONS)}')
        kind, is_on = OPERATIONS[action]
        fields = {"kind": kind, "is_on": is_on, "patterns": names, "reason": reason or ""}
        answer = self.gateway.tell("operate", b"", **fields)
        return {"changed": list(answer["changed"]), "problems": answer["problems"]}

    def reserve(
        self, *, users: Sequence[str] = (), exclude_users: Sequence[str] = (), **options: object
    ) -> str:
        """Make an advance reservation with the options of `rota reserve`, and give its id."""
        answer = self.gateway.tell(
            "reserve",
            options=read_keywords(options, RESERVATION_OPTIONS),
            users=value_types.names(users),
            excluded_users=value_types.names(exclude_users),
        )
        return str(answer["id"])

    def cancel_reservation(self, *ids: str | int) -> None:
        """End advance reservations. Their jobs are cancelled with them."""
        self.gateway.tell("unreserve", ids=list(map(value_types.whole_number(1), ids)))

    def usage(self, by: str = "user", **only: object) -> list[dict[str, Any]]:
        """The rows of `rota usage`, with its `since`, `until`, `user`, `project` and `queue`.

        The first two take a `datetime`, a Unix time, or how long ago.
        """
        return Rows(self.gateway.ask("usage", by=by, only=_scope(only)))

    def history(
        self, period: float | str | timedelta | None = None, *, job: str | int | None = None
    ) -> list[dict[str, Any]]:
        """The accounting record of each attempt that ended within so long before now, or ever.

        `job` is an id, or a name that may have wildcards.
        """
        since = 0.0 if period is None else time.time() - value_types.duration(period)
        which = {"since": since, "job": None if job is None else str(job)}
        records: list[dict[str, Any]] = Rows()
        while page := self.gateway.ask(
            "history", **which, after=records[-1]["number"] if records else 0
        ):
            records += page
        return records

    def efficiency(
        self, by: str = "job", below: float = 0.5, above: float = 1.05, **only: object
    ) -> list[dict[str, Any]]:
        """The rows of `rota efficiency --all`, with the same filters as `usage`."""
        scope = _scope(only)
        which = {"select": {"users": scope.get("users", [])}, "only": scope}
        return Rows(
            self.gateway.ask("efficiency", **which, by=by, below=below, above=above)["rows"]
        )

    def events(self, *, follow: bool = True) -> Iterator[dict[str, Any]]:
        """Changes of state from this call on, for ever; or without `follow`, all that are kept."""

        def rest(page: dict[str, Any]) -> Iterator[dict[str, Any]]:
            while True:
                yield from page["events"]
                if not follow and page["place"] >= end:
                    return
                page = self.gateway.ask("events", place=page["place"], follow=follow)

        now = self.gateway.ask("events", place=None, follow=True)
        end = now["place"]
        return rest(now if follow else self.gateway.ask("events", place=None, follow=False))

    def shares(self) -> list[dict[str, Any]]:
        """The rows of `rota shares`."""
        return Rows(self.gateway.ask("shares"))

    def reset_usage(self, path: str = "/") -> None:
        """Make fair share forget what a part of the share tree has used. Accounting stays."""
        self.gateway.tell("reset", path=path)

    def token(self) -> str:
        """Your secret for the HTTP server at `status()["web_url"]`."""
        return str(self.gateway.ask("token")["token"])

    def revoke_token(self, user: str | None = None) -> bool:
        """Yours, or for an operator anybody's. Says whether there was one."""
        return bool(self.gateway.ask("token", revoke=True, user=user)["revoked"])

    def status(self) -> dict[str, Any]:
        """The fields of `rota status`. Raises `Unreachable` within seconds."""
        return dict(Gateway(self.gateway.home, patience=5.0, timeout=10.0).ask("status"))


def _scope(given: dict[str, object]) -> dict[str, Any]:
    from rota.client.time_filters import past

    scope: dict[str, Any] = {}
    for name, value in given.items():
        if name not in (known := ("since", "until", "user", "project", "queue")):
            raise Invalid(f'"{name}" is not a filter{suggestion(name, known)}')
        if value is not None:
            scope |= (
                {name: past(value)} if name in known[:2] else {f"{name}s": value_types.names(value)}
            )
    if scope.get("since", 0.0) > scope.get("until", float("inf")):
        raise Invalid("since must be before until")
    return scope


def _start_unasked(home: Home) -> None:
    from rota.client.admin import start_stop

    print("rota: starting your personal cluster; `rota stop` ends it", file=sys.stderr)
    start_stop.start_unasked(home)


def _submitter(options: dict[str, Any], cluster: Cluster) -> Callable[[Command], Submission]:
    """The options are read here, and only once, since any of them may be an iterator."""
    call = {name: options.pop(name) for name in options.keys() & {"args", "kwargs"}}
    if hasattr(call.get("args"), "__next__"):
        call["args"] = tuple(call["args"])
    values = read_keywords(options)
    return lambda command: _submission(command, call, values, cluster)


def _submission(
    command: Command, call: dict[str, Any], values: dict[str, Any], cluster: Cluster
) -> Submission:
    from rota.client.submit.submission import Submission

    if callable(command):
        from rota.client import functions

        return functions.submission(command, call.get("args", ()), call.get("kwargs") or {}, values)
    for name in call:
        raise Invalid(f'"{name}" is not an option of a command, but only of a function')
    if isinstance(command, str):
        return Submission.of_shell_line(command, values)
    if isinstance(command, os.PathLike):
        return Submission([os.fspath(command)], values, must_exist=True, cluster=cluster)
    if not isinstance(command, list | tuple) or None in command:
        raise Invalid(
            f"expected a list of words, a shell line, a path or a function, not {command!r}"
        )
    words = [os.fsdecode(word) if isinstance(word, bytes) else str(word) for word in command]
    return Submission(words, values, must_exist=False, cluster=cluster)
