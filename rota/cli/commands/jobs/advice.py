"""Tells the user, when jobs have ended, what they should have asked for and what they can fetch."""

import re
from collections.abc import Sequence

from rota.cli.console import note
from rota.cli.output.accounting import advice_note
from rota.client.cluster import Cluster
from rota.client.record import Record
from rota.model.files.output_names import FILES_OF_RUNNING_JOBS
from rota.model.units import first_few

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


def tell_of_files(cluster: Cluster, job: Record) -> None:
    """The files of a remote job, unlike those of any other, do not appear in the user's folder."""
    if "remote" in job.kinds:
        names = [file["name"] for file in cluster.gateway.query("job_files", id=job.id)]
        if names := [name for name in names if not re.fullmatch(FILES_OF_RUNNING_JOBS, name)]:
            note(f"`rota fetch {job.id}` brings back {first_few(names, 3)}")


def _may_have_run_out(job: Record) -> bool:
    tasks = sum(job["tasks"].values()) if "tasks" in job else 1
    return job.attempts > tasks or (job.reason or "").endswith("_limit")
