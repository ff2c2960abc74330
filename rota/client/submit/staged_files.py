"""Checks the paths of `--stage-in`, `--stage-out` and `--encrypt` on the submitter's machine."""

import os

from rota.client.record import Fields
from rota.model.errors import Invalid
from rota.model.files import staged_paths

_OPTIONS_THAT_DELAY = ("after", "after_any", "after_each", "after_each_end", "hold")


def check(options: Fields, cwd: str) -> None:
    """Makes the paths relative to the job's folder, and checks that the inputs exist."""
    for name in options.keys() & {"stage_in", "stage_out", "encrypt"}:
        options[name] = [path.removeprefix(os.path.join(cwd, "")) or "." for path in options[name]]
    inputs = options.get("stage_in", ())
    for position, path in enumerate(options.get("encrypt", ())):
        if path in inputs and not staged_paths.stays_inside(os.fsencode(path)):
            # An input from outside the job's folder is staged under the last part of its path.
            options["encrypt"][position] = os.path.basename(os.path.normpath(path))
    for path in options.get("stage_out", ()):
        staged_paths.parse_output(os.fsencode(path))
    if any(map(options.get, _OPTIONS_THAT_DELAY)):
        return  # The inputs may be created before the job starts.
    placeholders = ["{job}", "{task}", *(f"{{{axis}}}" for axis, _ in options.get("sweep", ()))]
    for path in inputs:
        is_url = staged_paths.scheme_of(staged_paths.parse_input(os.fsencode(path))[0])
        varies = any(placeholder in path for placeholder in placeholders)
        if not is_url and not varies and not os.path.exists(os.path.join(cwd, path)):
            raise Invalid(f"--stage-in: there is no {os.path.join(cwd, path)}")


def stage_program(path: str, options: Fields, cwd: str) -> str:
    """Stages a program, jar or image that is in the job's folder. Returns its path on the host."""
    name = os.path.relpath(path, cwd)
    if not staged_paths.stays_inside(os.fsencode(name)):
        return path
    options["stage_in"] = [*options.get("stage_in", ()), name]
    return f"./{name}"
