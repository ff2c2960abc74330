"""Works out what a job should have asked for, from what the runs of jobs like it have needed.

The job's own runs decide which options are worth changing. The runs of all jobs like it decide the
values, so that no advice is less than one of them has needed.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import astuple

from rota.model.cluster.usage import LiveUsage
from rota.model.jobs.attempts import Attempt
from rota.model.jobs.job import JobSpec
from rota.model.units import Bytes, Cpus, Seconds, format_duration, format_size
from rota.policies.runtime.efficiency import SHORTEST_JUDGED, Thresholds

_MEMORY_MARGIN, _TIME_MARGIN = 1.2, 1.5
_AFTER_A_LIMIT = 2  # A run that hit a limit needed more, and nobody knows how much.
_UNUSED_GPU = 0.01
# Each pair has a bound, and the step to which an amount below that bound is rounded up.
_Steps = tuple[tuple[float, float], ...]
_MEMORY_STEPS: _Steps = (1 << 30, 64 << 20), (16 << 30, 512 << 20), (math.inf, 1 << 30)
_TIME_STEPS: _Steps = (600, 60), (7200, 300), (86400, 1800), (math.inf, 3600)
_GPU_STEPS: _Steps = (1, 0.25), (math.inf, 1)


class Needs(Struct):
    """Counts some runs, and has the most that any one of them needed on one host."""

    runs: int = 0
    succeeded: int = 0
    memory: float = 0
    memory_that_sufficed: float = 0  # the peak of the runs that succeeded
    memory_that_ran_out: float = 0
    seconds: Seconds = 0
    seconds_that_sufficed: Seconds = 0
    seconds_that_ran_out: Seconds = 0
    cpus: float = 0
    gpus_held: float = 0
    gpus_busy: float = 0  # GPUs that could not be measured count as busy.
    gpu_memory: float = 0
    gpus_that_ran_out: float = 0  # a fraction whose memory was too little

    @classmethod
    def so_far(cls, attempt: Attempt, live: LiveUsage) -> Self:
        """Returns the needs of a run in progress, by the rules of `rota.store.queries.needs`."""
        usage, held, hosts = live.usage, attempt.total, len(attempt.grants)

        def on_one_host(used: float, had: float) -> float:
            return min(used, had / hosts) if hosts > 1 and had else used

        watched, seconds = usage.gpu_watched_seconds, live.run_seconds
        cpus = usage.cpu_seconds / seconds if seconds >= SHORTEST_JUDGED else 0
        busy = held.gpus * (usage.gpu_busy_seconds / watched if watched else 1)
        return cls(
            runs=1,
            memory=on_one_host(usage.max_rss + usage.max_swap, held.memory),
            seconds=seconds,
            cpus=on_one_host(cpus, held.cpus),
            gpus_held=held.gpus / hosts,
            gpus_busy=on_one_host(busy, held.gpus),
            gpu_memory=usage.max_gpu_memory,
        )

    def __add__(self, other: "Needs") -> "Needs":
        peaks = map(max, astuple(self)[2:], astuple(other)[2:])
        return Needs(self.runs + other.runs, self.succeeded + other.succeeded, *peaks)


class LargestRequest(NamedTuple):
    """The most that a job could get on one host."""

    cpus: float = math.inf
    memory: float = math.inf
    seconds: Seconds = math.inf
    gpu_memory: float = math.inf


class Evidence(NamedTuple):
    spec: JobSpec
    own: Needs  # of the job's own runs
    alike: Needs  # of those, and the runs of jobs like it
    is_running: bool
    gpu_size: Callable[[], Bytes]  # that of the smallest GPU that it could get, or 0 if unknown
    largest: Callable[[], LargestRequest]  # Both of these look at every host, so they are lazy.

    @property
    def allows_less(self) -> bool:
        """Runs that failed or were cancelled may have ended before they needed the most."""
        is_long_enough = self.own.seconds >= SHORTEST_JUDGED
        return is_long_enough and (self.alike.succeeded > 0 or self.is_running)


class Advice(NamedTuple):
    options: str | None  # None if it needed more, but already has the most that it can get
    runs: int  # how many it stands on
    flags: list[str]  # for the limits that the job ran into


def advise(evidence: Evidence, thresholds: Thresholds) -> Advice | None:
    spec, own = evidence.spec, evidence.own
    cpus = _cpus(evidence, thresholds)
    memory = _memory(evidence, cpus or spec.request.resources.cpus, thresholds)
    gpus, time = _gpus(evidence, thresholds), _time(evidence, thresholds)
    options = [cpus and f"--cpus {cpus}", memory, gpus]
    if any(options) or own.seconds_that_ran_out or "time" not in spec.limits.defaulted:
        options.append(time)  # A queue's generous default is not worth a note by itself.
    text = " ".join(str(option) for option in options if option)
    flags = _limits_reached(evidence, thresholds)
    return Advice(text or None, evidence.alike.runs, flags) if text or flags else None


def _limits_reached(evidence: Evidence, thresholds: Thresholds) -> list[str]:
    """Flags each limit that is too low for the job, whether or not it could have more."""
    own, cpus = evidence.own, evidence.spec.request.resources.cpus
    unlimited = evidence._replace(largest=LargestRequest)
    ran_out = {
        "memory_over": own.memory_that_ran_out and _memory(unlimited, cpus, thresholds),
        "time_over": own.seconds_that_ran_out and _time(unlimited, thresholds),
        "gpu_over": own.gpus_that_ran_out and _gpus(unlimited, thresholds),
    }
    return [flag for flag, is_met in ran_out.items() if is_met]


def _cpus(evidence: Evidence, thresholds: Thresholds) -> int | None:
    request = evidence.spec.request
    if request.parallel_environment or request.ranks or request.whole_hosts:
        return None  # Its CPUs do not come from --cpus.
    asked, used = request.resources.cpus, evidence.own.cpus
    needed = max(math.ceil(evidence.alike.cpus / Thresholds().above), 1)
    if used > thresholds.above * asked and needed > asked:
        needed = math.floor(min(needed, evidence.largest().cpus))
        return needed if needed > asked else None
    needs_less = evidence.allows_less and used < thresholds.below * asked and needed < asked
    return needed if needs_less else None


def _memory(evidence: Evidence, cpus: Cpus, thresholds: Thresholds) -> str | None:
    """`cpus` is the advised number, on which the memory of a job with --slot-memory depends."""
    spec, own, alike = evidence[:3]
    request = spec.request
    if request.slot_memory and request.is_parallel:  # Its CPUs on each host are not recorded.
        if own.succeeded or not own.memory_that_ran_out:
            return None
        return _more_slot_memory(evidence, _AFTER_A_LIMIT * request.slot_memory, cpus)

    least = _after_limit(alike.memory_that_ran_out, alike.memory_that_sufficed)
    needed = _rounded_up(max(_MEMORY_MARGIN * alike.memory, least), _MEMORY_STEPS)
    asked, would_have = request.memory_with(request.resources.cpus), request.memory_with(cpus)
    was_short = own.memory_that_ran_out or 0 < thresholds.above * asked < own.memory
    needs_more = (was_short or would_have < asked) and needed > would_have
    needs_less = evidence.allows_less and own.memory < thresholds.below * would_have
    if not (needs_more or (needs_less and (spec.limits.soft_memory or 0) < needed < would_have)):
        return None
    if not request.slot_memory or needed <= request.resources.memory:
        if needs_more:
            return _more("--memory", would_have, needed, evidence.largest().memory)
        return f"--memory {_size(needed)}"
    per_slot = (needed - request.resources.memory) / cpus
    if needs_more:
        return _more_slot_memory(evidence, per_slot, cpus)
    return f"--slot-memory {_size(per_slot)}"


def _more_slot_memory(evidence: Evidence, needed: float, cpus: Cpus) -> str | None:
    request = evidence.spec.request
    most = (evidence.largest().memory - request.resources.memory) / (request.most_slots or cpus)
    return _more("--slot-memory", request.slot_memory, needed, most)


def _more(option: str, has: float, needed: float, most: float) -> str | None:
    """Advises a larger size, but no more than `most`."""
    size = _rounded_up(needed, _MEMORY_STEPS)
    if size > most:
        step = 1 << 20 if most < 1 << 30 else 512 << 20  # Such sizes are printed exactly.
        size = most // step * step
    return f"{option} {format_size(size)}" if size > has else None


def _time(evidence: Evidence, thresholds: Thresholds) -> str | None:
    spec, own, alike = evidence[:3]
    if (asked := spec.request.time_limit) is None:
        return None
    warning = spec.limits.signal[1] if spec.limits.signal else 0
    least = _after_limit(alike.seconds_that_ran_out, alike.seconds_that_sufficed)
    needed = _rounded_up(max(_TIME_MARGIN * alike.seconds + warning, least), _TIME_STEPS)
    runs_in_parts = warning and spec.retries and own.succeeded and not spec.retry_time
    if own.seconds_that_ran_out and needed > asked and not runs_in_parts:
        needed = min(needed, evidence.largest().seconds)
        return f"--time {format_duration(needed, exact=True)}" if needed > asked else None
    is_short = evidence.allows_less and not evidence.is_running
    is_short &= own.seconds < thresholds.below * asked
    needs_less = is_short and (spec.limits.soft_time or 0) < needed < asked
    return f"--time {format_duration(needed, exact=True)}" if needs_less else None


def _gpus(evidence: Evidence, thresholds: Thresholds) -> str | None:
    spec, own, alike = evidence[:3]
    asked, held = spec.request.resources, own.gpus_held
    is_idle = evidence.allows_less and own.gpus_busy < thresholds.below * held
    if not (is_idle or own.gpus_that_ran_out):
        return None
    if alike.gpus_busy < _UNUSED_GPU * held and not alike.gpu_memory:
        given = {"--gpus 0": asked.gpus, "--gpu-memory 0": asked.gpu_memory}
        return " ".join(option for option, amount in given.items() if amount)

    memory = _MEMORY_MARGIN * alike.gpu_memory
    if not asked.gpus and own.gpus_that_ran_out:
        more = max(memory, _AFTER_A_LIMIT * asked.gpu_memory)
        return _more("--gpu-memory", asked.gpu_memory, more, evidence.largest().gpu_memory)
    if not asked.gpus:
        is_less = memory < thresholds.below * asked.gpu_memory
        return f"--gpu-memory {_size(memory)}" if is_less else None
    # Where the size of the GPUs is unknown, what the job keeps on them may fill all that it holds.
    filled = memory / size if (size := evidence.gpu_size()) else held if memory else 0
    doubled = min(_AFTER_A_LIMIT * alike.gpus_that_ran_out, 1)
    needed = _rounded_up(max(alike.gpus_busy, filled, doubled), _GPU_STEPS)
    if own.gpus_that_ran_out:
        return f"--gpus {min(needed, 1):g}" if needed > asked.gpus else None
    if not size or asked.gpu_memory:  # With a fraction, --gpu-memory would mean something else.
        needed = math.ceil(needed)
    return f"--gpus {needed:g}" if needed < asked.gpus else None


def _after_limit(ran_out: float, sufficed: float) -> float:
    """A later success beyond a limit shows what was needed. Until then, it has to be guessed."""
    return _AFTER_A_LIMIT * ran_out if ran_out >= sufficed else 0


def _size(size: float) -> str:
    return format_size(_rounded_up(size, _MEMORY_STEPS))


def _rounded_up(amount: float, steps: _Steps) -> float:
    step = next(step for below, step in steps if amount < below)
    return max(math.ceil(amount / step), 1) * step
