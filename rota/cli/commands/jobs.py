"""`rota jobs`, `show`, `why`, `logs` and `wait`."""

from __future__ import annotations

import sys
import time
from itertools import chain

from rota.cli.arguments import Parser, selectors
from rota.cli.console import note, print_json, print_result, print_text, writer
from rota.cli.output.jobs import job_description, job_table, outcome, task_table
from rota.client import job_output
from rota.client.cluster import Cluster
from rota.client.job import Job
from rota.client.record import Record
from rota.model.errors import NotFound, RotaError
from rota.model.jobs.ids import parse_id
from rota.model.units import format_duration
from rota.protocol.options.value_types import duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_SELECTED = "[OPTION...] [JOB...]"
_REDRAW_EVERY = 0.2
_MOST_TOLD = 20
_MOST_FAILURES = 3
_RECENT = 86400.0


def jobs(parser: Parser) -> None:
    parser.offer_selectors()
    parser.switch("--all", help="finished jobs too")
    parser.switch("--tasks", help="list each task of these jobs, with its values")
    parser.offer_json()
    arguments = parser.read(
        "rota jobs --mine",
        "rota jobs --all --name 'train*'",
        "rota jobs 12 --tasks",
        usage=_SELECTED,
    )

    cluster, select = Cluster(), selectors(arguments)
    found = cluster.gateway.ask("jobs", select=select | {"all": arguments.all})
    if arguments.tasks:
        found = [row for job in found for row in Job(cluster, job["id"]).tasks(*select["states"])]
    if arguments.json:
        print_json(found)
    elif found:
        print_text(task_table(found) if arguments.tasks else job_table(found))
    elif any(select.values()):
        note("no job matches")
    else:
        note("no jobs" if arguments.all else "no unfinished jobs; --all shows the finished ones")
    if not (found or arguments.json or arguments.all or select["ids"] or select["users"]):
        _tell_recent_failures(cluster)


def _tell_recent_failures(cluster: Cluster) -> None:
    since = time.time() - _RECENT
    latest = map(Record, cluster.gateway.ask("latest"))
    failed = [job for job in latest if job.state == "failed" and (job.ended_at or 0) > since]
    for job in failed[:_MOST_FAILURES]:
        note(f"{format_duration(time.time() - (job.ended_at or 0))} ago, {outcome(job)}")
    if len(failed) > _MOST_FAILURES:
        note("more have failed in the last day; `rota jobs --mine --state failed` lists them")


def show(parser: Parser) -> None:
    _offer_one_job(parser)
    parser.offer_json()
    arguments = parser.read("rota show 12", "rota show 12.3 --json", usage="[OPTION...] JOB")

    record = Job(Cluster(), arguments.job).record()
    print_result(record, job_description, as_json=arguments.json)


def why(parser: Parser) -> None:
    from rota.cli.output.schedule import explanation

    _offer_one_job(parser)
    parser.offer_json()
    arguments = parser.read("rota why 12", usage="[OPTION...] JOB")

    answer = Cluster().gateway.ask("why", id=arguments.job)
    print_result(answer, explanation, as_json=arguments.json)


def logs(parser: Parser) -> None:
    parser.value("job", _job_id, "JOB", "12, 12.3 or 12.3-9 (your latest job)", nargs="?")
    parser.switch("-f", "--follow", help="go on until the job ends")
    parser.switch("--stderr", help="print the file that --stderr named at submission")
    parser.offer_json()
    arguments = parser.read("rota logs 12 -f", "rota logs 12.3", usage="[OPTION...] [JOB]")
    if arguments.json and arguments.follow:
        parser.error("--json cannot go with --follow")

    cluster = Cluster()
    job = Job(cluster, arguments.job or _latest(cluster))
    record, stream = job.record(), "stderr" if arguments.stderr else "stdout"
    if arguments.json:
        print_json({"id": record.id, "output": job.logs(stderr=arguments.stderr)})
    elif arguments.follow:
        job_output.follow(job.cluster, record, {stream: writer(sys.stdout)})
    else:
        _print_files(job.cluster, record, stream)


def _latest(cluster: Cluster) -> str:
    if not (latest := cluster.gateway.ask("latest")):
        raise NotFound("you have no jobs yet")
    note(f"the output of job {latest[0]['id']} ({latest[0]['name']}):")
    return str(latest[0]["id"])


def _print_files(cluster: Cluster, record: Record, stream: str) -> None:
    write, tails = writer(sys.stdout), job_output.files(cluster, record, stream)
    for task, tail in tails:
        chunks = tail.read()
        first = next(chunks, b"")
        if task is not None and tail.problem is None and sys.stdout.isatty():
            write(f"==> task {task} <==\n".encode())
        for chunk in chain([first], chunks):
            write(chunk)

    problems = [tail.problem for _, tail in tails if tail.problem]
    if problems and record.ended_at is not None:
        more = f"; likewise for {len(problems) - 1:,} more" * (len(problems) > 1)
        raise RotaError(problems[0] + more)
    if len(problems) == len(tails):
        note(f"there is no output: {outcome(record)}")


def wait(parser: Parser) -> int:
    parser.offer_selectors()
    parser.value("--timeout", duration, "TIME", "give up after this long, such as 10m")
    parser.offer_json()
    arguments = parser.read("rota wait 12 13 --timeout 1h", "rota wait --mine", usage=_SELECTED)

    cluster = Cluster()
    select, unreported = selectors(arguments, required=True), None
    if select["ids"] is None and not select["states"]:
        from rota.client.wait_selection import Unreported

        unreported = Unreported(cluster, select)
    found = cluster.gateway.ask("jobs", select=select) if unreported is None else unreported.jobs()
    ids = [job["id"] for job in found]
    deadline = time.monotonic() + (float("inf") if arguments.timeout is None else arguments.timeout)
    if sys.stderr.isatty() and (len(found) > 1 or any("tasks" in job for job in found)):
        from rota.cli.output.progress import progress_bar

        with progress_bar() as update:
            settled, records = _wait(cluster, ids, deadline, update)
    else:
        settled, records = _wait(cluster, ids, deadline, None)

    if arguments.json:
        print_json(records)
    unsuccessful = [record for record in records if record.state != "succeeded"]
    if unreported is not None and settled:
        unreported.mark_reported(records)
    if not found:
        note("no job matches")
    if not settled:
        note("timed out; the jobs go on")
    for record in unsuccessful[:_MOST_TOLD]:
        note(outcome(record))
    if len(unsuccessful) > _MOST_TOLD:
        note(f"{len(unsuccessful) - _MOST_TOLD:,} more have not succeeded")
    return 1 if unsuccessful else 0


def _wait(
    cluster: Cluster, ids: list[str], deadline: float, update: Callable[[list[Record]], None] | None
) -> tuple[bool, list[Record]]:
    while True:
        left = deadline - time.monotonic()
        settled, records = cluster.poll(ids, min(left, _REDRAW_EVERY) if update else left)
        if update:
            update(records)
        if settled or time.monotonic() >= deadline:
            return settled, records


def _offer_one_job(parser: Parser) -> None:
    parser.value("job", _job_id, "JOB", "12, 12.3 or 12.3-9")


def _job_id(text: str) -> str:
    parse_id(text)
    return text
