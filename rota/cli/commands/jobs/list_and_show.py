"""Implements `rota jobs`, `rota show` and `rota why`."""

import time

from rota.cli.arguments import JOBS_USAGE, Parser, selectors
from rota.cli.console import note, print_result
from rota.cli.output.job_details import job_description
from rota.cli.output.jobs import job_table, outcome, task_table
from rota.client.cluster import Cluster
from rota.client.job import Job
from rota.client.record import Record
from rota.model.units import format_duration
from rota.protocol.options.value_types import names

_MOST_FAILURES = 3
_RECENT = 86400.0


def jobs(parser: Parser) -> None:
    parser.add_selectors()
    help = "only the jobs of this project"
    parser.value("--project", names, "PROJECT", help, dest="projects", action="extend", default=[])
    parser.switch("--gpus", help="only jobs that ask for GPUs")
    parser.switch("--all", help="list finished jobs too")
    parser.switch("--tasks", help="list each task of the jobs, with its sweep values")
    parser.add_json_switch()
    examples = "rota jobs --mine", "rota jobs --project vision --gpus", "rota jobs 12 --tasks"
    arguments = parser.read(*examples, usage=JOBS_USAGE)

    cluster, select = Cluster(), selectors(arguments)
    select |= {"projects": arguments.projects, "gpus": arguments.gpus}
    grouped = not (arguments.json or arguments.tasks)
    found = cluster.gateway.query("jobs", select=select | {"all": arguments.all}, grouped=grouped)
    if arguments.tasks:
        found = [row for job in found for row in Job(cluster, job["id"]).tasks(*select["states"])]
    if_none = "no jobs" if arguments.all else "no unfinished jobs; --all shows the finished ones"
    if any(select.values()):
        if_none = "no job matches"
    view = task_table if arguments.tasks else job_table
    print_result(found, view, as_json=arguments.json, if_none=if_none)
    is_narrowed = any(select[key] for key in ("ids", "users", "projects", "gpus"))
    if not (found or arguments.json or arguments.all or is_narrowed):
        _report_recent_failures(cluster)


def _report_recent_failures(cluster: Cluster) -> None:
    since = time.time() - _RECENT
    latest = map(Record, cluster.gateway.query("latest"))
    failed = [job for job in latest if job.state == "failed" and (job.ended_at or 0) > since]
    for job in failed[:_MOST_FAILURES]:
        note(f"{format_duration(time.time() - (job.ended_at or 0))} ago, {outcome(job)}")
    if len(failed) > _MOST_FAILURES:
        note("more have failed in the last day; `rota jobs --mine --state failed` lists them")


def show(parser: Parser) -> None:
    parser.add_job()
    parser.add_json_switch()
    arguments = parser.read("rota show 12", "rota show 12.3 --json", usage="[OPTION...] JOB")
    print_result(Job(Cluster(), arguments.job).record(), job_description, as_json=arguments.json)


def why(parser: Parser) -> None:
    from rota.cli.output.schedule import explanation

    parser.add_job()
    parser.add_json_switch()
    arguments = parser.read("rota why 12", usage="[OPTION...] JOB")
    print_result(Job(Cluster(), arguments.job).explain(), explanation, as_json=arguments.json)
