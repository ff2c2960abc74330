"""Builds a job on the submitter's machine, where its files and its environment are."""

from __future__ import annotations

import os
import re
import sys
import time

from rota.client.record import Fields
from rota.client.submit.inherited import (
    current_folder,
    current_umask,
    inherited_environment,
    takes_folder_along,
)
from rota.client.submit.other_headers import Headers, choose_dialect
from rota.client.submit.scripts import Script
from rota.model import dialects
from rota.model.errors import Invalid
from rota.model.files.output_names import default_name, error_name, fixed_start
from rota.model.units import format_moment
from rota.protocol.options.combining import check_combination, merge

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from rota.client.submit.snapshots import Snapshot
    from rota.protocol.connection import GatewayClient

_OWN_STREAMS = ("/dev/std", "/dev/fd/", "/dev/tty", "/proc/self/")
_PATH_LIST_OPTIONS = {"stage_in", "stage_out", "encrypt", "class_path"}
_SCRIPT_ENDINGS = (".sh", ".bash", ".py", ".r", ".pl", ".job")


class Submission:
    """The contents of a submit request. `build_submission` fills them in."""

    def __init__(self, command: Sequence[str], options: Fields, cwd: str) -> None:
        self.command, self.options, self.cwd = list(command), dict(options), cwd
        self.environment: dict[str, str] = {}
        self.inherited: dict[str, str] | None = None  # in place of the submitter's variables
        self.other_fields: Fields = {}  # the rest of `JobFields`
        self.payload = b""  # the script, and then the attachments
        self.notes: list[str] = []  # for the submitter
        self.snapshot: Snapshot | None = None
        self.is_remote = False
        self.remote_fields: Fields | None = None  # These replace all, once its folder is uploaded.

    @property
    def fields(self) -> Fields:
        if self.remote_fields is not None:
            return self.remote_fields
        main = {"command": self.command, "options": self.options, "cwd": self.cwd}
        return {**main, "environment": self.environment, **self.other_fields}

    @property
    def is_staged(self) -> bool:
        return bool(self.options.get("stage_in") or self.options.get("stage_out"))

    def attach(self, attachments: dict[str, bytes]) -> None:
        """Adds files. The job finds the one named `x` at the path in `ROTA_FILE_X`."""
        for name, content in attachments.items():
            self.payload += content
            self.other_fields.setdefault("attachments", {})[name] = len(content)


def build_submission(
    command: Sequence[str],
    options: Fields,
    *,
    must_exist: bool,
    is_remote: bool = False,
    get_gateway: Callable[[], GatewayClient] | None = None,
    terminal: Fields | None = None,
    has_default_log: bool = True,
) -> Submission:
    """Returns a job that has passed every check that needs no cluster.

    Without `must_exist`, a program that is not on this machine is left for the job's host to find.
    `get_gateway` is called only for a dialect's directives, which need the names of the site.
    """
    if not command or not command[0]:
        raise Invalid("there is no command to run")
    job = Submission(command, options, current_folder())
    job.other_fields = {"umask": current_umask(), "is_native": True}
    job.is_remote = is_remote

    # 1. If the command is a script, it is sent with the job, and its directives are options too.
    file, script = _find_file(job), None
    if file and not options.get("java") and not options.get("vm"):
        script = Script.read(file, command[0])
    if script is not None:
        _add_script(job, script, get_gateway)

    # 2. Some options take effect here, so the gateway never sees them.
    _resolve_paths(job)
    if job.options.keys() & {"sweep", "each_line", "each_row"}:
        from rota.client.submit import sweeps

        job.notes += sweeps.expand_into_array(job.options, job.command, job.payload)
        must_exist = must_exist and "{" not in command[0]
    takes_folder = takes_folder_along(job.cwd, is_remote=is_remote)
    is_staged = takes_folder and "remote_cwd" not in job.options
    check_combination(job.options, is_interactive=terminal is not None, is_staged=is_staged)
    job.options.pop("ignore_other_directives", None)
    job.options.pop("directives", None)
    _set_environment(job)
    if "runtime_env" in job.options:
        from rota.client.submit import runtime_env

        job.attach(runtime_env.pack(job.options.pop("runtime_env")))
        must_exist = False  # The program may be in the runtime environment.
    if job.options.pop("snapshot", False) and not takes_folder:
        from rota.client.submit.snapshots import plan_snapshot

        programs = [command[0], *(script.interpreter[:1] if script else ()), "python"]
        job.snapshot = plan_snapshot(job.cwd, job.environment, programs)
        job.other_fields["snapshot"] = job.snapshot.path

    # 3. The files that the job reads and writes are checked.
    if file is None:
        _check_program(job, must_exist)
    is_in_clusters_folder = "remote_cwd" in job.options
    if job.is_staged and not is_in_clusters_folder:
        from rota.client.submit import staged_files

        staged_files.check(job.options, job.cwd)
    if file is not None:
        _point_command_at(job, file, script)
    if terminal is not None:
        job.other_fields["terminal"] = terminal
    else:
        _resolve_output_names(job)
        if not is_in_clusters_folder:
            _check_output_folders(job, has_default_log)
    _check_times(job)
    return job


