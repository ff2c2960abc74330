"""Lists the cluster's hosts, queues, resources, quotas and reservations from the state tables."""

from collections import Counter
from collections.abc import Iterator

from rota.model.cluster.hosts import HostView
from rota.model.cluster.queue_flags import DRAINED
from rota.model.cluster.resources import Value
from rota.model.jobs.request import Resources
from rota.model.units import Cpus, Moment, from_milli, sum_cpus
from rota.model.views.cluster import (
    HostSummary,
    InstanceView,
    QueueSummary,
    QueueView,
    QuotaView,
    ReservationView,
    ResourceView,
)
from rota.model.wildcards import list_matches
from rota.policies.backfill.timeline import Pool
from rota.policies.limits.quotas import QuotaKey
from rota.policies.placement.host_classes import MILLI, host_key, queue_key
from rota.policies.placement.host_index import Host
from rota.policies.placement.slot_allocation import Allocation
from rota.state.explain.dry_run import DryRun
from rota.state.jobs.queue_selection import default_queues
from rota.state.tables import Tables


def hosts(tables: Tables) -> list[HostView]:
    return [_host_view(tables, host) for host in tables.hosts]


def _host_view(tables: Tables, host: Host) -> HostView:
    def held(pool: Pool) -> int:
        return pool.used - tables.claims.amounts[pool]

    cpus = from_milli(held(host.cpus))
    if host.host_class.hierarchy.below:  # Preempted tasks keep their allocations.
        cpus = min(cpus, host.info.cpus)
    gpus = sum(map(held, host.gpus.values())) / MILLI
    used = Resources(cpus, held(host.pools["memory"]), gpus)
    leased = None if host.lease is None else Resources(host.lease.cpus, 0, len(host.lease.gpus))
    state, reason = _host_state(tables, host)
    return HostView(host.info, state, used, len(host.attempts), host.load, reason, leased)


def _host_state(tables: Tables, host: Host) -> tuple[str, str | None]:
    """Returns a host's state, and the reason why it is drained or failing."""
    reason = "it is leaving" if host in tables.hosts.leaving else None
    if drain := tables.queue_states.flags.get((DRAINED, "", host.info.name)):
        reason = drain.reason
    if not host.up:
        return "down", reason
    if host.stale:
        return "cleaning", reason
    if reason is not None:
        return "draining" if host.attempts else "drained", reason
    failure = tables.hosts.failing.get(host.info.name)
    return "up" if failure is None else "failing", failure


def instances(tables: Tables, now: Moment) -> list[InstanceView]:
    tables.review(now)
    views, reserved = list[InstanceView](), Counter[tuple[str, str]]()
    for reservation in tables.reservations:
        if reservation.start <= now:
            for grant in reservation.grants:
                reserved[grant.queue, grant.host] += grant.resources.millicpus
    known = tables.settings.parallel_environments
    for host in tables.hosts:
        used, name = host.slots_used(), host.info.name
        views += (
            InstanceView(
                queue=queue,
                host=name,
                slots=host.info.cpus if settings.slots is None else settings.slots,
                slots_used=used.get(queue, 0),
                sequence=settings.sequence,
                slots_reserved=from_milli(reserved[queue, name]),
                environments=[n for n in known if list_matches(settings.parallel_environments, n)],
                states=host.closed.get(queue, []),
            )
            for queue, settings in host.host_class.queues.items()
        )
    return views


def queues(tables: Tables, now: Moment) -> list[QueueView]:
    settings, defaults = tables.settings, default_queues(tables.settings)
    by_queue: dict[str, list[InstanceView]] = {name: [] for name in settings.queues}
    for instance in instances(tables, now):
        by_queue.setdefault(instance.queue, []).append(instance)
    return [
        QueueView(
            name=name,
            default=name in defaults,
            priority=queue.priority,
            max_time=queue.max_time,
            calendar=queue.calendar,
            subordinates=[each.queue for each in queue.subordinates],
            slots=sum(each.slots for each in by_queue[name]),
            slots_used=sum_cpus(each.slots_used for each in by_queue[name]),
            instances=by_queue[name],
        )
        for name, queue in settings.queues.items()
    ]


def resources(tables: Tables, now: Moment) -> list[ResourceView]:
    """Lists the values of the site's own resources, wherever they are set or reported."""
    names = tables.hosts.classes.catalog.site_defined
    return [view for name in names for view in _values_of(tables, name)]


