"""Defines the fields that `sacct` can print. A field is empty wherever rota has no value for it."""

from __future__ import annotations

import math
import time

from rota.dialects.slurm import CLUSTER_NAME
from rota.dialects.slurm.output import job_requests as asked
from rota.dialects.slurm.output.job_rows import JobRow
from rota.dialects.slurm.output.step_rows import StepRow, derived_exit_code
from rota.dialects.slurm.output.units import cpu_time, duration, identity, moment, size, tres

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Value = Callable[[Any], object] | None

NEED_DETAILS = {"WorkDir", "WCKey", "StdIn", "StdOut", "StdErr", "SubmitLine", "Licenses"}
# Tools ask for these of Slurm's fields, which rota does not measure. Each has its width.
_UNMEASURED = """
    AdminComment:15 AssocID:7 AveCPUFreq:10 AvePages:10 AveRSS:10 AveVMSize:10 BlockID:16
    ConsumedEnergy:14 ConsumedEnergyRaw:17 Container:19 DBIndex:10 Extra:14 FailedNode:10 Flags:19
    Layout:9 MaxDiskReadNode:15 MaxDiskReadTask:15 MaxDiskWriteNode:16 MaxDiskWriteTask:16
    MaxPages:8 MaxPagesNode:12 MaxPagesTask:14 MaxRSSTask:10 MaxVMSizeNode:14 MaxVMSizeTask:14
    McsLabel:12 MinCPU:10 MinCPUNode:10 MinCPUTask:10 QOS:10 QOSRAW:6 ReqCPUFreq:10
    ReqCPUFreqGov:13 ReqCPUFreqMax:13 ReqCPUFreqMin:13 SystemComment:15 TRESUsageInAve:14
    TRESUsageInMaxNode:18 TRESUsageInMaxTask:18 TRESUsageInMin:14 TRESUsageInMinNode:18
    TRESUsageInMinTask:18 TRESUsageOutAve:15 TRESUsageOutMax:15 TRESUsageOutMaxNode:19
    TRESUsageOutMaxTask:19 TRESUsageOutMin:15 TRESUsageOutMinNode:19 TRESUsageOutMinTask:19
    TRESUsageOutTot:15 WCKeyID:10
"""


class AccountingField:
    def __init__(self, width: int, of_job: Value = None, of_step: Value = None) -> None:
        self.width, self._of_job, self._of_step = width, of_job, of_step

    def value(self, line: JobRow | StepRow) -> object:
        read = self._of_job if isinstance(line, JobRow) else self._of_step
        found = read and read(line)
        return "" if found is None else found


def cpu_seconds(line: JobRow | StepRow, *names: str) -> float:
    return sum((line.usage or {}).get(name, 0) for name in names or ("user_cpu", "system_cpu"))


def _both(width: int, value: Value) -> AccountingField:
    return AccountingField(width, value, value)


def _exit_code(line: JobRow | StepRow) -> str:
    """If the scheduler has ended a job, only the lines of its steps show the signal."""
    if line.outcome == "OUT_OF_MEMORY":
        return "0:125"
    if isinstance(line, JobRow) and line.outcome in ("CANCELLED", "TIMEOUT", "REQUEUED"):
        return "0:0"
    return "{}:{}".format(*line.exit_status)


def _waited(row: JobRow) -> int:
    end = row.started_at or row.ended_at or time.time()
    return max(int(end) - int(row.eligible_at or end), 0)


def _submit_line(row: JobRow) -> str | None:
    """rota keeps the options by their long names, together with those of the script."""
    if row.origin.get("command", "srun") == "srun":
        return row.command
    options = (
        f"--{name}={it}" if it else f"--{name}" for name, it in row.origin["options"].items()
    )
    return " ".join([row.origin["command"], *options, row.command or ""]).strip()


