"""The parts of the cluster's state, which the steps of the state machine work on together."""

from rota.model.changes import Archive, Snapshot
from rota.model.units import Moment
from rota.policies.look_ahead import RunTimes
from rota.state.attempts import AttemptTable
from rota.state.gates import Gates
from rota.state.hosts import HostTable
from rota.state.jobs import JobTable
from rota.state.outbox import Outbox


class Tables:
    def __init__(self, snapshot: Snapshot, archive: Archive, now: Moment) -> None:
        self.settings = snapshot.settings
        self.closed = False
        self.outbox = Outbox()
        self.run_times = RunTimes()

        # Every host is down until it says otherwise, and its grace time starts now: the time
        # without a scheduler is not held against it.
        self.hosts = HostTable()
        for info in snapshot.hosts:
            self.hosts.mark_down(self.hosts.describe(info), now)

        self.jobs = JobTable(snapshot, archive, self.outbox)
        self.attempts = AttemptTable(snapshot, self.jobs, self.hosts, self.outbox)
        self.gates = Gates(self.jobs)
        for job in snapshot.jobs:
            if job.spec.dependencies or job.spec.start_at is not None:
                self.gates.watch(job, now)
