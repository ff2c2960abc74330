"""Holds the state of every task of a job, as runs of equal states (a run-length encoding).

A million pending tasks take as much memory, and as long to change, as one task.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Iterator, Sequence

from rota.model.jobs.ids import Span
from rota.model.jobs.states import TRANSITIONS, State

_STATES = tuple(State)
_COUNTS_OF_ONE = [tuple(int(each is state) for each in State) for state in State]


class TaskStateMap(ABC):
    __slots__ = ()

    size: int
    counts: Sequence[int]  # by state

    @staticmethod
    def of(size: int, runs: Iterable[tuple[int, int]]) -> "TaskStateMap":
        """Builds a map from the store. `runs` has the first index and the state of each run."""
        if size == 1:
            return _SingleTask(next(iter(runs))[1], is_edited=False)
        return _TaskRuns(size, runs, None)

    @staticmethod
    def new(size: int, state: State) -> "TaskStateMap":
        if size == 1:
            return _SingleTask(state, is_edited=True)
        return _TaskRuns(size, [(0, state)], {0})

    @abstractmethod
    def __getitem__(self, index: int) -> State: ...

    @abstractmethod
    def first(self, state: State) -> int:
        """Returns the lowest index in this state. There must be one."""

    @abstractmethod
    def runs(self, start: int, stop: int) -> Iterable[tuple[int, int, State]]: ...

    @abstractmethod
    def move(self, start: int, stop: int, state: State) -> State:
        """Changes the state of some tasks, which must lie within one run. Returns the old state."""

    @abstractmethod
    def take_edits(self) -> list[tuple[int, int | None]]:
        """Returns each index edited since the last call, with the state of a run starting there."""

    def spans(self, span: Span, states: Container[State]) -> list[Span]:
        """Returns the parts of a span that are in one of these states."""
        return [(start, stop) for start, stop, state in self.runs(*span) if state in states]

    def count(self, span: Span) -> Sequence[int]:
        """Returns how many tasks of a span are in each state."""
        return self.counts if span == (0, self.size) else self._count(*span)

    def _count(self, start: int, stop: int) -> list[int]:
        counts = [0] * len(_STATES)
        for first, end, state in self.runs(start, stop):
            counts[state] += end - first
        return counts


class _SingleTask(TaskStateMap):
    """A small map for a job that is not an array, since a million such jobs may be waiting."""

    __slots__ = ("_is_edited", "_state", "counts")
    size = 1

    def __init__(self, state: int, *, is_edited: bool) -> None:
        self._state, self.counts, self._is_edited = _STATES[state], _COUNTS_OF_ONE[state], is_edited

    def __getitem__(self, index: int) -> State:
        return self._state

    def first(self, state: State) -> int:
        return 0

    def runs(self, start: int, stop: int) -> Iterable[tuple[int, int, State]]:
        return ((0, 1, self._state),)

    def move(self, start: int, stop: int, state: State) -> State:
        before = self._state
        if state not in TRANSITIONS[before]:
            raise AssertionError(f"a task cannot go from {before!r} to {state!r}")
        self._state, self.counts, self._is_edited = state, _COUNTS_OF_ONE[state], True
        return before

    def take_edits(self) -> list[tuple[int, int | None]]:
        was_edited, self._is_edited = self._is_edited, False
        return [(0, int(self._state))] if was_edited else []


class _TaskRuns(TaskStateMap):
    __slots__ = ("_edited", "_starts", "_states", "counts", "size")
    counts: list[int]

    def __init__(self, size: int, runs: Iterable[tuple[int, int]], edited: set[int] | None) -> None:
        self.size = size
        self._starts: list[int] = []
        self._states = bytearray()
        for start, state in runs:
            self._starts.append(start)
            self._states.append(state)
        self._edited = edited
        self.counts = self._count(0, size)

    def __getitem__(self, index: int) -> State:
        return _STATES[self._states[bisect_right(self._starts, index) - 1]]

    def first(self, state: State) -> int:
        return self._starts[self._states.index(state)]

    def runs(self, start: int, stop: int) -> Iterator[tuple[int, int, State]]:
        position = bisect_right(self._starts, start) - 1
        while start < stop:
            following = position + 1
            end = min(self._starts[following], stop) if following < len(self._starts) else stop
            yield start, end, _STATES[self._states[position]]
            start, position = end, following

    def move(self, start: int, stop: int, state: State) -> State:
        starts, states = self._starts, self._states
        position = bisect_right(starts, start) - 1
        after = position + 1
        run_stop = starts[after] if after < len(starts) else self.size
        before = _STATES[states[position]]
        if stop > run_stop or state not in TRANSITIONS[before]:
            raise AssertionError(f"tasks {start}-{stop} cannot go from {before!r} to {state!r}")

        self.counts[before] -= stop - start
        self.counts[state] += stop - start

        # Runs are never empty, and neighbours never have the same state.
        if stop < run_stop:
            starts.insert(after, stop)
            states.insert(after, before)
        elif after < len(starts) and states[after] == state:
            del starts[after], states[after]
        if start > starts[position]:
            starts.insert(after, start)
            states.insert(after, state)
        elif position > 0 and states[position - 1] == state:
            del starts[position], states[position]
        else:
            states[position] = state

        if self._edited is None:
            self._edited = set()
        self._edited.add(start)
        if stop < self.size:
            self._edited.add(stop)
        return before

    def take_edits(self) -> list[tuple[int, int | None]]:
        edits: list[tuple[int, int | None]] = []
        for index in self._edited or ():
            position = bisect_left(self._starts, index)
            starts_run = position < len(self._starts) and self._starts[position] == index
            edits.append((index, self._states[position] if starts_run else None))
        self._edited = None
        return edits
