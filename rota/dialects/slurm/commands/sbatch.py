"""`sbatch` submits a batch script."""

import os
import sys

from rota.client.cluster import Cluster
from rota.client.submit.inherited import current_folder
from rota.client.submit.scripts import Script
from rota.command_server import own_process
from rota.dialects.slurm import submitting
from rota.dialects.slurm.errors import CommandError
from rota.dialects.slurm.options.directives import directives
from rota.dialects.slurm.options.given import GivenOptions
from rota.dialects.slurm.options.translation import Translation
from rota.dialects.slurm.rejections import JobRejected
from rota.model import size_limits
from rota.model.files import text_encoding

_NO_INTERPRETER = """This does not look like a batch script.  The first
line must start with #! followed by the path to an interpreter.
For instance: #!/bin/sh"""
_DOS_LINES = """Batch script contains DOS line breaks (\\r\\n)
instead of expected UNIX line breaks (\\n).
`dos2unix` mends it, and `rota submit` takes it as it is."""


def main(words: list[str]) -> int:
    given = GivenOptions("sbatch")
    typed, command = given.parse(words)
    given.add(typed)
    if submitting.has_answered_help(given):
        return 0
    script = _script(given, command)
    given.clear()
    given.add_directives(directives(script))
    given.add_variables("SBATCH_")
    given.add(typed)
    _check_other_directives(script, given)

    cluster = Cluster()
    try:
        job = _submit(cluster, given, script, command[1:])
    except JobRejected as rejection:
        raise rejection.after("Batch job submission failed") from None
    if job is None:
        return 0
    if "quiet" not in given:
        print(job if "parsable" in given else f"Submitted batch job {job}")
    return _wait(cluster, job) if "wait" in given else 0


def _submit(
    cluster: Cluster, given: GivenOptions, script: Script, arguments: list[str]
) -> str | None:
    here, gateway = current_folder(), cluster.start_if_personal()
    translation = Translation(given, os.path.basename(script.path), here, gateway)
    translation.notes += script.notes
    if not os.path.isdir(translation.folder):
        translation.notes.append(
            f"there is no folder {translation.folder}; the job fails without it"
        )
    is_file = os.path.isfile(script.path) and "wrap" not in given
    is_array = "array" in translation.options
    fields = {
        "command": [os.path.join(here, script.path) if is_file else script.path, *arguments],
        "interpreter": script.interpreter,
        "environment": translation.environment(),
        "options": translation.options | translation.output_options(is_array=is_array),
    }
    return submitting.send(gateway, given, translation, fields, script.content)


def _script(given: GivenOptions, command: list[str]) -> Script:
    if "wrap" in given:
        if command:
            raise CommandError("Script arguments not permitted with --wrap option")
        line = os.fsencode(given["wrap"])
        # The line comes after a command, so that nothing in it is taken for a directive.
        return Script("wrap", b"#!/bin/sh\n:\n" + line + b"\n", is_native=False)
    name = command[0] if command else "sbatch"
    try:
        with open(_on_path(name) if command else 0, "rb", closefd=bool(command)) as file:
            own_process.leave_server_if_terminal(file)
            content = file.read(size_limits.SCRIPT.maximum + 1)
    except OSError as error:
        raise CommandError(f"Unable to open file {name}: {error.strerror}") from None
    size_limits.SCRIPT.check(len(content), f"the script {name}")
    text = text_encoding.as_utf8(content, name)
    if not text.strip():
        raise CommandError("Batch script is empty!")
    if not text.startswith(b"#!"):
        raise CommandError(_NO_INTERPRETER)
    if b"\r\n" in text and b"\0" not in text:
        raise CommandError(_DOS_LINES)
    return Script(name, content, is_native=False)


def _on_path(name: str) -> str:
    """Slurm looks for a script in the current folder, and then on PATH."""
    folders = ["", *os.get_exec_path()] if "/" not in name else []
    paths = (os.path.join(folder, name) for folder in folders)
    return next(filter(os.path.isfile, paths), name)


def _check_other_directives(script: Script, given: GivenOptions) -> None:
    """Refuses a script that is only for another scheduler, since its job would get too little."""
    places = script.directives.prefixes() if "wrap" not in given else {}
    has_own = places.pop("#SBATCH", None) is not None
    for prefix, place in places.items():
        if "ignore-pbs" in given:
            return
        if not has_own:
            how = "submit it with `rota submit`, or give --ignore-pbs to leave those lines out"
            raise CommandError(f"{place}: sbatch reads no {prefix} lines; {how}")
        script.notes.append(f"{place}: {prefix} lines are not read; the #SBATCH lines are")


def _wait(cluster: Cluster, job: str) -> int:
    """Returns the highest status of the tasks. One that did not exit by itself counts as 1."""
    import time

    from rota.client.record import ENDED

    sys.stdout.flush()
    while (record := cluster.wait([job])[0]).state not in ENDED:
        time.sleep(1.0)  # It is in error, and goes on when it is released.
    last_attempts = {attempt["task"]: attempt for attempt in cluster.history(job=job)}
    exits = (each["exit_code"] for each in last_attempts.values() if each["reason"] == "exit_code")
    return int(max(exits, default=record.state != "succeeded"))
