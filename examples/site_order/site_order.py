"""A custom job order, in which the job that has waited longest relative to its size goes first."""

from rota import QueuedJob


def response_ratio(job: QueuedJob) -> tuple[float, ...]:
    slot_seconds = job.cpus * (job.time_limit or 86400)
    return -job.priority, -(job.waited + 60) / slot_seconds
