"""Formats the tables of `rota jobs`, and the line that says how a job ended."""

from collections.abc import Callable

from rota.cli.output.tables import host_summary, shorten, state_phrase, table
from rota.client.record import Fields, Record, run_seconds
from rota.model.terminal_text import printable
from rota.model.units import format_duration, format_size

_LONGEST_NAME = 28


def job_table(jobs: list[Fields]) -> str:
    columns: dict[str, Callable[[Fields], str]] = {
        ">ID": lambda job: job["id"],
        "NAME": lambda job: shorten(job["name"], _LONGEST_NAME),
        "USER": lambda job: job["user"],
        "PROJECT": lambda job: shorten(job["project"] or "-", _LONGEST_NAME),
        "STATE": lambda job: job["state"],
        ">CPUS": lambda job: str(job["cpus"]),
        ">GPUS": _gpus,
        ">TIME": lambda job: run_time(job) or "-",
        "HOST": lambda job: host_summary(job["hosts"]),
        "NOTE": job_note,
    }
    cells = {title: list(map(cell, jobs)) for title, cell in columns.items()}
    for title in ("PROJECT", ">GPUS"):
        if set(cells[title]) <= {"-"}:
            del cells[title]
    rows = list(zip(*cells.values(), strict=True))
    return table(list(cells), _with_lookalikes(jobs, rows))


def _with_lookalikes(jobs: list[Fields], rows: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Adds a row for each lookalike. A listing that has any is in the order of the ids."""
    added = {}
    for job, row in zip(jobs, rows, strict=True):
        other_cells = row[2:]
        for job_id, name, _ in job.get("lookalikes", ()):
            added[job_id] = (str(job_id), shorten(name, _LONGEST_NAME), *other_cells)
    if not added:
        return rows
    by_id = added | {int(row[0]): row for row in rows}
    return [by_id[job_id] for job_id in sorted(by_id)]


def _gpus(job: Fields) -> str:
    """Until a job that asks only for GPU memory starts, its part of a GPU is not known."""
    if job["total_gpus"]:
        return f"{job['total_gpus']:g}"
    return format_size(job["gpu_memory"]) if job["gpu_memory"] else "-"


def task_table(tasks: list[Fields]) -> str:
    names = dict.fromkeys(name for task in tasks for name in task["parameters"])
    rows = (
        (
            task["id"],
            *(shorten(task["parameters"].get(name, ""), 40) for name in names),
            task["state"],
            str(task["attempts"]),
            run_time(task) or "-",
            format_size(task["max_rss"]) if task["max_rss"] else "-",
            task["host"] or "-",
            task["message"] or "",
        )
        for task in tasks
    )
    return table((">ID", *names, "STATE", ">TRIES", ">TIME", ">MEMORY", "HOST", "NOTE"), rows)


def job_note(job: Fields) -> str:
    if "tasks" not in job:
        return job["message"] or ""
    return "; ".join(filter(None, [task_counts(job), job["message"]]))


def task_counts(job: Fields) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in job.get("tasks", {}).items() if count)


def outcome(job: Record) -> str:
    """Describes the job's state and its cause in one line."""
    counts = f" ({task_counts(job)})" if "tasks" in job else ""
    cause = f": {job.message}" if job.message else ""
    return printable(f"job {job.id} {state_phrase(job.state)}{counts}{cause}")


def run_time(job: Fields) -> str | None:
    return None if (seconds := run_seconds(job)) is None else format_duration(seconds)