def build_shell_submission(line: str, options: Fields, **keywords: Any) -> Submission:
    """Builds a job that runs a shell line. By default it is named after the line's first word."""
    if not line.strip():
        raise Invalid("there is no command to run")
    if options.get("java") or options.get("vm"):
        raise Invalid("--java and --vm take a class or a file, and not a shell line")
    first_word = re.search(r"[\w.-]+(?=\s|;|$)", re.sub(r"^(\s*\w+=\S*)+", "", line))
    options = {"name": first_word[0][:64] if first_word else "sh"} | options
    return build_submission(["/bin/sh", "-c", line], options, must_exist=False, **keywords)


def _find_file(job: Submission) -> str | None:
    """Finds the file that the command's first word names, in the current folder or in --cwd."""
    name = job.command[0]
    for folder in (job.cwd, os.path.join(job.cwd, os.path.expanduser(job.options.get("cwd", ".")))):
        if os.path.isfile(path := os.path.join(folder, name)):
            return path if ".." in name else os.path.normpath(path)
    return None


def _add_script(
    job: Submission, script: Script, get_gateway: Callable[[], GatewayClient] | None
) -> None:
    """The command line overrides `#ROTA` lines, and those override the lines of a dialect."""
    job.options = merge(script.directives.options(), job.options)
    dialect = choose_dialect(script, job.options, has_cluster=get_gateway is not None)
    if dialect is not None and get_gateway is not None:
        read = dialects.hook(dialect, "script_headers").read
        headers: Headers = read(script, job.options, job.cwd, get_gateway())
        job.options = merge(headers.options_besides(job.options), job.options)
        job.other_fields["dialect"], job.inherited = headers.dialect, headers.environment
        if headers.umask is not None:
            job.other_fields["umask"] = headers.umask
    job.notes, job.payload = script.notes, script.content
    if job.is_remote and script.is_python and not script.content.startswith(b"#!"):
        script.interpreter = [sys.executable]  # This stands for the cluster's Python.
    job.other_fields["interpreter"] = script.interpreter


def _resolve_paths(job: Submission) -> None:
    for name in job.options.keys() & _PATH_LIST_OPTIONS:
        job.options[name] = [os.path.expanduser(path) for path in job.options[name]]
    if "remote_cwd" in job.options and not job.is_remote:  # This machine has the cluster's folders.
        home = os.path.expanduser("~")
        job.options["cwd"] = os.path.join(home, os.path.expanduser(job.options.pop("remote_cwd")))
    folder = os.path.expanduser(job.options.pop("cwd", "."))
    job.cwd = os.path.abspath(os.path.join(job.cwd, folder))
    if not os.path.isdir(job.cwd):
        raise Invalid(f"--cwd: there is no folder {job.cwd}")


def _set_environment(job: Submission) -> None:
    given = job.options.pop("env", ())
    is_asked, inherited = job.options.pop("send_env", False), job.inherited or {}
    if job.inherited is None or (is_asked and job.is_remote):
        inherited = inherited_environment(is_remote=job.is_remote, is_asked=is_asked) | inherited
    job.environment = inherited | dict(given)
    if with_placeholders := [name for name, value in given if "{" in value]:
        job.other_fields["filled_variables"] = with_placeholders


