"""The cluster's health and accounting."""

from __future__ import annotations

from rota.cli.output.tables import fields, percent, table
from rota.model.units import format_duration, format_size, plural

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def usage_table(by: str, rows: list[dict[str, Any]]) -> str:
    titles = ("JOBS", "ATTEMPTS", "FAILED", "SLOT TIME", "CPU TIME", "EFFICIENCY", "GPU TIME")
    return table(
        (by.upper(), *(f">{title}" for title in (*titles, "PEAK MEMORY"))),
        (
            (
                row["name"] or "(none)",
                f"{row['jobs']:,}",
                f"{row['attempts']:,}",
                f"{row['failed']:,}",
                format_duration(row["slot_seconds"]),
                format_duration(row["cpu_seconds"]),
                percent(row["efficiency"]),
                format_duration(row["gpu_seconds"]) if row["gpu_seconds"] else "-",
                format_size(row["max_rss"]),
            )
            for row in rows
        ),
    )


def status_description(status: dict[str, Any]) -> str:
    summary = fields(
        [
            ("cluster", f"{status['home']} {_health(status)}"),
            ("hosts", f"{status['hosts_up']} of {status['hosts']} up"),
            (
                "jobs run as",
                (status["shared"] and (status["jobs_run_as"] or "their submitters")) or None,
            ),
            ("running", plural(status["running"], "task")),
            *(("problem", problem) for problem in status["problems"]),
            ("Ray", status["ray_address"]),
            ("dashboard", status["dashboard_url"]),
            ("web", status["web_url"]),
        ]
    )
    pids: dict[tuple[str, str], list[str]] = {}
    for process in status["processes"]:
        pids.setdefault((process["host"], process["role"]), []).append(str(process["pid"]))
    rows = ((*key, " ".join(each)) for key, each in sorted(pids.items()))
    return f"{summary}\n\n{table(('HOST', 'ROLE', 'PID'), rows)}"


def _health(status: dict[str, Any]) -> str:
    if status["healthy"]:
        return "takes jobs"
    if status["stopping"]:
        return "is stopping"
    return "takes no new jobs" if status.get("refusal") else "has no host up"
