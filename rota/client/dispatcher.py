"""Queues an executor's calls, assigns them to workers in batches, and completes their futures."""

import codecs
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from typing import Any, NamedTuple

from rota.client.calls import Batch, Call, Outcome, Visit, unwrap
from rota.model.errors import RotaError

_BATCH_SECONDS = 0.05
_MOST_CALLS, _MOST_BYTES = 2000, 16 << 20  # in one batch
_IDLE_SECONDS = 2.0

Reply = Callable[[Batch], None]


class WorkerLost(RotaError, BrokenExecutor):
    """A call's worker ended without a result. The call may have run, and is not retried."""


class Pending(NamedTuple):
    call: Call
    future: Future[Any]


class _Worker:
    def __init__(self, process: str = "") -> None:
        self.process = process
        self.visit = -1
        self.batch: list[Pending] = []
        self.last_reply: Batch | None = None
        self.reply: Reply | None = None  # set while it waits for work
        self.idle_since = 0.0


class _Printer:
    """Prints the output of calls on this program's own streams, as a process pool does."""

    def __init__(self) -> None:
        self._latest: dict[str, int] = {}  # the number of each process's latest visit
        self._decoders: dict[tuple[str, int], codecs.IncrementalDecoder] = {}

    def show(self, visit: Visit) -> None:
        if not visit.printed or visit.number <= self._latest.get(visit.process, -1):
            return
        self._latest[visit.process] = visit.number
        for descriptor, content in visit.printed.items():
            new = codecs.getincrementaldecoder("utf-8")("replace")
            text = self._decoders.setdefault((visit.process, descriptor), new).decode(content)
            stream = sys.stdout if descriptor == 1 else sys.stderr
            encoding = getattr(stream, "encoding", None) or "utf-8"
            with suppress(OSError, ValueError):  # A closed stream must not make a call fail.
                text = text.encode(encoding, "replace").decode(encoding)
                print(text, end="", file=stream, flush=True)


