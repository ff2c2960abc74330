"""Finds the waiting jobs that a listing can describe together.

Most of a long queue is jobs that differ only in their id, name and time of submission. A grouped
listing describes the first of them in full, and gives only those three values for the others.
"""

from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from rota.model.jobs.job import JobSpec, Progress


def group_key(spec: JobSpec, progress: Progress, counts: Sequence[int]) -> Hashable | None:
    """Returns a value that is equal for lookalikes, or None for a job that is listed by itself."""
    has_only_waited = progress == Progress(progress.submitted_at, progress.waiting_since)
    if not has_only_waited or spec.array is not None:
        return None
    return replace(spec, name="", launch=b""), counts.index(1)
