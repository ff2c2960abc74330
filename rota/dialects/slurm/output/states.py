"""Translates rota's states and reasons into Slurm's."""

from collections.abc import Iterable

from rota.dialects.slurm.errors import CommandError

SHORT_NAMES = {
    "PENDING": "PD", "RUNNING": "R", "SUSPENDED": "S", "COMPLETED": "CD", "CANCELLED": "CA",
    "FAILED": "F", "TIMEOUT": "TO", "NODE_FAIL": "NF", "PREEMPTED": "PR", "BOOT_FAIL": "BF",
    "DEADLINE": "DL", "OUT_OF_MEMORY": "OOM", "COMPLETING": "CG", "CONFIGURING": "CF",
    "RESIZING": "RS", "RESV_DEL_HOLD": "RD", "REQUEUED": "RQ", "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH", "REVOKED": "RV", "SIGNALING": "SI", "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO", "STOPPED": "ST",
}  # fmt: skip
UNFINISHED = frozenset({"PENDING", "RUNNING", "SUSPENDED", "COMPLETING"})

_STATES = {
    "running": "RUNNING", "suspended": "SUSPENDED", "succeeded": "COMPLETED", "failed": "FAILED",
    "cancelled": "CANCELLED",
}  # fmt: skip
# An attempt that has ended for one of these reasons has a state of its own.
_ENDS = {
    "time_limit": "TIMEOUT", "cpu_time_limit": "TIMEOUT", "reservation_ended": "TIMEOUT",
    "memory_limit": "OUT_OF_MEMORY", "gpu_memory_limit": "OUT_OF_MEMORY",
    "host_lost": "NODE_FAIL", "lease_expired": "NODE_FAIL", "host_fault": "NODE_FAIL",
    "requeued": "REQUEUED", "asked_again": "REQUEUED", "preempted": "PREEMPTED",
}  # fmt: skip
_END_REASONS = {
    "exit_code": "NonZeroExitCode", "signal": "NonZeroExitCode", "time_limit": "TimeLimit",
    "cpu_time_limit": "TimeLimit", "memory_limit": "OutOfMemory", "host_lost": "NodeDown",
    "dependency_failed": "DependencyNeverSatisfied", "setup_failed": "JobLaunchFailure",
    "cannot_start": "JobLaunchFailure",
}  # fmt: skip
# For each of Slurm's reasons to wait, this has rota's. Any other is a lack of resources.
_WAITS = {
    "None": "in_line",
    "JobHeldUser": "held",
    "BeginTime": "start_time",
    "Dependency": "dependency",
    "JobArrayTaskLimit": "max_running",
    "Priority": "reserved behind_earlier behind_starving headroom",
    "Reservation": "advance_reservation",
    "AssocMaxJobsLimit": "user_cap",
    "QOSResourceLimit": "quota",
    "AssocGrpResourceLimit": "guarantee project_limit",
    "AssocGrpTRESMinutes": "budget",
    "PartitionDown": "disabled suspended error calendar calendar_closed calendar_suspended",
    "PartitionConfig": "access queue_limit no_queue too_large environment",
    "ReqNodeNotAvail": "unknown drained failing leaving cleaning no_hosts stopping",
}
_WAIT_REASONS = {code: reason for reason, codes in _WAITS.items() for code in codes.split()}


def state_of(state: str, reason: str | None, *, has_started: bool) -> str:
    if not has_started:
        return _STATES.get(state, "PENDING")
    if state in ("running", "suspended", "succeeded"):
        return _STATES[state]
    return _ENDS.get(reason or "") or _STATES.get(state, "FAILED")


def reason_of(state: str, reason: str | None) -> str:
    if state == "error":
        return "launch failed requeued held"
    if state in _STATES:
        return _END_REASONS.get(reason or "", "None")
    return _WAIT_REASONS.get(reason or "", "Resources")


def parse_states(words: Iterable[str]) -> set[str]:
    """Takes long or short names in any letter case, or `all`."""
    names = {short: name for name, short in SHORT_NAMES.items()}
    found: set[str] = set()
    for word in words:
        name = names.get(word.upper(), word.upper())
        if name not in SHORT_NAMES and name != "ALL":
            valid = f"Valid job states include: {','.join(SHORT_NAMES)}"
            raise CommandError(f"Invalid job state specified: {word}\n{valid}")
        found.update(SHORT_NAMES if name == "ALL" else [name])
    return found
