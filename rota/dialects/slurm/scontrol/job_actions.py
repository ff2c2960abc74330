"""Holds, releases, requeues, suspends and resumes jobs, and writes out their scripts."""

import signal
import sys
import time
from collections.abc import Callable
from functools import partial

from rota.dialects.slurm import Fields
from rota.dialects.slurm.errors import CommandError, print_error, print_line, print_warnings
from rota.dialects.slurm.job_ids import SlurmId, find_ids, split_ids
from rota.dialects.slurm.output import job_requests, job_rows, states
from rota.dialects.slurm.output.job_rows import JobRow
from rota.dialects.slurm.rejections import JobRejected, in_slurm_terms
from rota.model.errors import Invalid, Refused
from rota.protocol.connection import GatewayClient

_PENDING = "Job is pending execution"
_YEAR = 365 * 86400.0

Action = Callable[[SlurmId, list[JobRow]], None]


def act(gateway: GatewayClient, name: str, arguments: list[str]) -> int:
    texts = []
    for word in arguments:
        key, equals, value = word.partition("=")
        if equals and key.lower() in ("name", "jobname"):
            texts += jobs_named(gateway, value)
        else:
            texts += split_ids([value if key.lower() in ("job", "jobid") else word])
    if not texts:
        raise CommandError(f"too few arguments for keyword:{name}", is_verbatim=True)
    if not name.startswith("requeue"):
        return for_each_job(gateway, texts, partial(_control, gateway, name))
    # A job that requeues itself is sent SIGTERM before the answer comes.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return for_each_job(gateway, texts, partial(_requeue, gateway, name), ended_after=0.0)


def jobs_named(gateway: GatewayClient, name: str) -> list[str]:
    """Returns the ids of the caller's own unfinished jobs that have this name."""
    rows = job_rows.fetch(gateway, None, names=[name], users=[gateway.user])
    if not (ids := list(dict.fromkeys(str(row.job["id"]) for row in rows))):
        raise CommandError(f'you have no unfinished job named "{name}"')
    return ids


def for_each_job(
    gateway: GatewayClient, texts: list[str], action: Action, ended_after: float | None = None
) -> int:
    """Gives `action` each job's unfinished rows, and those that have ended after `ended_after`.

    A job that is refused does not stop the others. Returns the exit status.
    """
    status = 0
    for named in find_ids(gateway, texts):
        rows = list(job_rows.fetch(gateway, [named], ended_after=ended_after, detailed=True))
        try:
            if not rows or named.step is not None:
                ended = job_rows.fetch(gateway, [named], ended_after=0.0)
                has_ended = named.step is None and next(ended, None) is not None
                raise Refused(
                    "Job has already finished" if has_ended else "Invalid job id specified"
                )
            action(named, rows)
        except (Invalid, Refused) as refusal:
            _print_refusal(str(refusal), named.text)
            status = 1
    return status


def _print_refusal(message: str, job: str) -> None:
    """Slurm's own words begin with a capital. After rota's, tools still need some of Slurm's."""
    if not message[:1].isupper():
        print_error("scontrol", in_slurm_terms(message))
        message = JobRejected.of(Refused(message)).words
    print_line(f"{message} for job {job}")


def change(gateway: GatewayClient, op: str, ids: list[str], **fields: object) -> Fields:
    reply: Fields = gateway.change(op, b"", select={"ids": ids}, **fields)
    if reply["unaffected"] and not reply["changed"]:
        raise Refused(reply["unaffected"][0])
    print_warnings("scontrol", reply["problems"])
    return reply


def _control(gateway: GatewayClient, name: str, named: SlurmId, rows: list[JobRow]) -> None:
    found = {row.outcome for row in rows}
    if name in ("suspend", "resume") and found == {"PENDING"}:
        raise Refused(_PENDING)
    if name == "resume" and "SUSPENDED" not in found:
        raise Refused("Job is not suspended")
    if name == "top":
        reply = change(gateway, "alter", [str(named.job)], options={}, first=True)
        print_warnings("scontrol", reply["notes"])
    else:
        change(gateway, "hold" if name == "uhold" else name, named.rota_ids)


def _requeue(gateway: GatewayClient, name: str, named: SlurmId, rows: list[JobRow]) -> None:
    if not rows[0].is_batch:
        raise Refused("Only batch jobs are accepted or processed")
    if not job_requests.may_requeue(rows[0]):
        raise Refused("Requested operation is presently disabled (it has --no-requeue)")
    if all(row.outcome == "PENDING" for row in rows):
        raise Refused(_PENDING)
    if name == "requeue":
        change(gateway, "requeue", named.rota_ids)
    elif rows[0].origin and all(row.outcome in states.UNFINISHED for row in rows):
        change(gateway, "hold", named.rota_ids)  # It takes effect when the job is back.
        change(gateway, "requeue", named.rota_ids)
    elif all(row.outcome not in ("RUNNING", "SUSPENDED") for row in rows):
        _requeue_ended_and_hold(gateway, named, rows[0])
    else:
        raise Refused("Not supported (rota requeues and holds a Slurm job, or one that has ended)")


def _requeue_ended_and_hold(gateway: GatewayClient, named: SlurmId, row: JobRow) -> None:
    """A job that has ended cannot be held, so a late start keeps it from running in between."""
    job = [str(named.job)]
    change(gateway, "alter", job, options={"at": time.time() + _YEAR})
    try:
        change(gateway, "requeue", named.rota_ids)
        change(gateway, "hold", named.rota_ids)
    finally:
        change(gateway, "alter", job, options={"at": row.job.get("start_at")})


def write_script(gateway: GatewayClient, arguments: list[str]) -> int:
    if not 2 <= len(arguments) <= 3 or not "batch_script".startswith(arguments[0].lower()):
        raise CommandError("rota has only `scontrol write batch_script JOB [FILE]`")
    (named,) = find_ids(gateway, arguments[1:2])
    if not named.exists:
        raise CommandError("job script retrieval failed: Invalid job id specified")
    script = gateway.exchange({"op": "script", "id": named.job})[1]
    path = arguments[2] if len(arguments) > 2 else f"slurm-{named.text}.sh"
    if path == "-":
        sys.stdout.buffer.write(script)
        return 0
    with open(path, "wb") as file:
        file.write(script)
    print(f"batch script for job {named.text} written to {path}")
    return 0
