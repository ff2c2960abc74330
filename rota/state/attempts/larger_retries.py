"""Gives more memory or time to the retry of a task that ran out, as far as the cluster allows."""

import math
import signal
from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable
from functools import partial

from msgspec.structs import replace

from rota.model.errors import Refused
from rota.model.jobs import growth as signs
from rota.model.jobs.attempts import Attempt
from rota.model.jobs.growth import Growth
from rota.model.jobs.job import Cause, Job, JobSpec
from rota.model.messages.host_reports import Ended
from rota.model.units import Bytes, Moment, Seconds
from rota.policies.backfill.timeline import IDLE
from rota.policies.order.job_categories import Category
from rota.state.hosts.host_table import HostTable
from rota.state.hosts.launchable_hosts import LaunchableHosts
from rota.state.jobs.job_table import JobTable

_MEMORY_STEP: Bytes = 1 << 20
_PART_OF_RESERVATION = 0.9  # of the time that it has left, so that the retry may wait a little
_MOST_KEPT = 10_000
_KILLED = 128 + signal.SIGKILL


def check_options(spec: JobSpec) -> None:
    """Refuses a factor that could never have an effect."""
    request = spec.request
    for option, factor, amount in (
        ("memory", spec.retry_memory, request.resources.memory or request.slot_memory),
        ("time", spec.retry_time, request.time_limit),
    ):
        if factor and not (spec.retries and amount):
            needed = f"a --{option} to multiply" if spec.retries else "--retries"
            raise Refused(f"--retry-{option} needs {needed}; --retry-{option} 0 turns it off")


class LargerRetries:
    def __init__(
        self, jobs: JobTable, hosts: HostTable, launchable: Callable[[], LaunchableHosts]
    ) -> None:
        self._jobs, self._hosts, self._launchable = jobs, hosts, launchable
        self._fitted_to = self._cluster
        self._caps: dict[Hashable, Growth] = {}  # A search tries every host several times.

    @property
    def _cluster(self) -> Hashable:
        """This changes whenever the settings or the sizes of the hosts do."""
        return self._hosts.categories, self._hosts.index.size_version, self._launchable()

    def grow(
        self, attempt: Attempt, report: Ended, cause: Cause, now: Moment
    ) -> tuple[Cause, bool]:
        """Call this for a failed attempt whose task has a retry left.

        Returns the cause to record, which says what the retry gets, and whether to retry at all.
        With no more memory, a retry would only fail again. With no more time, it may still
        continue from a checkpoint.
        """
        job, had = self._jobs[attempt.job], attempt.request
        spec, growth = job.spec, job.progress.growth_of(attempt.index) or Growth()
        sizes = had.resources.memory, had.slot_memory
        if is_memory := bool(
            spec.retry_memory and any(sizes) and _ran_out_of_memory(attempt, report)
        ):
            memory, slot_memory = (_in_steps(size * spec.retry_memory) for size in sizes)
            wanted = Growth(memory, slot_memory, growth.time_limit)
        elif spec.retry_time and had.time_limit and _ran_out_of_time(report):
            wanted = replace(growth.without_time(), time_limit=had.time_limit * spec.retry_time)
        else:
            return cause, True

        self.review(now)
        wanted = _beyond(spec, wanted)  # `rota alter` may have asked for more while it ran.
        granted = self._capped(spec, wanted, now, memory_first=not is_memory)
        gets = spec.with_growth(granted).request
        if is_memory:
            is_more = gets.resources.memory > sizes[0] or gets.slot_memory > sizes[1]
        else:
            is_more = (gets.time_limit or math.inf) > (had.time_limit or 0)
        if is_more:
            self._jobs.set_growth(job, attempt.index, granted)
            outlook = f"it is retried with {granted or 'the request that the job has now'}"
        elif is_memory:
            outlook = f"it is not retried, since it cannot have more: {granted.capped_by}"
        else:
            outlook = f"it is retried with the same, since it cannot have more: {granted.capped_by}"
        message = f"{cause.message.partition('; ask for')[0]}; {outlook}"
        return Cause(cause.code, message), is_more or not is_memory

    def note_alter(self, job: Job, fields: Collection[str], now: Moment) -> None:
        """A new memory or time applies to all tasks. What else has grown must still fit."""
        if not {"request.resources.memory", "request.slot_memory"}.isdisjoint(fields):
            self._jobs.change_growths(job, Growth.without_memory)
        if "request.time_limit" in fields:
            self._jobs.change_growths(job, Growth.without_time)
        self._jobs.change_growths(job, partial(self._refitted, job.spec, now))

    def review(self, now: Moment) -> None:
        """Shrinks the grown requests that no longer fit, after the hosts or limits have changed."""
        if self._fitted_to != self._cluster:
            self._fitted_to = self._cluster
            self._caps.clear()
            for job in self._jobs.with_growth():
                self._jobs.change_growths(job, partial(self._refitted, job.spec, now))

    def _refitted(self, spec: JobSpec, now: Moment, growth: Growth) -> Growth:
        return self._capped(spec, _beyond(spec, growth), now, memory_first=True)

    def _capped(self, spec: JobSpec, wanted: Growth, now: Moment, *, memory_first: bool) -> Growth:
        """Returns the most of `wanted` that can be had. One of memory and time is served first."""
        category = self._hosts.categories.of(spec)
        key = category, wanted, memory_first, category.request.reservation and now
        if key not in self._caps:
            if len(self._caps) >= _MOST_KEPT:
                self._caps.clear()
            self._caps[key] = self._search(spec, wanted, now, memory_first=memory_first)
        return self._caps[key]

    def _search(self, spec: JobSpec, wanted: Growth, now: Moment, *, memory_first: bool) -> Growth:
        # If even the job's own request fits nowhere, its hosts have gone and the growth is not why.
        if self._obstacle(spec, wanted, now) is None or self._obstacle(spec, Growth(), now):
            return wanted
        granted, reason = Growth(), None
        kinds = (_memory_series, _time_series)
        for series in kinds if memory_first else reversed(kinds):
            count, step = series(spec, wanted, granted)
            fitting = self._steps_that_fit(spec, count, step, now)
            granted = step(fitting) if fitting else granted
            reason = self._obstacle(spec, step(fitting + 1), now) if fitting < count else reason
        return replace(granted, capped_by=reason)

    def _steps_that_fit(
        self, spec: JobSpec, count: int, step: Callable[[int], Growth], now: Moment
    ) -> int:
        def is_too_large(number: int) -> bool:
            return self._obstacle(spec, step(number), now) is not None

        return bisect_left(range(1, count + 1), True, key=is_too_large)

    def _obstacle(self, spec: JobSpec, growth: Growth, now: Moment) -> str | None:
        """Returns why a task with this growth could never start."""
        category = self._hosts.categories.of(spec.with_growth(growth))
        if (cause := self._launchable().never_fits(category)) is not None:
            return "no host has more" if cause.code == "too_large" else cause.message
        if not growth.time_limit:
            return None
        if (reserved := category.alternatives[0].reserved) is not None:
            left: Seconds = reserved.reservation.end - now
            is_too_long = growth.time_limit > _PART_OF_RESERVATION * left
            return "its advance reservation ends too soon" if is_too_long else None
        if not self._calendar_opens(category, now):
            return "its queue's calendar is never open for longer"
        return None

    def _calendar_opens(self, category: Category, now: Moment) -> bool:
        placer = self._hosts.placer
        usable = (placer.usable(each, IDLE, None, names=()) for each in category.alternatives)
        calendars = {match.calendar for instances in usable for match, _ in instances}
        starts = (not each or each.earliest_start(now, category.length) for each in calendars)
        return not calendars or any(starts)


