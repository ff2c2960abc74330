"""Lays out the charts. Positions are percentages, so that text keeps its size at any width."""

import math
import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from rota.model.paging import page_of
from rota.model.units import Moment, format_duration, plural
from rota.model.views.trends import WAIT_BOUNDS

Fields = dict[str, Any]  # JSON from a `DashboardView`, or the values for a template

_HOSTS_A_PAGE = 40
_TICKS = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86400)
_DAYS = (2, 4, 7, 14, 30, 60, 180, 365, 3650)


class Tick(NamedTuple):
    at: float
    label: str


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    kind: str
    title: str
    job: str | None = None


class FailureMark(NamedTuple):
    x: float
    title: str
    job: str


def time_ticks(since: Moment, until: Moment, *, elapsed: bool = False) -> list[Tick]:
    """Returns ticks that are labelled with the local time or, if `elapsed`, the time since 0."""
    span = max(until - since, 1e-9)
    steps = (*_TICKS, *(days * 86400 for days in _DAYS))
    step = next((each for each in steps if span / each <= 5), span)
    offset = 0 if elapsed else time.localtime(since).tm_gmtoff
    form = _tick_format(step, span)
    ticks = []
    for number in range(math.ceil((since + offset) / step), int((until + offset) / step) + 1):
        at = number * step - offset
        if 0.03 < (at - since) / span < 0.96:
            label = format_duration(at) if elapsed else time.strftime(form, time.localtime(at))
            ticks.append(Tick(100 * (at - since) / span, label))
    return ticks


def _tick_format(step: float, span: float) -> str:
    if step >= 86400:
        return "%b %d"
    if span > 86400:
        return "%a %H:%M"
    return "%H:%M" if step >= 60 else "%H:%M:%S"


def round_top(value: float) -> float:
    """Rounds a value up for the top of an axis, so that its half is a round number too."""
    if value <= 0:
        return 1.0
    unit = 10.0 ** math.floor(math.log10(value))
    tops = (unit * each for each in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10))
    return next(top for top in tops if top >= value * 0.999)


def stacked(series: dict[str, list[float]], least_top: float = 0.0) -> Fields:
    """Lays out a stacked step chart in a box of 100 by 100."""
    count = len(next(iter(series.values()), [0.0]))
    top = round_top(max([least_top, *map(sum, zip(*series.values(), strict=True))]))
    floor, layers = [0.0] * count, []

    def outline(levels: Sequence[float]) -> list[str]:
        return [
            f"{100 * (step + side) / count:.2f},{100 - 100 * level / top:.1f}"
            for step, level in enumerate(levels)
            for side in (0, 1)
        ]

    for name, values in series.items():
        ceiling = [low + value for low, value in zip(floor, values, strict=True)]
        points = " ".join([*outline(ceiling), *reversed(outline(floor))])
        layers.append({"name": name, "points": points, "mean": sum(values) / count})
        floor = ceiling
    return {"top": top, "layers": layers}


def line(
    times: Sequence[float], values: Sequence[float], limit: float | None, in_bytes: bool
) -> Fields:
    most = max([*values, limit or 0.0])
    unit = 1024 ** int(math.log(most or 1, 1024)) if in_bytes else 1
    top = round_top(most / unit) * unit
    points = (
        f"{100 * at / times[-1]:.2f},{100 - 100 * value / top:.1f}"
        for at, value in zip(times, values, strict=True)
    )
    return {"top": top, "points": " ".join(points), "limit": limit and 100 - 100 * limit / top}


def wait_bands(counts: Sequence[int]) -> list[Fields]:
    bounds = list(map(format_duration, WAIT_BOUNDS))
    between = (f"{low} to {high}" for low, high in pairwise(bounds))
    names = [f"under {bounds[0]}", *between, f"{bounds[-1]} or more"]
    return [
        {"name": name, "count": count, "part": count / (sum(counts) or 1)}
        for name, count in zip(names, counts, strict=True)
    ]


