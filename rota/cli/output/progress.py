"""Progress bars, for a terminal."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from rota.cli.output.jobs import task_counts
from rota.cli.output.tables import shorten
from rota.client.record import ENDED, Record
from rota.model.terminal_text import printable


@contextmanager
def progress_bar() -> Iterator[Callable[[list[Record]], None]]:
    """Gives a function that brings the bar up to date."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True)) as progress:
        bar = progress.add_task("", total=None, note="")

        def update(jobs: list[Record]) -> None:
            counts: Counter[str] = Counter()
            for job in jobs:
                counts.update(job.get("tasks", {job.state: 1}))
            title = shorten(printable(jobs[0].name), 28) if len(jobs) == 1 else f"{len(jobs)} jobs"
            notable = {
                state: counts[state]
                for state in ("running", "held", "error", "failed", "cancelled")
            }
            progress.update(
                bar,
                description=title,
                total=counts.total(),
                completed=sum(counts[state] for state in ENDED),
                note=task_counts({"tasks": notable}),
            )

        yield update


@contextmanager
def counter_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """It is gone when the work is done."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(
        *columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True
    ) as progress:
        bar = progress.add_task(printable(title), total=total)
        yield lambda done: progress.update(bar, completed=done)
