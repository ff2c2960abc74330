"""Lays a step's ranks out over the hosts of its task, beside the task's other steps."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from rota.model.errors import Busy, Refused
from rota.model.jobs.attempts import Attempt, Grant
from rota.model.jobs.rank_counts import ranks_by_host, spread_evenly
from rota.model.jobs.steps import Step, StepPart, StepRequest
from rota.model.units import first_few, plural

_MOST_OVERLAPPING_RANKS = 4096  # on one host


class _Room(NamedTuple):
    host: str
    ranks: int  # the most that the host could take
    gpus: list[int]  # the free ones


class _Shape(NamedTuple):
    ranks: int
    rank_cpus: int
    host_count: int | None  # None if it may use as many as it likes


def lay_out(attempt: Attempt, request: StepRequest) -> tuple[tuple[StepPart, ...], int]:
    """Returns the step's parts and each rank's CPUs.

    Raises `Refused` if the task could never hold it, and `Busy` if it must wait for other steps.
    """
    grants = _allowed_grants(attempt, request)
    shape = _shape(attempt, grants, request)
    parts = _fit(_rooms(grants, (), request, shape), request, shape)
    if parts is None:
        raise Refused(_too_large(grants, request, shape))
    if not request.overlap and attempt.steps:
        parts = _fit(_rooms(grants, attempt.steps, request, shape), request, shape)
    if parts is None:
        numbers = [str(step.number) for step in attempt.steps if not step.overlap]
        raise Busy(f"the job's other steps ({first_few(numbers, 5)}) hold what this one needs")
    return parts, shape.rank_cpus


def _allowed_grants(attempt: Attempt, request: StepRequest) -> list[Grant]:
    """A step that names hosts gets only those, unless it also asks for more hosts than that."""
    hosts = attempt.hosts
    for name in set(request.hosts).difference(hosts):
        raise Refused(f'the job has no host "{name}"; it has {first_few(hosts, 8)}')
    for name in set(request.hosts).intersection(request.excluded_hosts):
        raise Refused(f'the host "{name}" is both asked for and excluded')
    wanted, excluded = set(request.hosts), set(request.excluded_hosts)
    grants = [grant for grant in attempt.grants if grant.host not in excluded]
    if wanted and len(wanted) >= (request.host_count or 0):
        return [grant for grant in grants if grant.host in wanted]
    if not grants:
        raise Refused("the step excludes every host of its job")
    return grants


def _shape(attempt: Attempt, grants: list[Grant], request: StepRequest) -> _Shape:
    """Fills in what the request leaves open, from the job's ranks on the hosts that it may use."""
    own, hosts = attempt.request.ranks, request.host_count
    rank_cpus = request.rank_cpus or (own.cpus if own else 1)
    ranks = request.ranks
    if ranks is None and request.ranks_per_host:
        ranks = request.ranks_per_host * (hosts or len(grants))
    elif ranks is None:
        cpus = [grant.resources.slots for grant in attempt.grants]
        counts = ranks_by_host(own.count if own else None, own.cpus if own else 1, cpus)
        by_host = dict(zip(attempt.hosts, counts, strict=True))
        ranks = sum(by_host[grant.host] for grant in grants[:hosts])
    elif request.ranks_per_host and hosts is None and not request.hosts:
        hosts = math.ceil(ranks / request.ranks_per_host)
    if not (own or request.ranks or request.ranks_per_host or request.rank_cpus):
        rank_cpus = min(grant.resources.slots for grant in grants)
    if request.rank_cpus is None:  # More ranks than the job has can still share its CPUs.
        total = sum(grant.resources.slots for grant in grants[:hosts])
        rank_cpus = max(min(rank_cpus, total // ranks), 1)
    return _Shape(ranks, rank_cpus, hosts and min(hosts, ranks))


def _rooms(
    grants: list[Grant], steps: Iterable[Step], request: StepRequest, shape: _Shape
) -> list[_Room]:
    used_cpus: Counter[str] = Counter()
    used_gpus: set[tuple[str, int]] = set()
    for step in steps:
        for part in () if step.overlap else step.parts:
            used_cpus[part.host] += part.ranks * step.rank_cpus
            used_gpus.update((part.host, gpu) for gpu in part.gpus)

    rooms = []
    for grant in grants:
        gpus = [at for at in range(len(grant.gpus)) if (grant.host, at) not in used_gpus]
        ranks = (grant.resources.slots - used_cpus[grant.host]) // shape.rank_cpus
        if request.overlap and ranks * len(grants) < shape.ranks:
            ranks = _MOST_OVERLAPPING_RANKS
        ranks = min(ranks, request.ranks_per_host or ranks)
        if request.rank_gpus:
            ranks = min(ranks, len(gpus) // request.rank_gpus)
        if ranks > 0 and len(gpus) >= request.gpus:
            rooms.append(_Room(grant.host, ranks, gpus))
    return rooms


def _fit(rooms: list[_Room], request: StepRequest, shape: _Shape) -> tuple[StepPart, ...] | None:
    """Takes the first hosts that have room, or else those with the most room."""
    wanted = set(request.hosts)
    count = shape.host_count or min(len(rooms), shape.ranks)
    is_named = len(wanted) <= count
    if len(rooms) < count or (is_named and not wanted <= {room.host for room in rooms}):
        return None
    in_order = sorted(rooms, key=lambda room: room.host not in wanted)
    by_size = sorted(rooms, key=lambda room: (room.host not in wanted, -room.ranks))
    for candidates in (in_order, by_size):
        chosen = {room.host for room in candidates[:count]}
        taken = [room for room in rooms if room.host in chosen]
        if sum(room.ranks for room in taken) >= shape.ranks:
            counts = spread_evenly(shape.ranks, [room.ranks for room in taken])
            return tuple(
                StepPart(room.host, ranks, tuple(room.gpus[: _gpu_count(request, ranks)]))
                for room, ranks in zip(taken, counts, strict=True)
            )
    return None


def _gpu_count(request: StepRequest, ranks: int) -> int:
    return max(request.gpus, request.rank_gpus * ranks)


def _too_large(grants: list[Grant], request: StepRequest, shape: _Shape) -> str:
    asked = f"{plural(shape.ranks, 'rank')} with {plural(shape.rank_cpus, 'CPU')}"
    if request.rank_gpus:
        asked += f" and {plural(request.rank_gpus, 'GPU')}"
    asked += " each" if shape.ranks > 1 else ""
    if shape.host_count:
        asked += f" on {plural(shape.host_count, 'host')}"
    if request.gpus:
        asked += f", and {plural(request.gpus, 'GPU')} on each host"
    has = plural(sum(grant.resources.slots for grant in grants), "CPU")
    if request.gpus or request.rank_gpus:
        has += f" and {plural(sum(len(grant.gpus) for grant in grants), 'GPU')}"
    return f"the step needs {asked}, but it can use only {has} on {plural(len(grants), 'host')}"
