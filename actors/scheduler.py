"""Defines the scheduler actor, which is the only writer of the cluster's state."""

import asyncio
import gc
import logging
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import TypeVar

from rota.actors import local_calls, registry
from rota.actors.calls import returns_errors
from rota.actors.node_actors import NodeActors
from rota.actors.registry import Handle, NoAnswer
from rota.api.actor_interfaces import SchedulerInterface
from rota.capacity import autoscaler, claims
from rota.capacity.lease_controller import LeaseController
from rota.capacity.node_table import NodeTable
from rota.engine import event_pages, history_retention
from rota.engine.background_tasks import in_background
from rota.engine.commit_loop import Engine
from rota.engine.message_delivery import MessageDelivery
from rota.model.cluster.usage import Usage
from rota.model.errors import Invalid, Refused, RotaError
from rota.model.jobs.attempts import RunningAttempt
from rota.model.jobs.job import Cause, Target
from rota.model.messages.events import Answer, Close, Command, Submit
from rota.model.messages.host_orders import HostOrder
from rota.model.priority import Breakdown, ShareRow
from rota.model.units import Moment, Seconds
from rota.model.users import Caller
from rota.model.views.cluster import ClusterSummary, Overview
from rota.model.views.explanations import CycleStats, Why
from rota.model.views.listings import WaitingRequest
from rota.policies.limits import access_lists
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.deployment import Deployment
from rota.protocol.replies import EventPage
from rota.state.explain import listings, site_info
from rota.state.hosts import ray_guarantee
from rota.state.machine import ClusterState
from rota.state.tables import Tables
from rota.store.errors import Damaged, FaultFile, StoreError
from rota.store.maintenance import integrity_check
from rota.store.maintenance.reserved_space import ReservedSpace
from rota.store.writer import Store

_USAGE_INTERVAL: Seconds = 1.0
_QUIET_USAGE_INTERVAL: Seconds = 9.0  # in addition, while no task starts or ends
_PAUSE: Seconds = 1.0
_PAUSE_IF_DAMAGED: Seconds = 30.0

Result = TypeVar("Result")

log = logging.getLogger(__name__)


