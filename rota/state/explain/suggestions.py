"""The smallest change to a request with which it would start now. Each is really tried."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rota.model.errors import Refused
from rota.model.jobs.job import JobSpec, Request
from rota.model.units import Moment, format_duration, format_size
from rota.policies.placement.slot_allocation import Allocation
from rota.state.jobs import queue_selection
from rota.state.tables import Tables

_MINUTES = (1, 2, 5, 10, 15, 20, 30, 45, 60, 90)
_HOURS = (*range(2, 13), 15, 18, 21, 24, 36, *range(48, 24 * 15, 24))
_ROUND_TIMES = [10, 30, *(60 * each for each in _MINUTES), *(3600 * each for each in _HOURS)]
_ROUND_SIZES = [size << shift for shift in range(25, 45) for size in (2, 3)]


class Change(NamedTuple):
    size: float  # the part of the request that is given up
    words: str
    request: Request


def smallest(tables: Tables, spec: JobSpec, now: Moment) -> tuple[str, Allocation] | None:
    def place(request: Request) -> Allocation | None:
        try:
            routed = queue_selection.route(tables, replace(spec, request=request))
        except Refused:
            return None
        return tables.hosts.placer.place(tables.hosts.catalog.of(routed), now)

    found = []
    for changes in _ladders(tables, spec.request):
        # Each ladder goes from the largest change to the smallest, and what works is at its start.
        works, fails = -1, len(changes)
        while fails - works > 1:
            middle = (works + fails) // 2
            if (allocation := place(changes[middle].request)) is None:
                fails = middle
            else:
                works, best = middle, allocation
        if works >= 0:
            found.append((changes[works], best))
    if not found:
        return None
    change, allocation = min(found, key=lambda each: each[0].size)
    return change.words, allocation


def _ladders(tables: Tables, request: Request) -> Iterator[Sequence[Change]]:
    need, limit = request.resources, request.time_limit

    def fewer(
        asked: float,
        values: Sequence[int],
        option: str,
        show: Callable[[int], str],
        make: Callable[[int], Request],
    ) -> list[Change]:
        return [
            Change(1 - each / asked, f"with {option} {show(each)}", make(each))
            for each in values
            if each < asked
        ]

    def needing(**amounts: int) -> Request:
        return replace(request, resources=replace(need, **amounts))

    # A job with no time limit gives nothing up by naming one that is long enough.
    times = fewer(
        limit or 1e12,
        _ROUND_TIMES,
        "--time",
        format_duration,
        lambda n: replace(request, time_limit=n),
    )
    yield times if limit else [change._replace(size=0.0) for change in times]
    option = "--cpus" if request.environment is None else "--slots"
    yield fewer(
        need.cpus,
        _counts(need.cpus),
        option,
        str,
        lambda n: replace(needing(cpus=n), most_slots=None),
    )
    yield fewer(need.memory, _ROUND_SIZES, "--memory", format_size, lambda n: needing(memory=n))
    yield fewer(need.gpus, _counts(int(need.gpus)), "--gpus", str, lambda n: needing(gpus=n))
    hosts = request.host_count
    yield fewer(hosts, _counts(hosts), "--hosts", str, lambda n: replace(request, host_count=n))

    for name, queue in tables.settings.queues.items():
        if not any(each.subordinates for each in queue.variants):  # never at others' cost
            yield [Change(0.1, f"with --queue {name}", replace(request, queue=name))]
    if request.hosts or request.excluded_hosts:
        option = "--host" if request.hosts else "--exclude-host"
        yield [Change(0.5, f"without {option}", replace(request, hosts=(), excluded_hosts=()))]
    if need.gpu_type:
        any_gpu = replace(request, resources=replace(need, gpu_type=None))
        yield [Change(0.5, "without --gpu-type", any_gpu)]
    for want in request.wants:
        others = tuple(each for each in request.wants if each != want)
        yield [Change(1.0, f"without --resource {want[0]}", replace(request, wants=others))]


def _counts(asked: int) -> Sequence[int]:
    return range(1, asked, max(asked // 1000, 1))
