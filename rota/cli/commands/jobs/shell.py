"""Implements `rota shell`, and the interactive part of `rota run --pty`."""

import os

from rota.cli.arguments import Parser, job_options
from rota.cli.commands.jobs.advice import tell_of_files
from rota.cli.commands.jobs.submit import send
from rota.cli.console import note
from rota.cli.output.jobs import outcome
from rota.client.cluster import Cluster
from rota.client.jobs import terminal
from rota.client.record import Record, exit_status
from rota.client.submit.submission import Submission, build_submission
from rota.model.units import format_duration


def shell(parser: Parser) -> int:
    parser.add_job_options()
    options = {"name": "shell"} | job_options(parser.read("rota shell --gpus 1 --time 2h"))
    cluster = Cluster()
    is_remote, command = cluster.gateway.is_remote, [os.environ.get("SHELL") or "/bin/sh", "-i"]
    if "container" in options:
        command = ["/bin/sh", "-i"]
    elif is_remote:  # The user's shell on the cluster may not be the one here.
        command = ["/bin/sh", "-c", 'exec "$SHELL" -i']
    options["env"] = [*_prompt_variables().items(), *options.get("env", ())]
    request = terminal.terminal_fields(with_terminal=True)
    job = build_submission(
        command, options, must_exist=False, is_remote=is_remote, terminal=request
    )
    return run_interactively(cluster, job, is_shell=True)


def _prompt_variables() -> dict[str, str]:
    """A start-up file may replace the prompt, so bash adds the job's id before each prompt."""
    add_id = '[[ $PS1 == "(rota "* ]] || PS1="(rota $ROTA_JOB_ID) $PS1"'
    return {
        "PS1": "(rota {job}) " + os.environ.get("PS1", "$ "),
        "PROMPT_COMMAND": "\n".join(filter(None, [os.environ.get("PROMPT_COMMAND"), add_id])),
    }


def run_interactively(cluster: Cluster, submission: Submission, *, is_shell: bool = False) -> int:
    def greet(started: Record) -> None:
        limit = started.time_limit and f" for at most {format_duration(started.time_limit)}"
        note(f"you are in job {job.id} on {started.hosts[0]}{limit or ''}; `exit` ends it")

    job = send(cluster, submission, cancel_on_interrupt=True)
    request = submission.fields["terminal"]
    record = terminal.attach(job, request, note, on_start=greet if is_shell else None)
    if record.reason not in (None, "exit_code"):
        note(outcome(record))
    elif is_shell:
        note(f"you have left job {job.id}")
    tell_of_files(cluster, record)
    return exit_status(record)
