"""Builds a job as Grid Engine does: its options, command, working folder and environment."""

import os
import sys
from collections.abc import Sequence

from rota.client.submit.inherited import current_environment, current_folder, inherited_environment
from rota.client.submit.scripts import Script
from rota.command_server import own_process
from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.errors import CommandError, JobRejected
from rota.dialects.gridengine.options.parser import OptionParser, directives
from rota.dialects.gridengine.options.translation import Translation, add_submitter
from rota.model import size_limits
from rota.protocol.connection import GatewayClient

_DEFAULT_PATH = "/usr/local/bin:/bin:/usr/bin"
_NOT_INHERITED = ("PE", "PE_HOSTFILE", "ARC", "SGE_TASK_ID")  # They describe the submitting job.


def collect_options(
    words: list[str],
    site: Fields,
    gateway: GatewayClient,
    *,
    implied: Sequence[str] = (),
    interactive: bool = False,
) -> tuple[Fields, Script | None, list[str]]:
    """Reads the options from all their sources. Returns them, the script, and any warnings.

    From the weakest to the strongest, the sources are the site's request, the user's request files,
    the script, the options that are `implied` by the command, and the command line.
    """
    here = current_folder()

    def parse(script: Script | None, prefix: str) -> tuple[OptionParser, list[str]]:
        parser = OptionParser(interactive=interactive)
        site_lines = enumerate(site["gridengine"]["request"], 1)
        parser.parse_lines(site_lines, "gridengine.request in rota.yaml")
        for folder in dict.fromkeys((os.path.expanduser("~"), here)):
            parser.parse_file(os.path.join(folder, ".sge_request"))
        if script is not None:
            parser.parse_lines(directives(script.content, prefix), script.path)
        parser.parse_words(list(implied))
        parser.end_source()
        return parser, parser.parse_words(words)

    # The first pass only finds out which script to read, and the prefix of its directives.
    parser, command = parse(None, "")
    given = parser.given
    script, is_binary = None, bool(given.get("b"))
    if is_binary and not command and not given.get("help"):
        raise CommandError("command required for a binary job", 2)
    if not is_binary and not given.get("help"):
        command = command if command and command != ["-"] else ["STDIN"]
        script = _read_script(None if command == ["STDIN"] and "STDIN" not in words else command[0])
        if "C" not in given:
            _check_other_directives(script)
        parser, _ = parse(script, given.get("C", "#$"))
        given = parser.given | {"interpreter": script.interpreter}

    program = command[0] if command else ""
    given |= {"b": is_binary, "script": program, "args": command[1:]}
    if is_binary:
        program = next(iter(program.split()), "")
    add_submitter(given, os.path.basename(program) or "job", here, gateway)
    return given, script, parser.notes


def _read_script(path: str | None) -> Script:
    """Reads standard input if there is no path."""
    unreadable = "Unable to read script file because of error: "
    try:
        with open(0 if path is None else path, "rb", closefd=path is not None) as file:
            own_process.leave_server_if_terminal(file)
            content = file.read(size_limits.SCRIPT.maximum + 1)
    except OSError as error:
        status = 4 if isinstance(error, IsADirectoryError) else 14
        raise CommandError(f"{unreadable}error opening {path}: {error.strerror}", status) from None
    if not content and path is None:
        raise CommandError(f"{unreadable}no input read from stdin", 4)
    if not content:
        raise JobRejected("job rejected: no script in your request")
    if content.startswith(b"\x7fELF"):
        raise JobRejected(f"job rejected: {path} is not a script", "For a program, use -b y.")
    return Script(path or "STDIN", content, is_native=False)


def _check_other_directives(script: Script) -> None:
    """Refuses a script that was written for another scheduler.

    A script that also has `#$` lines was written for several schedulers, so it only gets a warning.
    """
    prefixes = script.directives.prefixes()
    prefixes.pop("#$", None)
    if place := prefixes.pop("indented #$", None):
        script.notes.append(f"{place}: an indented #$ line is a comment, as in Grid Engine")
    if any(directives(script.content)) and "#ROTA" not in prefixes:
        for prefix, place in prefixes.items():
            script.notes.append(f"{place}: {prefix} lines are not read; the #$ lines are")
    elif prefixes:
        prefix = "#ROTA" if "#ROTA" in prefixes else min(prefixes)
        raise JobRejected(
            f"job rejected: {prefixes[prefix]} has a {prefix} line, and qsub reads only #$ lines",
            "Write them as #$ lines, or give -C '#$' to submit the script without them.",
        )


def launch_fields(given: Fields, translation: Translation) -> Fields:
    """Returns the fields of a request that say what to run, where, and with which options."""
    folder = given.get("wd") or given["home"]
    translation.warn_if_missing(folder)
    options = translation.options | {"stdout": translation.stream_path("o", folder)}
    if not given.get("j"):
        options["stderr"] = translation.stream_path("e", folder)

    shell = translation.path("S")
    command, interpreter = [given["script"], *given["args"]], list[str]()
    if not given["b"]:
        interpreter = [shell] if shell else given["interpreter"]
    elif given.get("shell", True):
        command = [shell or "/bin/sh", "-c", " ".join(command)]
    return {
        "command": command,
        "interpreter": interpreter,
        "cwd": folder,
        "options": options,
        "dialect": translation.dialect_fields(folder),
    }


def environment(given: Fields, gateway: GatewayClient) -> dict[str, str]:
    """The folder of the q* commands is on the default PATH, so that a job can submit others."""
    if gateway.is_remote:  # The cluster adds the variables of a login.
        variables = inherited_environment(is_remote=True, is_asked=bool(given.get("V")))
        return variables | {"ENVIRONMENT": "BATCH"}
    path = f"{os.path.dirname(os.path.abspath(sys.argv[0]))}:{_DEFAULT_PATH}"
    variables = {"PATH": path, "SHELL": given["login_shell"], "HOME": given["home"]}
    variables |= {"USER": given["user"], "LOGNAME": given["user"]}
    if given.get("V"):
        variables |= current_environment()
    elif "TZ" in os.environ:
        variables["TZ"] = os.environ["TZ"]
    for name in _NOT_INHERITED:
        variables.pop(name, None)
    return variables | {"ENVIRONMENT": "BATCH"}
