"""qstat's rows as text."""

from __future__ import annotations

from rota.dialects.gridengine.output import job_details, queue_instances
from rota.dialects.gridengine.output.qstat_rows import Row, clock, stamp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Fields = dict[str, Any]

_GIB = 1 << 30
_BANNER = f"\n{'#' * 76}\n{' - PENDING JOBS' * 5}\n{'#' * 76}"


class Layout:
    """`options` are qstat's. With -f a row stands under its queue, and does not name it."""

    def __init__(self, options: dict[str, str]) -> None:
        self._extended, self._urgency, self._priority = (
            key in options for key in ("ext", "urg", "pri")
        )
        self._has_requests, self._is_full = "r" in options, "f" in options
        self._shows_slots = "t" not in options.get("g", "") and "t" not in options

    def heading(self) -> str:
        line = (
            "job-ID  prior   "
            + "nurg    " * (self._urgency or self._priority)
            + "npprior " * self._priority
        )
        line += "ntckts  " * (self._extended or self._priority)
        line += "urg      rrcontr  wtcontr  dlcontr  " * self._urgency + " ppri " * self._priority
        line += (
            "name       user         " + "project          department " * self._extended + "state "
        )
        line += (
            "submit/start at     " * (not self._extended) + " deadline           " * self._urgency
        )
        line += "cpu        mem     io      tckts ovrts otckt ftckt stckt share " * self._extended
        line += f"{'queue':<31}{'slots' if self._shows_slots else 'master'} ja-task-ID "
        return f"{line}\n{'-' * (len(line) - self._shows_slots)}"

    def lines(self, row: Row, place: tuple[str, int] | None = None) -> Iterator[str]:
        start = self._start(row)
        queue = "" if self._is_full else f"{row.queue[:30]:<30} "
        if self._shows_slots:
            yield f"{start}{queue}{place[1] if place else row.slots:>5} {row.tasks or ' ' * 7}"
        else:
            yield f"{start}{queue}{'MASTER' if row.task else '':<6} {row.tasks or ' ' * 7}"
            for position, (name, slots) in enumerate(row.task["places"] if row.task else ()):
                shown = "" if self._is_full else f"{name[:30]:<30} "
                if place is None or place[0] == name:
                    yield from [f"{' ' * len(start)}{shown}SLAVE{' ' * 9}"] * (
                        slots - (not position)
                    )
        if self._has_requests:
            yield from job_details.requests(row)

    def _start(self, row: Row) -> str:
        job, parts = row.job, row.parts
        line = f"{job['id']:>7} {parts['prior']:.5f} "
        if self._urgency or self._priority:
            line += (
                f"{parts['nurg']:.5f} " + f"{(job['priority'] + 1024) / 2048:.5f} " * self._priority
            )
        if self._extended or self._priority:
            line += f"{parts['ntckts']:.5f} "
        if self._urgency:
            keys = ("urgency", "resource_urgency", "waiting_urgency", "deadline_urgency")
            line += "".join(f"{parts[key]:>8.0f} " for key in keys)
        if self._priority:
            line += f"{job['priority']:>5} "
        line += f"{row.name[:10]:<10} {job['user'][:12]:<12} "
        if not self._extended:
            line += f"{row.state:<5} {stamp(row.at)} "
        else:
            project, department = job["project"] or "NA", job["department"] or "defaultdepartment"
            line += f"{project[:16]:<16} {department[:10]:<10} {row.state:<5} "
        if self._urgency:
            line += f"{stamp(job['deadline']) if job['deadline'] else '':<19} "
        return line + _usage_and_tickets(row) if self._extended else line


def _usage_and_tickets(row: Row) -> str:
    used, parts = " " * 26, row.parts
    if row.task is not None:
        cpu, memory, io = job_details.used(row.task)
        used = f"{int(cpu) // 86400}:{clock(cpu % 86400)} {memory / _GIB:.5f} {io / _GIB:.5f}"
    amounts = (
        parts["tickets"],
        row.job["override_tickets"],
        *(parts[f"{key}_tickets"] for key in ("override", "functional", "share_tree")),
    )
    return f"{used} {' '.join(f'{each:>5.0f}' for each in amounts)} {parts['share']:.2f}  "


def by_queue(found: list[Fields], rows: list[Row], layout: Layout, explain: bool) -> Iterator[str]:
    """Each instance has its `rows` and `values`."""
    if found:
        yield f"{'queuename':<31}qtype resv/used/tot. load_avg arch          states"
    for each in found:
        host, load = each["host_fields"], queue_instances.load(each["host_fields"])
        slots = f"{each['slots_reserved']}/{each['slots_used']}/{each['slots']}"
        shown = "-NA-" if load is None else f"{load:.2f}"
        yield "-" * 81
        start = f"{each['name'][:30]:<30} {queue_instances.kind(each):<5} {slots:<14}"
        yield f"{start} {shown:<8} {host['arch']:<13} {each['letters']}"
        yield from (f"\t{cause['message']}" for cause in each["states"] if explain)
        yield from (f"\t{level}:{name}={value}" for name, level, value in each["values"])
        for row, slots_here in each["rows"]:
            yield from layout.lines(row, (each["name"], slots_here))
    if waiting := [row for row in rows if row.task is None]:
        yield _BANNER
        for row in waiting:
            yield from layout.lines(row)


def summaries(found: list[Fields]) -> list[Fields]:
    """For -g c."""
    by_name: dict[str, list[Fields]] = {}
    for each in found:
        by_name.setdefault(each["queue"], []).append(each)
    totals = []
    for name, own in sorted(by_name.items()):
        hosts = [each["host_fields"] for each in own if each["host_fields"]["load"]]
        loads = [(queue_instances.load(host) or 0) / max(host["cpus"], 1) for host in hosts]
        by_hand = [each for each in own if set(each["letters"]) & set("dsuE")]
        totals.append(
            {
                "name": name,
                "load": sum(loads) / len(loads) if loads else None,
                "used": sum(each["slots_used"] for each in own),
                "resv": sum(each["slots_reserved"] for each in own),
                "available": sum(
                    max(each["slots"] - each["slots_used"], 0)
                    for each in own
                    if not each["letters"]
                ),
                "total": sum(each["slots"] for each in own),
                "temp_disabled": sum(
                    each["slots"] for each in own if each["letters"] and each not in by_hand
                ),
                "manual_intervention": sum(each["slots"] for each in by_hand),
            }
        )
    return totals


def summary_lines(totals: list[Fields]) -> Iterator[str]:
    yield "CLUSTER QUEUE                   CQLOAD   USED    RES  AVAIL  TOTAL aoACDS  cdsuE  "
    yield "-" * 80
    for name, load, *counts in map(dict.values, totals):
        shown = "-NA-" if load is None else f"{load:.2f}"
        yield f"{name[:30]:<30} {shown:>7} " + "".join(f"{count:>6} " for count in counts)
