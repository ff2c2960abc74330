"""Formats the output of `rota usage` and `rota efficiency`."""

from rota.cli.output.tables import percent, shorten, table
from rota.client.record import Fields
from rota.model.units import format_duration, format_size, plural

_FLAGS = {
    "cpu_over": "oversteps its CPUs",
    "cpu_idle": "idle CPUs",
    "memory_over": "oversteps its memory",
    "memory_unused": "unused memory",
    "gpu_idle": "idle GPUs",
}
_MEASURES = (">CPUS x TIME", ">CPU", ">MEMORY", ">GPU", "FLAGS")


def usage_table(by: list[str], rows: list[Fields]) -> str:
    titles = ("JOBS", "ATTEMPTS", "FAILED", "SLOT TIME", "CPU TIME", "EFFICIENCY", "GPU HOURS")
    keys = by if len(by) > 1 else ["name"]
    lines = (
        (
            *(row[key] or "(none)" for key in keys),
            *(f"{row[key]:,}" for key in ("jobs", "attempts", "failed")),
            format_duration(row["slot_seconds"]),
            format_duration(row["cpu_seconds"]),
            percent(row["efficiency"]),
            f"{row['gpu_hours']:,.2f}" if row["gpu_seconds"] else "-",
            format_size(row["max_rss"]),
        )
        for row in rows
    )
    key_titles = (key.upper().replace("_", " ") for key in by)
    return table((*key_titles, *(f">{title}" for title in titles), ">PEAK MEMORY"), lines)


def efficiency_table(by: str, rows: list[Fields]) -> str:
    if by == "job":
        titles = (">ID", "NAME", "USER", "STATE", ">CPUS", *_MEASURES, "WOULD FIT")
        return table(titles, map(_job_row, rows))
    lines = ([row["name"] or "(none)", f"{row['jobs']:,}", *_measures(row)] for row in rows)
    return table((by.upper(), ">JOBS", *_MEASURES), lines)


def _job_row(row: Fields) -> list[str]:
    job = [row["id"], shorten(row["name"], 28), row["user"], row["state"], str(row["cpus"])]
    return [*job, *_measures(row), row["suggestion"] or ""]


def _measures(row: Fields) -> list[str]:
    ratios = (row[key] for key in ("efficiency", "memory_efficiency", "gpu_efficiency"))
    flags = ", ".join(_FLAGS[flag] for flag in row["flags"])
    return [format_duration(row["slot_seconds"]), *map(percent, ratios), flags]


def idle_gpu_table(jobs: list[Fields]) -> str:
    """Returns an empty string if no running job leaves a GPU idle."""
    idle = [(job, gpu) for job in jobs for gpu in job["idle_gpus"]]
    lines = [
        (
            *(gpu["host"], gpu["gpu"], gpu["task"], job["user"]),
            format_duration(gpu["idle_seconds"]),
            format_size(gpu["memory"]) if gpu["memory"] else "-",
        )
        for job, gpu in sorted(idle, key=lambda pair: -pair[1]["idle_seconds"])
    ]
    titles = ("HOST", ">IDLE GPU", ">HELD BY", "USER", ">IDLE FOR", ">MEMORY")
    return table(titles, lines) if lines else ""


def efficiency_summary(total: Fields, *, is_cluster: bool) -> str:
    slot_time = format_duration(total["slot_seconds"])
    parts = [f"{percent(total['efficiency'])} of {slot_time} of slot time"]
    if total["memory_efficiency"] is not None:
        parts.append(f"{percent(total['memory_efficiency'])} of the memory asked for")
    if total["gpu_efficiency"] is not None:
        parts.append(f"{percent(total['gpu_efficiency'])} of the GPUs held")
    whose = "The cluster" if is_cluster else "In all"
    return f"{whose}: {plural(total['jobs'], 'job')} used {', '.join(parts)}."


def waste_note(row: Fields) -> str:
    used = {
        "cpu": f"{percent(row['efficiency'])} of its {plural(row['cpus'], 'CPU')}",
        "memory": f"{format_size(row['max_rss'])} of its {format_size(row['memory'] or 0)}",
        "gpu": f"{percent(row['gpu_efficiency'])} of its {plural(row['gpus'], 'GPU')}",
    }
    flagged = " and ".join(used[flag.partition("_")[0]] for flag in row["flags"])
    return f"job {row['id']} used {flagged}; {row['suggestion']} would have fitted"
