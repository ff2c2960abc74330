"""Usage that fades with a half-life."""

import math

from msgspec import Struct, field

from rota.model.units import Moment, Seconds


def remaining(age: Seconds, half_life: Seconds) -> float:
    """The part of some usage that is left after `age`."""
    return math.exp2(-max(age, 0.0) / half_life)


def decayed(rate: float, start: Moment, end: Moment, now: Moment, half_life: Seconds) -> float:
    """What is left at `now` of usage that grew at `rate` from `start` to `end`.

    This is the integral of rate * 2^(-(now - t) / half_life), so the result does not depend on
    how the period is cut up or on when it is charged.
    """
    mean_life = half_life / math.log(2)
    at_end = -rate * mean_life * math.expm1(-max(end - start, 0.0) / mean_life)
    return at_end * remaining(now - end, half_life)


class Ledger(Struct):
    """Each user's decayed usage from the accounting records up to number `through`."""

    at: Moment = 0.0
    through: int = 0
    usage: dict[str, float] = field(default_factory=dict)

    def advance(self, now: Moment, half_life: Seconds) -> None:
        factor = remaining(now - self.at, half_life)
        self.usage = {user: amount * factor for user, amount in self.usage.items()}
        self.at = now

    def charge(
        self, user: str, rate: float, start: Moment, end: Moment, half_life: Seconds
    ) -> None:
        self.usage[user] = self.usage.get(user, 0.0) + decayed(rate, start, end, self.at, half_life)
