"""Runs a cycle that starts nothing, so that questions can be asked against its reservations."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from rota.model.errors import Refused
from rota.model.jobs.attempts import Attempt
from rota.model.jobs.job import Cause, Job, JobSpec, Progress
from rota.model.jobs.states import State
from rota.model.jobs.task_state_map import TaskStateMap
from rota.model.units import Moment, format_duration, plural
from rota.policies.backfill.reservations import BackfillPlan, Reservation
from rota.policies.explain import blocking_reasons
from rota.policies.order.job_categories import Category
from rota.policies.placement.slot_allocation import Allocation
from rota.state.scheduling import head_of_line, reclaim
from rota.state.tables import Tables

_HOSTS_SAMPLED = 200
_NO_ROOM = "there is no room"


class DryRun:
    """Books the waiting jobs' reservations for the length of a `with` block.

    With `until`, only the jobs that rank above that one reserve. Under conservative backfill, the
    existing reservations are used instead, without that job's own.
    """

    def __init__(
        self,
        tables: Tables,
        now: Moment,
        until: Job | None = None,
        plan: BackfillPlan | None = None,
    ) -> None:
        self._tables, self._now, self._until = tables, now, until
        if tables.kept_plan is not None:
            plan = tables.kept_plan
        self.plan = tables.new_plan() if plan is None else plan
        self.kept: list[Reservation] = []  # those of `until`
        self._blocking: dict[str, Job] = {}  # by queue: its first job, if that waits for room
        self._causes: dict[Category, Cause | None] = {}

    def __enter__(self) -> "DryRun":
        tables = self._tables
        tables.review(self._now)
        tables.jobs.backlog.rerank_if_due(tables.hosts.slots, self._now)
        if tables.launchable:
            tables.launchable.review(tables.queue_states.flags.values(), self._now)
        self._starved = head_of_line.most_starved(tables, self._now)
        if self.plan is not tables.kept_plan:
            self._reserve_in_order()
        elif self._until is not None:
            self.kept = self.plan.remove(self._until)
        return self

    def __exit__(self, *_: object) -> None:
        if self.plan is not self._tables.kept_plan:
            self.plan.unbook_all()
        elif self._until is not None:
            self.plan.remove(self._until)
            for reservation in self.kept:
                self.plan.add(reservation)

    def _reserve_in_order(self) -> None:
        tables, until, now = self._tables, self._until, self._now
        walk, rank = tables.jobs.backlog.walk(), tables.jobs.backlog.ranking.rank
        while (found := walk.next()) and (until is None or rank(found[0]) < rank(until)):
            job, category = found
            if tables.claims.is_served(job):
                walk.skip()
                continue
            if head_of_line.holds_up_its_queue(tables, category, now):
                self._blocking[category.request.queue] = job
                walk.wanted = head_of_line.outside_its_queue(walk.wanted, category)
            may_reserve = head_of_line.may_reserve(tables, job, now)
            if may_reserve and self.plan.reserve(job, category, job.startable, now):
                walk.skip()
            else:
                walk.wanted.discard(category)
            if self.plan.is_full and tables.settings.order.policy != "strict_fifo":
                break

    def user_blocker(self, user: str) -> Cause | None:
        """Returns what keeps all of a user's jobs waiting, whatever they ask for."""
        tables = self._tables
        if tables.closed:
            return Cause("stopping", "the cluster is stopping")
        if tables.jobs.backlog.is_capped(user):
            cap = plural(tables.settings.caps.running_per_user or 0, "task")
            return Cause("user_cap", f"{user} is at the cap of {cap} running for each user")
        return None

    def predecessor(self, category: Category) -> Cause | None:
        """Names an earlier job that this category may not pass."""
        if (job := self._starved) is not None and job is not self._until:
            waited = format_duration(self._now - job.progress.waiting_since)
            return Cause("behind_starving", f"job {job.id} has waited {waited}, and goes first")
        if (job := self._blocking.get(category.request.queue)) is not None:
            message = f"job {job.id} came first to its queue, and waits for room"
            return Cause("behind_earlier", message)
        return None

    def headroom(self, user: str, category: Category) -> Cause | None:
        if not (kept := head_of_line.headroom_lacking(self._tables, user, category.request)):
            return None
        long = f"it is forecast to run long, so it must leave {plural(kept, 'CPU')} for short jobs"
        return Cause("headroom", long)

    def cause(self, user: str, category: Category) -> Cause | None:
        """Returns one reason for a listing, from the hosts that come closest to taking the job."""
        if self._tables.claims.has_one_like(category):
            return Cause("preempting", "its project takes its guarantee back from borrowers")
        if category not in self._causes:
            placer = self._tables.hosts.placer
            hosts = placer.likeliest_hosts(category, _HOSTS_SAMPLED)
            own = self.plan.booking_names(category)
            reasons = blocking_reasons.find_reasons(placer, category, hosts, self._now, own)
            launchable = self._tables.launchable
            cause = launchable.never_fits(category) or launchable.wait_reason(category, self._now)
            cause = cause or (reasons[0].cause if reasons else None)
            is_minor = not reasons or reasons[0].stage is blocking_reasons.Stage.RESERVED
            self._causes[category] = (is_minor and self.predecessor(category)) or cause
        return self.user_blocker(user) or self._causes[category] or self.headroom(user, category)


