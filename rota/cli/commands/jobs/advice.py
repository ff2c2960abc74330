"""Tells the user, when jobs have ended, what they should have asked for."""

from collections.abc import Sequence

from rota.cli.console import note
from rota.cli.output.accounting import advice_note
from rota.client.cluster import Cluster
from rota.client.record import Record

_MOST_ASKED, _MOST_TOLD = 200, 5
_RAN_OUT = {"memory_over", "time_over", "gpu_over"}


def tell_advice(cluster: Cluster, jobs: Sequence[Record]) -> None:
    """A short job gets advice only if it ran into a limit. Jobs that are alike get one note."""
    ended = [job for job in jobs if job.started_at is not None and job.ended_at is not None]
    if not ended:
        return
    shortest = cluster.gateway.query("settings")["values"]["jobs"]["tell_waste_after"]
    long = {job.id for job in ended if job["ended_at"] - job["started_at"] >= shortest}
    ids = [job.id for job in ended if job.id in long or _may_have_run_out(job)][-_MOST_ASKED:]
    if not ids:
        return
    notes: dict[tuple[str, str], str] = {}
    for row in cluster.gateway.query("efficiency", select={"ids": ids}, by="job")["rows"]:
        if row["suggestion"] and (row["id"] in long or _RAN_OUT.intersection(row["flags"])):
            notes.setdefault((row["name"], row["suggestion"]), advice_note(row))
    note(*list(notes.values())[:_MOST_TOLD])
    if len(notes) > _MOST_TOLD:
        note("`rota efficiency --mine` has advice on more jobs")


def _may_have_run_out(job: Record) -> bool:
    tasks = sum(job["tasks"].values()) if "tasks" in job else 1
    return job.attempts > tasks or (job.reason or "").endswith("_limit")
