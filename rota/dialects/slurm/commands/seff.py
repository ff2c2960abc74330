"""`seff` says how much of its CPUs and memory a job has used."""

import time

from rota.client.cluster import Cluster
from rota.dialects.slurm import CLUSTER_NAME
from rota.dialects.slurm.command_line import CommandLine
from rota.dialects.slurm.errors import CommandError
from rota.dialects.slurm.job_ids import find_ids
from rota.dialects.slurm.output import job_rows, states
from rota.dialects.slurm.output.accounting_fields import cpu_seconds
from rota.dialects.slurm.output.job_rows import JobRow
from rota.dialects.slurm.output.units import duration, identity


def main(words: list[str]) -> int:
    given = CommandLine("seff JOB", words, "help/h", tuning="debug/d")
    if given.has_answered_help():
        return 0
    if len(given.operands) != 1:
        raise CommandError("give the id of one job, such as: seff 12")
    gateway = Cluster().gateway
    rows = job_rows.fetch(gateway, find_ids(gateway, given.operands), ended_after=0.0)
    # In Slurm, the id of an array is also that of its last task.
    row = max(rows, key=lambda row: (row.has_started, row.order), default=None)
    if row is None:
        raise CommandError("Job not found.", 2, is_verbatim=True)
    print("\n".join([*_description(row), *_efficiency(row)]))
    return 0


def _description(row: JobRow) -> list[str]:
    user, is_over = row.job["user"], row.outcome not in states.UNFINISHED
    lines = [f"Job ID: {row.number}"]
    if row.task_text is not None:
        lines.append(f"Array Job ID: {row.id}")
    lines += [f"Cluster: {CLUSTER_NAME}", f"User/Group: {user}/{identity(user)[1]}"]
    lines.append(f"State: {row.outcome}" + f" (exit code {row.exit_status[0]})" * is_over)
    if row.cpus == 1:
        return [*lines, "Cores: 1"]
    return [*lines, f"Nodes: {row.nodes}", f"Cores per node: {row.cpus / row.nodes:g}"]


def _efficiency(row: JobRow) -> list[str]:
    if row.started_at is None:
        return [f"Efficiency not available for jobs in the {row.outcome} state."]
    used, peak = cpu_seconds(row), (row.usage or {}).get("max_rss", 0)
    # Whole seconds would make a short job look more than fully efficient.
    held = row.cpus * ((row.ended_at or time.time()) - row.started_at - row.suspended_seconds)
    core_time = f"{duration(row.cpus * row.elapsed)} core-walltime"
    lines = [
        f"CPU Utilized: {duration(used)}",
        f"CPU Efficiency: {used / held if held > 0 else 0:.2%} of {core_time}",
        f"Job Wall-clock time: {duration(row.elapsed)}",
        f"Memory Utilized: {_size(peak)}",
    ]
    if row.memory:
        lines.append(f"Memory Efficiency: {peak / row.memory:.2%} of {_size(row.memory)}")
    else:
        lines.append("Memory Efficiency: not available, since the job asked for no memory")
    if row.ended_at is None:
        lines.append("WARNING: Efficiency statistics may be misleading for RUNNING jobs.")
    return lines


def _size(amount: float) -> str:
    power = next((power for power in (4, 3) if amount >= 1024**power), 2)
    return f"{amount / 1024**power:.2f} {' KMGT'[power]}B"
