"""Urgency: from what a job asks for, how long it has waited, and how near its deadline is."""

from typing import NamedTuple

from rota.model.jobs import Job
from rota.model.ordering import UrgencySettings
from rota.model.units import Moment


class Urgency(NamedTuple):
    resources: float
    waiting: float
    deadline: float


def urgency(job: Job, weights: UrgencySettings, now: Moment) -> Urgency:
    need, deadline = job.spec.request.resources, job.spec.deadline
    return Urgency(
        need.cpus * weights.cpus + need.gpus * weights.gpus + need.memory / 2**30 * weights.memory,
        weights.waiting_time * max(now - job.progress.submitted_at, 0.0),
        0.0 if deadline is None else weights.deadline / max(deadline - now, 1.0),
    )
