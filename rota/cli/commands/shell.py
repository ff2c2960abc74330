"""`rota shell`, `rota run --pty` and `rota exec`."""

from __future__ import annotations

import argparse
import os

from rota.cli.arguments import Parser, job_options
from rota.cli.console import note
from rota.model.units import format_duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.client.record import Record
    from rota.client.submit.submission import Submission


def shell(parser: Parser) -> int:
    from rota.client import terminal
    from rota.client.submit.submission import Submission

    parser.offer_job_options()
    arguments = parser.read("rota shell --gpus 1 --time 2h")
    options = {"name": "shell"} | job_options(arguments)
    program = "/bin/sh" if "container" in options else os.environ.get("SHELL") or "/bin/sh"
    options["env"] = [*_prompt_variables().items(), *options.get("env", ())]
    request = terminal.request(with_terminal=True)
    submission = Submission([program, "-i"], options, must_exist=False, terminal=request)
    return interact(submission, is_announced=True)


def _prompt_variables() -> dict[str, str]:
    """A start-up file may set the prompt anew, so bash adds the mark each time that it shows it."""
    mark = '[[ $PS1 == "(rota "* ]] || PS1="(rota $ROTA_JOB_ID) $PS1"'
    return {
        "PS1": "(rota {job}) " + os.environ.get("PS1", "$ "),
        "PROMPT_COMMAND": "\n".join(filter(None, [os.environ.get("PROMPT_COMMAND"), mark])),
    }


def interact(submission: Submission, *, is_announced: bool = False) -> int:
    from rota.cli.commands.submit import send
    from rota.cli.output.jobs import outcome
    from rota.client import terminal
    from rota.client.record import exit_status

    def announce(started: Record) -> None:
        limit = started.time_limit and f" for at most {format_duration(started.time_limit)}"
        note(f"you are in job {job.id} on {started.hosts[0]}{limit or ''}; `exit` ends it")

    job = send(submission, is_attended=True)
    try:
        request = submission.fields["terminal"]
        record = terminal.attend(job, request, note, on_start=announce if is_announced else None)
    except terminal.HungUp as signal:
        return signal.status
    if record.reason not in (None, "exit_code"):
        note(outcome(record))
    elif is_announced:
        note(f"you have left job {job.id}")
    return exit_status(record)


def exec(parser: Parser) -> int:
    from rota.protocol import remote_exec

    parser.switch("--no-stdin", "-n", help="give the command no input, as in a loop over lines")
    parser.add_argument("host", metavar="HOST", help="one of $ROTA_HOSTS")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    arguments = parser.read("rota exec node02 -- nvidia-smi", usage="[-n] HOST [--] COMMAND...")
    if not (command := arguments.command[arguments.command[:1] == ["--"] :]):
        parser.error("there is no command to run")
    return remote_exec.run(arguments.host, command, with_input=not arguments.no_stdin)
