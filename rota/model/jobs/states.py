"""Defines the states of a task, the legal transitions, and the overall state of several tasks."""

from collections.abc import Sequence
from enum import IntEnum


class State(IntEnum):
    """The numbers are stored, so they must never change."""

    PENDING = 0
    HELD = 1
    WAITING = 2
    AHEAD = 3  # The task was sent to a host as look-ahead. Users see it as pending.
    RUNNING = 4
    SUSPENDED = 5
    ERROR = 6
    SUCCEEDED = 7
    FAILED = 8
    CANCELLED = 9

    @property
    def label(self) -> str:
        return _LABELS[self]


SHOWN_AS_PENDING = frozenset({State.PENDING, State.AHEAD})
_LABELS = ["pending" if state in SHOWN_AS_PENDING else state.name.lower() for state in State]

LABELS = tuple(dict.fromkeys(_LABELS))
ENDED = frozenset({State.SUCCEEDED, State.FAILED, State.CANCELLED})
FIRST_ENDED = int(min(ENDED))  # The ended states have the highest numbers.
QUEUED = frozenset({State.PENDING, State.HELD, State.WAITING, State.ERROR})

_AHEAD, _RUNNING, _SUSPENDED = State.AHEAD, State.RUNNING, State.SUSPENDED  # for a hot path
_OFF_HOST = ENDED | QUEUED
TRANSITIONS = {
    State.WAITING: {State.PENDING, State.HELD, State.CANCELLED},
    State.HELD: {State.WAITING, State.CANCELLED},
    State.PENDING: {State.RUNNING, State.AHEAD, State.WAITING, State.HELD, State.CANCELLED},
    State.AHEAD: {State.RUNNING, *_OFF_HOST},
    State.RUNNING: {State.SUSPENDED, *_OFF_HOST},
    State.SUSPENDED: {State.RUNNING, *_OFF_HOST},
    State.ERROR: {State.WAITING, *ENDED},
    State.SUCCEEDED: {State.WAITING},
    State.FAILED: {State.WAITING},
    State.CANCELLED: {State.WAITING},
}

_PRECEDENCE = (
    State.RUNNING,
    State.SUSPENDED,
    State.PENDING,
    State.AHEAD,
    State.WAITING,
    State.ERROR,
    State.HELD,
    State.FAILED,
    State.CANCELLED,
    State.SUCCEEDED,
)


def overall_state(counts: Sequence[int]) -> State:
    """Returns the state of several tasks, given how many are in each state."""
    state = next(state for state in _PRECEDENCE if counts[state])
    return State.PENDING if state is State.AHEAD else state


def all_ended_or_in_error(counts: Sequence[int]) -> bool:
    """Says whether every task has ended or is in error, so that a wait for them is over."""
    return sum(counts) == counts[State.ERROR] + sum(counts[state] for state in ENDED)


def count_on_hosts(counts: Sequence[int]) -> int:
    return counts[_AHEAD] + counts[_RUNNING] + counts[_SUSPENDED]


def states_with_labels(labels: Sequence[str]) -> frozenset[State]:
    return frozenset(state for state in State if state.label in labels)
