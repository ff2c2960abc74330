"""The state machine and the store on one event loop. Nothing leaves before it is on disk."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from rota.actors.chronicle import Chronicle, log_command
from rota.actors.mail import Post
from rota.actors.record_file import RecordFile
from rota.actors.vital import vital
from rota.config.hook import SubmitHook
from rota.config.plug_ins import load_order
from rota.model.events import Answer, Command, News
from rota.model.jobs import Target
from rota.model.orders import Order
from rota.model.states import settled
from rota.model.units import Moment, Seconds
from rota.state.cluster import ClusterState
from rota.state.tables import Outside
from rota.store.writer import Store

_LONGEST_SLEEP: Seconds = 60.0  # deadlines are by the wall clock, which can be set

_OUTSIDE = Outside(load_order, SubmitHook, time.perf_counter)

Subject = TypeVar("Subject")
Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, store: Store, send: Callable[[str, list[Order]], None]) -> None:
        self.store = store
        self.state = ClusterState(store.load(), store, _OUTSIDE, time.time())
        self.has_new_usage = asyncio.Event()
        self._send = send
        self._post = Post()
        self.chronicle = Chronicle()
        self.totals = {"cycles": 0.0, "cycle_seconds": 0.0, "commit_seconds": 0.0}
        self._record = RecordFile()
        self.problems: list[str] = []
        self._loop = asyncio.get_running_loop()
        self._answers: dict[str, Answer] = {}  # by token, until they are committed
        self._next_commit: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._watchers: dict[int, set[asyncio.Event]] = {}  # by job
        self.after_commit: set[asyncio.Event] = set()
        self.commit_soon()

    async def command(self, token: str, command: Command) -> Answer:
        """A token that was seen before gets its first answer again, and changes nothing."""
        committed = self.commit_soon()
        with vital():
            answer = self._answers.get(token) or self.store.answer(token)
            if answer is None:
                answer = self._answers[token] = self.state.command(command, time.time())
                log_command(command)
        await asyncio.shield(committed)
        return answer

    def learn(self, news: News) -> "asyncio.Future[None]":
        """The result is done once the consequences are on disk."""
        with vital():
            self.state.learn(news, time.time())
        return asyncio.shield(self.commit_soon())

    def ask(self, question: Callable[[Subject, Moment], Result], subject: Subject) -> Result:
        """To answer, the state is brought up to this moment, which may give a cycle work."""
        deadline, now = self.state.next_deadline, time.time()
        if deadline is not None and deadline <= now:
            self.commit_soon()
        with vital():
            return question(subject, now)

    def commit_soon(self) -> "asyncio.Future[None]":
        """All that arrives before the loop's next turn shares one cycle and one commit."""
        if self._next_commit is None:
            self._next_commit = self._loop.create_future()
            self._loop.call_soon(self._commit, self._next_commit)
        return self._next_commit

    def _commit(self, done: "asyncio.Future[None]") -> None:
        now = time.time()
        with vital():
            opened = time.perf_counter()
            changes = self.state.advance(now)
            began = time.perf_counter()
            self.store.commit(changes, self._answers, now)
            took = time.perf_counter() - began
            if self.state.cycles and self.state.cycles[-1].at == now:
                self.state.cycles[-1].seconds["commit"] = took
            for name, amount in zip(self.totals, (1, began - opened, took), strict=True):
                self.totals[name] += amount
            self.chronicle.add(changes)
            self.state.committed()
            self._answers.clear()
            self._next_commit = None
            for host, orders in changes.orders.items():
                self._send(host, orders)

        done.set_result(None)
        for job_id in self._watchers.keys() & changes.jobs.keys():
            for watcher in self._watchers[job_id]:
                watcher.set()
        for watcher in self.after_commit:
            watcher.set()
        if (mailer := self.state.settings.jobs.mailer) is not None:
            self._post.send(mailer, changes)
        self._record.add(self.state.settings.scheduler.record, changes.decisions, now)
        if (problems := self.state.problems + self._record.problems) != self.problems:
            self.problems = problems
            for problem in problems:
                log.error("%s", problem)
        if changes.attempts or changes.settings:
            self.has_new_usage.set()
        self._set_timer(now)

    def _set_timer(self, now: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if (deadline := self.state.next_deadline) is not None:
            self._timer = self._loop.call_later(
                min(deadline - now, _LONGEST_SLEEP), self.commit_soon
            )

    async def wait(self, targets: list[Target], timeout: Seconds) -> bool:
        """Whether these jobs or tasks all settled in time."""
        try:
            async with asyncio.timeout(timeout):
                for target in targets:
                    await self._wait_for(target)
        except TimeoutError:
            return False
        finally:
            await asyncio.shield(self.commit_soon())  # what was seen may not be on disk yet
        return True

    async def _wait_for(self, target: Target) -> None:
        changed = asyncio.Event()
        watchers = self._watchers.setdefault(target.job, set())
        watchers.add(changed)
        try:
            while not settled(self.state.counts(target)):
                await changed.wait()
                changed.clear()
        finally:
            watchers.remove(changed)
            if not watchers:
                del self._watchers[target.job]

    async def confirm(self, attempts: list[int], timeout: Seconds) -> list[str]:
        """Wait for hosts to answer recalls. Gives the hosts that have not."""
        changed = asyncio.Event()
        self.after_commit.add(changed)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.state.hosts_yet_to_confirm(attempts):
                    await changed.wait()
                    changed.clear()
        self.after_commit.remove(changed)
        silent = self.state.hosts_yet_to_confirm(attempts)
        await asyncio.shield(self.commit_soon())
        return silent
