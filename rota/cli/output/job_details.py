"""Formats the description of one job, for `rota show`."""

from rota.cli.output.accounting import advice_basis
from rota.cli.output.jobs import run_time, task_counts
from rota.cli.output.process_tree import process_tree_description
from rota.cli.output.shares import priority_fields
from rota.cli.output.tables import fields, host_summary, percent, table
from rota.client.jobs import output
from rota.client.record import ENDED, ON_A_HOST, Fields, Record
from rota.model.jobs.ids import TaskIds
from rota.model.units import format_duration, format_gpus, format_moment, format_size, plural

_DEPENDENCIES = (
    "after",
    "after_any",
    "after_failure",
    "after_start",
    "after_each",
    "after_each_end",
)


def job_description(job: Record) -> str:
    from shlex import join

    description = fields(
        ("job", job.id),
        ("name", job.name),
        ("comment", job.comment),
        ("state", job.state),
        ("reason", job.message),
        ("warning", job.warning),
        ("exit code", None if job.exit_code is None else str(job.exit_code)),
        ("tasks", f"{job.array}: {task_counts(job)}" if "tasks" in job else None),
        ("preempted", plural(job.preemptions, "time") if job.preemptions else None),
        ("user", job.user),
        ("project", job.project),
        ("department", job.department),
        ("queue", job.queue),
        ("priority", str(job.priority) if job.priority else None),
        *(priority_fields(job.priority_parts) if job.priority_parts else ()),
        ("job share", str(job.job_share) if job.job_share else None),
        ("deadline", job.deadline and format_moment(job.deadline)),
        ("request", _request(job)),
        *(("larger retry", each) for each in job.larger_retries),
        *_placement(job),
        ("limits", _limits(job)),
        *((name.replace("_", " "), ", ".join(job[name])) for name in _DEPENDENCIES),
        ("after", "its owner's earlier jobs of the same name" if job.one_at_a_time else None),
        ("not before", job.start_at and format_moment(job.start_at)),
        ("notifies", ", ".join(job.notify)),
        *_kinds(job.kinds),
        ("command", join(job.command)),
        ("sweep", _sweep(job)),
        ("values", join(f"{name}={value}" for name, value in job.parameters.items())),
        ("folder", job.cwd),
        ("runs in", job.snapshot),
        ("output", job.cwd and _file(job, "stdout")),
        ("errors", _file(job, "stderr") if job.stderr != job.stdout else None),
        ("kept files", job.get("kept_files") and _kept_files(job)),
        ("hosts" if len(job.hosts) > 1 else "host", ", ".join(job.hosts)),
        ("submitted", format_moment(job.submitted_at)),
        ("started", format_moment(job.started_at) if job.started_at else None),
        ("ended", format_moment(job.ended_at) if job.ended_at else None),
        ("run time", run_time(job)),
        *(_usage(job) if job.cpu_seconds is not None else ()),
        ("would fit", job.suggestion and f"{job.suggestion} ({advice_basis(job)})"),
    )
    history = job.get("history", [])
    already_described = 1 if job.state in (*ENDED, "error") else 0
    if len(history) > already_described:
        description += "\n\n" + _attempt_table(history)
    unfinished = 1 if job.state in ON_A_HOST else 0
    if history and (earlier := job.attempts - len(history) - unfinished) > 0:
        description += f"\nand {earlier:,} earlier attempts, which `cluster.history()` lists"
    if job.get("steps"):
        description += "\n\n" + _step_table(job.steps)
    parts = [description, *map(process_tree_description, job.families)]
    running = sum((job.get("tasks") or {}).get(state, 0) for state in ON_A_HOST)
    if job.families and (rest := running - len({each["id"] for each in job.families})) > 0:
        parts.append(f"and {rest:,} more running tasks, which `rota jobs {job.id} --tasks` lists")
    return "\n\n".join(parts)


def standalone_report(job: Record) -> str:
    return fields(
        ("name", job.name),
        ("state", job.state),
        ("reason", job.message),
        ("exit code", None if job.exit_code is None else str(job.exit_code)),
        ("run time", run_time(job)),
        *_usage(job),
    )


def _sweep(job: Record) -> str:
    columns, counts = job.table_columns, job.sweep
    parts = [f"{plural(counts[name], 'value')} of {name}" for name in counts if name not in columns]
    if columns:
        parts.insert(0, f"{plural(counts[columns[0]], 'row')} of ({', '.join(columns)})")
    return ", ".join(parts)


def _request(job: Record) -> str:
    hosts = f"{job.host_count} hosts, each with " if job.host_count > 1 else ""
    cpus = job.cpus // job.host_count if job.exclusive else round(job.cpus / job.host_count, 3)
    parts = [
        hosts + plural(cpus, "CPU"),
        job.exclusive and "with no other job",
        job.slot_memory and f"{format_size(job.slot_memory)} of memory for each",
        job.memory and f"{format_size(job.memory)} of memory",
        (job.gpus or job.gpu_memory) and format_gpus(job.gpus, job.gpu_type, job.gpu_memory),
        job.limits["bind"] and "bound to cores",
        job.time_limit and f"for at most {format_duration(job.time_limit, exact=True)}",
        job.max_running and f"{job.max_running} at a time",
        job.preemptible and "preemptible",
        job.retries and f"up to {job.retries + 1} tries",
        job.retry_memory and f"with {job.retry_memory:g}x the memory if that runs out",
        job.retry_time and f"with {job.retry_time:g}x the time if that runs out",
    ]
    return ", ".join(str(part) for part in parts if part)


