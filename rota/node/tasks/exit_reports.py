"""A shepherd's result as a report, with its cause in words."""

import signal
import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rota.model.cluster.usage import Usage
from rota.model.jobs.job import Cause
from rota.model.messages.host_orders import Start
from rota.model.messages.host_reports import HOST_FAULT, SETUP_FAILED, Ended
from rota.model.units import Moment
from rota.node import processes
from rota.node.confine.cgroups import Group
from rota.node.tasks import limit_alarms

if TYPE_CHECKING:
    from rota.node.shepherd.protocol import Outcome, Result, Status

_RAN_NOTHING = (SETUP_FAILED, HOST_FAULT, "cannot_start")


def ended(order: Start, result: "Result") -> Ended:
    usage = Usage(
        user_cpu=result["user_cpu"],
        system_cpu=result["system_cpu"],
        max_rss=result["max_rss"],
        max_processes=int(result["reason"] not in _RAN_NOTHING),
        read_bytes=result["read_bytes"],
        written_bytes=result["written_bytes"],
        suspended_seconds=result["suspended_seconds"],
    )
    started_at, ended_at = result["started_at"], result["ended_at"]
    cause, fault = _cause(order, result), result["queue_fault"]
    report = Ended(order.attempt, started_at, ended_at, result["exit_code"], usage, cause, fault)
    return (
        replace(report, warning=limit_alarms.warning(order, result))
        if "warned" in result
        else report
    )


def shepherd_lost(order: Start, status: "Status") -> Ended:
    """It was in its task's cgroup, so the kernel may have killed it for the task's memory."""
    cause = Cause("shepherd_lost", "the rota process that watched over it died")
    if (
        (group := status["cgroup"])
        and order.resources.memory
        and Group(*group).oom_kills() > status["oom_kills_before"]
    ):
        cause = limit_alarms.out_of_memory(order)
    return Ended(order.attempt, status["reaped"]["started_at"], _now(status), None, Usage(), cause)


def given_up(order: Start, status: "Status", outcome: "Outcome") -> Ended:
    """Of a task whose shepherd hung before it could spawn a step."""
    result = status["reaped"].copy()
    result["exit_code"], result["signal"], result["reason"], result["detail"] = outcome
    result["ended_at"] = _now(status)
    return ended(order, result)


def without_trace(order: Start) -> Ended:
    """Its shepherd has gone, and so has the record of how far it had come."""
    why = "the rota process that watched over it died, and its status file cannot be read"
    return not_started(order, "shepherd_lost", why)


def not_started(order: Start, code: str, why: str) -> Ended:
    now = time.time()
    return Ended(order.attempt, now, now, None, Usage(), Cause(code, legible(why)))


def legible(text: str) -> str:
    """A name that is not UTF-8 leaves characters in a text that no report can carry."""
    return text.encode(errors="replace").decode()


def _now(status: "Status") -> Moment:
    """By the clock as it was when the task began. After a reboot only samples can tell more."""
    is_this_boot = status["boot"] == processes.boot_id()
    elapsed = time.monotonic() - status["started"] if is_this_boot else 0.0
    return status["reaped"]["started_at"] + elapsed


def _cause(order: Start, result: "Result") -> Cause | None:
    reason = result["reason"]
    if result["out_of_memory"] and reason is None:
        return limit_alarms.out_of_memory(order)
    if reason is not None:
        return Cause(reason, legible(result["detail"]))
    if (number := result["signal"]) is not None:
        return Cause("signal", f"it was killed by signal {number} ({signal.strsignal(number)})")
    return None
