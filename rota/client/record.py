"""Defines `Record`, which holds what the cluster knew about a job at one moment."""

import time

from rota.client.tables import record_html

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Fields = dict[str, "Any"]  # a JSON object, such as a request or a row of a reply
ENDED = ("succeeded", "failed", "cancelled")
ON_A_HOST = ("running", "suspended")


class Record(dict):  # type: ignore[type-arg]
    """The fields of `rota show --json`. Read one as `record.state` or as `record["state"]`."""

    id: str
    name: str
    user: str
    project: str | None
    queue: str
    state: str
    reason: str | None
    message: str | None
    exit_code: int | None
    priority: int
    cpus: int
    memory: int | None
    gpus: float
    total_gpus: float
    time_limit: float | None
    hosts: list[str]
    attempts: int
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    cpu_seconds: float | None
    max_rss: int | None
    efficiency: float | None

    def _repr_html_(self) -> str:
        return record_html(self)

    def __getattr__(self, name: str) -> "Any":
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the record of job {self.get('id')} has no {name}") from None


def run_seconds(job: Fields) -> float | None:
    end = time.time() if job["state"] in ON_A_HOST else job["ended_at"]
    return None if job["started_at"] is None or end is None else max(end - job["started_at"], 0)


def exit_status(record: Record) -> int:
    """Returns the exit status for a command, such as `rota run`, that ends as its job did."""
    return 0 if record.state == "succeeded" else record.exit_code or 1
