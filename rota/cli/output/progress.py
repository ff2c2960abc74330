"""Draws progress bars on a terminal."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from rota.cli.output.jobs import task_counts
from rota.cli.output.tables import shorten
from rota.client.record import ENDED, Record
from rota.model.terminal_text import printable

_NOTED_STATES = ("running", "held", "error", "failed", "cancelled")


def _progress(*extra_columns: TextColumn, transient: bool = False) -> Progress:
    title = TextColumn("{task.description}", markup=False)
    columns = title, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), *extra_columns
    return Progress(*columns, console=Console(stderr=True), transient=transient)


@contextmanager
def progress_bar() -> Iterator[Callable[[list[Record]], None]]:
    """Shows how many tasks have ended. Yields a function that updates the bar from records."""
    with _progress(TextColumn("{task.fields[note]}", markup=False)) as progress:
        bar = progress.add_task("", total=None, note="")

        def update(jobs: list[Record]) -> None:
            counts: Counter[str] = Counter()
            for job in jobs:
                counts.update(job.get("tasks", {job.state: 1}))
            title = shorten(printable(jobs[0].name), 28) if len(jobs) == 1 else f"{len(jobs)} jobs"
            progress.update(
                bar,
                description=title,
                total=counts.total(),
                completed=sum(counts[state] for state in ENDED),
                note=task_counts({"tasks": {state: counts[state] for state in _NOTED_STATES}}),
            )

        yield update


@contextmanager
def counter_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Shows a bar that disappears when the work is done. Yields a function that sets the count."""
    with _progress(transient=True) as progress:
        bar = progress.add_task(printable(title), total=total)
        yield lambda done: progress.update(bar, completed=done)