def _placement(job: Record) -> list[tuple[str, str | None]]:
    def pairs(key: str) -> str:
        return ", ".join(f"{name}={value}" for name, value in job[key].items())

    least, most = job.slots or (0, 0)
    upper_end = most if most < 2**31 - 1 else ""
    slots = plural(least, "slot") if least == most else f"{least}-{upper_end} slots"
    return [
        ("parallel", job.pe and f"{job.pe}, {slots}"),
        ("ranks", job.ranks and f"{job.ranks}, each with {plural(job.rank_cpus, 'CPU')}"),
        ("resources", pairs("resources")),
        ("prefers", pairs("preferred")),
        ("only on", ", ".join(job.on_hosts)),
        ("not on", ", ".join(job.excluded_hosts)),
        ("reservation", job.reservation),
    ]


def _kinds(kinds: Fields) -> list[tuple[str, str | None]]:
    runs = {
        "remote": "in a copy of {} from its submitter's machine",
        "interactive": "on its submitter's terminal",
        "each_host": "on each host",
        "ray": "with a Ray cluster of its own",
        "java": "in a JVM",
        "vm": "in a virtual machine, booted from a {}",
        "container": "in a container of {}",
    }
    lists = {
        "class_path": "class path",
        "stage_in": "stages in",
        "stage_out": "stages out",
        "encrypt": "encrypts",
    }
    return [
        ("deferred to", format_moment(kinds["defer"]) if "defer" in kinds else None),
        ("runs", ", ".join(text.format(kinds[key]) for key, text in runs.items() if key in kinds)),
        *((title, ", ".join(kinds.get(key, ()))) for key, title in lists.items()),
        ("checkpoints", kinds.get("checkpoint")),
        ("tool", kinds.get("tool")),
    ]


def _limits(job: Record) -> str:
    from signal import Signals

    limits, parts = job.limits, []
    for name in ("cpu_time", "soft_time", "soft_cpu_time", "soft_memory"):
        if value := limits[name]:
            shown = format_size(value) if "memory" in name else format_duration(value, exact=True)
            parts.append(f"{name.replace('_', ' ').replace('cpu', 'CPU')} {shown}")
    if limits["signal"]:
        number, before = limits["signal"]
        parts.append(f"{Signals(number).name} {format_duration(before, exact=True)} before the end")
    if defaulted := [name for name in limits["defaulted"] if name != "queue"]:
        parts.append(f"the queue's default {' and '.join(defaulted)}".replace("cpu_", "CPU "))
    return ", ".join(parts)


def _usage(job: Record) -> list[tuple[str, str | None]]:
    usage = job.usage
    user, system = (format_duration(usage[key]) for key in ("user_cpu", "system_cpu"))
    peaks = {
        "max_rss": "resident",
        "max_vmem": "virtual",
        "max_swap": "swapped",
        "max_gpu_memory": "on GPUs",
    }
    io = {"read_bytes": "read", "written_bytes": "written"}
    watched, suspended = usage["gpu_watched_seconds"], usage["suspended_seconds"]

    def sizes(names: dict[str, str]) -> str:
        return ", ".join(f"{format_size(usage[key])} {names[key]}" for key in names if usage[key])

    return [
        ("suspended", format_duration(suspended) if suspended else None),
        ("CPU time", f"{format_duration(job.cpu_seconds or 0)} ({user} user, {system} system)"),
        ("efficiency", None if job.efficiency is None else percent(job.efficiency)),
        ("GPU use", percent(usage["gpu_busy_seconds"] / watched) if watched else None),
        ("peak memory", sizes(peaks)),
        ("disk", sizes(io)),
        ("processes", f"at most {usage['max_processes']}" if usage["max_processes"] > 1 else None),
    ]


def _file(job: Record, stream: str) -> str:
    if output.is_per_task(job, stream):
        return f"{output.path_of(job, stream, TaskIds.parse(job.array)[0])} and so on"
    return output.path_of(job, stream)


def _kept_files(job: Record) -> str:
    others = ", and from each other host in a folder beside it that has the host's name"
    return _file(job, "kept_files") + (others if job.host_count > 1 else "")


def _attempt_table(history: list[Fields]) -> str:
    rows = (
        (
            format_moment(attempt["started_at"]),
            format_duration(attempt["ended_at"] - attempt["started_at"]),
            attempt["host"],
            attempt["state"],
            "; ".join(filter(None, [attempt["warning"], attempt["message"]])),
        )
        for attempt in history
    )
    return table(("STARTED", ">TIME", "HOST", "STATE", "NOTE"), rows)


def _step_table(steps: list[Fields]) -> str:
    rows = (
        (
            str(step["number"]),
            step["name"],
            step["state"],
            "-" if step["exit_code"] is None else str(step["exit_code"]),
            str(step["ranks"]),
            run_time(step) or "-",
            host_summary(step["hosts"]),
        )
        for step in steps
    )
    return table((">STEP", "NAME", "STATE", ">EXIT", ">RANKS", ">TIME", "HOST"), rows)
