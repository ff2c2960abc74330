"""Remembers what the cluster's recent GPU jobs asked for."""

from collections import Counter, deque
from collections.abc import Mapping

from rota.model.jobs.request import Resources

JOBS_KEPT = 2000
_MOST_TASKS = 20  # A larger array counts as this many tasks, so that it does not hide other jobs.
_REFRESH_AFTER = 1 / 16  # of the jobs that are kept


class RequestMix:
    def __init__(self) -> None:
        # The number of tasks, by what each takes on one host. Whatever is derived from this is
        # costly to compute, so it is replaced only now and then, and never changed in place.
        self.tasks: Mapping[Resources, int] = {}
        self._jobs: deque[tuple[Resources, int]] = deque(maxlen=JOBS_KEPT)
        self._new_jobs = 0

    def add(self, need: Resources, tasks: int) -> None:
        """Counts a job. Equal jobs in a row count as one array, since a loop may submit them."""
        if self._jobs and self._jobs[-1][0] == need:
            if self._jobs[-1][1] == _MOST_TASKS:
                return
            tasks += self._jobs.pop()[1]
        self._jobs.append((need, min(tasks, _MOST_TASKS)))

        self._new_jobs += 1
        if self._new_jobs >= _REFRESH_AFTER * len(self._jobs):
            counted: Counter[Resources] = Counter()
            for each, number in self._jobs:
                counted[each] += number
            self.tasks, self._new_jobs = counted, 0