@returns_errors
class Scheduler(SchedulerInterface):
    def __init__(self, deployment: Deployment, closed: bool) -> None:
        self._deployment, self._home = deployment, ClusterFolder(deployment.home)
        registry.start_log(self._home, "scheduler")
        self._usage_queries = count(1)
        self._share_tree: Handle | None = None
        gc.freeze()  # Otherwise each full collection would walk through all of Ray's objects.
        self._engine = self._open_store()
        self._nodes = NodeTable(deployment.autoscaling, self._engine)
        self._node_actors = NodeActors(deployment, self._nodes, self._engine)
        self._leases = LeaseController(deployment, self._nodes, self._engine)
        self._messages = MessageDelivery(self._engine)
        if closed:
            self._engine.state.command(Close(), self._engine.now())
        in_background(local_calls.listen(self, deployment, registry.SCHEDULER))
        in_background(self._follow_usage())
        in_background(self._run_until_stopped())
        in_background(self._messages.run())
        in_background(history_retention.prune_regularly(self._engine, self._home))
        log.info("the scheduler has started")

    def _open_store(self) -> Engine:
        """Retries until it succeeds, since Ray never restarts an actor whose constructor raised."""
        path, deployment = self._home.store, self._deployment
        fault_file = FaultFile(path)
        while True:
            try:
                if fault_file.read() is not None:  # The damage may be where loading does not look.
                    integrity_check.check(path, with_history=False)
                with ExitStack() as on_failure:
                    store = on_failure.enter_context(closing(Store(path, ReservedSpace(path))))
                    engine = Engine(store, self._send, deployment.starter, deployment.head)
                    on_failure.pop_all()
            except StoreError as error:
                log.error("%s", error)
                fault_file.write(error)
                time.sleep(_PAUSE_IF_DAMAGED if isinstance(error, Damaged) else _PAUSE)
                if not deployment.owns_ray and not self._home.is_running:
                    self._leave_ray(store=None)
            else:
                fault_file.clear()
                return engine

    def _leave_ray(self, store: Store | None) -> None:
        """Gives back what rota holds of somebody else's Ray, going by Ray's own lists."""
        log.info("the cluster has been stopped, so its actors leave Ray")
        for name in registry.existing() - {registry.SCHEDULER}:
            registry.remove(name)
        claims.remove_all(claims.existing())
        if self._deployment.autoscaling.types:
            autoscaler.request_nodes([], [])
        if store is not None:
            store.close()
        Path(self._home.ray_info_file).unlink(missing_ok=True)
        registry.remove(registry.SCHEDULER)

    def _send(self, host: str, orders: list[HostOrder]) -> None:
        if (connection := self._node_actors.connections.get(host)) is not None:
            connection.send(orders)

    def __repr__(self) -> str:
        return "rota scheduler"

    async def command(self, token: str, command: Command) -> Answer:
        if isinstance(command, Submit) and command.immediate:
            await self._leases.lease_for(command)
        return await self._engine.command(token, command)

    async def submit_many(
        self, submissions: dict[str, Submit]
    ) -> tuple[list[Answer], RotaError | None]:
        answers: dict[str, Answer] = {}
        refusal: RotaError | None = None
        try:
            for token, command in submissions.items():
                if command.immediate:
                    await self._leases.lease_for(command)
                answers[token] = self._engine.apply(token, command)
        except (Invalid, Refused) as error:
            refusal = error
        await asyncio.shield(self._engine.commit_soon())

        taken = list(takewhile(self._engine.store.answer, answers))
        if len(taken) < len(answers):
            refusal = self._engine.refusal_error()
        return [answers[token] for token in taken], refusal

    async def rights(self, caller: Caller) -> tuple[bool, bool]:
        settings = self._engine.state.settings
        is_trusted = access_lists.is_among(caller, settings.access.trusted_users, settings)
        return access_lists.is_operator(caller, settings), is_trusted

    async def confirm(self, attempts: list[int], timeout: Seconds) -> list[str]:
        return await self._engine.confirm(attempts, timeout)

    async def wait(self, targets: list[Target], timeout: Seconds) -> bool:
        return await self._engine.wait(targets, timeout)

    async def query(self, question: Callable[[Tables, Moment], Result]) -> Result:
        return self._engine.ask(question, self._engine.state.tables)

    async def explain(
        self, waiters: list[WaitingRequest], jobs: list[int]
    ) -> tuple[list[Cause | None], list[RunningAttempt]]:
        state = self._engine.state
        return self._engine.ask(state.refusals, waiters), state.running(jobs)

    async def samples(self) -> dict[int, Usage]:
        return self._engine.state.samples()

    async def why(self, job: int) -> Why | None:
        return self._engine.ask(self._engine.state.why, job)

    async def dry_run(self, command: Submit) -> tuple[Why, list[str]]:
        return self._engine.ask(self._engine.state.try_out, command)

    async def priorities_and_samples(
        self, ranked: list[int] | None, sampled: list[int], awaited: list[int]
    ) -> tuple[list[tuple[int, Breakdown]], list[RunningAttempt], list[list[int]]]:
        state, priorities = self._engine.state, []
        if ranked is not None:
            priorities = self._engine.ask(partial(site_info.priorities, state.tables), ranked)
        waiting = [sorted(state.tables.dependencies.dependants.get(job, ())) for job in awaited]
        return priorities, state.running(sampled), waiting

    async def cycles(self) -> list[CycleStats]:
        return list(self._engine.state.cycles)

    async def breakdown(self, job: int) -> Breakdown | None:
        return self._engine.ask(self._engine.state.breakdown, job)

    async def shares(self) -> list[ShareRow]:
        """Uses the usage of this moment, or else the last that the share tree gave."""
        await self._ask_share_tree(timeout=5)
        return self._engine.ask(ClusterState.shares, self._engine.state)

    async def summary(self) -> ClusterSummary:
        engine, tables = self._engine, self._engine.state.tables
        return ClusterSummary(
            hosts=listings.host_summaries(tables),
            queues=engine.ask(listings.queue_summaries, tables),
            reservations=engine.ask(listings.reservations, tables),
            shares=engine.ask(ClusterState.shares, engine.state),
            problems=self._problems(),
            totals=engine.totals,
        )

    async def events(self, place: int | None, follow: bool, audit_only: bool) -> EventPage:
        return await event_pages.next_page(self._engine.store, place, follow, audit_only)

    async def overview(self) -> Overview:
        state = self._engine.state
        pids = {
            name: (session.actor_pid, session.inventory.keeper_pid)
            for name, connection in self._node_actors.connections.items()
            if (session := connection.session) is not None
        }
        return Overview(
            scheduler_pid=os.getpid(),
            closed=state.tables.closed,
            settings=state.settings,
            hosts=state.hosts(),
            problems=self._problems(),
            host_pids=pids,
            submit_only=[name for name, each in self._nodes.members.items() if not each.node.cpus],
            can_grow=bool(state.tables.launchable),
            refusal=self._engine.refusal,
            guarantee=ray_guarantee.summary(state.tables) if self._leases.shares_ray else None,
        )

    def _problems(self) -> list[str]:
        nodes = self._node_actors.problems.values()
        return [*self._engine.problems, *nodes, *self._messages.problems]

    async def _run_until_stopped(self) -> None:
        """Once the cluster is stopped on somebody else's Ray, gives back all that rota holds."""
        leasing = in_background(self._leases.run())
        await self._node_actors.follow_nodes()
        leasing.cancel()
        await self._node_actors.remove_all()
        self._leave_ray(self._engine.store)

    async def _follow_usage(self) -> None:
        """Decay alone does not change the order of jobs, so an idle cluster does not ask."""
        engine, attempts = self._engine, self._engine.state.tables.attempts
        while True:
            engine.has_new_usage.clear()
            if not await self._ask_share_tree(timeout=60):
                engine.has_new_usage.set()
            await asyncio.sleep(_USAGE_INTERVAL)
            with suppress(TimeoutError):
                async with asyncio.timeout(_QUIET_USAGE_INTERVAL if len(attempts) else None):
                    await engine.has_new_usage.wait()

    async def _ask_share_tree(self, timeout: Seconds) -> bool:
        state = self._engine.state
        try:
            share_tree = self._share_tree = self._share_tree or await self._find_share_tree()
            shares, weights = state.settings.shares, state.settings.shares.usage
            samples = state.samples() if weights.cpu or weights.memory or weights.io else {}
            call = share_tree.decayed_usage.remote(next(self._usage_queries), shares, samples)
            self._engine.notify(await registry.answer(call, timeout))
        except NoAnswer as failure:
            log.warning("the share tree does not answer: %s", failure)
            self._share_tree = None
            return False
        return True

    async def _find_share_tree(self) -> Handle:
        handle = await asyncio.to_thread(registry.find, registry.SHARE_TREE)
        return local_calls.LocalHandle(handle, self._deployment, registry.SHARE_TREE)
