"""A shepherd's result as a report, with its cause in words."""

import signal
import time
from typing import TYPE_CHECKING

from rota.model.jobs import Cause
from rota.model.limits import memory_ceiling
from rota.model.orders import Start
from rota.model.reports import SETUP_FAILED, Ended
from rota.model.usage import Usage
from rota.node import limits
from rota.node.cgroups import Group

if TYPE_CHECKING:
    from rota.node.notes import Result, Status


def ended(order: Start, result: "Result") -> Ended:
    usage = Usage(
        user_cpu=result["user_cpu"],
        system_cpu=result["system_cpu"],
        max_rss=result["max_rss"],
        max_processes=int(result["reason"] not in (SETUP_FAILED, "cannot_start")),
        read_bytes=result["read_bytes"],
        written_bytes=result["written_bytes"],
        suspended_seconds=result["suspended_seconds"],
    )
    started_at, ended_at = result["started_at"], result["ended_at"]
    cause, fault = _cause(order, result), result["queue_fault"]
    return Ended(order.attempt, started_at, ended_at, result["exit_code"], usage, cause, fault)


def shepherd_lost(order: Start, status: "Status") -> Ended:
    """It was in its task's cgroup, so the kernel may have killed it for the task's memory."""
    cause = Cause("shepherd_lost", "the rota process that watched over it died")
    if (
        (group := status["cgroup"])
        and order.resources.memory
        and Group(*group).oom_kills() > status["oom_kills_before"]
    ):
        cause = _out_of_memory(order)
    started_at = status["reaped"]["started_at"]
    return Ended(order.attempt, started_at, max(time.time(), started_at), None, Usage(), cause)


def not_started(order: Start, why: str) -> Ended:
    now = time.time()
    return Ended(order.attempt, now, now, None, Usage(), Cause(SETUP_FAILED, why))


def _cause(order: Start, result: "Result") -> Cause | None:
    reason = result["reason"]
    if result["out_of_memory"] and reason is None:
        return _out_of_memory(order)
    if reason is not None:
        return Cause(reason, result["detail"])
    if (number := result["signal"]) is not None:
        return Cause("signal", f"it was killed by signal {number} ({signal.strsignal(number)})")
    return None


def _out_of_memory(order: Start) -> Cause:
    return limits.out_of_memory(order, memory_ceiling(order.resources.memory))
