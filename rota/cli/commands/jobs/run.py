"""Implements `rota run`, which submits a job and shows its output as if it ran here."""

import os
import signal
import sys

from rota.cli.arguments import Parser
from rota.cli.commands.jobs.advice import tell_advice, tell_of_files
from rota.cli.commands.jobs.submit import build, read_arguments, send
from rota.cli.console import discard_output, note, writer
from rota.cli.output.jobs import outcome
from rota.client.cluster import Cluster
from rota.client.jobs import output
from rota.client.record import Record, exit_status
from rota.client.submit.submission import Submission


def run(parser: Parser) -> int:
    parser.switch("--pty", help="give the command a terminal that is connected to yours")
    examples = "rota run --cpus 2 make -j2", "rota run --pty --gpus 1 python"
    arguments, cluster = read_arguments(parser, *examples), Cluster()
    if arguments.pty:
        from rota.cli.commands.jobs.shell import run_interactively
        from rota.client.jobs import terminal

        submission = build(cluster, arguments, terminal.terminal_fields(with_terminal=True))
        return run_interactively(cluster, submission)

    submission = build(cluster, arguments)
    sizes_before = {} if submission.is_remote else _output_sizes(submission)
    for number in {signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)}:  # Windows has none.
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)

    job = send(cluster, submission, cancel_on_interrupt=True)
    try:
        streams = {"stdout": writer(sys.stdout), "stderr": writer(sys.stderr)}
        output.follow(cluster.gateway, job.record(), streams, sizes_before)
    except BrokenPipeError:
        discard_output()
        job.cancel()
        return 128 + signal.SIGPIPE  # The command would end like this if it ran here.
    except KeyboardInterrupt:
        job.cancel()
        note(f"cancelled job {job.id}")
        job.wait()
        raise

    record = job.wait()
    if record.warning is not None and record.state == "succeeded":
        note(f"job {job.id} exited with status 0, but {record.warning}")
    if _needs_explaining(record):
        note(outcome(record))
    tell_advice(cluster, [record])
    tell_of_files(cluster, record)
    if record.state == "error" and not job.undelivered():
        job.cancel()  # If it were released later, nobody would see its output.
    return exit_status(record)


def _output_sizes(submission: Submission) -> dict[str, int]:
    """A job appends to a file that the user has named, so the earlier content is skipped."""
    names = filter(None, map(submission.options.get, ("stdout", "stderr")))
    paths = [os.path.join(submission.cwd, name) for name in names]
    return {path: os.path.getsize(path) for path in paths if os.path.isfile(path)}


def _needs_explaining(job: Record) -> bool:
    """Whether the job's output and exit status leave it unclear why the job ended."""
    if job.reason is None:
        return False
    if "tasks" in job or len(job.hosts) > 1:
        return True
    if job.reason.endswith("_limit"):  # The last line of the log names the limit.
        return not sys.stdout.isatty() or job.stdout == os.devnull
    return job.reason not in ("exit_code", "cannot_start")
