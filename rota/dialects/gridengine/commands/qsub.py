"""`qsub` submits a batch job."""

import os
import sys

from rota.client.cluster import Cluster
from rota.client.submit.sending import for_cluster
from rota.dialects.gridengine import Fields, job_builder
from rota.dialects.gridengine.errors import CommandError, JobRejected
from rota.dialects.gridengine.options.translation import Translation
from rota.dialects.gridengine.options.values import format_task_range
from rota.dialects.gridengine.usage_and_warnings import print_error, print_help, print_warnings
from rota.model.errors import Invalid, Refused

_NEVER_FITS = "no host could ever run this job"  # The scheduler's message starts with this.


def main(words: list[str]) -> int:
    try:
        return _submit(words)
    except JobRejected as error:
        lines = [f"Unable to run job: {error.reason}", "Exiting.", error.advice]
        raise CommandError("\n".join(filter(None, lines))) from None
    except CommandError as error:
        raise error.reported_by("qsub") from None
    except (Invalid, Refused) as error:
        raise CommandError(f"Unable to run job: job rejected: {error}\nExiting.") from None


def _submit(words: list[str]) -> int:
    if "-help" in words[:1]:
        return print_help("qsub")
    cluster = Cluster()
    cluster.start_if_personal()
    site = cluster.gateway.query("site_info")
    given, script, notes = job_builder.collect_options(words, site, cluster.gateway)
    if given.get("help"):
        return print_help("qsub")

    translation = Translation(given, site, cluster.gateway)
    fields = job_builder.launch_fields(given, translation)
    fields["options"] |= translation.dependencies()
    fields |= {"environment": job_builder.environment(given, cluster.gateway), "umask": 0o022}
    payload = script.content if script else b""
    notes += [*(script.notes if script else ()), *translation.notes]
    is_dry_run = bool(given.get("verify")) or given.get("w", "n") in "vp"
    fields = for_cluster(cluster.gateway, fields, notes, is_dry_run=is_dry_run)
    print_warnings("qsub", notes)
    if given.get("verify"):
        from rota.dialects.gridengine.output.job_details import describe_unsubmitted

        print(describe_unsubmitted(given))
        return 0

    if given.get("w", "n") in "evp":
        _dry_run(cluster, fields, payload, given["w"], translation.memory_notes)
        if given["w"] != "e":
            print("verification: found suitable queue(s)")
            return 0
    job = _send(cluster, fields, payload, given, translation.memory_notes)
    if not given.get("sync"):
        return 0

    from rota.dialects.gridengine.sync_wait import wait_for

    sys.stdout.flush()
    return wait_for(cluster, job)


def _dry_run(cluster: Cluster, fields: Fields, script: bytes, level: str, hints: list[str]) -> None:
    """Rejects a job that can never run. With `-w p`, it must also be able to start now."""
    heading = f"{'error' if level == 'e' else 'verification'}: no suitable queues"
    try:
        reply = cluster.gateway.change("dry_run", script, **fields)
    except Refused as refusal:
        raise JobRejected(heading, "\n".join([_cause_of(str(refusal)), *hints])) from None
    if level == "p" and all(reason["code"] != "in_line" for reason in reply["reasons"]):
        raise JobRejected(heading, "\n".join(reason["message"] for reason in reply["reasons"]))


def _send(cluster: Cluster, fields: Fields, payload: bytes, given: Fields, hints: list[str]) -> str:
    fields["options"] |= {"hold": bool(given.get("h")), "now": bool(given.get("now"))}
    try:
        reply = cluster.gateway.change("submit", payload, **fields, must_fit=False)
    except Refused as refusal:
        if given.get("now") and "cannot start now" in str(refusal):
            heading = "Your qsub request could not be scheduled; try again later."
            raise CommandError(f"{heading}\n{refusal}") from None
        if "there is no reservation" in str(refusal):
            raise JobRejected(f"the advance reservation id {given['ar']} is invalid") from None
        raise

    for note in reply["notes"]:
        if note.startswith(_NEVER_FITS):
            note = "; ".join([f"no suitable queues: {_cause_of(note)}", *hints])
        print_warnings("qsub", [note])
    job = str(reply["id"])
    print(confirmation(job, given["name"], given.get("t"), is_terse=bool(given.get("terse"))))
    if given.get("now"):
        print_error(f"Your immediate job {job} has been successfully scheduled.")
    return job


def confirmation(job: str, name: str, tasks: list[int] | None, *, is_terse: bool = False) -> str:
    noun = "job"
    if tasks is not None:
        noun, job = "job-array", f"{job}.{format_task_range(tasks)}"
    name = os.fsencode(name).decode(errors="replace")
    return job if is_terse else f'Your {noun} {job} ("{name}") has been submitted'


def _cause_of(refusal: str) -> str:
    return refusal.removeprefix(f"{_NEVER_FITS}: ").partition(". Ask for less")[0]
