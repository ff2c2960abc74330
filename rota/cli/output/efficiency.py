"""Efficiency: what was used of what was held."""

from __future__ import annotations

from rota.cli.output.tables import percent, shorten, table
from rota.model.units import format_duration, format_size, plural

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Row = dict[str, Any]

_FLAGS = {
    "cpu_over": "oversteps its CPUs",
    "cpu_idle": "idle CPUs",
    "memory_over": "oversteps its memory",
    "memory_unused": "unused memory",
    "gpu_idle": "idle GPUs",
}
_MEASURES = (">CPUS x TIME", ">CPU", ">MEMORY", ">GPU", "FLAGS")


def efficiency_table(by: str, rows: list[Row]) -> str:
    if by != "job":
        lines = ([row["name"] or "(none)", f"{row['jobs']:,}", *_measures(row)] for row in rows)
        return table((by.upper(), ">JOBS", *_MEASURES), lines)
    return table(
        (">ID", "NAME", "USER", "STATE", ">CPUS", *_MEASURES, "WOULD FIT"),
        (
            [
                row["id"],
                shorten(row["name"], 28),
                row["user"],
                row["state"],
                str(row["cpus"]),
                *_measures(row),
                row["suggestion"] or "",
            ]
            for row in rows
        ),
    )


def _measures(row: Row) -> list[str]:
    ratios = (row[key] for key in ("efficiency", "memory_efficiency", "gpu_efficiency"))
    flags = ", ".join(_FLAGS[flag] for flag in row["flags"])
    return [format_duration(row["slot_seconds"]), *map(percent, ratios), flags]


def summary(total: Row, *, is_cluster: bool) -> str:
    parts = [
        f"{percent(total['efficiency'])} of {format_duration(total['slot_seconds'])} of slot time"
    ]
    if total["memory_efficiency"] is not None:
        parts.append(f"{percent(total['memory_efficiency'])} of the memory asked for")
    if total["gpu_efficiency"] is not None:
        parts.append(f"{percent(total['gpu_efficiency'])} of the GPUs held")
    whose = "The cluster" if is_cluster else "In all"
    return f"{whose}: {plural(total['jobs'], 'job')} used {', '.join(parts)}."


def waste(row: Row) -> str:
    used = {
        "cpu": f"{percent(row['efficiency'])} of its {plural(row['cpus'], 'CPU')}",
        "memory": f"{format_size(row['max_rss'])} of its {format_size(row['memory'] or 0)}",
        "gpu": f"{percent(row['gpu_efficiency'])} of its {plural(row['gpus'], 'GPU')}",
    }
    flagged = " and ".join(used[flag.partition("_")[0]] for flag in row["flags"])
    return f"job {row['id']} used {flagged}; {row['suggestion']} would have fitted"
