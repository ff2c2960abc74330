"""Parses the ids of jobs and tasks, and the ranges of task ids that make up an array."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from operator import itemgetter

from rota.model import size_limits
from rota.model.errors import Invalid

LARGEST_TASK_ID = 2**31 - 1
_MAX_INTERLEAVED_TASKS = 100_000

Span = tuple[int, int]  # task indexes, from the first up to but not including the second
_first = itemgetter(0)


def parse_id(text: str) -> tuple[int, tuple[int, int] | None]:
    """Splits `12`, `12.3` or `12.3-9` into the job and its first and last task."""
    parts = re.fullmatch(r"([0-9]{1,18})(?:\.([0-9]{1,10})(?:-([0-9]{1,10}))?)?", text.strip())
    if parts is None:
        raise Invalid(f'"{text}" is not a job id; write it as 12, 12.3 or 12.3-9')
    if parts[2] is None:
        return int(parts[1]), None

    first, last = int(parts[2]), int(parts[3] or parts[2])
    if last < first:
        raise Invalid(f'the tasks of "{text}" run backwards; write the smaller one first')
    return int(parts[1]), (first, last)


def format_id(job: int, task: int | None = None) -> str:
    return str(job) if task is None else f"{job}.{task}"


def task_number(job: int, task: int | None) -> int:
    """Returns one number for a task. It is unique if the job `reserves_task_numbers`."""
    return job if task is None else job + 1 + task


def merge_spans(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Returns the same tasks as the fewest spans, in order."""
    found: list[Span] = []
    for start, stop in sorted(spans):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], stop)
        else:
            found.append((start, stop))
    return tuple(found)


def subtract_spans(spans: Iterable[Span], gaps: Sequence[Span]) -> Iterator[Span]:
    """Yields the parts of the spans that lie outside `gaps`, which come from `merge_spans`."""
    for start, stop in spans:
        at = bisect_right(gaps, start, key=lambda gap: gap[1])
        while at < len(gaps) and gaps[at][0] < stop:
            if start < gaps[at][0]:
                yield start, gaps[at][0]
            start, at = gaps[at][1], at + 1
        if start < stop:
            yield start, stop


class TaskIds:
    """The ids of an array's tasks, in rising order.

    Inside rota a task is known by its index in this sequence, so that a step or a gap in the ids
    costs nothing.
    """

    __slots__ = ("_starts", "ranges")

    def __init__(self, ranges: Sequence[range]) -> None:
        self.ranges = tuple(ranges)
        self._starts = list(accumulate(map(len, ranges), initial=0))  # indexes, then the size

    @classmethod
    def parse(cls, text: str) -> "TaskIds":
        """Parses a list of ranges such as `0-99:2,150`."""
        ranges = sorted(map(_parse_range, text.split(",")), key=_first)
        if any(ranges[at - 1][-1] >= ranges[at][0] for at in range(1, len(ranges))):
            if sum(map(len, ranges)) > _MAX_INTERLEAVED_TASKS:
                shown = f"{text:.200}"
                raise Invalid(f'the ranges of "{shown}" overlap; write them one after the other')
            ids = sorted({task for part in ranges for task in part})
            ranges = [range(task, task + 1) for task in ids]

        tasks = cls(_compress(ranges))
        size_limits.ARRAY.check(len(tasks), "the array")
        size_limits.RANGES.check(len(tasks.ranges), "the array")
        return tasks

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[int]:
        for part in self.ranges:
            yield from part

    def __getitem__(self, index: int) -> int:
        at = bisect_right(self._starts, index) - 1
        return self.ranges[at][index - self._starts[at]]

    def __str__(self) -> str:
        return ",".join(map(_format_range, self.ranges))

    def span(self, first: int, last: int) -> Span:
        """Returns the indexes of the tasks whose ids lie from `first` to `last`."""
        return self._count_below(first), self._count_below(last + 1)

    def part(self, span: Span) -> "TaskIds":
        start, stop = span
        parts = []
        for whole in self.ranges:
            parts.append(whole[max(start, 0) : max(stop, 0)])
            start, stop = start - len(whole), stop - len(whole)
        return TaskIds([part for part in parts if part])

    def _count_below(self, task: int) -> int:
        at = bisect_left(self.ranges, task, key=_first) - 1
        return 0 if at < 0 else self._starts[at] + bisect_left(self.ranges[at], task)


def _parse_range(part: str) -> range:
    numbers = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,18}))?)?", part.strip())
    if numbers is None:
        raise Invalid(f'"{part}" is not a range of tasks; write it as 1-100 or 0-99:2,150')

    first, last, step = int(numbers[1]), int(numbers[2] or numbers[1]), int(numbers[3] or 1)
    if last < first:
        raise Invalid(f'the range "{part}" runs backwards; write the smaller number first')
    if step == 0:
        raise Invalid(f'the range "{part}" has a step of 0')
    if last > LARGEST_TASK_ID:
        raise Invalid(f'the range "{part}" goes past the largest task id, {LARGEST_TASK_ID}')
    return range(first, last + 1, step)


def _compress(ranges: Sequence[range]) -> list[range]:
    """Joins ranges greedily from the left, so that equal sets of ids are written the same."""
    merged: list[range] = []
    for part in ranges:
        while part and merged:
            previous = merged[-1]
            step = part[0] - previous[-1]
            if len(previous) > 1 and previous.step != step:
                break
            taken = part if part.step == step else part[:1]
            merged[-1] = range(previous[0], taken[-1] + 1, step)
            part = part[len(taken) :]
        if part:
            merged.append(part)
    return merged


def _format_range(part: range) -> str:
    if len(part) == 1:
        return str(part[0])
    if part.step == 1:
        return f"{part[0]}-{part[-1]}"
    return f"{part[0]},{part[1]}" if len(part) == 2 else f"{part[0]}-{part[-1]}:{part.step}"
