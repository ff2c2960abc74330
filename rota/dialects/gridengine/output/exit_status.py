"""Translates the way that an attempt ended to Grid Engine's `failed` and `exit_status` codes."""

from rota.dialects.gridengine import Fields

FAILURES = {
    1: "assumedly before job",
    8: "in prolog",
    19: "before writing exit_status",
    25: "rescheduling",
    26: "opening input/output file",
    27: "searching requested shell",
    28: "changing into working directory",
    30: "application error returned",
    37: "qmaster enforced h_rt, h_cpu, or h_vmem limit",
    100: "assumedly after job",
}
_KILLED = 137  # Scripts look for this status, so it is used whichever signal ended the task.
_BY_REASON = {
    "cancelled": (100, _KILLED),
    "reservation_ended": (100, _KILLED),
    "requeued": (25, _KILLED),
    "preempted": (25, _KILLED),
    "asked_again": (25, 99),
    "asked_error": (30, 100),
    "prolog_failed": (8, 1),
    "transfer_failed": (26, 1),
    "missed_deferral": (1, 1),
    "host_lost": (19, _KILLED),
    "host_fault": (1, 1),
    "restored": (19, _KILLED),
    "shepherd_lost": (19, _KILLED),
}


def failed_and_exit_status(record: Fields) -> tuple[int, int]:
    """A task that never ran gets a status other than 0, since some clients read only the status."""
    reason, code = record["reason"] or "", record["exit_code"]
    if reason in _BY_REASON:
        return _BY_REASON[reason]
    if reason == "setup_failed":
        if "enter the folder" in record["message"]:
            return 28, 1
        return (26 if "open the" in record["message"] else 1), 1
    if reason in ("", "exit_code", "java_exception", "process_limit"):
        return 0, 1 if code is None else code
    if reason.endswith("_limit") and not reason.startswith("soft"):
        return 37, _KILLED
    if reason in ("cannot_start", "jvm_failed"):
        return 27, code
    return 100, code or 1