def timeline(
    found: Fields,
    hosts: list[Fields],
    reservations: list[Fields],
    now: Moment,
    *,
    with_future: bool,
    page: int | None,
) -> Fields:
    """Lays out a row of bars for each host. A bar's height is its part of the host's CPUs.

    The first page has the hosts with failures, and the busiest. With no `page`, all are shown.
    """
    since, until = found["since"], found["until"]
    upcoming = reservations if with_future else []
    if upcoming or (with_future and any(bar["limit"] for bar in found["bars"])):
        wanted = max((each["start"] + (until - since) / 10 for each in upcoming), default=0.0)
        until += min(max((until - since) / 3, wanted - until), until - since)
    by_host: dict[str, list[Fields]] = {host["name"]: [] for host in hosts}
    for bar in found["bars"]:
        by_host.setdefault(bar["host"], []).append(bar)
    marks: dict[str, list[FailureMark]] = {}
    for each in found["failures"]:
        by_host.setdefault(each["host"], [])
        marks.setdefault(each["host"], []).append(_failure_mark(each, since, until))
    for each in upcoming:
        bar = {"id": each["job"], "name": each["name"], "user": each["user"], "limit": None}
        bar |= {"state": "reserved", "start": max(each["start"], now), "end": each["end"] or until}
        for place, cpus in each["hosts"].items():
            by_host.setdefault(place.rpartition("@")[2], []).append(bar | {"cpus": cpus})

    def held(name: str) -> float:
        return float(sum((bar["end"] - bar["start"]) * bar["cpus"] for bar in by_host[name]))

    sizes = {host["name"]: host["cpus"] for host in hosts}
    names = [name for name in sorted(by_host) if found["host"] in (None, name)]
    names.sort(key=lambda name: (name in marks, held(name)), reverse=True)
    shown = page_of(names, page or 1, _HOSTS_A_PAGE if page else max(len(names), 1))
    return {
        "rows": [
            (name, _packed(by_host[name], sizes.get(name, 1), since, until), marks.get(name, []))
            for name in sorted(shown["rows"])
        ],
        "page": shown,
        "ticks": time_ticks(since, until),
        "now": 100 * (now - since) / (until - since) if now < until else None,
    }


def _failure_mark(failures: Fields, since: Moment, until: Moment) -> FailureMark:
    task, count = failures["id"], failures["count"]
    title = f"{task} failed" if count == 1 else f"{plural(count, 'task')} failed, the last {task}"
    return FailureMark(round(100 * (failures["at"] - since) / (until - since), 2), title, task)


def _packed(bars: list[Fields], cpus: int, since: Moment, until: Moment) -> list[Box]:
    """Stacks a host's bars. Each takes the lowest CPUs that are free, which may split it."""
    free_at: list[float] = [-math.inf] * cpus
    placed = []
    for bar in sorted(bars, key=lambda bar: bar["start"]):
        need = max(round(bar["cpus"]), 1)
        taken = [at for at, moment in enumerate(free_at) if moment <= bar["start"] + 0.05][:need]
        if bar["state"] == "reserved":  # It may begin when others are only expected to have ended.
            taken = sorted(sorted(range(len(free_at)), key=free_at.__getitem__)[:need])
        taken += range(len(free_at), len(free_at) + need - len(taken))
        free_at += [-math.inf] * (taken[-1] + 1 - len(free_at))
        for cpu in taken:
            free_at[cpu] = max(bar["end"], bar["limit"] or 0)
        starts = [cpu for cpu in taken if cpu - 1 not in taken]
        ends = [cpu + 1 for cpu in taken if cpu + 1 not in taken]
        placed += [(bar, low, high) for low, high in zip(starts, ends, strict=True)]

    def across(moment: Moment) -> float:
        return round(100 * (min(max(moment, since), until) - since) / (until - since), 2)

    boxes = []
    for bar, low, high in placed:
        y = round(100 * (len(free_at) - high) / len(free_at), 2)
        height = round(100 * (high - low) / len(free_at), 2)
        title = f"{bar['id'] or 'reservation'} {bar['name']} ({bar['user']}): {bar['state']}"
        for start, end, kind in (
            (bar["start"], bar["end"], bar["state"]),
            (bar["end"], bar["limit"], "limit"),
        ):
            if end is not None and end > since and start < until:
                width = max(round(across(end) - across(start), 2), 0.1)
                boxes.append(Box(across(start), y, width, height, kind, title, bar["id"]))
    return boxes
