"""Implements `rota submit`, and the parts of it that `rota run` and `rota shell` use too."""

import argparse

from rota.cli.arguments import Parser, job_options
from rota.cli.console import note, print_json, print_result
from rota.client.cluster import Cluster
from rota.client.job import Job
from rota.client.record import Fields
from rota.client.submit.sending import dry_run, send_one
from rota.client.submit.submission import Submission, build_shell_submission, build_submission
from rota.model.errors import Invalid

_USAGE = """[OPTION...] SCRIPT [ARG...]
       {0} [OPTION...] [--] COMMAND...
       {0} [OPTION...] --shell LINE"""


def submit(parser: Parser) -> None:
    parser.switch("--dry-run", help="say where and when the job would start, and submit nothing")
    parser.add_json_switch()
    arguments = read_arguments(
        parser,
        "rota submit --cpus 4 --memory 8G --time 2h train.py --epochs 10",
        "rota submit --array 1-100 --shell 'gzip part-$ROTA_TASK_ID.csv'",
    )
    cluster = Cluster()
    submission = build(cluster, arguments)
    if arguments.dry_run:
        from rota.cli.output.schedule import explanation

        answer = dry_run(cluster.start_if_personal(), submission)
        note(*answer.pop("notes"))
        print_result(answer, explanation, as_json=arguments.json)
    elif arguments.json:
        print_json({"id": send(cluster, submission).id})
    else:
        print(send(cluster, submission).id)


def read_arguments(parser: Parser, *examples: str) -> argparse.Namespace:
    parser.add_job_options()
    parser.add_argument("--shell", metavar="LINE", help="run the shell line LINE with /bin/sh")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser.read(*examples, usage=_USAGE.format(parser.prog))


def build(
    cluster: Cluster, arguments: argparse.Namespace, terminal: Fields | None = None
) -> Submission:
    options, command = job_options(arguments), arguments.command
    where: Fields = {"terminal": terminal, "is_remote": cluster.gateway.is_remote}
    if arguments.shell is not None:
        if command:
            raise Invalid(f'--shell takes one line in quotes, but "{command[0]}" follows it')
        return build_shell_submission(arguments.shell, options, **where)
    must_exist = command[:1] != ["--"]
    words, connect = command if must_exist else command[1:], cluster.start_if_personal
    return build_submission(words, options, must_exist=must_exist, get_gateway=connect, **where)


def send(cluster: Cluster, submission: Submission, *, cancel_on_interrupt: bool = False) -> Job:
    cluster.start_if_personal()
    try:
        job, notes = send_one(cluster, submission)
    except KeyboardInterrupt as interrupt:
        if cancel_on_interrupt:
            for job in getattr(interrupt, "submitted", ()):
                job.cancel()
                interrupt.add_note(f"cancelled job {job.id}")
        raise
    note(*notes)
    return job
