"""Defines `rota.connect` and `Cluster`, through which a Python program uses a cluster."""

from __future__ import annotations

import os
import sys
import time

from rota.client import tokens
from rota.client.job import Job
from rota.client.jobs import waiting
from rota.client.record import Record
from rota.client.tables import Rows
from rota.model.errors import Invalid, did_you_mean, require_linux
from rota.protocol import saved_login
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.connection import GatewayClient
from rota.protocol.options import value_types
from rota.protocol.options.combining import read_keywords
from rota.protocol.options.table import RESERVATION_OPTIONS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from datetime import timedelta
    from typing import Any

    from rota.client.executor import Executor
    from rota.client.submit.python_arguments import Command, Path

# For each action of `operate`: the queue flag that it changes, and whether it sets that flag.
OPERATIONS = {
    "disable": ("disabled", True),
    "enable": ("disabled", False),
    "suspend": ("suspended", True),
    "resume": ("suspended", False),
    "clear": ("error", False),
    "drain": ("drained", True),
    "undrain": ("drained", False),
}


def connect(
    home: Path | None = None, *, address: str | None = None, token: str | None = None
) -> Cluster:
    """Connects to the cluster whose folder is `home`, or to a remote one at an `address`.

    The first argument can be an address too, such as `"https://head01:8266"`. The default `token`
    is ROTA_TOKEN, or else that of `rota login`.

    The default cluster is the one at ROTA_ADDRESS, or else the one in ROTA_HOME, or else that of
    `rota login`, or else the machine's shared cluster, or else your personal cluster, which is
    started if need be. Raises `Unreachable` if any other is not running.
    """
    cluster = Cluster(home, address=address, token=token)
    cluster.start_if_personal().query("hosts")
    return cluster


