"""Turns a task's limits into alarms for its shepherd, each with the cause to record if it fires."""

import signal
from collections.abc import Iterator

from rota.model.cluster.usage import LiveUsage
from rota.model.jobs.job import Cause
from rota.model.jobs.limits import memory_ceiling
from rota.model.messages.host_orders import Start
from rota.model.units import format_duration, format_size
from rota.node.shepherd.message_types import Alarm, Result


def time_alarms(order: Start) -> list[Alarm]:
    """The shepherd enforces these itself, so they hold even without a keeper."""
    alarms: list[Alarm] = []
    if (soft := order.limits.soft_time) is not None:
        alarms.append((soft, int(signal.SIGUSR1), *_reached(order, "soft_time", _exact(soft))))
    if (limit := order.time_limit) is not None:
        code, message = _reached(order, "time", _exact(limit))
        if order.limits.signal is not None:
            number, before = order.limits.signal
            name = signal.Signals(number).name
            uncaught = f"it did not catch {name}, sent {_exact(before)} before {message}"
            alarms.append((max(limit - before, 0), number, code, uncaught))
        if not order.rank:  # Only the first host of a parallel task enforces the limit.
            alarms.append((limit, None, code, message))
    return sorted(alarms, key=lambda alarm: alarm[0])


def crossed(order: Start, live: LiveUsage) -> Iterator[Alarm]:
    """Yields the limits on CPU time and memory that a task has exceeded, the soft ones first."""
    limits, cpu, memory = order.limits, live.usage.cpu_seconds, live.current.memory
    for option, limit, used in (
        ("soft_cpu_time", limits.soft_cpu_time, cpu),
        ("soft_memory", limits.soft_memory, memory),
        ("cpu_time", limits.cpu_time, cpu),
        ("memory", order.resources.memory, memory),
    ):
        if limit and used > limit:
            is_memory = option.endswith("memory")
            shown = format_size(limit) if is_memory else _exact(limit)
            reached = format_size(used) if is_memory else format_duration(used)
            number = int(signal.SIGXCPU) if option.startswith("soft") else None
            yield 0.0, number, *_reached(order, option, shown, reached)


def out_of_memory(order: Start) -> Cause:
    """Returns the cause for a task that the kernel has killed in its cgroup."""
    memory = order.resources.memory
    reached = f"{format_size(memory_ceiling(memory))} (with any files on tmpfs)"
    return Cause(*_reached(order, "memory", format_size(memory), reached))


def lease_expired_message(order: Start) -> str:
    silence = f"its host had no word from the scheduler for {_exact(order.lease or 0)}"
    return f"{silence}, so it was ended before it could be started elsewhere"


def latest_warning(order: Start, result: Result) -> str | None:
    """Describes the latest warning signal that a task was sent."""
    if "warned" not in result:
        return None
    reason, number = result["warned"]
    if reason == "time_limit" and order.limits.signal is not None:
        when = f"{_exact(order.limits.signal[1])} before its time limit"
    else:
        when = f"at its {reason.replace('_', ' ').replace('cpu', 'CPU')}"
    return f"it was warned with {signal.Signals(number).name} {when}"


def _reached(order: Start, option: str, limit: str, used: str | None = None) -> tuple[str, str]:
    kind = option.replace("_", " ").replace("cpu", "CPU")
    what = "reached" if used is None else f"used {used}, over"
    whose = ", the default of its queue" if option in order.limits.defaulted else ""
    advice = f"ask for more with --{option.replace('_', '-')}"
    return f"{option}_limit", f"it {what} its {kind} limit of {limit}{whose}; {advice}"


def _exact(seconds: float) -> str:
    return format_duration(seconds, exact=True)
