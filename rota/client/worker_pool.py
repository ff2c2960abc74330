"""Submits more worker jobs while an executor's calls wait, and notices the workers that die."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from rota.client.dispatcher import Dispatcher, WorkerLost
from rota.client.jobs import waiting
from rota.client.record import ENDED, Record
from rota.client.submit.sending import send_one
from rota.client.submit.submission import Submission
from rota.model.errors import RotaError
from rota.model.units import to_milli

if TYPE_CHECKING:
    from rota.client.job import ClusterHandle

_CHECK_EVERY = 0.5
_LEAVE_TIMEOUT = 10.0


class WorkerPool:
    def __init__(
        self, cluster: ClusterHandle, dispatcher: Dispatcher, worker: Submission, most: int | None
    ) -> None:
        self._cluster, self._dispatcher = cluster, dispatcher
        self._worker, self._max_workers = worker, most
        self._jobs: set[str] = set()  # the worker jobs that are not known to have ended
        self._next_check = 0.0

    def manage(self) -> None:
        """Returns when the executor is shut down, its calls are done and its jobs have ended."""
        dispatcher = self._dispatcher
        while not dispatcher.is_finished:
            dispatcher.changed.wait(_CHECK_EVERY if self._jobs else None)
            dispatcher.changed.clear()
            dispatcher.dismiss_idle()
            try:
                self._check_for_ended()
                self._resize()
            except RotaError as error:
                self._fail_all_calls(error)

        with suppress(RotaError):
            self._cancel(self._expected())
            waiting.wait(self._cluster.gateway, list(self._jobs), _LEAVE_TIMEOUT)

    def _expected(self) -> set[str]:
        """Returns the jobs that have not asked for calls yet."""
        absent = self._jobs - self._dispatcher.connected()
        return {job for job in absent if not self._dispatcher.has_left(job)}

    def _resize(self) -> None:
        """At most doubles the pool at a time, so that a few quick calls do not flood the queue."""
        backlog = self._dispatcher.backlog
        expected, connected = self._expected(), len(self._dispatcher.connected())
        if not backlog and not connected:
            self._cancel(expected)
            return

        wanted = min(backlog, max(connected, 2)) - len(expected)
        if wanted > 0:
            for _ in range(min(wanted, self._limit() - connected - len(expected))):
                self._jobs.add(send_one(self._cluster, self._worker)[0].id)

    def _limit(self) -> int:
        if self._max_workers is not None:
            return self._max_workers
        each = to_milli(self._worker.options.get("cpus", 1))
        hosts = self._cluster.gateway.query("hosts")
        return max(1, sum(to_milli(host["cpus"]) // each for host in hosts))

    def _check_for_ended(self) -> None:
        if not self._jobs or time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + _CHECK_EVERY
        for record in waiting.wait(self._cluster.gateway, sorted(self._jobs), 0)[1]:
            if self._was_preempted(record):
                self._replace(record.id)
            elif record.state in (*ENDED, "error"):
                self._handle_ended(record)

    def _was_preempted(self, record: Record) -> bool:
        has_been_requeued = record.attempts > (0 if record.state == "pending" else 1)
        if not (has_been_requeued and self._worker.options.get("preemptible")):
            return False
        return bool(self._cluster.gateway.query("show", id=record.id)["preemptions"])

    def _replace(self, job: str) -> None:
        """A job that is requeued takes no more calls, so `_resize` must submit another."""
        self._cluster.gateway.change("cancel", select={"ids": [job]})
        self._jobs.remove(job)
        self._dispatcher.queue_calls_again(job)

    def _handle_ended(self, record: Record) -> None:
        never_connected = record.id in self._expected()
        self._jobs.remove(record.id)
        if record.state == "error":
            self._cancel({record.id})

        how = record.message or "it exited"
        if record.state == "failed" and never_connected:
            how += "; to see why it did not start, give the executor a stdout"
        error = WorkerLost(f"worker job {record.id} has gone ({record.state}): {how}")
        self._dispatcher.fail_calls_of(record.id, error)
        if never_connected and not self._dispatcher.connected():
            self._dispatcher.fail_waiting(error)  # The next worker would fail in the same way.

    def _cancel(self, jobs: set[str]) -> None:
        if jobs:
            # A job that has started is not cancelled. It is told to exit, and so it succeeds.
            unstarted = {"ids": sorted(jobs), "states": ["pending", "held", "waiting", "error"]}
            self._cluster.gateway.change("cancel", select=unstarted)
            for job in jobs:
                self._dispatcher.dismiss_on_arrival(job)

    def _fail_all_calls(self, error: RotaError) -> None:
        for job in self._jobs:
            self._dispatcher.fail_calls_of(job, error)
        self._jobs.clear()
        self._dispatcher.fail_waiting(error)
