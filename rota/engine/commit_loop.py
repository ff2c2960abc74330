"""Runs the state machine, and commits its changes to the store before any answer or order leaves.

If a commit fails, its changes stay in memory and later notifications add to them. No order, answer
or acknowledgement leaves, and commands are refused, until another try succeeds. New jobs and
reservations among those changes are taken back, and refused too.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from rota.config.order_plugins import load_order
from rota.config.submit_hook import SubmitHook
from rota.engine import admin_log, clock
from rota.engine.background_tasks import restart_on_error
from rota.engine.job_end_messages import job_end_messages
from rota.engine.mail_text import mail_for
from rota.engine.schedule_log import ScheduleLog
from rota.model.errors import Refused
from rota.model.jobs.job import Target
from rota.model.jobs.states import State, all_ended_or_in_error
from rota.model.messages.events import (
    Alter,
    Answer,
    Command,
    CreateReservation,
    Notification,
    Submit,
)
from rota.model.messages.host_orders import HostOrder
from rota.model.messages.store_changes import Changes
from rota.model.units import Moment, Seconds
from rota.state.machine import ClusterState
from rota.state.tables import Externals
from rota.store.errors import WriteFailed
from rota.store.writer import Store

_MAX_SLEEP: Seconds = 60.0  # Deadlines are by the wall clock, which can be set.
_TRY_AGAIN_AFTER: Seconds = 1.0
_FROZEN_AFTER: Seconds = 2.0

Send = Callable[[str, list[HostOrder]], None]  # It takes a host's name and its orders.
Subject = TypeVar("Subject")
Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, store: Store, send: Send, starter: str = "", head: str = "") -> None:
        self.store = store
        externals = Externals(load_order, SubmitHook, time.perf_counter, starter, head)
        self.state = ClusterState(store.load(), store, externals, *clock.read())
        self.has_new_usage = asyncio.Event()
        self.has_new_messages = asyncio.Event()
        self._send = send
        self.totals = {"cycles": 0.0, "cycle_seconds": 0.0, "commit_seconds": 0.0, "starts": 0.0}
        self._schedule_log = ScheduleLog()
        self.problems: list[str] = []
        self._loop = asyncio.get_running_loop()
        self._answers: dict[str, Answer] = {}  # by token, until they are committed
        self._next_commit: asyncio.Future[bool] | None = None  # Its result is true on success.
        self._on_disk: asyncio.Future[None] = self._loop.create_future()
        self._new_work: dict[str, Submit | CreateReservation] = {}  # by token, until committed
        self._altered_blobs: set[bytes] = set()  # until they are committed
        self._sent_messages: list[int] = []
        self._failure: str | None = None  # why the last write failed
        self._shortage = store.space_shortage()
        self._timer: asyncio.TimerHandle | None = None
        self._watchers: dict[int, set[asyncio.Event]] = {}  # by job
        self.after_commit: set[asyncio.Event] = set()
        try:
            store.probe()
        except WriteFailed as failure:
            self._failure = str(failure)
        self.commit_soon()

    def now(self) -> Moment:
        now, reading = clock.read()
        if jump := self.state.follow_clock(reading, now):
            log.warning("the clock has been set by %+.0f s", jump)
            self.commit_soon()
        return now

    @property
    def refusal(self) -> str | None:
        """Returns why the store takes no new jobs, or None if it does."""
        return self._failure or self._shortage

    async def wait_until_committed(self) -> None:
        """Returns at a moment when every change of the state is in the store."""
        while self._next_commit is not None:
            await asyncio.shield(self._next_commit)
        self.state.committed()  # A query may have brought an ended job into memory.

    async def command(self, token: str, command: Command) -> Answer:
        committed = self.commit_soon()
        answer = self.apply(token, command)
        is_new_work = token in self._new_work
        await asyncio.shield(committed)
        if is_new_work and not committed.result():
            raise self.refusal_error()
        if self._failure is not None and token in self._answers:
            raise WriteFailed(f"{self._failure}; this takes effect only once that is fixed")
        return answer

    def apply(self, token: str, command: Command) -> Answer:
        """Applies a command. The caller must not pass the answer on before the next commit.

        A token that was seen before gets its first answer again, and changes nothing.
        """
        self.commit_soon()
        with restart_on_error():
            answer = self._answers.get(token) or self.store.answer(token)
            if answer is None:
                self._require_disk_space(command)
                answer = self._answers[token] = self.state.command(command, self.now())
                if isinstance(command, Submit | CreateReservation):
                    self._new_work[token] = command
                elif isinstance(command, Alter):
                    self._altered_blobs.update(command.blobs)
        return answer

    def refusal_error(self, reason: str | None = None) -> Refused:
        return Refused(f"{reason or self.refusal}, so this was not accepted; running jobs go on")

    def delete_message(self, number: int) -> "asyncio.Future[None]":
        """Returns a future that is done once the message has left the store."""
        self._sent_messages.append(number)
        self.commit_soon()
        return asyncio.shield(self._on_disk)

    def _require_disk_space(self, command: Command) -> None:
        """The last disk space is kept for task ends and commands that add nothing, like cancel."""
        reason = self._failure
        if reason is None and isinstance(command, Submit | Alter | CreateReservation):
            blobs = {} if isinstance(command, CreateReservation) else command.blobs
            reason = self.store.space_shortage(sum(map(len, blobs.values())))
        if reason is not None:
            raise self.refusal_error(reason)

    def notify(self, notification: Notification) -> "asyncio.Future[None]":
        """Returns a future that is done once the notification's consequences are on disk."""
        with restart_on_error():
            self.state.notify(notification, self.now())
        self.commit_soon()
        return asyncio.shield(self._on_disk)

    def ask(self, question: Callable[[Subject, Moment], Result], subject: Subject) -> Result:
        """Runs a query. That brings the state up to this moment, which may give a cycle work."""
        deadline, now = self.state.next_deadline, self.now()
        if deadline is not None and deadline <= now:
            self.commit_soon()
        with restart_on_error():
            return question(subject, now)

    def commit_soon(self) -> "asyncio.Future[bool]":
        """Everything that arrives before the loop's next turn shares one cycle and one commit."""
        if self._next_commit is None:
            self._next_commit = self._loop.create_future()
            if self._failure is None:
                self._loop.call_soon(self._commit, self._next_commit)
            else:
                self._loop.call_later(_TRY_AGAIN_AFTER, self._commit, self._next_commit)
        return self._next_commit

    def _commit(self, done: "asyncio.Future[bool]") -> None:
        now, self._next_commit = self.now(), None
        with restart_on_error():
            try:
                changes = self._write(now)
            except WriteFailed as failure:
                self._retract_new_work(now)
                self._failure = str(failure)
                self._update_problems()
                done.set_result(False)
                self.commit_soon()
                return
            self.state.committed()
            self._answers.clear()
            self._new_work.clear()
            self._altered_blobs.clear()
            self._sent_messages.clear()
            self._failure = None
            for host, orders in changes.orders.items():
                self._send(host, orders)

        done.set_result(True)
        self._on_disk.set_result(None)
        self._on_disk = self._loop.create_future()
        self._publish(changes, now)

    def _retract_new_work(self, now: Moment) -> None:
        ids: dict[type, set[int]] = {Submit: set(), CreateReservation: set()}
        for token, command in self._new_work.items():
            ids[type(command)].add(self._answers.pop(token).job or 0)
        self._new_work.clear()
        self.state.retract(ids[Submit], ids[CreateReservation], self._altered_blobs, now)
        self.store.forget_unwritten(ids[Submit])

    def _write(self, now: Moment) -> Changes:
        """Runs a cycle and commits it. No task starts on a full disk, where it would only fail."""
        if self._failure is not None:
            self.store.probe()
        self._shortage = self.store.space_shortage()
        if self._timer is not None and self._loop.time() - self._timer.when() > _FROZEN_AFTER:
            self.state.note_stall(now)
        opened = time.perf_counter()
        changes = self.state.advance(now, may_start=self._shortage is None)
        began = time.perf_counter()
        changes.sent_messages = self._sent_messages.copy()
        changes.messages = list(job_end_messages(changes, self.state.tables.externals.head, now))
        if self.state.settings.jobs.mailer is not None:
            changes.messages += mail_for(changes, now)
        try:
            self.store.commit(changes, self._answers, now)
        except WriteFailed:
            self.state.not_committed(changes)
            raise
        took = time.perf_counter() - began
        self._shortage = self._shortage or self.store.space_shortage()
        if self.state.cycles and self.state.cycles[-1].at == now:
            self.state.cycles[-1].seconds["commit"] = took
        self.totals["cycles"] += 1
        self.totals["cycle_seconds"] += began - opened
        self.totals["commit_seconds"] += took
        return changes

    def _publish(self, changes: Changes, now: Moment) -> None:
        for job_id in self._watchers.keys() & changes.jobs.keys():
            for watcher in self._watchers[job_id]:
                watcher.set()
        for watcher in self.after_commit:
            watcher.set()
        if changes.messages or changes.settings:
            self.has_new_messages.set()
        admin_log.log_changes(changes)
        self.totals["starts"] += sum(
            move.after is State.RUNNING and move.before is not State.SUSPENDED
            for move in changes.task_transitions
        )
        self._schedule_log.add(self.state.settings.scheduler.record, changes.decisions, now)
        self._update_problems()
        if changes.attempts or changes.settings:
            self.has_new_usage.set()
        self._set_timer(now)

    def _update_problems(self) -> None:
        problems = self.state.problems + self._schedule_log.problems
        if self.refusal is not None:
            problems.append(f"{self.refusal}; until that is fixed, no job is accepted or started")
        if problems != self.problems:
            self.problems = problems
            for problem in problems:
                log.error("%s", problem)

    def _set_timer(self, now: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        deadline = self.state.next_deadline
        if self._shortage is not None:
            deadline = now + _TRY_AGAIN_AFTER
        if deadline is not None:
            delay = min(max(deadline - now, 0.0), _MAX_SLEEP)
            self._timer = self._loop.call_later(delay, self.commit_soon)

    async def wait(self, targets: list[Target], timeout: Seconds) -> bool:
        """Waits for jobs or tasks to end or go into error, and says whether all did in time."""
        try:
            async with asyncio.timeout(timeout):
                for target in targets:
                    await self._wait_for(target)
        except TimeoutError:
            return False
        finally:
            is_on_disk = await asyncio.shield(self.commit_soon())  # The ends may be uncommitted.
        return is_on_disk

    async def _wait_for(self, target: Target) -> None:
        changed = asyncio.Event()
        watchers = self._watchers.setdefault(target.job, set())
        watchers.add(changed)
        try:
            while not all_ended_or_in_error(self.state.counts(target)):
                await changed.wait()
                changed.clear()
        finally:
            watchers.remove(changed)
            if not watchers:
                del self._watchers[target.job]

    async def confirm(self, attempts: list[int], timeout: Seconds) -> list[str]:
        """Waits for hosts to confirm their orders, and returns those that have not."""
        changed = asyncio.Event()
        self.after_commit.add(changed)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.state.hosts_yet_to_confirm(attempts):
                    await changed.wait()
                    changed.clear()
        self.after_commit.remove(changed)
        unconfirmed = self.state.hosts_yet_to_confirm(attempts)
        await asyncio.shield(self.commit_soon())
        return unconfirmed
