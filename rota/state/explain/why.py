"""Explains why a job waits: what blocks it, which jobs are ahead, and when it should start."""

from collections import Counter
from collections.abc import Iterator

from rota.model.jobs.ids import format_id
from rota.model.jobs.job import Cause, Job
from rota.model.settings.ordering import PRIORITY_ORDER
from rota.model.units import Moment, first_few, format_duration, format_moment, plural
from rota.model.views.explanations import Why
from rota.policies.explain import blocking_reasons
from rota.policies.explain.blocking_reasons import Reason, Stage
from rota.policies.placement.slot_allocation import Allocation
from rota.state.explain import guarantee_reasons, ray_share, suggestions
from rota.state.explain.dry_run import DryRun
from rota.state.explain.start_estimates import by_durations, by_forecasts
from rota.state.scheduling import head_of_line, reclaim
from rota.state.tables import Tables

_MOST_REASONS, _MOST_NAMED = 6, 3
_MUCH_SOONER = 0.8  # A forecast is shown if it is below this fraction of the wait by time limits.
_MOST_COUNTED = 5000  # jobs ahead


def why(tables: Tables, job: Job, now: Moment) -> Why:
    """Explains a job that has a task ready to start."""
    category, placer = tables.jobs.backlog.category(job), tables.hosts.placer
    if (answer := guarantee_reasons.preempting(tables, job, now)) is not None:
        return answer
    answer = Why()
    tables.review(now)
    covered = reclaim.place_covered(placer, category, now)
    if growth := job.progress.next_growth:
        task = job.spec.task_id(tables.jobs.next_task(job))
        what = "it" if task is None else f"task {format_id(job.id, task)}"
        answer.reasons.append(Cause("larger_retry", f"{what} is to be retried with {growth}"))
    with DryRun(tables, now, job) as dry_run:
        blocker = dry_run.user_blocker(job.spec.user)
        blocker = blocker or (None if covered else dry_run.predecessor(category))
        if not (blocker or covered) and head_of_line.must_leave_headroom(tables, job, now):
            blocker = dry_run.headroom(job.spec.user, category)
        may_start = blocker is None and not dry_run.kept
        if may_start and (allocation := covered or placer.place(category, now)) is not None:
            what = "it" if job.startable == 1 else "its first task"
            message = f"there is room for {what} now on {_hosts_of(allocation)}"
            return Why([*answer.reasons, Cause("in_line", message)], now)

        reasons = blocking_reasons.find_reasons(placer, category, placer.index.hosts, now)
        never = tables.launchable.never_fits(category)
        if never is not None:
            answer.reasons.append(Cause(never.code, f"no host could run it: {never.message}"))
        relevant = [r for r in reasons if r.stage > Stage.NOT_NAMED and r.cause != never]
        awaited = None if blocker else tables.launchable.wait_reason(category, now)
        answer.reasons += filter(None, [blocker, awaited])
        answer.reasons += map(_with_hosts, relevant[:_MOST_REASONS])
        answer.reasons += ray_share.explain(tables, category, relevant, now)
        answer.reasons += _advance_reservations(tables, job, relevant, now)
        if (renewal := guarantee_reasons.budget_renewal(category)) is not None:
            return Why(answer.reasons, renewal)
        answer.reasons += guarantee_reasons.was_preempted(tables, job)
        answer.reasons += guarantee_reasons.within_guarantee(tables, category)
        answer.reasons += guarantee_reasons.holders(tables, category)
        suggestion = None if blocker else suggestions.smallest(tables, job.next_spec, now)

        made = len(dry_run.plan)
        if may_start and head_of_line.may_reserve(tables, job, now):
            dry_run.plan.reserve(job, category, 1, now)
        reserved = dry_run.kept or dry_run.plan.by_job.get(job)

    ahead = _ahead_of(tables, job) if never is None else []
    if ahead:
        answer.reasons += _describe_jobs_ahead(tables, job, ahead)
    if reserved and sum(other.startable for other in ahead) <= made:  # Or others take its room.
        answer.expected_start = start = reserved[0].start
        where = _hosts_of(reserved[0].allocation)
        has_hosts = any(pool.label.code == "cpus" for pool, _ in reserved[0].booked)
        what = f"room is reserved for it on {where}" if has_hosts else "its project has room for it"
        message = f"{what} from {_when(start, now)}"
        answer.reasons.append(Cause("reservation", message + _assumption(tables)))
    elif (estimate := by_durations(tables, job, ahead, now, tables.duration)) is not None:
        answer.expected_start = estimate
        guess = f"it should start by about {_when(estimate, now)}{_assumption(tables)}"
        answer.reasons.append(Cause("estimate", guess))
    if answer.expected_start is not None:
        answer.likely_start = likely = by_forecasts(tables, job, ahead, now)
        if likely is not None and likely < now + _MUCH_SOONER * (answer.expected_start - now):
            sooner = f"going by earlier jobs, it is likely to start about {_when(likely, now)}"
            answer.reasons.append(Cause("forecast", sooner))
    if suggestion is not None:
        answer.suggestion, allocation = suggestion
        would = f"{answer.suggestion} it would start now on {_hosts_of(allocation)}"
        answer.reasons.append(Cause("suggestion", would))
    return answer


