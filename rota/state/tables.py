"""The parts of the cluster's state, which the steps of the state machine work on together."""

from collections.abc import Callable

from rota.model.changes import Archive, Snapshot
from rota.model.events import Standing
from rota.model.jobs import Cause
from rota.model.ordering import CLASSIC_ORDERS, PRIORITY_ORDER
from rota.model.priority import OrderFunction
from rota.model.settings import Settings
from rota.model.units import Moment
from rota.policies.backlog import Backlog
from rota.policies.look_ahead import RunTimes
from rota.state.attempts import AttemptTable
from rota.state.gates import Gates
from rota.state.hosts import HostTable
from rota.state.jobs import JobTable
from rota.state.outbox import Outbox

OrderLoader = Callable[[str], OrderFunction]


class Tables:
    def __init__(
        self, snapshot: Snapshot, archive: Archive, load_order: OrderLoader, now: Moment
    ) -> None:
        self.settings = snapshot.settings
        self.closed = False
        self.outbox = Outbox()
        self.run_times = RunTimes()
        self.standing = Standing(0, {})
        self.held_back: dict[str | None, Cause] = {}  # by queue, or None for all, in the last cycle
        self._load_order = load_order

        # Every host is down until it says otherwise, and its grace time starts now: the time
        # without a scheduler is not held against it.
        self.hosts = HostTable()
        for info in snapshot.hosts:
            self.hosts.mark_down(self.hosts.describe(info), now)

        self.jobs = JobTable(snapshot, archive, self.outbox, self._new_backlog())
        self.attempts = AttemptTable(snapshot, self.jobs, self.hosts, self.outbox)
        self.gates = Gates(self.jobs)
        for job in snapshot.jobs:
            if job.spec.dependencies or job.spec.start_at is not None:
                self.gates.watch(job, now)

    def why_held_back(self, queue: str) -> Cause | None:
        return self.held_back.get(None) or self.held_back.get(queue)

    def configure(self, settings: Settings) -> None:
        self.settings = self.outbox.changes.settings = settings
        self.jobs.refile(self._new_backlog())

    def _new_backlog(self) -> Backlog:
        policy = self.settings.order.policy
        is_built_in = policy in (PRIORITY_ORDER, *CLASSIC_ORDERS)
        backlog = Backlog(self.settings, None if is_built_in else self._load_order(policy))
        backlog.set_usage(self.standing.usage)
        return backlog
