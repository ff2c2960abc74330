"""qsub."""

from __future__ import annotations

import os
import sys

from rota.client.cluster import Cluster
from rota.dialects.gridengine import job_builder
from rota.dialects.gridengine.errors import Complaint, Rejection
from rota.dialects.gridengine.messages import complain, print_help
from rota.dialects.gridengine.options.translation import Translation
from rota.model.errors import Invalid, Refused

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Fields = dict[str, Any]

_UNFIT = "no host could ever run this job"


def main(words: list[str]) -> int:
    try:
        return _submit(words)
    except Rejection as error:
        advice = f"\n{error.advice}" * bool(error.advice)
        raise Complaint(f"Unable to run job: {error.reason}\nExiting.{advice}") from None
    except Complaint as error:
        raise Complaint("qsub: " * (error.status in (2, 7)) + str(error), error.status) from None
    except (Invalid, Refused) as error:
        raise Complaint(f"Unable to run job: job rejected: {error}\nExiting.") from None


def _submit(words: list[str]) -> int:
    if "-help" in words[:1]:
        return print_help("qsub")
    cluster = Cluster()
    cluster.start_if_personal()
    site = cluster.gateway.ask("site_info")
    given, script, notes = job_builder.gather(words, site)
    if given.get("help"):
        return print_help("qsub")

    translation = Translation(given, site, cluster.gateway)
    fields = job_builder.launch_fields(given, translation)
    fields["options"] |= translation.dependencies()
    fields |= {"environment": job_builder.environment(given), "umask": 0o022}
    payload = script.content if script else b""
    for note in [*notes, *(script.notes if script else ()), *translation.notes]:
        complain(f"qsub: warning: {note}")
    if given.get("verify"):
        from rota.dialects.gridengine.output.job_details import verification

        print(verification(given))
        return 0

    if given.get("w", "n") in "evp":
        _verify(cluster, fields, payload, given["w"], translation.sums)
        if given["w"] != "e":
            print("verification: found suitable queue(s)")
            return 0
    job = _send(cluster, fields, payload, given, translation.sums)
    if not given.get("sync"):
        return 0

    from rota.dialects.gridengine.sync_wait import wait_for

    sys.stdout.flush()
    return wait_for(cluster, job)


def _verify(cluster: Cluster, fields: Fields, payload: bytes, level: str, sums: list[str]) -> None:
    verdict = f"{'error' if level == 'e' else 'verification'}: no suitable queues"
    try:
        answer = cluster.gateway.tell("dry_run", payload, **fields)
    except Refused as refusal:
        raise Rejection(verdict, "\n".join([_short(str(refusal)), *sums])) from None
    if level == "p" and all(reason["code"] != "in_line" for reason in answer["reasons"]):
        raise Rejection(verdict, "\n".join(reason["message"] for reason in answer["reasons"]))


def _send(cluster: Cluster, fields: Fields, payload: bytes, given: Fields, sums: list[str]) -> str:
    fields["options"] |= {"hold": bool(given.get("h")), "now": bool(given.get("now"))}
    try:
        answer = cluster.gateway.tell("submit", payload, **fields, must_fit=False)
    except Refused as refusal:
        if given.get("now") and "cannot start now" in str(refusal):
            raise Complaint(
                f"Your qsub request could not be scheduled; try again later.\n{refusal}"
            ) from None
        if "there is no reservation" in str(refusal):
            raise Rejection(f"the advance reservation id {given['ar']} is invalid") from None
        raise

    for note in answer["notes"]:
        if note.startswith(_UNFIT):
            note = "; ".join([f"no suitable queues: {_short(note)}", *sums])
        complain(f"qsub: warning: {note}")
    print(
        confirmation(answer["id"], given["name"], given.get("t"), is_terse=bool(given.get("terse")))
    )
    if given.get("now"):
        complain(f"Your immediate job {answer['id']} has been successfully scheduled.")
    return str(answer["id"])


def confirmation(job: str, name: str, tasks: list[int] | None, *, is_terse: bool = False) -> str:
    if tasks is not None:
        job = "{}.{}-{}:{}".format(job, *tasks)
    shown = os.fsencode(name).decode(errors="replace")
    return (
        job
        if is_terse
        else f'Your job{"-array" * bool(tasks)} {job} ("{shown}") has been submitted'
    )


def _short(refusal: str) -> str:
    return refusal.removeprefix(f"{_UNFIT}: ").partition(". Ask for less")[0]
