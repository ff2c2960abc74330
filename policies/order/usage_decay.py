"""Adds up each account's usage for fair share, and decays it with a half-life."""

import math
from operator import mul
from typing import NamedTuple

from msgspec import Struct, field

from rota.model.clock_changes import Clock
from rota.model.settings.ordering import UsageWeights
from rota.model.units import Bytes, Cpus, Moment, Seconds
from rota.model.users import Account

_GIB = 1 << 30
_CLOCK_TOLERANCE: Seconds = 3600.0


def remaining(age: Seconds, half_life: Seconds) -> float:
    """Returns the fraction of some usage that is left after `age`."""
    return math.exp2(-max(age, 0.0) / half_life)


def decayed(rate: float, start: Moment, end: Moment, now: Moment, half_life: Seconds) -> float:
    """Returns what is left at `now` of usage that grew at `rate` from `start` to `end`.

    This is the integral of rate * 2^(-(now - t) / half_life), so the result does not depend on how
    the period is cut up or on when it is charged.
    """
    mean_life = half_life / math.log(2)
    at_end = -rate * mean_life * math.expm1(-max(end - start, 0.0) / mean_life)
    return at_end * remaining(now - end, half_life)


class AttemptUsage(NamedTuple):
    """What one attempt held from start to end, and what it used, spread evenly over that time."""

    user: str
    project: str
    start: Moment
    end: Moment
    slots: Cpus
    gpus: float
    cpu_seconds: Seconds = 0.0
    rss_seconds: float = 0.0
    io: Bytes = 0

    def ending_between(self, earliest: Moment, latest: Moment) -> "AttemptUsage":
        """Moves the end to `latest` if it is so far off that the host's clock must be wrong."""
        if earliest - _CLOCK_TOLERANCE <= self.end <= latest + _CLOCK_TOLERANCE:
            return self
        return self._replace(start=latest - (self.end - self.start), end=latest)


class Ledger(Struct):
    """Each account's decayed usage from the accounting records up to number `through`.

    The kinds of usage are stored separately, in the order of `UsageWeights`, so that the weights
    can be changed later.
    """

    at: Moment = 0.0
    through: int = 0
    usage: dict[Account, list[float]] = field(default_factory=dict)
    resets: dict[Account, Moment] = field(default_factory=dict)
    clock: Clock = Clock()  # the clock that `at` was read from

    def follow_clock(self, clock: Clock) -> Seconds:
        """Returns by how much the clock was set, and shifts `at` so that no usage decays by it."""
        jump = clock.jump_since(self.clock)
        if jump or clock.boot != self.clock.boot:
            self.at, self.clock = self.at + jump, clock
        return jump

    def advance(self, now: Moment, half_life: Seconds) -> None:
        factor = remaining(now - self.at, half_life)
        self.usage = {key: [factor * each for each in kinds] for key, kinds in self.usage.items()}
        self.at = now

    def reset(self, account: Account, at: Moment) -> None:
        """Forgets the usage before `at`. Call it before charging anything that ended later."""
        if self.resets.get(account) != at:
            self.resets[account] = at
            self.usage.pop(account, None)

    def charge(self, attempt: AttemptUsage, half_life: Seconds) -> None:
        account, length = (attempt.user, attempt.project), attempt.end - attempt.start
        reset = self.resets.get(account, math.inf)  # A future reset predates a change of the clock.
        start = max(attempt.start, reset) if reset <= self.at else attempt.start
        if length <= 0 or start >= attempt.end:
            return
        seconds = decayed(1.0, start, attempt.end, self.at, half_life)
        used = (attempt.cpu_seconds, attempt.rss_seconds / _GIB, attempt.io / _GIB)
        rates = (attempt.slots, attempt.gpus, *(amount / length for amount in used))
        before = self.usage.get(account, [0.0] * len(rates))
        self.usage[account] = [u + rate * seconds for u, rate in zip(before, rates, strict=True)]

    def weighted(self, weights: UsageWeights) -> dict[Account, float]:
        factors = (weights.slots, weights.gpus, weights.cpu, weights.memory, weights.io)
        return {account: sum(map(mul, factors, kinds)) for account, kinds in self.usage.items()}


def expected_rate(cpus: Cpus, gpus: float, memory: Bytes, weights: UsageWeights) -> float:
    """Returns how fast a task's usage grows if it uses all that it holds."""
    per_cpu = weights.slots + weights.cpu
    return cpus * per_cpu + gpus * weights.gpus + memory / _GIB * weights.memory