@contextmanager
def trial_job(tables: Tables, spec: JobSpec, now: Moment) -> Iterator[Job]:
    """Puts a job that has not been submitted into the backlog, for a `with` block."""
    tasks = TaskStateMap.new(spec.size, State.PENDING)
    job = Job(tables.jobs.next_id, spec, Progress(now, now), tasks)
    tables.jobs.backlog.update(job)
    try:
        yield job
    finally:
        tables.jobs.backlog.discard(job)
        tables.jobs.backlog.ranking.clear_plug_in_keys()


def place_immediate(
    tables: Tables, spec: JobSpec, now: Moment, *, explain: bool = True
) -> list[Allocation]:
    """Places all tasks of an immediate job. Raises `Refused` unless all can start now."""
    running = tables.jobs.backlog.owners.user_running(spec.user) + spec.size
    category = tables.hosts.categories.of(spec)
    trials: list[tuple[Attempt, Allocation]] = []
    tables.review(now)
    # No reservation of a waiting job holds up a task that is within its project's guarantee.
    is_covered = spec.size == 1 and reclaim.place_covered(tables.hosts.placer, category, now)
    plan = None
    if is_covered:
        no_reservations = replace(tables.settings.backfill, reservations=0)
        plan = BackfillPlan(tables.hosts.placer, no_reservations, tables.duration)
    with trial_job(tables, spec, now) as job, DryRun(tables, now, job, plan) as dry_run:
        earlier = None if is_covered else dry_run.predecessor(category)
        if cause := dry_run.user_blocker(spec.user) or earlier:
            raise Refused(f"the job cannot start now: {cause.message}")
        cap = tables.settings.caps.running_per_user
        if (cap and running > cap) or job.startable < spec.size:
            raise Refused("the job cannot start now: it would pass a cap on running tasks")

        while len(trials) < spec.size and (found := tables.hosts.placer.place(category, now)):
            grants = tuple(part.grant() for part in found)
            trials.append((Attempt(-1 - len(trials), job.id, 0, spec.request, grants, now), found))
            tables.allocations.take(*trials[-1], now)
            tables.queue_states.review(now)
        cause = dry_run.cause(spec.user, category) if explain and len(trials) < spec.size else None
        for attempt, _ in trials:
            tables.allocations.release(attempt)

    if len(trials) == spec.size:
        return [allocation for _, allocation in trials]
    why = f"there is room for {plural(len(trials), 'task')} of {spec.size}" if trials else _NO_ROOM
    raise Refused(f"the job cannot start now: {cause.message if cause and not trials else why}")
