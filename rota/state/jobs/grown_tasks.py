"""Tracks which tasks of one job have a larger request, and which of its tasks starts next.

A job waits with one request at a time, that of its next task. The tasks with the job's own request
go first, and then the grown ones from the smallest up, so a task that is hard to place never stands
in front of its siblings.
"""

from collections.abc import Callable
from itertools import chain

from sortedcontainers import SortedList

from rota.model.jobs.growth import Growth
from rota.model.jobs.ids import Span
from rota.model.jobs.job import Job
from rota.model.jobs.states import ENDED, State


class GrownTasks:
    """An index over `Progress.grown`, which it keeps up to date."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._groups = dict(job.progress.grown or ())
        self._growths = {index: each for each, group in self._groups.items() for index in group}
        pending = (index for index in self._growths if job.tasks[index] is State.PENDING)
        self._pending = SortedList(map(self._key, pending))
        self._plain_from = 0  # No task before this index is pending with the job's own request.

    def __bool__(self) -> bool:
        return bool(self._growths)

    def set(self, index: int, growth: Growth | None) -> None:
        if (old := self._growths.get(index)) is not None:
            self._pending.discard(self._key(index))
            del self._growths[index]
            self._groups[old].remove(index)
            if not self._groups[old]:
                del self._groups[old]
        if growth:
            self._growths[index] = growth
            self._groups.setdefault(growth, set()).add(index)
        if self._job.tasks[index] is State.PENDING:
            self.note_move((index, index + 1), State.PENDING)
        self._job.progress.grown = list(self._groups.items()) or None

    def change_all(self, change: Callable[[Growth], Growth]) -> bool:
        """Returns whether any task's request is different now."""
        groups = self._groups.items()
        changed = [(new, list(group)) for old, group in groups if (new := change(old)) != old]
        for growth, indexes in changed:
            for index in indexes:
                self.set(index, growth)
        return bool(changed)

    def note_move(self, span: Span, state: State) -> None:
        """A task that ends loses its growth, so `rota requeue` runs it as it was submitted."""
        moved, growths = range(*span), self._growths
        fewer, more = (moved, growths) if len(moved) < len(growths) else (growths, moved)
        grown = [index for index in fewer if index in more]
        for index in grown:
            self._pending.discard(self._key(index))
            if state is State.PENDING:
                self._pending.add(self._key(index))
            elif state in ENDED:
                self.set(index, None)
        if state is State.PENDING and len(grown) < len(moved):
            self._plain_from = min(self._plain_from, span[0])

    @property
    def next_growth(self) -> Growth | None:
        is_grown = 0 < self._job.tasks.counts[State.PENDING] == len(self._pending)
        return self._growths[self._pending[0][-1]] if is_grown else None

    def next_task(self) -> int:
        """Returns the index of the task to start next. Some task must be pending."""
        if self.next_growth is not None:
            return int(self._pending[0][-1])
        tasks = self._job.tasks
        runs = tasks.runs(self._plain_from, tasks.size)
        spans = (range(start, stop) for start, stop, state in runs if state is State.PENDING)
        pending = chain.from_iterable(spans)
        self._plain_from = next(index for index in pending if index not in self._growths)
        return self._plain_from

    def _key(self, index: int) -> tuple[float, ...]:
        growth = self._growths[index]
        return growth.memory, growth.slot_memory, growth.time_limit, index
