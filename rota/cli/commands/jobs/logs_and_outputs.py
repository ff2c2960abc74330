"""Implements `rota logs`, and `rota deliver`, which fetches staged outputs that did not arrive."""

import sys
from itertools import chain

from rota.cli.arguments import JOB_HELP, Parser
from rota.cli.console import note, print_json, writer
from rota.cli.output.jobs import outcome
from rota.client.cluster import Cluster
from rota.client.job import Job
from rota.client.jobs import output
from rota.client.record import Record
from rota.model.errors import NotFound, Refused, RotaError


def logs(parser: Parser) -> None:
    parser.add_job(default="your latest job")
    parser.switch("-f", "--follow", help="keep printing new output until the job ends")
    parser.switch("--stderr", help="print the job's error file, if it was submitted with one")
    parser.add_json_switch()
    arguments = parser.read("rota logs 12 -f", "rota logs 12.3", usage="[OPTION...] [JOB]")
    if arguments.json and arguments.follow:
        parser.error("--json cannot go with --follow")

    cluster = Cluster()
    job = Job(cluster, arguments.job or _latest_job(cluster))
    record, stream = job.record(), "stderr" if arguments.stderr else "stdout"
    if arguments.json:
        print_json({"id": record.id, "output": job.logs(stderr=arguments.stderr)})
    elif arguments.follow:
        output.follow(cluster.gateway, record, {stream: writer(sys.stdout)})
    else:
        _print_files(output.output_files(cluster.gateway, record, stream), record)


def _latest_job(cluster: Cluster) -> str:
    if not (latest := cluster.gateway.query("latest")):
        raise NotFound("you have no jobs yet")
    note(f"the output of job {latest[0]['id']} ({latest[0]['name']}):")
    return str(latest[0]["id"])


def _print_files(files: list[output.OutputFile], record: Record) -> None:
    write = writer(sys.stdout)
    for file in files:
        chunks = file.read()
        first = next(chunks, b"")
        if file.task is not None and file.problem is None and sys.stdout.isatty():
            write(f"==> task {file.task} <==\n".encode())
        for chunk in chain([first], chunks):
            write(chunk)

    problems = [file.problem for file in files if file.problem]
    if problems and record.ended_at is not None:
        more = f"; likewise for {len(problems) - 1:,} more" if len(problems) > 1 else ""
        raise RotaError(problems[0] + more)
    if len(problems) == len(files):
        note(f"there is no output: {outcome(record)}")


def deliver(parser: Parser) -> None:
    parser.add_argument("job", metavar="JOB", help=JOB_HELP)
    job = Cluster().job(parser.read("rota deliver 12", usage="JOB").job)
    if not (tasks := job.deliver()):
        raise Refused(f"job {job.id} has no outputs that wait to be delivered")
    note(f"delivered the outputs of {', '.join(tasks)}")
