"""`rota submit` and `rota run`."""

from __future__ import annotations

import argparse
import os
import sys

from rota.cli.arguments import Parser, job_options
from rota.cli.console import discard_output, note, print_json, print_result, writer
from rota.client import job_output
from rota.client.cluster import Cluster
from rota.client.record import Record, exit_status
from rota.client.submit.submission import Submission
from rota.model.errors import Invalid

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rota.client.job import Job

_USAGE = """[OPTION...] SCRIPT [ARG...]
       {0} [OPTION...] [--] COMMAND...
       {0} [OPTION...] --shell LINE"""


def submit(parser: Parser) -> None:
    parser.switch("--dry-run", help="say where and when it would start, and submit nothing")
    parser.offer_json()
    arguments = _read(
        parser,
        "rota submit --cpus 4 --memory 8G --time 2h train.py --epochs 10",
        "rota submit --array 1-100 --shell 'gzip part-$ROTA_TASK_ID.csv'",
    )
    if arguments.dry_run:
        _try_out(_submission(arguments), arguments.json)
        return
    job = send(_submission(arguments))
    if arguments.json:
        print_json({"id": job.id})
    else:
        print(job.id)


def run(parser: Parser) -> int:
    import signal

    from rota.cli.output.jobs import outcome

    parser.switch("--pty", help="give the command a terminal, joined to this one")
    arguments = _read(parser, "rota run --cpus 2 make -j2", "rota run --pty --gpus 1 python")
    if arguments.pty:
        from rota.cli.commands.shell import interact
        from rota.client import terminal

        return interact(_submission(arguments, terminal.request(with_terminal=True)))

    submission = _submission(arguments)
    sizes_before = _named_file_sizes(submission)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)

    job = send(submission, is_attended=True)
    try:
        streams = {"stdout": writer(sys.stdout), "stderr": writer(sys.stderr)}
        job_output.follow(job.cluster, job.record(), streams, sizes_before)
    except BrokenPipeError:
        discard_output()
        job.cancel()
        return 128 + signal.SIGPIPE  # as the command would end if it ran here
    except KeyboardInterrupt:
        job.cancel()
        note(f"cancelled job {job.id}")
        job.wait()
        raise

    record = job.wait()
    is_in_view = sys.stdout.isatty() and "tasks" not in record and record.stdout != os.devnull
    is_told = is_in_view and (record.reason or "").endswith("_limit")  # by the log's last line
    if record.warning is not None and record.state == "succeeded":
        note(f"job {job.id} exited with status 0, but {record.warning}")
    if (record.reason not in (None, "exit_code", "cannot_start") and not is_told) or (
        record.reason and ("tasks" in record or len(record.hosts) > 1)
    ):
        note(outcome(record))
    _tell_waste(job, record)
    if record.state == "error" and not job.undelivered():
        job.cancel()  # nobody would be there for its output
    return exit_status(record)


def _tell_waste(job: Job, record: Record) -> None:
    """Only where another request would have done, since only then is there anything to mend."""
    from rota.cli.output.efficiency import waste

    gateway = job.cluster.gateway
    if record.started_at is None or record.ended_at is None:
        return
    if (
        record.ended_at - record.started_at
        < gateway.ask("settings")["values"]["jobs"]["tell_waste_after"]
    ):
        return
    select = {"ids": [job.id]}
    for row in gateway.ask("efficiency", select=select, by="job")["rows"]:
        if row["suggestion"]:
            note(waste(row))


def _read(parser: Parser, *examples: str) -> argparse.Namespace:
    parser.offer_job_options()
    parser.add_argument("--shell", metavar="LINE", help="run LINE with /bin/sh")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser.read(*examples, usage=_USAGE.format(parser.prog))


def _submission(
    arguments: argparse.Namespace, terminal: dict[str, Any] | None = None
) -> Submission:
    options, command = job_options(arguments), arguments.command
    if arguments.shell is not None:
        if command:
            raise Invalid(f'--shell takes one line in quotes, but "{command[0]}" follows it')
        return Submission.of_shell_line(arguments.shell, options, terminal=terminal)
    must_exist = command[:1] != ["--"]
    words = command if must_exist else command[1:]
    return Submission(words, options, must_exist=must_exist, cluster=Cluster(), terminal=terminal)


def send(submission: Submission, *, is_attended: bool = False) -> Job:
    """A job that `is_attended` goes with this command, so an interrupt cancels it."""
    cluster = Cluster()
    cluster.start_if_personal()
    try:
        job, notes = cluster.send(submission)
    except KeyboardInterrupt as interrupt:
        for taken in getattr(interrupt, "submitted", ()) if is_attended else ():
            taken.cancel()
            interrupt.add_note(f"cancelled job {taken.id}")
        raise
    for text in notes:
        note(text)
    return job


def _try_out(submission: Submission, as_json: bool) -> None:
    from rota.cli.output.schedule import explanation

    cluster = Cluster()
    cluster.start_if_personal()
    answer = cluster.try_out(submission)
    for text in answer.pop("notes"):
        note(text)
    print_result(answer, explanation, as_json=as_json)


def _named_file_sizes(submission: Submission) -> dict[str, int]:
    """A file that the user named is added to, and what it held before is not the job's output."""
    names = [submission.fields["options"].get(stream) for stream in ("stdout", "stderr")]
    paths = [os.path.join(submission.fields["cwd"], name) for name in names if name]
    return {path: os.path.getsize(path) for path in paths if os.path.isfile(path)}
