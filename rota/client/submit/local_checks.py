"""The submitter's part in the kinds of job: what only their own files and clock can tell."""

from __future__ import annotations

import os
import time

from rota.model.errors import Invalid
from rota.model.files import staged_paths
from rota.model.units import format_moment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DEPENDENCIES = ("after", "after_any", "after_each", "after_each_end")


def check(options: dict[str, Any], cwd: str) -> None:
    if options.get("defer", time.time()) + options.get("defer_window", 1.0) < time.time():
        raise Invalid(f"--defer: {format_moment(options['defer'])} has passed")
    for name in options.keys() & {"stage_in", "stage_out", "encrypt"}:
        options[name] = [text.removeprefix(os.path.join(cwd, "")) or "." for text in options[name]]
    if "encrypt" in options:  # an input from outside the folder goes by its last part
        far = {
            text
            for text in options.get("stage_in", ())
            if not staged_paths.stays_inside(os.fsencode(text))
        }
        options["encrypt"] = [
            os.path.basename(os.path.normpath(text)) if text in far else text
            for text in options["encrypt"]
        ]
    for text in options.get("stage_out", ()):
        staged_paths.read_output(os.fsencode(text))
    if any(options.get(name) for name in (*_DEPENDENCIES, "hold")):
        return  # its inputs may be yet to come
    varying = ["job", "task", *(axis for axis, _ in options.get("sweep", ()))]
    for text in options.get("stage_in", ()):
        source = staged_paths.read_input(os.fsencode(text))[0]
        is_known = not staged_paths.scheme_of(source) and not any(
            f"{{{n}}}" in text for n in varying
        )
        if is_known and not os.path.exists(os.path.join(cwd, text)):
            raise Invalid(f"--stage-in: there is no {os.path.join(cwd, text)}")


def name_on_host(path: str, options: dict[str, Any], cwd: str) -> str:
    """A program, jar or image in the job's folder is staged with the job, if it has staging."""
    name = os.path.relpath(path, cwd)
    is_staged = options.get("stage_in") or options.get("stage_out")
    if not is_staged or not staged_paths.stays_inside(os.fsencode(name)):
        return path
    options["stage_in"] = [*options.get("stage_in", ()), name]
    return f"./{name}"