class Cluster:
    """A connection to a cluster, from `connect`. Threads may share it, and it can be pickled.

    A pickle has no token in it, so its copy uses ROTA_TOKEN or the token of `rota login`.
    """

    def __init__(
        self, home: Path | None = None, *, address: str | None = None, token: str | None = None
    ) -> None:
        self.gateway = _gateway_of(home, address, token)

    def __repr__(self) -> str:
        return f"<rota.Cluster {self.home}>"

    def __reduce__(self) -> tuple[type[Cluster], tuple[str]]:
        return Cluster, (self.home,)

    @property
    def home(self) -> str:
        """The path of the cluster's folder, or the address of a remote cluster."""
        return self.gateway.location

    def start_if_personal(self) -> GatewayClient:
        """Starts the cluster if it is a stopped personal one, and returns its gateway client."""
        if self.gateway.is_remote:
            return self.gateway
        # No other cluster starts automatically, or colleagues would each get their own scheduler.
        home = self.gateway.home
        may_start = home.is_personal and not home.is_running and "ROTA_JOB_ID" not in os.environ
        if may_start and home.plan["mode"] == "local" and not home.plan.get("is_shared"):
            _auto_start(home)
        return self.gateway

    def submit(self, command: Command, **options: object) -> Job:
        """Submits a job, and returns once the cluster has it on disk.

        `command` is a list of words, a shell line, a script as a `pathlib.Path`, or a function,
        which is called with `args` and `kwargs`. The other keywords are options of `rota submit`.
        """
        from rota.client.submit import python_arguments, sending

        build = python_arguments.builder(options, self)
        job, notes = sending.send_one(self, build(command))
        sending.warn(notes, stacklevel=3)
        return job

    def submit_many(self, commands: Iterable[Command], **options: object) -> list[Job]:
        """Submits a job for each command with the same options, much faster than `submit` would.

        It goes in order and stops at the first error, whose `submitted` lists the jobs made.
        """
        from rota.client.submit import python_arguments, sending

        if isinstance(commands, str | bytes | dict) or not hasattr(commands, "__iter__"):
            raise Invalid(f"expected several commands, such as in a list, not {commands!r}")
        build = python_arguments.builder(options, self)
        return Rows(sending.send_many(self, map(build, commands)))

    def dry_run(self, command: Command, **options: object) -> dict[str, Any]:
        """Says where and when a job would start. Raises `Refused` if `submit` would refuse it."""
        from rota.client.submit import python_arguments, sending

        return sending.dry_run(self.gateway, python_arguments.builder(options, self)(command))

    def job(self, id: str | int) -> Job:
        """Finds a job (`12`), a task (`"12.3"`) or tasks (`"12.3-9"`), or raises `NotFound`."""
        (found,) = self.gateway.query("jobs", select={"ids": [str(id)]})
        return Job(self, found["id"])

    def jobs(self, **selectors: Any) -> list[Job]:
        """Returns a `Job` for each job that `records` finds with the same keywords."""
        return Rows(Job(self, record.id) for record in self.records(**selectors))

    def records(
        self,
        *,
        all: bool = False,
        user: str | None = None,
        name: str | None = None,
        state: str | None = None,
        mine: bool = False,
        project: str | None = None,
        gpus: bool = False,
    ) -> list[Record]:
        """Lists the unfinished jobs, or with `all` the finished ones too, as `rota jobs` does.

        `gpus=True` lists only the jobs that ask for GPUs.
        """
        given = {"users": user, "names": name, "states": state, "projects": project}
        select = {key: [value] for key, value in given.items() if value is not None}
        found = self.gateway.query(
            "jobs", select={**select, "all": all, "mine": mine, "gpus": gpus}
        )
        return Rows(map(Record, found))

    def wait(
        self, jobs: Iterable[Job | str | int], timeout: float | str | timedelta | None = None
    ) -> list[Record]:
        """Waits until each job has ended or is in `error`. Raises `TimeoutError` at `timeout`."""
        ids = value_types.job_ids(jobs)
        seconds = float("inf") if timeout is None else value_types.duration(timeout)
        settled, records = waiting.wait(self.gateway, ids, seconds)
        if not settled:
            raise TimeoutError(f"still waiting for job {', '.join(ids)} after {seconds:g}s")
        return records

    def executor(self, max_workers: int | None = None, **options: object) -> Executor:
        """Returns a `concurrent.futures.Executor` whose workers are jobs with these options."""
        from rota.client.executor import Executor

        return Executor(self, max_workers, **options)

    def hosts(self) -> list[dict[str, Any]]:
        """Lists the hosts and what is in use on each, as `rota hosts --json` does."""
        return Rows(self.gateway.query("hosts"))

    def queues(self) -> list[dict[str, Any]]:
        """Lists the queues and their state on each host, as `rota queues --json` does."""
        return Rows(self.gateway.query("queues"))

    def resources(self) -> list[dict[str, Any]]:
        """Lists the site's resources and how much is in use, as `rota resources --json` does."""
        return Rows(self.gateway.query("resources"))

    def quotas(self) -> list[dict[str, Any]]:
        """Lists how much of each quota is in use, as `rota quotas --json` does."""
        return Rows(self.gateway.query("quotas"))

    def reservations(self) -> list[dict[str, Any]]:
        """Lists what is reserved for later, as `rota reservations --json` does."""
        return Rows(self.gateway.query("reservations"))

    def cycles(self) -> list[dict[str, Any]]:
        """Lists the latest scheduling cycles, with the fields of `rota cycles --json`."""
        return Rows(self.gateway.query("cycles"))

    def operate(self, action: str, *names: str, reason: str | None = None) -> dict[str, Any]:
        """Changes the state of the named queues or hosts. Only operators may do this.

        `action` is `disable`, `enable`, `suspend`, `resume` or `clear` for queues, and `drain` or
        `undrain` for hosts. The result lists what has `changed`, and any `problems`.
        """
        if action not in OPERATIONS:
            raise Invalid(f'there is no action "{action}"{did_you_mean(action, OPERATIONS)}')
        kind, is_on = OPERATIONS[action]
        fields = {"kind": kind, "is_on": is_on, "patterns": names, "reason": reason or ""}
        answer = self.gateway.change("operate", b"", **fields)
        return {"changed": list(answer["changed"]), "problems": answer["problems"]}

    def reserve(
        self, *, users: Sequence[str] = (), exclude_users: Sequence[str] = (), **options: object
    ) -> str:
        """Makes an advance reservation with the options of `rota reserve`, and returns its id."""
        answer = self.gateway.change(
            "reserve",
            options=read_keywords(options, RESERVATION_OPTIONS),
            users=value_types.names(users),
            excluded_users=value_types.names(exclude_users),
        )
        return str(answer["id"])

    def cancel_reservation(self, *ids: str | int) -> None:
        """Ends advance reservations, and cancels the jobs in them."""
        self.gateway.change("unreserve", ids=list(map(value_types.whole_number(1), ids)))

    def usage(self, by: str | Sequence[str] = "user", **only: object) -> list[dict[str, Any]]:
        """Sums up what jobs have used, as `rota usage` does.

        `by` is `"user"`, `"project"`, `"queue"`, `"gpu_type"` or `"day"`, or a list of these.
        The keywords `since`, `until`, `user`, `project` and `queue` filter the records. `since` and
        `until` take a `datetime`, a Unix time, or how long ago, such as `"7d"`.
        """
        from rota.client import usage
        from rota.client.accounting_filters import read_filters

        return Rows(usage.totals(self.gateway, usage.read_keys(by), read_filters(only)))

    def history(
        self, period: float | str | timedelta | None = None, *, job: str | int | None = None
    ) -> list[dict[str, Any]]:
        """Lists the accounting record of each attempt that ended in the last `period`, or ever.

        `job` limits the list to one job id, or to a job name that may have wildcards.
        """
        since = 0.0 if period is None else time.time() - value_types.duration(period)
        which = {"since": since, "job": None if job is None else str(job), "after": 0}
        records: list[dict[str, Any]] = Rows()
        while page := self.gateway.query("history", **which):
            records += page
            which["after"] = page[-1]["number"]
        return records

    def efficiency(
        self, by: str = "job", below: float = 0.5, above: float = 1.05, **only: object
    ) -> list[dict[str, Any]]:
        """Compares what jobs used with what they requested, as `rota efficiency --all` does.

        A row is flagged if that ratio is under `below` or over `above`. `usage` has the filters.
        """
        from rota.client.accounting_filters import read_filters

        filters = read_filters(only)
        which = {"select": {"users": filters.get("users", [])}, "only": filters, "by": by}
        return Rows(self.gateway.query("efficiency", **which, below=below, above=above)["rows"])

    def events(self, *, follow: bool = True, audit: bool = False) -> Iterator[dict[str, Any]]:
        """Yields each event from now on, or with `follow=False` all the past ones.

        With `audit=True`, it yields only the audit records, which say who did what.
        """

        def page_after(place: int | None, follow: bool) -> Any:
            return self.gateway.query("events", place=place, follow=follow, audit=audit)

        def read_from(page: dict[str, Any]) -> Iterator[dict[str, Any]]:
            # The oldest audit records come before the other events that are kept. A reader of
            # past events has missed nothing while it is among those.
            can_miss = follow
            while True:
                for event in page["events"]:
                    can_miss = can_miss or event["event"] in ("job", "host")
                    if can_miss or event["event"] != "gap":
                        yield event
                if not follow and page["place"] >= now["place"]:
                    return
                page = page_after(page["place"], follow)

        now = page_after(None, follow=True)
        return read_from(now if follow else page_after(None, follow=False))

    def shares(self) -> list[dict[str, Any]]:
        """Lists the target and actual share of each node of the share tree, as in `rota shares`."""
        return Rows(self.gateway.query("shares"))

    def reset_usage(self, path: str = "/") -> None:
        """Makes fair share forget the usage at and below `path`. Accounting records are kept."""
        self.gateway.change("reset", path=path)

    def token(self, name: str | None = None, expires: float | str | timedelta | None = None) -> str:
        """Returns your secret token for the HTTP server at `status()["web_url"]`.

        With a `name`, it is a separate token, which can be revoked by itself. With `expires`, such
        as `"90d"`, it is a new token that ends after that long.
        """
        return str(tokens.get(self.gateway, name, expires)["token"])

    def revoke_token(self, user: str | None = None, name: str | None = None) -> bool:
        """Revokes all your tokens or the named one, or as an operator those of `user`.

        Returns whether there were any.
        """
        return bool(self.gateway.change("token", revoke=True, user=user, name=name)["revoked"])

    def status(self) -> dict[str, Any]:
        """Returns the fields of `rota status --json`, or raises `Unreachable` within seconds."""
        return dict(self.gateway.with_timeouts(retry_for=5.0, timeout=10.0).query("status"))


def _gateway_of(home: Path | None, address: str | None, token: str | None) -> GatewayClient:
    if home is not None and address is not None:
        raise Invalid("give a cluster's folder or its address, and not both")
    if isinstance(home, str) and "://" in home:
        address = home
    elif home is None and address is None:
        address = saved_login.remote_address()
    if address is not None:
        from rota.protocol.remote_gateway import RemoteGatewayClient

        return RemoteGatewayClient(address, token)
    if token is not None:
        raise Invalid("a token needs the cluster's address, such as https://head01:8266")
    require_linux()
    folder = ClusterFolder.find() if home is None else ClusterFolder(home)
    return GatewayClient(folder, restart=_auto_start)


def _auto_start(home: ClusterFolder) -> None:
    if sys.flags.no_site:  # `sbatch` and `qsub` skip the installed packages, which a start needs.
        import site

        site.main()
    from rota.client.admin import start_stop

    print("rota: starting your personal cluster; `rota stop` ends it", file=sys.stderr)
    start_stop.auto_start(home)
