"""CPU weights for a host's tasks, so that their use follows their tickets.

The kernel divides a busy CPU in proportion to weights, so a task's weight is its tickets, times a
correction for what it has had too much or too little of. Grid Engine's formula has no such
proportional term, and settles far from the tickets' ratio.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from rota.model.units import Seconds

WORST_NICE = 19
_WEIGHT_PER_NICE = 1.25  # the kernel's ratio between neighbouring nice values
_CATCH_UP: Seconds = 10.0  # a task that is owed this long of its share gets twice the weight
_MOST_DOUBLINGS = 2.0
_MEMORY: Seconds = 120.0  # the half-life of what is owed
_FEWEST_TICKETS = 1e-3  # as a part of the most that any task has


class Claim(NamedTuple):
    tickets: float
    used: Seconds  # CPU time since the last round
    hungry: bool  # it has a thread that is ready to run


class Balance:
    def __init__(self) -> None:
        self._owed: dict[int, Seconds] = {}

    def weights(
        self, claims: Mapping[int, Claim], elapsed: Seconds, *, correct: bool = True
    ) -> dict[int, float]:
        """The largest weight is 1. A task that has no use for the CPU is owed nothing for it."""
        most = max(claim.tickets for claim in claims.values()) or 1.0
        tickets = {key: max(each.tickets / most, _FEWEST_TICKETS) for key, each in claims.items()}
        rivals = [key for key, claim in claims.items() if claim.hungry]
        used, all_tickets = sum(claims[k].used for k in rivals), sum(tickets[k] for k in rivals)

        fading = math.exp2(-elapsed / _MEMORY)
        self._owed = {key: self._owed.get(key, 0.0) * fading for key in claims}
        weights = dict(tickets)
        for key in rivals if correct and used > 0 and elapsed > 0 else ():
            share = used * tickets[key] / all_tickets
            doubling = share / elapsed * _CATCH_UP
            bound = _MOST_DOUBLINGS * doubling
            self._owed[key] = min(max(self._owed[key] + share - claims[key].used, -bound), bound)
            weights[key] *= math.exp2(self._owed[key] / doubling)

        heaviest = max(weights.values())
        return {key: weight / heaviest for key, weight in weights.items()}


def nice_for(weight: float) -> int:
    """The nice value that has this part of the weight of nice 0."""
    return min(round(-math.log(weight, _WEIGHT_PER_NICE)), WORST_NICE)
