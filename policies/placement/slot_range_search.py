"""Finds the most slots of a range that fit, by the search method that has lately been cheapest."""

from collections.abc import Callable
from typing import TypeVar

Found = TypeVar("Found")

UPWARD, DOWNWARD, BISECTION = METHODS = ("upward", "downward", "bisection")
_OLD_WEIGHT = 0.66


class SlotSearch:
    def __init__(self, method: str) -> None:
        self._method = method
        self._probes = dict.fromkeys((BISECTION, UPWARD, DOWNWARD), 0.0)  # moving averages

    @property
    def method(self) -> str:
        if self._method in METHODS:
            return self._method
        return min(self._probes, key=self._probes.__getitem__)

    def largest(self, counts: range, attempt: Callable[[int], Found | None]) -> Found | None:
        found, position = last_success(self.method, len(counts), lambda at: attempt(counts[at]))

        # The answer also shows how many probes each method would have needed.
        costs = {
            UPWARD: min(position + 2, len(counts)),
            DOWNWARD: min(len(counts) - position, len(counts)),
            BISECTION: len(counts).bit_length(),
        }
        for method, cost in costs.items():
            self._probes[method] = _OLD_WEIGHT * self._probes[method] + (1 - _OLD_WEIGHT) * cost
        return found


def last_success(
    method: str, size: int, attempt: Callable[[int], Found | None]
) -> tuple[Found | None, int]:
    """Returns the result and position of the last attempt that works, or (None, -1)."""
    best, works, fails = None, -1, size
    while fails - works > 1:
        at = {UPWARD: works + 1, DOWNWARD: fails - 1}.get(method, (works + fails) // 2)
        if (found := attempt(at)) is None:
            fails = at
        else:
            best, works = found, at
    return best, works
