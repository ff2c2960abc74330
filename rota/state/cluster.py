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
    ResetUsage,
    Standing,
    Submit,
)
from rota.model.hosts import HostView
from rota.model.jobs import Cause, Request, Target
from rota.model.priority import Breakdown, ShareRow
from rota.model.settings import Settings
from rota.model.units import Moment, plural
from rota.model.usage import Usage
from rota.state import admission, alteration, control, presence, standing
from rota.state.cycle import Cycle
from rota.state.tables import OrderLoader, Tables

_GONE = 'the queue "{}" takes no new jobs; those that it has still run'


class ClusterState:
    def __init__(
        self, snapshot: Snapshot, archive: Archive, load_order: OrderLoader, now: Moment
    ) -> None:
        self.tables = Tables(snapshot, archive, load_order, now)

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
            case ResetUsage():
                answer = standing.reset_usage(tables, command, now)
            case Close():
                answer = control.close(tables, command, now)
            case Configure():
                tables.configure(command.settings)
                for host in tables.hosts:
                    presence.arrange(tables, host)
                orphaned = {job.spec.request.queue for job in tables.jobs if not job.ended}
                orphaned -= command.settings.queues.keys()
                answer = Answer(notes=[_GONE.format(queue) for queue in sorted(orphaned)])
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
                standing.take_standing(tables, news, now)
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

    def refusal(self, user: str, request: Request) -> Cause | None:
        """Why this user's tasks with this request are not starting."""
        tables = self.tables
        if tables.closed:
            return Cause("stopping", "the cluster is stopping")
        if tables.jobs.backlog.is_capped(user):
            cap = plural(tables.settings.caps.running_per_user or 0, "task")
            return Cause("user_cap", f"{user} is at the cap of {cap} running for each user")
        return tables.hosts.refusal(request.resources) or tables.why_held_back(request.queue)

    def breakdown(self, job_id: int, now: Moment) -> Breakdown | None:
        jobs = self.tables.jobs
        if job_id not in jobs or jobs[job_id].ended:
            return None
        jobs.backlog.refresh(self.tables.hosts.slots, now)
        return jobs.backlog.breakdown(jobs[job_id])

    def shares(self) -> list[ShareRow]:
        return self.tables.jobs.backlog.share_rows()

    def samples(self) -> dict[int, Usage]:
        """The totals of running attempts, if the site charges for anything that they use."""
        weights = self.settings.shares.usage
        hosts = self.tables.hosts if weights.cpu or weights.memory or weights.io else ()
        return {attempt: live.usage for host in hosts for attempt, live in host.live.items()}

    @property
    def problems(self) -> list[str]:
        if (failure := self.tables.jobs.backlog.ranking.failure) is None:
            return []
        policy = self.settings.order.policy
        return [f'the order "{policy}" failed, so the default order is in use: {failure}']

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
