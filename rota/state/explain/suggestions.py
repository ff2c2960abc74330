"""Finds the smallest change with which a request would start now, by trying to place each."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from rota.model.errors import Refused
from rota.model.jobs.job import JobSpec
from rota.model.jobs.request import ResourceRequest
from rota.model.units import Moment, format_duration, format_size
from rota.policies.placement.slot_allocation import Allocation
from rota.policies.placement.slot_range_search import BISECTION, last_success
from rota.state.jobs import queue_selection
from rota.state.tables import Tables

_MINUTES = (1, 2, 5, 10, 15, 20, 30, 45, 60, 90)
_HOURS = (*range(2, 13), 15, 18, 21, 24, 36, *range(48, 24 * 15, 24))
_ROUND_TIMES = [10, 30, *(60 * each for each in _MINUTES), *(3600 * each for each in _HOURS)]
_ROUND_SIZES = [size << shift for shift in range(25, 45) for size in (2, 3)]
_GPU_SIZES = [gigabytes << 30 for gigabytes in range(1, 256)]
_FORMATS: dict[str, Callable[[int], str]] = {
    "--time": format_duration,
    "--memory": format_size,
    "--gpu-memory": format_size,
}


class Change(NamedTuple):
    size: float  # the part of the request that is given up
    words: str
    request: ResourceRequest


def smallest(tables: Tables, spec: JobSpec, now: Moment) -> tuple[str, Allocation] | None:
    def place(changes: Sequence[Change], position: int) -> Allocation | None:
        try:
            routed = queue_selection.route(tables, replace(spec, request=changes[position].request))
        except Refused:
            return None
        return tables.hosts.placer.place(tables.hosts.categories.of(routed), now)

    found = []
    for changes in _changes(tables, spec.request):
        allocation, position = last_success(BISECTION, len(changes), partial(place, changes))
        if allocation is not None:
            found.append((changes[position], allocation))
    if not found:
        return None
    change, allocation = min(found, key=lambda each: each[0].size)
    return change.words, allocation


def _changes(tables: Tables, request: ResourceRequest) -> Iterator[Sequence[Change]]:
    """Yields a series of changes for each option, from the largest change to the smallest."""
    need, limit = request.resources, request.time_limit

    def fewer(
        option: str, asked: float, values: Sequence[int], make: Callable[[int], ResourceRequest]
    ) -> list[Change]:
        show = _FORMATS.get(option, str)
        lower = (each for each in values if each < asked)
        return [Change(1 - n / asked, f"with {option} {show(n)}", make(n)) for n in lower]

    def needing(**amounts: int) -> ResourceRequest:
        return replace(request, resources=replace(need, **amounts))

    # A job with no time limit gives nothing up by naming one that is long enough.
    times = fewer("--time", limit or 1e12, _ROUND_TIMES, lambda n: replace(request, time_limit=n))
    yield times if limit else [change._replace(size=0.0) for change in times]
    cpus, hosts = need.cpus, request.host_count
    option = "--cpus" if request.parallel_environment is None else "--slots"
    if request.ranks is not None:  # Its CPUs and hosts cannot be altered.
        cpus = hosts = 1
    yield fewer(
        option, cpus, _counts(math.ceil(cpus)), lambda n: replace(needing(cpus=n), most_slots=None)
    )
    yield fewer("--memory", need.memory, _ROUND_SIZES, lambda n: needing(memory=n))
    yield fewer("--gpus", need.gpus, _counts(int(need.gpus)), lambda n: needing(gpus=n))
    yield fewer("--gpu-memory", need.gpu_memory, _GPU_SIZES, lambda n: needing(gpu_memory=n))
    yield fewer("--hosts", hosts, _counts(hosts), lambda n: replace(request, host_count=n))

    for name, queue in tables.settings.queues.items():
        if not any(each.subordinates for each in queue.variants):  # Never suggest preempting.
            yield [Change(0.1, f"with --queue {name}", replace(request, queue=name))]
    if tables.hosts.categories.projects.guaranteed and not (
        request.preemptible or request.reservation
    ):
        yield [Change(0.2, "with --preemptible", replace(request, preemptible=True))]
    if request.hosts or request.excluded_hosts:
        option = "--host" if request.hosts else "--exclude-host"
        yield [Change(0.5, f"without {option}", replace(request, hosts=(), excluded_hosts=()))]
    if need.gpu_type:
        any_gpu = replace(request, resources=replace(need, gpu_type=None))
        yield [Change(0.5, "without --gpu-type", any_gpu)]
    for requested in request.wants:
        others = tuple(each for each in request.wants if each != requested)
        yield [Change(1.0, f"without --resource {requested[0]}", replace(request, wants=others))]


def _counts(asked: int) -> Sequence[int]:
    return range(1, asked, max(asked // 1000, 1))
