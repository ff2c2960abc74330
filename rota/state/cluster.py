"""The state machine's one entrance.

The caller gives it commands and news, then calls `advance`, commits the changes that it returns,
calls `committed`, and only then lets answers and orders leave.
"""

from collections.abc import Iterable

from rota.model.attempts import Running
from rota.model.changes import Archive, Changes, Snapshot
from rota.model.events import (
    Alter,
    Answer,
    Close,
    Command,
    Configure,
    Control,
    HostDown,
    HostReported,
    HostUp,
    News,
    Standing,
    Submit,
)
from rota.model.hosts import HostView
from rota.model.jobs import Cause, Request, Target
from rota.model.settings import Settings
from rota.model.units import Moment
from rota.state import admission, alteration, control, presence
from rota.state.cycle import Cycle
from rota.state.tables import Tables


class ClusterState:
    def __init__(self, snapshot: Snapshot, archive: Archive, now: Moment) -> None:
        self.tables = Tables(snapshot, archive, now)

    def command(self, command: Command, now: Moment) -> Answer:
        """Carry out a command, or raise `Refused` and leave it undone."""
        tables = self.tables
        match command:
            case Submit():
                answer = admission.submit(tables, command, now)
            case Control():
                answer = control.control(tables, command, now)
            case Alter():
                answer = alteration.alter(tables, command, now)
            case Close():
                answer = control.close(tables, command, now)
            case Configure():
                tables.settings = tables.outbox.changes.settings = command.settings
                for host in tables.hosts:
                    presence.arrange(tables, host)
                answer = Answer()
        tables.gates.propagate(now)
        return answer

    def learn(self, news: News, now: Moment) -> None:
        tables = self.tables
        match news:
            case HostReported():
                presence.receive(tables, news, now)
            case HostUp():
                presence.welcome(tables, news, now)
            case HostDown():
                if (host := tables.hosts.get(news.host)) is not None and host.up:
                    tables.hosts.mark_down(host, now)
            case Standing():
                tables.jobs.backlog.set_usage(news.usage)
        tables.gates.propagate(now)

    def advance(self, now: Moment) -> Changes:
        """Act on what has come due, run a cycle, and hand over all that has changed."""
        tables = self.tables
        presence.give_up_silent(tables, now)
        tables.gates.open_due(now)
        tables.gates.propagate(now)
        if not tables.closed:
            Cycle(tables, now).run()
        return tables.outbox.take()

    def committed(self) -> None:
        self.tables.jobs.evict(needed=self.tables.gates.dependants)

    @property
    def next_deadline(self) -> Moment | None:
        """When `advance` has something to do even if nothing happens."""
        deadlines = (self.tables.gates.next_start_time, presence.next_loss(self.tables))
        return min((moment for moment in deadlines if moment is not None), default=None)

    @property
    def settings(self) -> Settings:
        return self.tables.settings

    @property
    def closed(self) -> bool:
        return self.tables.closed

    @property
    def is_busy(self) -> bool:
        return len(self.tables.attempts) > 0

    def hosts_yet_to_confirm(self, attempts: list[int]) -> list[str]:
        table = self.tables.attempts
        unconfirmed = map(table.get, table.unconfirmed.intersection(attempts))
        return sorted({attempt.host for attempt in unconfirmed if attempt is not None})

    def counts(self, target: Target) -> list[int]:
        job = self.tables.jobs[target.job]
        return job.tasks.count(job.spec.span(target))

    def refusal(self, request: Request) -> Cause | None:
        """Why tasks with this request are not starting."""
        if self.tables.closed:
            return Cause("stopping", "the cluster is stopping")
        return self.tables.hosts.refusal(request.resources)

    def running(self, jobs: Iterable[int]) -> list[Running]:
        """The attempts of these jobs that hold a slot, each with its latest sample."""
        tables = self.tables
        return [
            Running(attempt, job.spec.task_id(attempt.index), tables.attempts.live(attempt))
            for job in (tables.jobs[job_id] for job_id in jobs if job_id in tables.jobs)
            for attempt in tables.attempts.of_job(job)
            if attempt.started_at is not None
        ]

    def hosts(self) -> list[HostView]:
        return [self.tables.hosts.view(host) for host in self.tables.hosts]