def _with_hosts(reason: Reason) -> Cause:
    hosts = reason.hosts
    if not hosts:
        return reason.cause
    named = first_few(hosts, _MOST_NAMED)
    where = f"on {named}" if len(hosts) == 1 else f"on {plural(len(hosts), 'host')} ({named})"
    return Cause(reason.cause.code, f"{where}: {reason.cause.message}")


def _advance_reservations(
    tables: Tables, job: Job, reasons: list[Reason], now: Moment
) -> Iterator[Cause]:
    """Names the advance reservations on busy hosts. Their room is taken even while idle."""
    busy = {host for reason in reasons if reason.stage is Stage.BUSY for host in reason.hosts}
    for each in tables.reservations:
        slots = sum(grant.resources.cpus for grant in each.grants if grant.host in busy)
        if slots and each.start <= now and each.id != job.spec.request.reservation:
            held = f"reservation {each.id} holds {plural(slots, 'CPU')} there"
            yield Cause("advance_reservation", f"{held} until {format_moment(each.end)}")


def _ahead_of(tables: Tables, job: Job) -> list[Job]:
    backlog = tables.jobs.backlog
    walk, rank = backlog.walk(), backlog.ranking.rank
    own = rank(job)
    ahead: list[Job] = []
    while len(ahead) < _MOST_COUNTED and (found := walk.next()) and rank(found[0]) < own:
        is_rival = found[1].request.reservation == job.spec.request.reservation
        if is_rival and tables.hosts.placer.fits_when_idle(found[1]):
            ahead.append(found[0])
            walk.skip()
        else:
            walk.wanted.discard(found[1])
    return ahead


def _describe_jobs_ahead(tables: Tables, job: Job, ahead: list[Job]) -> list[Cause]:
    owners = Counter(other.spec.user for other in ahead).most_common()
    whose = ", ".join(f"{count:,} of {user}" for user, count in owners[:_MOST_NAMED])
    many = ("at least " if len(ahead) == _MOST_COUNTED else "") + plural(len(ahead), "job")
    if (tasks := sum(other.startable for other in ahead)) > len(ahead):
        many += f" with {plural(tasks, 'task')}"
    code, reason = _why_first(tables, job, ahead[0])
    verb = "is" if len(ahead) == 1 else "are"
    told = f"{many} {verb} ahead ({whose}); the first, job {ahead[0].id}, {reason}"
    causes = [Cause("ahead", told)]

    backlog = tables.jobs.backlog
    if code == "share":
        rows = {row.path: row for row in backlog.share_rows()}
        lineages = (backlog.owners.of(each).leaf.lineage for each in (job, ahead[0]))
        differing = [(a.path, b.path) for a, b in zip(*lineages, strict=False) if a is not b]
        if differing:
            own, other = (rows[path] for path in differing[0])
            usage = (
                f"{own.path} has had {own.actual:.0%} of recent usage against a share of "
                f"{own.target:.0%}, and {other.path} {other.actual:.0%} against {other.target:.0%}"
            )
            causes.append(Cause("fair_share", usage))
    return causes


def _why_first(tables: Tables, job: Job, first: Job) -> tuple[str, str]:
    backlog = tables.jobs.backlog
    if backlog.ranking.rank(first)[0] == backlog.ranking.rank(job)[0]:
        return "arrival", "came earlier"
    own, other = backlog.breakdown(job), backlog.breakdown(first)
    if own.policy != PRIORITY_ORDER:
        return "order", f"goes first in the order {own.policy}"
    if other.queue_priority > own.queue_priority:
        return "queue", f'is in the queue "{first.spec.request.queue}", which has a higher priority'

    gains = {
        "priority": (other.submitted_part or 0) - (own.submitted_part or 0),
        "urgency": (other.urgency_part or 0) - (own.urgency_part or 0),
        "tickets": (other.tickets_part or 0) - (own.tickets_part or 0),
    }
    if own.weighted is not None:
        part = max(gains, key=gains.__getitem__)
    elif other.submitted > own.submitted:
        part = "priority"
    else:
        is_other_owner = own.share_path != other.share_path
        by_share = is_other_owner and other.urgency <= own.urgency
        part = "tickets" if other.tickets > own.tickets or by_share else "urgency"
    if part == "priority":
        return part, f"has priority {other.submitted} against its {own.submitted}"
    if part == "urgency":
        return part, "is more urgent" if other.urgency > own.urgency else "has a larger job share"
    if other.tickets - other.share_tree_tickets > own.tickets - own.share_tree_tickets:
        return part, f"has {other.tickets:,.0f} tickets against its {own.tickets:,.0f}"
    return "share", "goes first by fair share"


def _assumption(tables: Tables) -> str:
    guesses = {each.forecast for each in tables.attempts if each.request.time_limit is None}
    assumed = tables.settings.backfill.default_duration
    if guesses == {assumed}:
        return f", if jobs with no time limit take {format_duration(assumed)}"
    return ", if jobs with no time limit take as long as earlier ones did" if guesses else ""


def _when(moment: Moment, now: Moment) -> str:
    return f"{format_moment(moment)} (in {format_duration(max(moment - now, 0))})"


def _hosts_of(allocation: Allocation) -> str:
    first, others = allocation[0].host.info.name, len(allocation) - 1
    return f"{first} and {plural(others, 'more host')}" if others else first
