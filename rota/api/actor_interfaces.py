"""Declares what handlers can ask of the actors. `rota.actors` implements it with Ray.

A call is repeated while Ray restarts the actor, so every method must be safe to repeat. It raises
the actor's own `RotaError`, or `Unreachable` if there is no answer within the timeout.
"""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from rota.model.cluster.usage import ProcessTree, Usage
from rota.model.errors import RotaError
from rota.model.jobs.attempts import RunningAttempt
from rota.model.jobs.job import Cause, Target
from rota.model.messages.events import Answer, Command, Submit
from rota.model.priority import Breakdown, ShareRow
from rota.model.units import Moment, Seconds
from rota.model.users import Caller
from rota.model.views.cluster import ClusterSummary, Overview
from rota.model.views.explanations import CycleStats, Why
from rota.model.views.listings import WaitingRequest
from rota.node.keeper.query_server import Query
from rota.node.staging.protocol import AllowedPaths, StreamAccess
from rota.protocol import replies
from rota.protocol.read_log_chunk import Excerpt
from rota.state.tables import Tables

Result = TypeVar("Result")

DEFAULT_TIMEOUT: Seconds = 30.0


class SchedulerInterface(Protocol):
    async def command(self, token: str, command: Command) -> Answer:
        """Applies a command to the state machine, and answers once the change is on disk."""

    async def submit_many(
        self, submissions: dict[str, Submit]
    ) -> tuple[list[Answer], RotaError | None]:
        """Takes jobs, given by token, in order up to the first refusal. They share one commit."""

    async def confirm(self, attempts: list[int], timeout: Seconds) -> list[str]:
        """Waits for hosts to carry out their orders, and returns those that have not."""

    async def wait(self, targets: list[Target], timeout: Seconds) -> bool:
        """Waits for jobs to end or go into error, and says whether all have."""

    async def query(self, question: Callable[[Tables, Moment], Result]) -> Result:
        """Runs a function of `rota.state.explain` on the scheduler's tables."""

    async def rights(self, caller: Caller) -> tuple[bool, bool]:
        """Says whether the caller is an operator, and whether they are a trusted user."""

    async def explain(
        self, waiters: list[WaitingRequest], jobs: list[int]
    ) -> tuple[list[Cause | None], list[RunningAttempt]]:
        """Returns what the store lacks: why jobs of each sort wait, and what `jobs` are using."""

    async def priorities_and_samples(
        self, ranked: list[int] | None, sampled: list[int], awaited: list[int]
    ) -> tuple[list[tuple[int, Breakdown]], list[RunningAttempt], list[list[int]]]:
        """Returns priorities, samples of running tasks, and the jobs that wait for others."""

    async def samples(self) -> dict[int, Usage]:
        """Returns the latest usage of each running attempt."""

    async def why(self, job: int) -> Why | None: ...

    async def dry_run(self, command: Submit) -> tuple[Why, list[str]]: ...

    async def breakdown(self, job: int) -> Breakdown | None: ...

    async def shares(self) -> list[ShareRow]: ...

    async def cycles(self) -> list[CycleStats]: ...

    async def events(
        self, place: int | None, follow: bool, audit_only: bool
    ) -> replies.EventPage: ...

    async def summary(self) -> ClusterSummary: ...

    async def overview(self) -> Overview: ...


class GatewayFacts(Struct):
    pid: int | None = None
    web_url: str | None = None  # Only the head has this and the web server's `problems`.
    problems: list[str] = []
    # The node's supervisor records the rest about Ray.
    supervisor: int | None = None
    daemons: list[int] = []
    address: str | None = None
    dashboard_url: str | None = None


class GatewayInterface(Protocol):
    """What one gateway does for another, because it needs that gateway's host."""

    async def facts(self) -> GatewayFacts: ...

    async def reconfigure(self) -> list[str]:
        """Makes the head's web server follow new settings, and returns its problems."""

    async def token(self, user: str, name: str, lifetime: Seconds | None) -> replies.WebToken: ...

    async def tokens(self, user: str) -> list[replies.TokenRow]: ...

    async def revoke_tokens(self, user: str, name: str | None, request: str | None) -> bool: ...

    async def read_store(
        self, query: Callable[..., Result], arguments: Any, keywords: Any
    ) -> Result: ...

    async def read_output(self, user: str, path: str, position: int, since: float) -> Excerpt | str:
        """Reads a file with the user's rights, or says why it cannot."""

    async def ask_keeper(self, question: Query) -> list[ProcessTree]: ...

    async def call_channel(self, user: str, channel: str, payload: bytes) -> bytes: ...

    async def stage_files(self, user: str, paths: AllowedPaths, message: bytes) -> bytes: ...

    async def open_staging_stream(
        self, user: str, paths: AllowedPaths, is_for_outputs: bool
    ) -> StreamAccess | None: ...


class ShareTreeInterface(Protocol):
    async def pid(self) -> int: ...


class Actors(Protocol):
    def scheduler(self, timeout: Seconds = DEFAULT_TIMEOUT) -> SchedulerInterface: ...

    def share_tree(self, timeout: Seconds = DEFAULT_TIMEOUT) -> ShareTreeInterface: ...

    def gateway(self, host: str, timeout: Seconds = DEFAULT_TIMEOUT) -> GatewayInterface: ...

    async def has_gateway(self, host: str) -> bool: ...