def _values_of(tables: Tables, name: str) -> Iterator[ResourceView]:
    classes, resource = tables.hosts.classes, tables.hosts.classes.catalog[name]
    kind = resource.type or ""

    def view(level: str, place: str, value: Value, pool: Pool | None) -> ResourceView:
        if pool is None or not resource.consumable:
            return ResourceView(name, kind, level, place, value)
        used, used_outside = pool.used / MILLI, pool.external / MILLI
        return ResourceView(name, kind, level, place, value, used, used_outside)

    if name in classes.values:
        yield view("cluster", "", classes.values[name], classes.pools.get(name))
    for host in tables.hosts:
        for (queue, resource_name), value in host.host_class.values.items():
            if resource_name == name and queue:
                pool = host.pools.get(queue_key(queue, name))
                yield view("queue", f"{queue}@{host.info.name}", value, pool)
            elif resource_name == name:
                yield view("host", host.info.name, value, host.pools.get(host_key(name)))
        if (reported := tables.hosts.loads.reported(host, name)) is not None:
            yield view("report", "" if resource.cluster_wide else host.info.name, reported, None)
            if resource.cluster_wide:
                break


def quotas(tables: Tables, now: Moment) -> list[QuotaView]:
    """Lists the counters of quotas that are in use, on the cluster and on each host."""
    on_hosts = [({"host": host.info.name}, host.pools) for host in tables.hosts]
    return [
        QuotaView(
            key.quota,
            key.rule,
            dict(key.scope) | where,
            key.measure,
            pool.label.resource.type or "",
            pool.capacity / MILLI,
            pool.used / MILLI,
        )
        for where, pools in [({}, tables.hosts.classes.pools), *on_hosts]
        for key, pool in pools.items()
        if isinstance(key, QuotaKey) and pool.used
    ]


def reservations(tables: Tables, now: Moment) -> list[ReservationView]:
    """Lists the advance reservations and backfill's reservations, the earliest first."""
    with DryRun(tables, now) as trial:
        planned = [
            ReservationView(
                id=None,
                job=str(each.job.id),
                name=each.job.spec.name,
                user=each.job.spec.user,
                state="planned",
                start=each.start,
                end=each.end,
                cpus=sum_cpus(part.cpus for part in each.allocation),
                hosts=slots_by_queue_instance(each.allocation),
            )
            for each in trial.plan
        ]

    views = []
    for each in tables.reservations:
        inside = (attempt for attempt in tables.attempts if attempt.request.reservation == each.id)
        state = "waiting"
        if now >= each.start:
            state = "active" if now < each.end else "ending"
        views.append(
            ReservationView(
                id=str(each.id),
                job=None,
                name=each.spec.name,
                user=each.spec.user,
                state=state,
                start=each.start,
                end=each.end,
                cpus=sum_cpus(grant.resources.cpus for grant in each.grants),
                hosts={f"{g.queue}@{g.host}": g.resources.cpus for g in each.grants},
                cpus_used=sum_cpus(attempt.cpus for attempt in inside),
                memory=sum(grant.resources.memory for grant in each.grants),
                gpus=sum(grant.resources.gpus for grant in each.grants),
                users=each.users,
                excluded_users=each.excluded_users,
                resources=dict(each.spec.request.wants),
                submitted_at=each.submitted_at,
            )
        )
    return sorted([*views, *planned], key=lambda view: view.start)


def slots_by_queue_instance(allocation: Allocation) -> dict[str, Cpus]:
    return {f"{part.match.queue}@{part.host.info.name}": part.cpus for part in allocation}


def host_summaries(tables: Tables) -> list[HostSummary]:
    """These are for the dashboard. Their cost grows with hosts, and not with jobs."""
    return [
        {
            "name": each.info.name,
            "state": each.state,
            "reason": each.reason,
            "running": each.running,
            "cpus": each.info.cpus,
            "cpus_used": each.used.cpus,
            "memory": each.info.memory,
            "memory_used": each.used.memory,
            "gpus": len(each.info.gpus),
            "gpus_used": each.used.gpus,
            "cpu_percent": None if each.load is None else each.load.cpu_percent,
        }
        for each in hosts(tables)
    ]


def queue_summaries(tables: Tables, now: Moment) -> list[QueueSummary]:
    summaries = []
    for queue in queues(tables, now):
        closed = dict(Counter(each.states[0].code for each in queue.instances if each.states))
        summary = QueueSummary(queue.name, queue.priority, queue.slots, queue.slots_used, closed)
        summaries.append(summary)
    return summaries