def accounting_fields(unit: str | None, *, is_converted: bool) -> dict[str, AccountingField]:
    """`unit` is that of --units. Unless `is_converted`, sizes stay in bytes or megabytes."""
    asked_unit = unit or (None if is_converted else "M")

    def peak(step: StepRow, name: str) -> str | None:
        if (amount := (step.usage or {}).get(name)) is None:
            return None
        return size(1024 * math.ceil(amount / 1024), unit or (None if is_converted else ""))

    def traffic(step: StepRow, name: str) -> str | None:
        if (amount := (step.usage or {}).get(name)) is None:
            return None
        return size(amount, unit or ("M" if is_converted else ""))

    def usage_list(step: StepRow) -> str | None:
        if step.usage is None or step.ranks > 1:  # Only the largest rank's memory is known.
            return None
        return f"cpu={duration(cpu_seconds(step))},mem={peak(step, 'max_rss')}"

    def held(row: JobRow) -> str | None:
        held = asked.tres(row, asked_unit)
        return ",".join(sorted(held.split(","))) if row.has_started else None

    def requested(row: JobRow) -> str:
        cpus, memory, gpus = row.requested
        nodes = row.request.get("host_count", 1)
        return ",".join(sorted(tres(cpus, memory, nodes, gpus, asked_unit).split(",")))

    field = AccountingField
    # fmt: off
    fields = {
        "Account": _both(10, lambda line: line.job.get("project")),
        "AllocCPUS": _both(10, lambda line: line.cpus),
        "AllocNodes": _both(10, lambda line: len(line.hosts)),
        "AllocTRES": field(10, held, lambda step: tres(step.cpus, 0, step.nodes, 0)),
        "AveCPU": field(10, None,
                        lambda step: step.usage and duration(cpu_seconds(step) / step.ranks)),
        "AveDiskRead": field(14, None, lambda step: traffic(step, "read_bytes")),
        "AveDiskWrite": field(14, None, lambda step: traffic(step, "written_bytes")),
        "Cluster": _both(10, lambda line: CLUSTER_NAME),
        "Comment": field(14, lambda row: row.job.get("comment")),
        "Constraints": field(19, asked.features),
        "CPUTime": _both(10, lambda line: duration(line.elapsed * line.cpus)),
        "CPUTimeRAW": _both(10, lambda line: line.elapsed * line.cpus),
        "DerivedExitCode": field(15, derived_exit_code),
        "Elapsed": _both(10, lambda line: duration(line.elapsed)),
        "ElapsedRaw": _both(10, lambda line: line.elapsed),
        "Eligible": field(19, lambda row: moment(row.eligible_at),
                          lambda step: moment(step.started_at)),
        "End": _both(19, lambda line: moment(line.ended_at)),
        "ExitCode": _both(8, _exit_code),
        "GID": field(6, lambda row: identity(row.job["user"])[2]),
        "Group": field(9, lambda row: identity(row.job["user"])[1]),
        "JobID": _both(-12, lambda line: line.id),
        "JobIDRaw": _both(-12, lambda line: line.number),
        "JobName": field(10, lambda row: row.job["name"], lambda step: step.name),
        "Licenses": field(10, lambda row: row.option("licenses")),
        "MaxDiskRead": field(12, None, lambda step: traffic(step, "read_bytes")),
        "MaxDiskWrite": field(12, None, lambda step: traffic(step, "written_bytes")),
        "MaxRSS": field(10, None, lambda step: peak(step, "max_rss")),
        "MaxRSSNode": field(10, None, lambda step: step.node_list if step.nodes == 1 else None),
        "MaxVMSize": field(10, None, lambda step: peak(step, "max_vmem")),
        "NCPUS": _both(10, lambda line: line.cpus),
        "NNodes": _both(8, lambda line: line.nodes),
        "NodeList": _both(15, lambda line: line.node_list or "None assigned"),
        "NTasks": field(8, None, lambda step: step.ranks),
        "Partition": field(10, lambda row: ",".join(row.partitions)),
        "Planned": field(10, lambda row: duration(_waited(row))),
        "Priority": field(10, lambda row: row.priority),
        "Reason": field(22, lambda row: row.slurm_reason),
        "ReqCPUS": field(8, lambda row: row.requested[0], lambda step: step.cpus),
        "ReqMem": field(10, lambda row: size(row.requested[1], asked_unit)),
        "ReqNodes": field(8, lambda row: row.request.get("host_count", 1), lambda step: step.nodes),
        "ReqTRES": field(10, requested),
        "Reservation": field(20, lambda row: row.request.get("reservation")),
        "ReservationId": field(8, lambda row: row.request.get("reservation")),
        "Reserved": field(10, lambda row: duration(_waited(row))),
        "Restarts": field(8, lambda row: row.restarts),
        "ResvCPU": field(10, lambda row: duration(_waited(row) * row.cpus)),
        "ResvCPURAW": field(10, lambda row: _waited(row) * row.cpus),
        "Start": _both(19, lambda line: moment(
            line.started_at, "None" if line.outcome == "CANCELLED" else "Unknown")),
        "State": _both(10, lambda line: line.outcome),
        "StdErr": field(20, lambda row: row.path("stderr")),
        "StdIn": field(20, lambda row: row.path("stdin")),
        "StdOut": field(20, lambda row: row.path("stdout")),
        "Submit": field(19, lambda row: moment(row.job["submitted_at"]),
                        lambda step: moment(step.started_at)),
        "SubmitLine": field(20, _submit_line),
        "Suspended": field(10, lambda row: duration(row.suspended_seconds)),
        "SystemCPU": _both(10, lambda line: cpu_time(cpu_seconds(line, "system_cpu"))),
        "Timelimit": field(10, lambda row: duration(row.time_limit)),
        "TimelimitRaw": field(10, lambda row: math.ceil((row.time_limit or 0) / 60) or "UNLIMITED"),
        "TotalCPU": _both(10, lambda line: cpu_time(cpu_seconds(line))),
        "TRESUsageInMax": field(14, None, usage_list),
        "TRESUsageInTot": field(14, None, usage_list),
        "UID": field(6, lambda row: identity(row.job["user"])[0]),
        "User": field(9, lambda row: row.job["user"]),
        "UserCPU": _both(10, lambda line: cpu_time(cpu_seconds(line, "user_cpu"))),
        "WCKey": field(10, lambda row: row.option("wckey")),
        "WorkDir": field(20, lambda row: row.folder),
    }
    # fmt: on
    for name, _, width in (entry.partition(":") for entry in _UNMEASURED.split()):
        fields[name] = field(int(width))
    return dict(sorted(fields.items(), key=lambda item: item[0].lower()))