class Dispatcher:
    def __init__(self, import_path: Callable[[], list[str]]) -> None:
        self._import_path = import_path
        self.changed = threading.Event()
        self._lock = threading.Lock()
        self._waiting: deque[Pending] = deque()
        self._workers: dict[str, _Worker] = {}
        self._gone: set[str] = set()
        # The call that killed each worker is kept until it is known how the worker's job ended.
        self._fatal: dict[str, list[Pending]] = {}
        self._printer = _Printer()
        self._seconds_per_call = math.inf
        self._closing = False

    def add(self, calls: list[Pending]) -> None:
        with self._lock:
            if self._closing:
                raise RuntimeError("cannot schedule new futures after shutdown")
            was_empty = not self._waiting
            self._waiting += calls
            self._assign_batches()
        if was_empty or len(calls) > 1:
            self.changed.set()

    def close(self, cancel_futures: bool) -> None:
        with self._lock:
            self._closing = True
            waiting = list(self._waiting)
        if cancel_futures:
            for pending in waiting:
                pending.future.cancel()
        self.changed.set()

    @property
    def backlog(self) -> int:
        with self._lock:
            while self._waiting and self._waiting[0].future.cancelled():
                self._waiting.popleft().future.set_running_or_notify_cancel()
            return len(self._waiting)

    @property
    def is_finished(self) -> bool:
        return self._closing and not self.backlog and not self.connected() and not self._fatal

    def connected(self) -> set[str]:
        """Returns the workers that have asked for calls, and have not been told to exit."""
        with self._lock:
            return set(self._workers)

    def has_left(self, name: str) -> bool:
        return name in self._gone

    def receive(self, visit: Visit, reply: Reply) -> None:
        self._printer.show(visit)
        if visit.is_busy:
            reply(Batch([]))
            return

        done: list[Pending] = []
        with self._lock:
            if visit.worker not in self._gone:
                self._workers.setdefault(visit.worker, _Worker(visit.process))
            worker = self._workers.get(visit.worker)
            if worker is None or worker.process != visit.process:
                reply(Batch([]))  # A requeued job exits at once, and its calls count as lost.
                return
            if visit.number == worker.visit and worker.last_reply is not None:
                reply(worker.last_reply)
                return

            if visit.number > worker.visit:
                done = self._finish_batch(worker, visit)
            worker.visit, worker.last_reply = visit.number, None
            worker.reply, worker.idle_since = reply, time.monotonic()
            if visit.leaving:
                self._dismiss(visit.worker, reply)
            self._assign_batches()

        for pending, outcome in zip(done, visit.outcomes, strict=False):
            _set_outcome(pending.future, outcome)  # outside the lock, since callbacks may submit
        if visit.number == 0 or visit.leaving or not self._waiting:
            self.changed.set()

    def _finish_batch(self, worker: _Worker, visit: Visit) -> list[Pending]:
        count = len(visit.outcomes)
        done, unstarted, worker.batch = worker.batch[:count], worker.batch[count:], []
        if visit.has_died and unstarted:
            self._fatal[visit.worker] = [unstarted.pop(0)]
        self._waiting.extendleft(reversed(unstarted))
        if count:
            self._seconds_per_call = visit.seconds / count
        return done

    def _assign_batches(self) -> None:
        for worker in self._workers.values():
            if self._waiting and worker.reply is not None and (batch := self._next_batch()):
                path = self._import_path() if worker.visit == 0 else None
                worker.batch = batch
                worker.last_reply = Batch([pending.call for pending in batch], path)
                reply, worker.reply = worker.reply, None
                reply(worker.last_reply)

    def _next_batch(self) -> list[Pending]:
        """Takes enough calls to pay for a round trip, but leaves the other workers their share."""
        by_time = _BATCH_SECONDS / max(self._seconds_per_call, 1e-6)
        wanted = max(1, min(by_time, len(self._waiting) / len(self._workers), _MOST_CALLS))
        batch: list[Pending] = []
        size = 0
        while self._waiting and len(batch) < wanted and size < _MOST_BYTES:
            pending = self._waiting.popleft()
            if pending.future.running() or pending.future.set_running_or_notify_cancel():
                batch.append(pending)
                size += len(pending.call.arguments) + len(pending.call.function)
        return batch

    def dismiss_idle(self) -> None:
        with self._lock:
            timeout = 0.0 if self._closing else _IDLE_SECONDS
            for name, worker in list(self._workers.items()):
                if worker.reply is not None and time.monotonic() - worker.idle_since >= timeout:
                    self._dismiss(name, worker.reply)

    def _dismiss(self, name: str, reply: Reply) -> None:
        del self._workers[name]
        self._gone.add(name)
        reply(Batch([]))

    def dismiss_on_arrival(self, name: str) -> None:
        """Tells a worker to exit when it connects, unless it has connected already."""
        with self._lock:
            if name not in self._workers:
                self._gone.add(name)

    def fail_calls_of(self, name: str, error: Exception) -> None:
        with self._lock:
            self._gone.add(name)
            worker = self._workers.pop(name, _Worker())
            fatal = self._fatal.get(name, [])
        for pending in (*worker.batch, *fatal):
            pending.future.set_exception(error)
        self._fatal.pop(name, None)

    def queue_calls_again(self, name: str) -> None:
        with self._lock:
            self._gone.add(name)
            worker = self._workers.pop(name, _Worker())
            self._waiting.extendleft(reversed([*worker.batch, *self._fatal.get(name, [])]))
            self._fatal.pop(name, None)
            self._assign_batches()

    def fail_waiting(self, error: Exception) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, deque()
        for pending in waiting:
            if pending.future.running() or pending.future.set_running_or_notify_cancel():
                pending.future.set_exception(error)


def _set_outcome(future: Future[Any], outcome: Outcome) -> None:
    try:
        value = unwrap(outcome)
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(value)
