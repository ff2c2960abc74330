"""Grants and cancels advance reservations, and admits jobs to them."""

import math

from msgspec.structs import replace

from rota.model.cluster.reservations import AdvanceReservation
from rota.model.errors import Refused
from rota.model.jobs.job import JobSpec
from rota.model.messages.events import Answer, CancelReservations, CreateReservation
from rota.model.units import Moment, format_duration, format_moment
from rota.model.users import Caller
from rota.policies.backfill import earliest_start
from rota.policies.backfill.reservations import book, bookings, unbook
from rota.policies.backfill.timeline import Window
from rota.policies.explain import blocking_reasons
from rota.policies.limits import access_lists
from rota.policies.order.job_categories import Category
from rota.policies.placement.slot_allocation import Allocation, allocate
from rota.state import audit_log
from rota.state.jobs import permissions, queue_selection
from rota.state.jobs.resource_checks import check_resources
from rota.state.tables import Tables

_STILL_NOW = 60.0  # A start that is up to so many seconds in the past means now.


def reserve(tables: Tables, command: CreateReservation, now: Moment) -> Answer:
    settings, caller = tables.settings, command.caller
    if not access_lists.is_among(caller, settings.access.reservation_users, settings):
        access_lists.require_operator(caller, settings, "reserve in advance here")
    for member in (*command.users, *command.excluded_users):
        access_lists.check_member(member, settings)
    spec = permissions.identify(tables, caller, command.spec)
    check_resources(spec.request)
    spec = queue_selection.route(tables, spec, with_defaults=False)
    if spec.start_at is not None and spec.start_at < now - _STILL_NOW:
        raise Refused(f"{format_moment(spec.start_at)} has passed; leave --at out to begin now")
    start = max(spec.start_at or now, now)
    window = Window(start, start + (spec.request.time_limit or 0), is_now=start == now)

    tables.review(now)
    with tables.hosts.as_if_leased(dict.fromkeys(tables.hosts)):  # The lease will grow to cover it.
        allocation = _grant(tables, tables.reservations.category(spec), window, now)
    environment = allocation[0].match.resolved.request.parallel_environment
    spec = replace(spec, request=replace(spec.request, parallel_environment=environment))
    grants = tuple(part.grant() for part in allocation)
    key = tables.reservations.last_id + 1
    users = command.users, command.excluded_users
    tables.reservations.add(AdvanceReservation(key, spec, start, window.end, grants, *users, now))
    for grant in grants:
        tables.attempts.recall_look_ahead(grant.host)
    tables.review(now)
    details = {
        "reservation": str(key),
        "name": spec.name,
        "start": start,
        "end": window.end,
        "hosts": list(dict.fromkeys(grant.host for grant in grants)),
        "users": command.users,
    }
    audit_log.record(tables, caller, "reserve", now, details)
    return Answer(job=key)


def _grant(tables: Tables, category: Category, window: Window, now: Moment) -> Allocation:
    placer = tables.hosts.placer
    if (cause := blocking_reasons.never_fits(placer, category)) is not None:
        raise Refused(f"no host could ever hold this reservation: {cause.message}")

    # A reservation cannot rest on a guess, so a task with no certain end counts as endless.
    unsure = [h for h in tables.allocations if h.attempt.pauses or not h.attempt.request.time_limit]
    booked = [each for held in unsure for each in bookings(held.charges, held.until, math.inf, "")]
    book(booked)
    if (kept := tables.kept_plan) is not None:  # It takes precedence over all waiting jobs.
        for waiting in list(kept.by_job):
            kept.remove(waiting)
    try:
        for resolved in category.alternatives:
            instances = placer.usable(resolved, window, placer.index.reservable)
            if allocation := allocate(resolved, instances, resolved.min_slots, window):
                return allocation
        later = earliest_start.find(placer, category, window.start)
    finally:
        unbook(booked)

    if later is not None:
        remedy = f"the earliest start is {format_moment(math.ceil(later[0]))}"
    elif unsure:
        job = min(held.attempt.job for held in unsure)
        remedy = f"jobs with no sure end, such as job {job}, are in the way"
    else:
        remedy = "the hosts that could hold it are closed; see `rota queues`"
    raise Refused(f"there is no room for it from {format_moment(window.start)}; {remedy}")


def unreserve(tables: Tables, command: CancelReservations, now: Moment) -> Answer:
    reservations = [tables.reservations[key] for key in dict.fromkeys(command.ids)]
    if any(each.spec.user != command.caller.user for each in reservations):
        action = "cancel another's reservation"
        access_lists.require_operator(command.caller, tables.settings, action)
    if ending := [each for each in reservations if each.end > now]:
        _record_cancellation(tables, command.caller, ending, now)
    for reservation in reservations:
        tables.reservations.end_now(reservation.id, now)
    tables.review(now)
    return Answer(changed={str(each.id): 1 for each in reservations})


def _record_cancellation(
    tables: Tables, caller: Caller, reservations: list[AdvanceReservation], now: Moment
) -> None:
    """The record names the jobs in the reservations too, since those are cancelled with them."""
    ids = {each.id for each in reservations}
    inside = (job for job in tables.jobs if job.spec.request.reservation in ids and not job.ended)
    details = {
        "reservations": [str(each.id) for each in reservations],
        "reserved_by": [each.spec.user for each in reservations],
    }
    jobs = {str(job.id): job.spec.user for job in inside}
    audit_log.record(tables, caller, "cancel_reservation", now, details, jobs)


def enter(tables: Tables, spec: JobSpec, now: Moment) -> JobSpec:
    """Checks a job against its reservation, whose queues it gets if it names none."""
    request = spec.request
    if request.reservation is None:
        return spec
    reservation = tables.reservations[request.reservation]
    users, owner = (reservation.spec.user, *reservation.users), Caller(spec.user, spec.unix_groups)
    if not access_lists.admits(owner, users, reservation.excluded_users, tables.settings):
        raise Refused(f"reservation {reservation.id} is not open to {spec.user}")

    left = reservation.end - max(now, reservation.start, spec.start_at or now)
    if (request.time_limit or 0) >= left:
        raise Refused(
            f"reservation {reservation.id} has only {format_duration(max(left, 0))} left for it; "
            "ask for less --time, or for none, to run until the reservation ends"
        )
    queues = ",".join(dict.fromkeys(grant.queue for grant in reservation.grants))
    return replace(spec, request=replace(request, queue=request.queue or queues))
