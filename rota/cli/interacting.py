"""`rota shell`, `rota run --pty` and `rota exec`."""

from __future__ import annotations

import argparse
import os

from rota.cli.console import note
from rota.cli.parsing import Parser, job_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.client.submission import Submission


def shell(parser: Parser) -> int:
    from rota.client import terminal
    from rota.client.submission import Submission

    parser.offer_job_options()
    arguments = parser.read("rota shell --gpus 1 --time 2h")
    options = {"name": "shell"} | job_options(arguments)
    program = "/bin/sh" if "container" in options else os.environ.get("SHELL") or "/bin/sh"
    request = terminal.request(with_terminal=True)
    return interact(Submission([program, "-i"], options, must_exist=False, terminal=request))


def interact(submission: Submission) -> int:
    from rota.cli.submitting import send
    from rota.client import terminal
    from rota.client.record import exit_status
    from rota.views.jobs import outcome

    job = send(submission)
    try:
        record = terminal.attend(job, submission.fields["terminal"], note)
    except terminal.HungUp as signal:
        return signal.status
    if record.reason not in (None, "exit_code"):
        note(outcome(record))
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
