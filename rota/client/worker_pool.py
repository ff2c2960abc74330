"""An executor's worker jobs: submitting more as calls wait, and noticing those that die."""

import time
from contextlib import suppress

from rota.client.cluster import Cluster
from rota.client.dispatcher import Dispatcher, WorkerLost
from rota.client.record import ENDED, Record
from rota.client.submit.submission import Submission
from rota.model.errors import RotaError

_CHECK_EVERY = 0.5
_LEAVE_TIMEOUT = 10.0


class Crew:
    def __init__(
        self, cluster: Cluster, dispatcher: Dispatcher, worker: Submission, most: int | None
    ) -> None:
        self._cluster = cluster
        self._dispatcher = dispatcher
        self._worker = worker
        self._most = most
        self._jobs: set[str] = set()  # submitted, and not seen to have ended
        self._next_check = 0.0

    def manage(self) -> None:
        """Returns when the executor is shut down, its calls are done and its jobs have ended."""
        dispatcher = self._dispatcher
        while not dispatcher.is_finished:
            dispatcher.changed.wait(_CHECK_EVERY if self._jobs else None)
            dispatcher.changed.clear()
            dispatcher.dismiss_idle()
            try:
                self._check()
                self._resize()
            except RotaError as error:
                self._give_up(error)

        with suppress(RotaError, TimeoutError):
            self._cancel(self._expected())
            self._cluster.wait(self._jobs, _LEAVE_TIMEOUT)

    def _expected(self) -> set[str]:
        """The jobs that have not come for work yet."""
        absent = self._jobs - self._dispatcher.present()
        return {job for job in absent if not self._dispatcher.has_left(job)}

    def _resize(self) -> None:
        """At most double the crew at a time, so that a few quick calls do not flood the queue."""
        backlog = self._dispatcher.backlog
        expected, present = self._expected(), len(self._dispatcher.present())
        if not backlog and not present:
            self._cancel(expected)
            return

        wanted = min(backlog, max(present, 2)) - len(expected)
        if wanted > 0:
            for _ in range(min(wanted, self._limit() - present - len(expected))):
                self._jobs.add(self._cluster.send(self._worker)[0].id)

    def _limit(self) -> int:
        if self._most is not None:
            return self._most
        cpus = self._worker.fields["options"].get("cpus", 1)
        return max(1, sum(host["cpus"] // cpus for host in self._cluster.hosts()))

    def _check(self) -> None:
        if not self._jobs or time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + _CHECK_EVERY
        for record in self._cluster.poll(sorted(self._jobs), 0)[1]:
            if record.state in (*ENDED, "error"):
                self._bury(record)

    def _bury(self, record: Record) -> None:
        never_came = record.id in self._expected()
        self._jobs.remove(record.id)
        if record.state == "error":
            self._cancel({record.id})

        how = record.message or "it exited"
        if record.state == "failed" and never_came:
            how += "; to see why it did not start, give the executor a stdout"
        error = WorkerLost(f"worker job {record.id} has gone ({record.state}): {how}")
        self._dispatcher.lose(record.id, error)
        if never_came and not self._dispatcher.present():
            self._dispatcher.fail_waiting(error)  # the next one would fare no better

    def _cancel(self, jobs: set[str]) -> None:
        if jobs:
            # One that has started is let be: it is told to leave when it comes, and succeeds.
            unstarted = {"ids": sorted(jobs), "states": ["pending", "held", "waiting", "error"]}
            self._cluster.gateway.tell("cancel", select=unstarted)
            for job in jobs:
                self._dispatcher.turn_away(job)

    def _give_up(self, error: RotaError) -> None:
        for job in self._jobs:
            self._dispatcher.lose(job, error)
        self._jobs.clear()
        self._dispatcher.fail_waiting(error)
