"""Works out what to ask of Ray: the leases, the guaranteed part of them, and new nodes."""

from collections.abc import Iterator, Mapping
from itertools import islice

from rota.model.cluster.ray_capacity import Capacity, Demand, HostDemand, HostSupply
from rota.model.units import Moment, Seconds
from rota.policies.backfill import earliest_start
from rota.policies.order.job_categories import Category
from rota.policies.placement.host_index import Host
from rota.state.hosts.ray_guarantee import Entitlement, devices_in_use, size_of
from rota.state.hosts.trial_placement import TrialPlacement, future_room
from rota.state.tables import Tables

_MOST_CHECKED = 10  # categories, in the search for a job that is too wide for the leases
_BEFORE_RESERVATION: Seconds = 600.0


def demand(tables: Tables, supply: Mapping[str, HostSupply], now: Moment) -> Demand:
    """Returns the leases and new nodes that the waiting tasks need.

    Tasks go first to what rota holds or Ray could give at once. The rest both ask for new nodes
    and wait for what other work on Ray holds.
    """
    has_work = not tables.closed and bool(tables.jobs.backlog.categories)
    if has_work:
        tables.review(now)
        tables.jobs.backlog.rerank_if_due(tables.hosts.slots, now)
    trial, entitlement = TrialPlacement(tables, supply, now), Entitlement(tables)
    if has_work:
        trial.run()
        _entitle_waiting_tasks(tables, trial, entitlement, now)
    if not tables.settings.ray.lend_idle and not tables.closed:
        staying = (host for host in tables.hosts if host.up and host not in tables.hosts.leaving)
        entitlement.add_unused([host for host in staying if not host.info.is_elastic], supply)

    coming = (each for each in tables.reservations if each.start <= now + _BEFORE_RESERVATION)
    reserved = {grant.host for reservation in coming for grant in reservation.grants}
    result = Demand({}, trial.launched, {}, {})
    for host, in_use in entitlement.in_use.items():
        name, entitled = host.info.name, entitlement.by_host[host]
        if name in reserved:
            entitled = size_of(host)
        elif entitled != in_use:
            entitled = _usable_lease(host, entitled, in_use)
        wanted = _usable_lease(host, trial.wanted.get(host, in_use), in_use).at_least(entitled)
        result.by_host[name] = HostDemand(wanted.cpus, wanted.gpus, devices_in_use(host))
        result.entitled[name], result.in_use[name] = entitled, in_use
    return result


def _usable_lease(host: Host, amount: Capacity, in_use: Capacity) -> Capacity:
    """Returns how much must be leased for tasks to be able to use this amount."""
    # Bookings and subordinate queues assume that rota has the whole host.
    if amount.cpus and (host.cpus.bookings or host.host_class.hierarchy.below):
        return size_of(host)
    if amount.gpus > in_use.gpus and host.has_unlike_gpus:
        return Capacity(amount.cpus, len(host.info.gpus))  # Ray cannot be asked for a given GPU.
    return amount


def _entitle_waiting_tasks(
    tables: Tables, trial: TrialPlacement, entitlement: Entitlement, now: Moment
) -> None:
    """Takes tasks up to the guarantee, and then the first one that the leases could never hold."""
    backlog, placer = tables.jobs.backlog, tables.hosts.placer
    served = {backlog.category(job) for job, _ in trial.at_once}
    for job, allocation in (*trial.at_once, *trial.later):
        if entitlement.add_if_below_guarantee(allocation):
            served.add(backlog.category(job))

    too_wide = [
        category
        for category in islice(_categories_in_order(tables), _MOST_CHECKED if trial.steps else 0)
        if category not in served and earliest_start.find(placer, category, now) is None
    ]
    for leases in trial.steps if too_wide else ():
        with tables.hosts.as_if_leased(leases):
            for category in too_wide:
                room = future_room(tables, category, now)
                if room and entitlement.make_room_for(room):
                    return


def _categories_in_order(tables: Tables) -> Iterator[Category]:
    backlog = tables.jobs.backlog
    walk = backlog.walk()
    while (found := walk.next()) is not None:
        job, category = found
        walk.wanted.discard(category)
        if not backlog.is_capped(job.spec.user):
            yield category
