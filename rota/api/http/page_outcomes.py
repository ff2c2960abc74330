"""Keeps the outcome of each action for the page to which the browser is sent afterwards.

The address of that page has only a key, so nobody can make a link that shows words of their own.
"""

import time
from collections import defaultdict
from typing import NamedTuple

from rota.api.http.page_actions import Outcome
from rota.model.units import Moment

_MOST_FOR_A_USER = 50
_MOST_NOTES = 10
_LONGEST_NOTE = 1000


class ShownOutcome(NamedTuple):
    at: Moment
    done: str | None
    notes: list[str]
    notes_left_out: int


class RecentOutcomes:
    def __init__(self) -> None:
        self._by_user: dict[str, dict[str, ShownOutcome]] = defaultdict(dict)  # oldest first

    def add(self, user: str, key: str, outcome: Outcome) -> None:
        """A form that has acted and is sent again keeps its first outcome, with its time."""
        kept = self._by_user[user]
        if key in kept and kept[key].done:
            return
        notes = [note[:_LONGEST_NOTE] for note in outcome.notes[:_MOST_NOTES]]
        kept[key] = ShownOutcome(time.time(), outcome.done, notes, len(outcome.notes) - len(notes))
        if len(kept) > _MOST_FOR_A_USER:
            del kept[next(iter(kept))]

    def find(self, user: str, key: str) -> ShownOutcome | None:
        return self._by_user[user].get(key)
