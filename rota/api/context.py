"""Holds what a handler is given besides its request: the gateway's services, and the caller."""

from dataclasses import dataclass

from rota.api.actor_interfaces import Actors, SchedulerInterface
from rota.api.channel_relay import ChannelRelay
from rota.api.connection import ClientConnection
from rota.api.polled_channels import PolledChannels
from rota.api.queries.dashboard import DashboardQueries
from rota.api.queries.jobs import JobQueries
from rota.api.queries.store_reader import StoreReader
from rota.api.staging.worker_pool import StagingWorkers
from rota.api.user_limits import RateLimits
from rota.api.visibility import Visibility
from rota.model.messages.events import Command
from rota.model.units import Moment, Seconds
from rota.model.users import Caller
from rota.protocol import replies
from rota.protocol.deployment import Deployment
from rota.store.web_tokens import StoredToken

_CONFIRM_TIMEOUT: Seconds = 10.0


class Services:
    """What all the requests to one gateway share."""

    def __init__(
        self,
        deployment: Deployment,
        host: str,
        actors: Actors,
        store: StoreReader,
        staging_workers: StagingWorkers,
    ) -> None:
        self.deployment, self.host, self.actors, self.store = deployment, host, actors, store
        self.staging_workers = staging_workers
        self.rate_limits = RateLimits()
        self.relay = ChannelRelay()
        self.polled_channels = PolledChannels(self.relay)
        self.snapshots_pruned_at: dict[str, Moment] = {}  # by user
        self.jobs = JobQueries(actors, store)
        self.dashboard = DashboardQueries(actors, self.jobs)


@dataclass(frozen=True)
class Context:
    services: Services
    caller: Caller
    visibility: Visibility
    payload: bytes = b""
    connection: ClientConnection | None = None  # Only a request on the Unix socket has one.
    token: StoredToken | None = None  # Only a request over HTTP has one.

    @property
    def store(self) -> StoreReader:
        return self.services.store

    @property
    def scheduler(self) -> SchedulerInterface:
        return self.services.actors.scheduler()

    async def apply(self, token: str, command: Command) -> replies.Change:
        """Has the scheduler apply a command, and waits for the hosts that must confirm it."""
        answer = await self.scheduler.command(token, command)
        silent = []
        if answer.awaiting:
            silent = await self.scheduler.confirm(answer.awaiting, _CONFIRM_TIMEOUT)
        return replies.Change(
            id=None if answer.job is None else str(answer.job),
            changed=answer.changed,
            unaffected=answer.unaffected,
            left_out=answer.left_out,
            problems=[
                f"host {host} does not answer; its tasks get the order when it is back"
                for host in silent
            ],
            notes=answer.notes,
        )
