"""qrsh, and with it qlogin."""

from __future__ import annotations

import os

from rota.client import terminal
from rota.client.cluster import Cluster
from rota.client.job import Job
from rota.client.record import exit_status
from rota.dialects.gridengine import job_builder
from rota.dialects.gridengine.errors import Complaint, Rejection
from rota.dialects.gridengine.messages import complain, print_help
from rota.dialects.gridengine.options.parser import Reader
from rota.dialects.gridengine.options.translation import Translation
from rota.model.errors import Refused
from rota.protocol import remote_exec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OF_BATCH_JOBS = ("o", "e", "i", "t", "tc", "h", "sync", "terse", "ckpt", "verify", "w")


def main(words: list[str], name: str = "qrsh") -> int:
    reader = Reader(interactive=True)
    try:
        command = reader.words(words)
        if reader.given.get("help"):
            return print_help(name)
        if command and name == "qlogin":
            raise Complaint(f'invalid option argument "{command[0]}"', 2)
        if reader.given.get("inherit"):
            for note in reader.notes:
                complain(f"{name}: warning: {note}")
            return _inherit(reader.given, command)
        for key in (key for key in _OF_BATCH_JOBS if key in reader.given):
            raise Complaint(f"-{key} is only for batch jobs", 2)
        return _submit(words, name, is_login=not command)
    except Rejection as error:
        raise Complaint(f"error: {error.reason}\n{error.advice or ''}".strip()) from None
    except Complaint as error:
        raise Complaint(f"{name}: " * (error.status in (2, 7)) + str(error), error.status) from None


def _inherit(given: dict[str, Any], command: list[str]) -> int:
    if len(command) < 2:
        raise Complaint("-inherit needs a host and a command", 2)
    for key in given.keys() - {"inherit", "nostdin", "noshell", "verbose", "V", "v", "wd"}:
        raise Complaint(f"-{key} cannot go with -inherit", 2)
    os.environ |= {key: value for key, value in given.get("v", {}).items() if value is not None}
    os.chdir(given.get("wd", "."))
    host, *words = command
    words = words if given.get("noshell") else ["/bin/sh", "-c", " ".join(words)]
    return remote_exec.run(host, words, with_input=not given.get("nostdin"))


def _submit(words: list[str], name: str, *, is_login: bool) -> int:
    cluster = Cluster()
    cluster.start_if_personal()
    site = cluster.gateway.ask("site_info")
    implied = ["-b", "y"]
    if is_login:
        implied += ["-N", "QLOGIN" if name == "qlogin" else "QRLOGIN", "-pty", "y"]
        words = [*words, "login"]
    given, script, notes = job_builder.gather(words, site, implied=implied, interactive=True)
    given = {key: value for key, value in given.items() if key not in _OF_BATCH_JOBS}
    request = terminal.request(with_terminal=given.pop("pty", False))
    given["shell"] = given.get("shell", True) and not given.get("noshell")

    translation = Translation(given, site, cluster.gateway)
    fields = job_builder.launch_fields(given, translation)
    if is_login:
        fields["command"] = [translation.path("S") or given["login_shell"], "-l"]
    options = {k: v for k, v in fields["options"].items() if k not in ("stdout", "stderr")}
    fields["options"] = options | translation.dependencies() | {"now": given.get("now", True)}
    environment = job_builder.environment(given)
    environment |= {"TERM": os.environ["TERM"]} if request["size"] and "TERM" in os.environ else {}
    fields |= {"environment": environment, "umask": 0o022, "terminal": request}
    for note in notes + translation.notes:
        complain(f"{name}: warning: {note}")
    try:
        answer = cluster.gateway.tell("submit", script.content if script else b"", **fields)
    except Refused as refusal:
        sorry = f'Your "{name}" request could not be scheduled, try again later.'
        raise Complaint(f"{sorry}\n{refusal}") from None

    if name == "qlogin" or given.get("verbose"):
        complain(f'Your job {answer["id"]} ("{given["name"]}") has been submitted')
    job = Job(cluster, answer["id"])
    try:
        record = terminal.attend(job, request, complain, with_input=not given.get("nostdin"))
    except terminal.HungUp as signal:
        return signal.status
    if record.reason not in (None, "exit_code"):
        complain(f"{name}: job {job.id} has ended: {record.message}")
    return exit_status(record)