_Series = tuple[int, Callable[[int], Growth]]  # a number of steps, and the growth after each


def _memory_series(spec: JobSpec, wanted: Growth, granted: Growth) -> _Series:
    """Goes from the job's own memory up to the wanted one."""
    memory, slot_memory = spec.request.resources.memory, spec.request.slot_memory
    most = max(wanted.memory - memory, wanted.slot_memory - slot_memory, 0)
    count = math.ceil(most / _MEMORY_STEP)

    def step(number: int) -> Growth:
        def between(least: Bytes, most: Bytes) -> Bytes:
            return most and least + (most - least) * number // count

        sizes = between(memory, wanted.memory), between(slot_memory, wanted.slot_memory)
        return Growth(*sizes, granted.time_limit)

    return count, step


def _time_series(spec: JobSpec, wanted: Growth, granted: Growth) -> _Series:
    """Goes from the job's own time limit up to the wanted one, in whole seconds."""
    least = math.floor(spec.request.time_limit or 0)

    def step(number: int) -> Growth:
        return replace(granted, time_limit=min(least + number, wanted.time_limit))

    return max(math.ceil(wanted.time_limit - least), 0), step


def _beyond(spec: JobSpec, growth: Growth) -> Growth:
    """Keeps only what is more than the job itself asks for. Having no limit is the most."""
    request = spec.request
    own = request.resources.memory, request.slot_memory, request.time_limit or 0
    grown = growth.memory, growth.slot_memory, growth.time_limit
    memory, slot_memory, time = (b if 0 < a < b else 0 for a, b in zip(own, grown, strict=True))
    return Growth(int(memory), int(slot_memory), time, growth.capped_by)


def _in_steps(size: float) -> Bytes:
    return math.ceil(size / _MEMORY_STEP) * _MEMORY_STEP


def _ran_out_of_memory(attempt: Attempt, report: Ended) -> bool:
    """Any host of a parallel task counts, since the command may fail before it is stopped."""
    ends = attempt.ends or {attempt.host: report}
    for grant in attempt.grants:
        end = ends[grant.host]
        if end.cause is not None and end.cause.code in signs.MEMORY_REASONS:
            return True
        # Without a cgroup, the kernel can kill a task that is over its limit before a sample does.
        if end.exit_code == _KILLED and 0 < grant.resources.memory < end.usage.max_rss:
            return True
    return (report.warning or "").endswith(signs.MEMORY_WARNING)


def _ran_out_of_time(report: Ended) -> bool:
    has_reason = report.cause is not None and report.cause.code in signs.TIME_REASONS
    return has_reason or (report.warning or "").endswith(signs.TIME_WARNINGS)
