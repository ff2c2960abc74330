"""Warns the tasks that leave their GPUs idle, and stops those that go on doing so.

A warning is for one stretch of idleness of one GPU. Any sample that does not continue the stretch,
because the GPU was used or could not be measured, withdraws the warning. Times are the task's own
run time as its host has observed it, so neither a suspension nor an outage counts.
"""

from rota.model.cluster.usage import IdleGpu
from rota.model.jobs.attempts import Attempt, StopReason
from rota.model.messages.store_changes import IdleWarning
from rota.model.settings.site import IdleGpuSettings
from rota.model.units import first_few, format_duration
from rota.policies.placement.host_index import Host
from rota.state.tables import Tables


def review(tables: Tables, host: Host) -> None:
    """Call this with each new sample of a host."""
    rules = tables.settings.jobs.idle_gpus
    for attempt in host.attempts.values() if host.gpus else ():
        if attempt.pauses or attempt.stop_reason is not StopReason.NONE or attempt.ends:
            continue
        if rules is not None or attempt.idle_warning is not None:
            _update_warning(tables, attempt, host, rules)
        if rules is not None and attempt.warned_gpus and _is_due(tables, attempt, rules):
            tables.attempts.recall(attempt, StopReason.IDLE_GPU)


def _update_warning(
    tables: Tables, attempt: Attempt, host: Host, rules: IdleGpuSettings | None
) -> None:
    before, warned = attempt.warned_gpus, []
    if rules is not None:
        earlier = {gpu.stretch: gpu for gpu in before}
        warned = [gpu for gpu in before if gpu.host != host.info.name]
        for gpu in _idle_on(host, attempt):
            if gpu.stretch in earlier or gpu.seconds >= rules.warn_after:
                warned.append(earlier.get(gpu.stretch, gpu))
    attempt.warned_gpus = tuple(sorted(warned, key=lambda gpu: gpu.stretch))
    message = _message(attempt, rules) if rules and warned else None
    if (attempt.warned_gpus, message) == (before, attempt.idle_warning):
        return

    attempt.idle_warning = message
    tables.outbox.changes.attempts[attempt.id] = attempt
    is_news = not before or len(before) < len(warned) == _gpu_count(attempt)
    if message is not None and is_news:
        warning = IdleWarning(attempt, tables.jobs[attempt.job].spec, message)
        tables.outbox.changes.idle_warnings.append(warning)


def _is_due(tables: Tables, attempt: Attempt, rules: IdleGpuSettings) -> bool:
    """The time to react runs from the warning, even if the GPU had been idle for long by then."""
    if rules.stop_after is None:
        return False
    hosts = (tables.hosts[name] for name in attempt.hosts)
    latest = {gpu.stretch: gpu for host in hosts if host.up for gpu in _idle_on(host, attempt)}
    overdue = sum(
        gpu.stretch in latest
        and latest[gpu.stretch].seconds >= max(gpu.seconds + rules.time_to_react, rules.stop_after)
        for gpu in attempt.warned_gpus
    )
    return overdue >= _enough_to_stop(attempt, rules)


def _message(attempt: Attempt, rules: IdleGpuSettings) -> str:
    warned = attempt.warned_gpus
    names = first_few([f"{gpu.id} on {gpu.host}" for gpu in warned], 4)
    which, them = ("GPU", "it") if len(warned) == 1 else ("GPUs", "them")
    idle = f"it has left {which} {names} idle for {format_duration(rules.warn_after)} or more"
    if rules.stop_after is None or len(warned) < _enough_to_stop(attempt, rules):
        return idle
    when = f"{format_duration(rules.time_to_react)} after this warning"
    return f"{idle}, and is stopped {when} unless it uses {them}"


def _enough_to_stop(attempt: Attempt, rules: IdleGpuSettings) -> int:
    return 1 if rules.stop_when == "any_idle" else _gpu_count(attempt)


def _gpu_count(attempt: Attempt) -> int:
    return sum(len(grant.gpus) for grant in attempt.grants)


def _idle_on(host: Host, attempt: Attempt) -> list[IdleGpu]:
    live = host.live.get(attempt.id)
    return [gpu for gpu in live.idle_gpus if gpu.is_measured] if live else []
