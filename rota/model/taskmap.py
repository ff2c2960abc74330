"""The state of every task of a job, as runs of equal states.

A million tasks that are all pending take as much room, and as long to change, as one.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Iterator

from rota.model.ids import Span
from rota.model.states import TRANSITIONS, State

_STATES = tuple(State)


class TaskMap:
    __slots__ = ("_edited", "_starts", "_states", "counts", "size")

    def __init__(self, size: int, runs: Iterable[tuple[int, int]]) -> None:
        """`runs` gives the first index and the state of each run, in order."""
        self.size = size
        self._starts: list[int] = []
        self._states = bytearray()
        for start, state in runs:
            self._starts.append(start)
            self._states.append(state)
        self._edited: set[int] | None = None
        self.counts = self._count(0, size)

    @classmethod
    def new(cls, size: int, state: State) -> "TaskMap":
        tasks = cls(size, [(0, state)])
        tasks._edited = {0}
        return tasks

    def __getitem__(self, index: int) -> State:
        return _STATES[self._states[bisect_right(self._starts, index) - 1]]

    def first(self, state: State) -> int:
        """The lowest index in this state. There must be one."""
        return self._starts[self._states.index(state)]

    def runs(self, start: int, stop: int) -> Iterator[tuple[int, int, State]]:
        position = bisect_right(self._starts, start) - 1
        while start < stop:
            following = position + 1
            end = min(self._starts[following], stop) if following < len(self._starts) else stop
            yield start, end, _STATES[self._states[position]]
            start, position = end, following

    def spans(self, span: Span, states: Container[State]) -> list[Span]:
        """The parts of a span that are in one of these states."""
        return [(start, stop) for start, stop, state in self.runs(*span) if state in states]

    def count(self, span: Span) -> list[int]:
        """How many tasks of a span are in each state."""
        return self.counts if span == (0, self.size) else self._count(*span)

    def _count(self, start: int, stop: int) -> list[int]:
        counts = [0] * len(_STATES)
        for first, end, state in self.runs(start, stop):
            counts[state] += end - first
        return counts

    def move(self, start: int, stop: int, state: State) -> None:
        """Change the state of some tasks, which must lie within one run."""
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

    def take_edits(self) -> list[tuple[int, int | None]]:
        """Each index edited since the last call, with the state of a run that starts there."""
        edits: list[tuple[int, int | None]] = []
        for index in self._edited or ():
            position = bisect_left(self._starts, index)
            starts_run = position < len(self._starts) and self._starts[position] == index
            edits.append((index, self._states[position] if starts_run else None))
        self._edited = None
        return edits