def _check_program(job: Submission, must_exist: bool) -> None:
    """Checks a command whose first word is not a file. It must then be a program on PATH."""
    name, options = job.command[0], job.options
    if options.get("vm") or (options.get("java") and name.endswith(".jar")):
        name = os.path.join(".", name)
    elif options.get("java") or options.get("container"):
        return
    if job.is_remote and (os.path.isabs(name) or "remote_cwd" in options):
        return  # It can be a file of the cluster's.
    if job.is_remote and "/" not in name and " " not in name:
        must_exist = False  # It can be on the cluster's PATH.
    if not must_exist and not name.lower().endswith(_SCRIPT_ENDINGS):
        return
    if "/" in name:
        problem = "is not a regular file" if os.path.exists(name) else "does not exist"
        raise Invalid(f"{name} {problem}")

    candidates = (os.path.join(folder, name) for folder in os.get_exec_path(job.environment))
    if not any(os.path.isfile(path) and os.access(path, os.X_OK) for path in candidates):
        hint = "; for a shell line, use --shell" if " " in name else ""
        raise Invalid(f'"{name}" is neither a file here nor a command on PATH{hint}')


def _point_command_at(job: Submission, file: str, script: Script | None) -> None:
    """Makes the command name the file by the path that it will have when the job runs."""
    if job.is_staged and script is None and "remote_cwd" not in job.options:
        from rota.client.submit import staged_files

        file = staged_files.stage_program(file, job.options, job.cwd)
    elif not job.is_staged and job.snapshot is not None:
        file = job.snapshot.path_in_copy(file)
    job.command[0] = file
    if script is not None and script.is_python:
        # The script's copy runs from the spool, but should import the modules beside the original.
        folder = os.path.dirname(os.path.relpath(file, job.cwd) if job.is_staged else file)
        paths = [folder or ".", job.environment.get("PYTHONPATH")]
        job.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def _resolve_output_names(job: Submission) -> None:
    """If --stdout or --stderr names a folder, the file gets its default name in that folder."""
    is_array = job.options.get("array") is not None
    for stream, default in (("stdout", default_name), ("stderr", error_name)):
        if stream not in job.options:
            continue
        name = job.options[stream] = os.path.expanduser(job.options[stream])
        is_here = "remote_cwd" not in job.options
        if name.startswith(_OWN_STREAMS):
            problem = f"a job cannot write to this command's {name}; try `rota run`"
            raise Invalid(f"--{stream}: {problem}")
        if "{task}" in name and not is_array:
            raise Invalid(f"--{stream}: {{task}} is for arrays, and this job is not one")
        if name.endswith("/") or (is_here and os.path.isdir(os.path.join(job.cwd, name))):
            job.options[stream] = os.path.join(name, default(is_array))


def _check_output_folders(job: Submission, has_default_log: bool) -> None:
    default_log = default_name(job.options.get("array") is not None) if has_default_log else None
    sweep_names = [axis for axis, _ in job.options.get("sweep", ())]
    for stream, default in (("stdout", default_log), ("stderr", None)):
        if (name := job.options.get(stream, default)) is None:
            continue
        # The host creates the first folder that has a placeholder in its name, and those below it.
        fixed = fixed_start(name, sweep_names)
        path, folder = os.path.join(job.cwd, name), os.path.dirname(os.path.join(job.cwd, fixed))
        if not os.path.isdir(folder):
            raise Invalid(f"--{stream}: there is no folder {folder}; make it first")
        if not job.is_remote and not os.access(path if os.path.exists(path) else folder, os.W_OK):
            advice = f"choose a place with --{stream}"
            raise Invalid(f"cannot write the job's output in {folder}; {advice}")


def _check_times(job: Submission) -> None:
    options, now = job.options, time.time()
    if options.get("defer", now) + options.get("defer_window", 1.0) < now:
        raise Invalid(f"--defer: {format_moment(options['defer'])} has passed")
    if options.get("at", now) < now - 60:
        job.notes.append(f"{format_moment(options['at'])} has passed, so the job does not wait")
    if options.get("deadline", now) < now:
        job.notes.append("the deadline has passed, so the job is as urgent as it can be")
