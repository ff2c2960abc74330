"""Granting and cancelling advance reservations, and letting jobs into them."""

import math

from msgspec.structs import replace

from rota.model.cluster.reservations import AdvanceReservation
from rota.model.errors import Refused
from rota.model.jobs.job import JobSpec
from rota.model.messages.events import Answer, Reserve, Unreserve
from rota.model.units import Moment, format_duration, format_moment
from rota.model.users import Caller
from rota.policies.backfill import earliest_start
from rota.policies.backfill.reservations import book, bookings, unbook
from rota.policies.backfill.timeline import Window
from rota.policies.explain import blocking_reasons
from rota.policies.limits import access_lists
from rota.policies.order.job_categories import Category
from rota.policies.placement.host_selection import is_on
from rota.policies.placement.slot_allocation import Allocation, allocate
from rota.state.jobs import permissions, queue_selection
from rota.state.tables import Tables

_STILL_NOW = 60.0


def reserve(tables: Tables, command: Reserve, now: Moment) -> Answer:
    settings, caller = tables.settings, command.caller
    if not access_lists.is_among(caller, settings.access.reservation_users, settings):
        access_lists.require_operator(caller, settings, "reserve in advance here")
    for member in (*command.users, *command.excluded_users):
        access_lists.check_member(member, settings)
    spec = queue_selection.route(
        tables, permissions.identify(tables, caller, command.spec), with_defaults=False
    )
    if spec.start_at is not None and spec.start_at < now - _STILL_NOW:
        raise Refused(f"{format_moment(spec.start_at)} has passed; leave --at out to begin now")
    start = max(spec.start_at or now, now)
    window = Window(start, start + (spec.request.time_limit or 0), is_now=start == now)

    tables.review(now)
    with tables.hosts.as_if_leased(dict.fromkeys(tables.hosts)):  # the lease follows
        allocation = _grant(tables, tables.reservations.category(spec), window, now)
    spec = replace(
        spec,
        request=replace(spec.request, environment=allocation[0].seat[0].shape.request.environment),
    )
    grants = tuple(part.grant() for part in allocation)
    key = tables.reservations.last_id + 1
    users = command.users, command.excluded_users
    tables.reservations.add(AdvanceReservation(key, spec, start, window.end, grants, *users, now))
    for grant in grants:
        for attempt in tables.attempts.on_host(grant.host):
            if attempt.started_at is None:
                tables.attempts.recall(attempt)
    tables.review(now)
    return Answer(job=key)


def _grant(tables: Tables, category: Category, window: Window, now: Moment) -> Allocation:
    placer = tables.hosts.placer
    if (cause := blocking_reasons.never_fits(placer, category)) is not None:
        raise Refused(f"no host could ever hold this reservation: {cause.message}")

    # A promise cannot rest on a guess, so a task with no sure end is taken never to end.
    unsure = [
        hold for hold in tables.holds if hold.attempt.pauses or not hold.attempt.request.time_limit
    ]
    booked = [each for hold in unsure for each in bookings(hold.charges, hold.until, math.inf, "")]
    book(booked)
    if (kept := tables.kept_plan) is not None:  # it goes before all waiting jobs
        for waiting in list(kept.by_job):
            kept.lift(waiting)
    try:
        for shape in category.shapes:
            seats = (
                (offer, host)
                for offer in shape.offers
                if is_on(offer, window)
                for host in placer.index.members(placer.hosts_of(offer, placer.index.reservable))
                if placer.unmet((offer, host)) is None
            )
            if (allocation := allocate(shape, seats, shape.least, window)) is not None:
                return allocation
        later = earliest_start.earliest(placer, category, window.start)
    finally:
        unbook(booked)

    if later is not None:
        remedy = f"the earliest start is {format_moment(math.ceil(later[0]))}"
    elif unsure:
        job = min(hold.attempt.job for hold in unsure)
        remedy = f"jobs with no sure end, such as job {job}, are in the way"
    else:
        remedy = "the hosts that could hold it are closed; see `rota queues`"
    raise Refused(f"there is no room for it from {format_moment(window.start)}; {remedy}")


def unreserve(tables: Tables, command: Unreserve, now: Moment) -> Answer:
    reservations = [tables.reservations[key] for key in dict.fromkeys(command.ids)]
    if any(each.spec.user != command.caller.user for each in reservations):
        access_lists.require_operator(
            command.caller, tables.settings, "cancel another's reservation"
        )
    for reservation in reservations:
        tables.reservations.end_now(reservation.id, now)
    tables.review(now)
    return Answer(changed={str(each.id): 1 for each in reservations})


def enter(tables: Tables, spec: JobSpec, now: Moment) -> JobSpec:
    """Check a job for its reservation, and give it that one's queues if it names none."""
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
