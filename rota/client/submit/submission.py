"""Putting a job together on the submitter's side, where the files and the environment are."""

from __future__ import annotations

import math
import os
import re
import time

from rota.client.submit.scripts import Script
from rota.model import dialects
from rota.model.errors import Invalid
from rota.model.files.output_names import default_name, error_name
from rota.model.units import format_moment
from rota.protocol.options.combining import check_combination, merge

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from rota.client.cluster import Cluster
    from rota.client.submit.snapshots import Snapshot

_OWN_STREAMS = ("/dev/std", "/dev/fd/", "/dev/tty", "/proc/self/")
_WITH_HOME_PATHS = {"stage_in", "stage_out", "encrypt", "class_path"}
_SCRIPT_ENDINGS = (".sh", ".bash", ".py", ".r", ".pl", ".job")


class Submission:
    """A job that has passed every check that needs no cluster."""

    def __init__(
        self,
        command: Sequence[str],
        options: dict[str, Any],
        *,
        must_exist: bool,
        cluster: Cluster | None = None,
        terminal: dict[str, Any] | None = None,
        has_usual_log: bool = True,
    ) -> None:
        """Without `must_exist`, a program that is not here is left for the job's host to find.

        The cluster is asked for the site's names, but only for a script with a dialect's directives.
        """
        if not command or not command[0]:
            raise Invalid("there is no command to run")
        here = current_folder()
        self.notes: list[str] = []
        self.payload = b""
        self.snapshot: Snapshot | None = None
        self.fields: dict[str, Any] = {"umask": _umask(), "is_native": True}

        program = _file_named(command[0], here, options)
        is_run = not options.get("java") and not options.get("vm")  # and not given to another
        script = Script.read(program, command[0]) if program and is_run else None
        if script is not None:
            options = self._take_script(script, options, here, cluster)
        options = dict(options)
        for name in options.keys() & _WITH_HOME_PATHS:
            options[name] = [os.path.expanduser(path) for path in options[name]]
        cwd = os.path.abspath(os.path.join(here, os.path.expanduser(options.pop("cwd", "."))))
        if not os.path.isdir(cwd):
            raise Invalid(f"--cwd: there is no folder {cwd}")
        environment = own_environment() | dict(options.get("env", ()))
        is_staged = bool(options.get("stage_in") or options.get("stage_out"))
        if "sweep" in options or "each_line" in options:
            from rota.client.submit import sweeps

            self.notes += sweeps.settle(options, command, self.payload)
            must_exist = must_exist and "{" not in command[0]
        check_combination(options, is_interactive=terminal is not None)
        options.pop("ignore_other_directives", None)
        if templates := [name for name, value in options.pop("env", ()) if "{" in value]:
            self.fields["filled_variables"] = templates
        if "runtime_env" in options:
            self._attach_runtime_env(options)
            must_exist = False  # it may be in the working folder, or in a package
        if options.pop("snapshot", False):
            programs = [command[0], *(script.interpreter[:1] if script else ()), "python"]
            snapshot = self._plan_snapshot(cwd, environment, programs)
            if program is not None and not is_staged:
                program = snapshot.moved(program)
        if program is None:
            if options.get("vm") or (not is_run and command[0].endswith(".jar")):
                _check_on_path(os.path.join(".", command[0]), environment, must_exist)
            elif is_run and not options.get("container"):
                _check_on_path(command[0], environment, must_exist)
        elif script is not None and script.is_python:
            # The copy runs from the spool, but should import what lies beside the original.
            beside = os.path.dirname(os.path.relpath(program, cwd) if is_staged else program)
            paths = [beside or ".", environment.get("PYTHONPATH")]
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))

        if is_staged or "defer" in options:
            from rota.client.submit import local_checks

            local_checks.check(options, cwd)
            if program is not None and script is None:
                program = local_checks.name_on_host(program, options, cwd)
        if terminal is None:
            _check_outputs(cwd, options, has_usual_log)
        else:
            self.fields["terminal"] = terminal
        self._note_past_times(options)
        self.fields |= {
            "command": [program or command[0], *command[1:]],
            "cwd": cwd,
            "environment": environment,
            "options": options,
        }

    def attach(self, attachments: dict[str, bytes]) -> None:
        """The job finds each in the file that `ROTA_FILE_` and its name in capitals names."""
        self.payload += b"".join(attachments.values())
        sizes = {name: len(content) for name, content in attachments.items()}
        self.fields["attachments"] = self.fields.get("attachments", {}) | sizes

    def _take_script(
        self, script: Script, options: dict[str, Any], here: str, cluster: Cluster | None
    ) -> dict[str, Any]:
        """Gives the options, with those of the script's own lines beneath them."""
        options = merge(script.directives.options(), options)
        prefixes = script.directives.prefixes()
        readable = ("#ROTA",) if cluster is None else ("#ROTA", *dialects.DIALECTS)
        for prefix, place in prefixes.items():
            if prefix not in readable and not options.get("ignore_other_directives"):
                raise Invalid(
                    f"{place}: {prefix} lines are not read, so the job would not get what they "
                    "ask for. Write them as #ROTA lines, or submit the script as it is with "
                    "--ignore-other-directives"
                )
        for prefix in prefixes.keys() & dialects.DIALECTS.keys() if cluster is not None else ():
            assert cluster is not None
            cluster.start_if_personal()
            headers = dialects.hook(dialects.DIALECTS[prefix], "script_headers")
            weaker, self.fields["dialect"] = headers.read(script, options, here, cluster.gateway)
            options = merge(weaker, options)
        self.notes, self.payload = script.notes, script.content
        self.fields["interpreter"] = script.interpreter
        return options

    def _plan_snapshot(self, cwd: str, variables: dict[str, str], programs: list[str]) -> Snapshot:
        """The search paths and the editable installs are made to lead into the copy."""
        from rota.client.submit.editable_installs import import_folders
        from rota.client.submit.snapshots import Snapshot

        installed = import_folders(programs, variables)
        snapshot = self.snapshot = Snapshot(cwd, installed)
        self.fields["snapshot"] = snapshot.path
        if copied := [folder for folder in installed if snapshot.moved(folder) != folder]:
            paths = filter(None, [variables.get("PYTHONPATH"), *copied])
            variables["PYTHONPATH"] = os.pathsep.join(paths)
        for name in variables.keys() & {"PATH", "PYTHONPATH"}:
            entries = variables[name].split(os.pathsep)
            moved = (snapshot.moved(each) if os.path.isabs(each) else each for each in entries)
            variables[name] = os.pathsep.join(moved)
        return snapshot

    def _note_past_times(self, options: dict[str, Any]) -> None:
        if options.get("at", math.inf) < time.time() - 60:
            self.notes.append(
                f"{format_moment(options['at'])} has passed, so the job does not wait"
            )
        if options.get("deadline", math.inf) < time.time():
            self.notes.append("the deadline has passed, so the job is as urgent as it can be")

    def _attach_runtime_env(self, options: dict[str, Any]) -> None:
        from rota.client.submit import runtime_env

        self.attach(runtime_env.pack(options.pop("runtime_env")))

    @classmethod
    def of_shell_line(cls, line: str, options: dict[str, Any], **more: Any) -> Submission:
        if not line.strip():
            raise Invalid("there is no command to run")
        if options.get("java") or options.get("vm"):
            raise Invalid("--java and --vm take a class or a file, and not a shell line")
        first_word = re.search(r"[\w.-]+(?=\s|;|$)", re.sub(r"^(\s*\w+=\S*)+", "", line))
        options = {"name": first_word[0][:64] if first_word else "sh"} | options
        return cls(["/bin/sh", "-c", line], options, must_exist=False, **more)


