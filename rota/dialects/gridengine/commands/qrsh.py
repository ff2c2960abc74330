"""`qrsh` runs a command as an interactive job, and `qlogin` a login shell."""

import os

from rota.client.cluster import Cluster
from rota.client.job import Job
from rota.client.jobs import terminal
from rota.client.record import exit_status
from rota.client.submit.sending import for_cluster
from rota.dialects.gridengine import Fields, job_builder
from rota.dialects.gridengine.errors import CommandError, JobRejected
from rota.dialects.gridengine.options.parser import OptionParser
from rota.dialects.gridengine.options.translation import Translation
from rota.dialects.gridengine.usage_and_warnings import print_error, print_help, print_warnings
from rota.model.errors import Refused
from rota.protocol import remote_exec

_BATCH_ONLY = ("o", "e", "i", "t", "tc", "h", "sync", "terse", "ckpt", "verify", "w")
_ALLOWED_WITH_INHERIT = {"inherit", "nostdin", "noshell", "verbose", "V", "v", "wd"}


def main(words: list[str], name: str = "qrsh") -> int:
    parser = OptionParser(interactive=True)
    try:
        command = parser.parse_words(words)
        if parser.given.get("help"):
            return print_help(name)
        if command and name == "qlogin":
            raise CommandError(f'invalid option argument "{command[0]}"', 2)
        if parser.given.get("inherit"):
            print_warnings(name, parser.notes)
            return _run_inside_job(parser.given, command)
        if refused := [key for key in _BATCH_ONLY if key in parser.given]:
            raise CommandError(f"-{refused[0]} is only for batch jobs", 2)
        return _submit(words, name, is_login=not command)
    except JobRejected as error:
        raise CommandError(f"error: {error}") from None
    except CommandError as error:
        raise error.reported_by(name) from None


def _run_inside_job(given: Fields, command: list[str]) -> int:
    """`qrsh -inherit` runs a command on another host of the parallel job that calls it."""
    if len(command) < 2:
        raise CommandError("-inherit needs a host and a command", 2)
    if refused := given.keys() - _ALLOWED_WITH_INHERIT:
        raise CommandError(f"-{min(refused)} cannot go with -inherit", 2)
    os.environ |= {key: value for key, value in given.get("v", {}).items() if value is not None}
    os.chdir(given.get("wd", "."))
    host, *words = command
    words = words if given.get("noshell") else ["/bin/sh", "-c", " ".join(words)]
    return remote_exec.run(host, words, with_input=not given.get("nostdin"))


def _submit(words: list[str], name: str, *, is_login: bool) -> int:
    cluster = Cluster()
    cluster.start_if_personal()
    site = cluster.gateway.query("site_info")
    implied = ["-b", "y"]
    if is_login:
        implied += ["-N", "QLOGIN" if name == "qlogin" else "QRLOGIN", "-pty", "y"]
        words = [*words, "login"]
    given, script, notes = job_builder.collect_options(
        words, site, cluster.gateway, implied=implied, interactive=True
    )
    given = {key: value for key, value in given.items() if key not in _BATCH_ONLY}
    request = terminal.terminal_fields(with_terminal=given.pop("pty", False))
    given["shell"] = given.get("shell", True) and not given.get("noshell")

    translation = Translation(given, site, cluster.gateway)
    fields = job_builder.launch_fields(given, translation)
    if is_login:
        fields["command"] = [translation.path("S") or given["login_shell"], "-l"]
    for stream in ("stdout", "stderr"):
        fields["options"].pop(stream, None)
    fields["options"] |= translation.dependencies() | {"now": given.get("now", True)}
    fields |= {
        "environment": job_builder.environment(given, cluster.gateway),
        "umask": 0o022,
        "terminal": request,
    }
    if request["size"] and "TERM" in os.environ:
        fields["environment"]["TERM"] = os.environ["TERM"]
    fields = for_cluster(cluster.gateway, fields, notes)
    print_warnings(name, notes + translation.notes)
    try:
        reply = cluster.gateway.change("submit", script.content if script else b"", **fields)
    except Refused as refusal:
        heading = f'Your "{name}" request could not be scheduled, try again later.'
        raise CommandError(f"{heading}\n{refusal}") from None

    if name == "qlogin" or given.get("verbose"):
        print_error(f'Your job {reply["id"]} ("{given["name"]}") has been submitted')
    job = Job(cluster, reply["id"])
    record = terminal.attach(job, request, print_error, with_input=not given.get("nostdin"))
    if record.reason not in (None, "exit_code"):
        print_error(f"{name}: job {job.id} has ended: {record.message}")
    return exit_status(record)
