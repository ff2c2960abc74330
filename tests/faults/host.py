"""A host: its actor's sessions, its keeper's journal and queues, and tasks that leave marks."""

import math
from dataclasses import dataclass

from msgspec import msgpack
from msgspec.structs import replace

from rota.actors.host import HEARTBEAT, Session
from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.usage import Usage
from rota.model.jobs.job import Cause
from rota.model.messages.host_orders import Acknowledge, Recall, Start, Stop, Suspend
from rota.model.messages.host_reports import (
    HOST_FAULT,
    HOST_LOST,
    LEASE_EXPIRED,
    STOPPED,
    Ended,
    Inventory,
    Returned,
    StillOnHost,
)
from rota.node.keeper import framing
from rota.node.keeper.start_queue import StartQueues


@dataclass
class Run:
    """What really happened, whatever the scheduler comes to believe."""

    order: Start
    host: str
    began: float
    ended: float | None = None
    report: Ended | None = None  # none if it died with its machine


class Host:
    def __init__(self, world, name, cpus):
        self._world, self._agenda = world, world.agenda
        self.name = name
        self.info = HostInfo(name, cpus, 0, {}, "boot 0")
        self.skew = 0.0  # of its clock
        self._full_until = 0.0
        self._contact = -math.inf
        self.running = {}
        self.journal = {}
        self._acknowledged = {}  # still in the journal's file, so a new keeper reports them again
        self._suspended = set()
        self._stopping = set()
        self._start_queues = StartQueues()
        self._sessions = 0
        self._session = None
        self._collector = None
        self._end_session()

    # The actor. Each call is given a function by which to answer.

    def open(self, reply):
        self._end_session()
        self._sessions += 1
        self._session = str(self._sessions)
        held = [*self.running], [*self.journal.values()], sorted(self._suspended)
        reply(Session(self._session, self.info, Inventory(self.info.incarnation, *held), 0))

    def read_clock(self, reply):
        reply(self._agenda.now)

    def renew_leases(self, reply, session, contact):
        if session == self._session:
            self._contact = contact
        reply(session == self._session)

    def deliver(self, reply, session, number, batch):
        reply(self._take(session, number, batch))

    def collect(self, reply, session, number, batch):
        if not self._take(session, number, batch):
            reply(None)
            return
        self._collector = reply
        self._agenda.after(HEARTBEAT, self._beat, reply)
        self._flush()

    def _take(self, session, number, batch):
        if session != self._session:
            return False
        if number < self._next_batch or number in self._early:
            self._end_session()
            return False
        self._early[number] = batch
        while self._next_batch in self._early:
            for order in framing.decode_orders(self._early.pop(self._next_batch)[4:]):
                self._obey(order)
            self._next_batch += 1
        return True

    def _beat(self, reply):
        if self._collector is reply:
            self._answer_collector([])

    def _answer_collector(self, frames):
        reply, self._collector = self._collector, None
        if reply is not None:
            reply(frames)

    def _report(self, report):
        if self._session is not None:
            self._unsent.append(report)
            self._agenda.after(self._world.chance.choice([0, 0, 0.01]), self._flush)

    def _flush(self):
        if self._unsent and self._collector is not None:
            reports, self._unsent = self._unsent, []
            self._answer_collector([msgpack.encode(reports)])

    def _end_session(self):
        self._session, self._next_batch, self._early, self._unsent = None, 0, {}, []
        self._start_queues.take_overdue(math.inf)
        self._answer_collector(None)

    # The keeper

    def _obey(self, order):
        match order:
            case Start():
                self._start_queues.enqueue(order, None, self._agenda.now)
                self._fill(order.start_queue_key)
                if order.attempt not in self.running:
                    self._agenda.after(order.queue_timeout, self._return_overdue)
            case Recall() | Stop():
                self._report(
                    (Returned if self._start_queues.remove(order.attempt) else StillOnHost)(
                        order.attempt
                    )
                )
                if isinstance(order, Stop) and order.attempt in self.running:
                    self._stopping.add(order.attempt)
                    grace = self._world.chance.choice([0.001, 0.001, 10])
                    self._agenda.after(grace, self._end, self.running[order.attempt], 143)
            case Suspend() if order.attempt in self.running:
                (self._suspended.add if order.suspended else self._suspended.discard)(order.attempt)
                self._report(StillOnHost(order.attempt))
            case Acknowledge():
                for attempt in order.attempts:
                    if attempt in self.journal:
                        self._acknowledged[attempt] = self.journal.pop(attempt)

    def _return_overdue(self):
        for attempt in self._start_queues.take_overdue(self._agenda.now):
            self._report(Returned(attempt))

    def _fill(self, lane):
        while (waiting := self._start_queues.next_to_start(lane)) is not None:
            order = waiting.order
            if self._agenda.now < self._full_until:
                self._refuse(order)
                continue
            run = self.running[order.attempt] = Run(order, self.name, self._agenda.now)
            self._world.note_run(run, self)
            if order.lease is not None:
                self._agenda.after(0, self._check_lease, run)
            if not order.rank:  # the other parts of a parallel task wait to be stopped
                seconds, exit_code = self._world.users.behaviour(order)
                self._agenda.after(seconds, self._end, run, exit_code)

    def _check_lease(self, run):
        if run.ended is not None:
            return
        if (left := self._contact + run.order.lease - self._agenda.now) > 1e-6:
            self._agenda.after(left, self._check_lease, run)
        else:
            self._world.ended_for_leases.add(run.order.attempt)
            grace = self._world.chance.choice([0, run.order.kill_grace])
            self._agenda.after(grace, self._end, run, 143, Cause(LEASE_EXPIRED, "out of touch"))

    def _refuse(self, order):
        at, cause = self._world.EPOCH + self._agenda.now + self.skew, Cause(HOST_FAULT, "no space")
        report = self.journal[order.attempt] = Ended(order.attempt, at, at, None, Usage(), cause)
        self._report(report)
        self._start_queues.free_slot(order.start_queue_key)

    def _end(self, run, exit_code, cause=None):
        attempt = run.order.attempt
        if run.ended is not None:
            return
        if attempt in self._stopping:
            exit_code, cause = 143, Cause(STOPPED, "")
        elif attempt in self._suspended and cause is None:
            self._agenda.after(5, self._end, run, exit_code)
            return
        run.ended = self._agenda.now
        seconds, at = run.ended - run.began, self._world.EPOCH + run.ended + self.skew
        run.report = Ended(attempt, at - seconds, at, exit_code, Usage(user_cpu=seconds), cause)
        del self.running[attempt]
        self._suspended.discard(attempt)
        self._stopping.discard(attempt)
        self.journal[attempt] = run.report
        self._report(run.report)
        self._start_queues.free_slot(run.order.start_queue_key)
        self._fill(run.order.start_queue_key)

    # Faults

    def kill_actor(self):
        self._end_session()

    def kill_keeper(self):
        self._end_session()
        self.journal = self._acknowledged | self.journal
        self._acknowledged = {}

    def kill_shepherd(self):
        if self.running:
            run = self._world.chance.choice(list(self.running.values()))
            self._end(run, None, Cause("shepherd_lost", "its shepherd died"))

    def fill_disk(self):
        self._full_until = self._agenda.now + 30 * self._world.chance.random()

    def reboot(self):
        """Only what has been in the journal for a while is sure to be on disk."""
        self._end_session()
        now = self._world.EPOCH + self._agenda.now + self.skew
        self.journal = {k: end for k, end in self.journal.items() if end.ended_at < now - 0.5}
        for attempt, run in self.running.items():
            run.ended = self._agenda.now
            if self._world.chance.random() < 0.5:  # Its status file has reached the disk.
                began, cause = now - (run.ended - run.began), Cause(HOST_LOST, "it was rebooted")
                run.report = self.journal[attempt] = Ended(
                    attempt, began, now, None, Usage(), cause
                )
        self.running, self._suspended, self._stopping, self._start_queues = (
            {},
            set(),
            set(),
            StartQueues(),
        )
        self.info = replace(self.info, incarnation=f"boot at {self._agenda.now}")