def current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise Invalid("the current folder has been removed; change to another") from None


def _umask() -> int:
    """`os.umask` can only read it by setting it, which other threads would see."""
    with open("/proc/self/status", "rb") as status:
        return int(status.read().partition(b"\nUmask:")[2].split()[0], 8)


def _file_named(name: str, here: str, options: dict[str, Any]) -> str | None:
    """The file that a command's first word names, here or else in the job's folder."""
    for folder in (here, os.path.join(here, os.path.expanduser(options.get("cwd", ".")))):
        if os.path.isfile(path := os.path.join(folder, name)):
            return path if ".." in name else os.path.normpath(path)
    return None


def own_environment() -> dict[str, str]:
    environment = dict(os.environ)
    environment.pop("", None)
    if "ROTA_JOB_ID" in environment and environment.get("OMP_NUM_THREADS") == environment.get(
        "ROTA_CPUS"
    ):
        environment.pop("OMP_NUM_THREADS", None)  # rota set it, for the job that is submitting
    return environment


def _check_on_path(name: str, environment: dict[str, str], must_exist: bool) -> None:
    if not must_exist and not name.lower().endswith(_SCRIPT_ENDINGS):
        return
    if "/" in name:
        problem = "is not a regular file" if os.path.exists(name) else "does not exist"
        raise Invalid(f"{name} {problem}")

    candidates = (os.path.join(folder, name) for folder in os.get_exec_path(environment))
    if not any(os.path.isfile(path) and os.access(path, os.X_OK) for path in candidates):
        hint = "; for a shell line, use --shell" if " " in name else ""
        raise Invalid(f'"{name}" is neither a file here nor a command on PATH{hint}')


def _check_outputs(cwd: str, options: dict[str, Any], has_usual_log: bool) -> None:
    """A folder given for a stream stands for the usual file name in it."""
    array = options.get("array")
    usual = default_name(array is not None)
    for stream in ("stdout", "stderr"):
        if stream not in options:
            continue
        name = options[stream] = os.path.expanduser(options[stream])
        if name.startswith(_OWN_STREAMS):
            raise Invalid(
                f"--{stream}: a job cannot write to this command's {name}; try `rota run`"
            )
        if "{task}" in name and array is None:
            raise Invalid(f"--{stream}: {{task}} is for arrays, and this job is not one")
        if name.endswith("/") or os.path.isdir(os.path.join(cwd, name)):
            in_folder = usual if stream == "stdout" else error_name(array is not None)
            options[stream] = os.path.join(name, in_folder)

    placeholders = ["{job}", "{task}", *(f"{{{axis}}}" for axis, _ in options.get("sweep", ()))]
    for stream, name in (
        ("stdout", options.get("stdout", usual if has_usual_log else None)),
        ("stderr", options.get("stderr")),
    ):
        if name is None:
            continue
        # The host makes the folders from the first that has a placeholder on.
        fixed = name[: min((name.index(at) for at in placeholders if at in name), default=None)]
        path = os.path.join(cwd, name)
        folder = os.path.dirname(os.path.join(cwd, fixed))
        if not os.path.isdir(folder):
            raise Invalid(f"--{stream}: there is no folder {folder}; make it first")
        if not os.access(path if os.path.exists(path) else folder, os.W_OK):
            raise Invalid(
                f"cannot write the job's output in {folder}; choose a place with --{stream}"
            )
