"""Builds the report of a task's end for the scheduler, with its cause in plain words."""

import signal
import time

from rota.model.cluster.usage import Usage
from rota.model.jobs.job import Cause
from rota.model.jobs.limits import memory_ceiling
from rota.model.messages.host_orders import Start
from rota.model.messages.host_reports import HOST_FAULT, HOST_LOST, SETUP_FAILED, Ended
from rota.model.units import Bytes, Moment
from rota.node import processes
from rota.node.confine.cgroups import Cgroup
from rota.node.shepherd.message_types import Outcome, Result, Status
from rota.node.tasks import limit_alarms

_RAN_NOTHING = (SETUP_FAILED, HOST_FAULT, "cannot_start")


def ended(order: Start, result: Result) -> Ended:
    usage = Usage(
        user_cpu=result["user_cpu"],
        system_cpu=result["system_cpu"],
        max_rss=max(result["max_rss"], _ceiling(order) if result["out_of_memory"] else 0),
        max_processes=int(result["reason"] not in _RAN_NOTHING),
        read_bytes=result["read_bytes"],
        written_bytes=result["written_bytes"],
        suspended_seconds=result["suspended_seconds"],
    )
    times = result["started_at"], result["ended_at"]
    cause, fault = _cause(order, result), result["queue_fault"]
    warning = limit_alarms.latest_warning(order, result)
    return Ended(order.attempt, *times, result["exit_code"], usage, cause, fault, warning=warning)


def _ceiling(order: Start) -> Bytes:
    """A task that the kernel has killed used this much, even if no sample saw it."""
    return memory_ceiling(order.resources.memory)


def shepherd_lost(order: Start, status: Status, host: str) -> Ended:
    """If the shepherd was in its task's cgroup, the kernel may have killed it for the memory."""
    group, has_limit = status["cgroup"], order.resources.memory
    if status["boot"] != processes.boot_id():
        cause = Cause(HOST_LOST, f"host {host} was rebooted while it ran")
    elif group and has_limit and Cgroup(*group).oom_kills() > status["oom_kills_before"]:
        cause = limit_alarms.out_of_memory(order)
    else:
        cause = Cause("shepherd_lost", "the rota process that watched over it died")
    return Ended(order.attempt, status["reaped"]["started_at"], _now(status), None, Usage(), cause)


def shepherd_hung(order: Start, status: Status, outcome: Outcome) -> Ended:
    """Reports a task whose shepherd hung before it could spawn a step."""
    result = status["reaped"].copy()
    result["exit_code"], result["signal"], result["reason"], result["detail"] = outcome
    result["ended_at"] = _now(status)
    return ended(order, result)


def not_started(order: Start, code: str, why: str) -> Ended:
    now = time.time()
    return Ended(order.attempt, now, now, None, Usage(), Cause(code, valid_utf8(why)))


def valid_utf8(text: str) -> str:
    """Replaces the surrogates from a file name that is not UTF-8, which no report can encode."""
    return text.encode(errors="replace").decode()


def _now(status: Status) -> Moment:
    """Ignores clock changes since the task began. After a reboot, it returns the task's start."""
    is_this_boot = status["boot"] == processes.boot_id()
    elapsed = time.monotonic() - status["started"] if is_this_boot else 0.0
    return status["reaped"]["started_at"] + elapsed


def _cause(order: Start, result: Result) -> Cause | None:
    reason = result["reason"]
    if result["out_of_memory"] and reason is None:
        return limit_alarms.out_of_memory(order)
    if reason is not None:
        return Cause(reason, valid_utf8(result["detail"]))
    if (number := result["signal"]) is not None:
        return Cause("signal", f"it was killed by signal {number} ({signal.strsignal(number)})")
    return None
