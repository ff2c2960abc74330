"""Putting a job together as Grid Engine does: its options, command, folder and environment."""

from __future__ import annotations

import os
import sys

from rota.client.submit.scripts import Script
from rota.client.submit.submission import current_folder, own_environment
from rota.dialects.gridengine.errors import Complaint, Rejection
from rota.dialects.gridengine.options.parser import Reader, directives
from rota.dialects.gridengine.options.translation import Translation, identify
from rota.model import size_limits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    Fields = dict[str, Any]

_PATH = "/usr/local/bin:/bin:/usr/bin"
_OF_ANOTHER_JOB = ("PE", "PE_HOSTFILE", "ARC", "SGE_TASK_ID")


def gather(
    words: list[str], site: Fields, *, implied: Sequence[str] = (), interactive: bool = False
) -> tuple[Fields, Script | None, list[str]]:
    """The options, the script, and the notes on the options.

    The command line beats the options that are `implied` by the command, those the script, that the
    user's request files, and those the site's.
    """
    here = current_folder()

    def read(script: Script | None, prefix: str) -> tuple[Reader, list[str]]:
        reader = Reader(interactive=interactive)
        reader.lines(enumerate(site["gridengine"]["request"], 1), "gridengine.request in rota.yaml")
        for folder in dict.fromkeys((os.path.expanduser("~"), here)):
            reader.file(os.path.join(folder, ".sge_request"))
        if script is not None:
            reader.lines(directives(script.content, prefix), script.path)
        reader.words(list(implied))
        reader.end_source()
        return reader, reader.words(words)

    reader, command = read(None, "")
    given = reader.given
    script, is_binary = None, bool(given.get("b"))
    if is_binary and not command and not given.get("help"):
        raise Complaint("command required for a binary job", 2)
    if not is_binary and not given.get("help"):
        command = command if command and command != ["-"] else ["STDIN"]
        script = _script(None if command == ["STDIN"] and "STDIN" not in words else command[0])
        if "C" not in given:
            _check_other_directives(script)
        reader, _ = read(script, given.get("C", "#$"))
        given = reader.given | {"interpreter": script.interpreter}

    first = (command or [""])[0]
    given |= {"b": is_binary, "script": first, "args": command[1:]}
    identify(
        given,
        os.path.basename((first.split() or ["job"])[0] if is_binary else first) or "job",
        here,
    )
    return given, script, reader.notes


def _script(path: str | None) -> Script:
    unreadable = "Unable to read script file because of error: "
    try:
        with open(0 if path is None else path, "rb", closefd=path is not None) as file:
            content = file.read(size_limits.SCRIPT.most + 1)
    except OSError as error:
        status = 4 if isinstance(error, IsADirectoryError) else 14
        raise Complaint(f"{unreadable}error opening {path}: {error.strerror}", status) from None
    if not content and path is None:
        raise Complaint(f"{unreadable}no input read from stdin", 4)
    if not content:
        raise Rejection("job rejected: no script in your request")
    if content.startswith(b"\x7fELF"):
        raise Rejection(f"job rejected: {path} is not a script", "For a program, use -b y.")
    return Script(path or "STDIN", content, is_native=False)


def _check_other_directives(script: Script) -> None:
    """A script that has `#$` lines too was written for several schedulers, and so it runs."""
    prefixes = script.directives.prefixes()
    if place := prefixes.pop("indented #$", None):
        script.notes.append(f"{place}: an indented #$ line is a comment, as in Grid Engine")
    if any(directives(script.content)) and "#ROTA" not in prefixes:
        script.notes += [
            f"{place}: {prefix} lines are not read; the #$ lines are"
            for prefix, place in prefixes.items()
            if prefix != "#$"
        ]
    elif others := prefixes.keys() - {"#$"}:
        prefix = "#ROTA" if "#ROTA" in others else min(others)
        raise Rejection(
            f"job rejected: {prefixes[prefix]} has a {prefix} line, and qsub reads only #$ lines",
            "Write them as #$ lines, or give -C '#$' to submit the script without them.",
        )


def launch_fields(given: Fields, translation: Translation) -> Fields:
    folder = given.get("wd") or given["home"]
    if not os.path.isdir(folder):
        translation.notes.append(
            f"there is no folder {folder}; unless it is made, the job goes into Eqw"
        )
    options = translation.options | {"stdout": translation.output("o", folder)}
    if not given.get("j"):
        options["stderr"] = translation.output("e", folder)

    shell = translation.path("S")
    command, interpreter = [given["script"], *given["args"]], list[str]()
    if not given["b"]:
        interpreter = [shell] if shell else given["interpreter"]
    elif given.get("shell", True):
        command = [shell or "/bin/sh", "-c", " ".join(command)]
    extras = translation.extras(folder)
    return {
        "command": command,
        "interpreter": interpreter,
        "cwd": folder,
        "options": options,
        "dialect": extras,
    }


def environment(given: Fields) -> dict[str, str]:
    """The folder of the q* commands is on a bare job's PATH, so that it can submit others."""
    own = os.path.dirname(os.path.abspath(sys.argv[0]))
    variables = {"PATH": f"{own}:{_PATH}", "SHELL": given["login_shell"], "HOME": given["home"]}
    variables |= {"USER": given["user"], "LOGNAME": given["user"]}
    variables |= (
        own_environment()
        if given.get("V")
        else {key: os.environ[key] for key in ("TZ",) if key in os.environ}
    )
    for name in _OF_ANOTHER_JOB:
        variables.pop(name, None)
    return variables | {"ENVIRONMENT": "BATCH"}
