"""Builds the names of a task's output files, and fills in their placeholders."""

from __future__ import annotations

import os
import re

from rota.model.jobs.ids import task_number

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

PRUNED_MARK = ".rota-pruned"  # This file marks a snapshot that holds only what its job wrote.
# Jobs may still be writing these files, so they are left out when a folder is copied.
FILES_OF_RUNNING_JOBS = r"\.rota-draft-[^/]*|rota-checkpoint-[\d.]+|rota-[\d.]+\.out"

_PLACEHOLDER = re.compile(r"\{(\w+)(?::(0[0-9]{1,2}))?\}")  # {task:03} is padded with zeros.
# These are rota's default names, and the NAME.o12 and NAME.e12 that a dialect gives.
_DEFAULT_NAMES = r"rota-\{job\}(\.\{task\})?\.(out|err)|.*\.[oe]\{job\}(\.\{task\})?"


def default_name(is_array: bool) -> str:
    return "rota-{job}.{task}.out" if is_array else "rota-{job}.out"


def error_name(is_array: bool) -> str:
    """Returns the name of the error file, for a job that names only a folder for it."""
    return default_name(is_array).replace(".out", ".err")


def is_default_name(name: str) -> bool:
    """A file with a default name belongs to one task. Any other may be shared, so is added to."""
    return re.fullmatch(_DEFAULT_NAMES, os.path.basename(name), re.DOTALL) is not None


def result_name(is_array: bool) -> str:
    """Returns the name of the file that holds what a function returned or raised."""
    return default_name(is_array).replace(".out", ".result")


def placeholders(
    job: int | str,
    task: int | None,
    host: str = "{host}",
    sweep: Mapping[str, str | bytes] | None = None,
) -> dict[str, str]:
    """Returns the value of each placeholder in the names of one task's files."""
    values = {name: os.fsdecode(value) for name, value in (sweep or {}).items()}
    ids = {"job": str(job), "task": "" if task is None else str(task), "host": host}
    return {"task_number": str(task_number(int(job), task))} | values | ids


def makes_folder(name: str, values: Mapping[str, str], *, is_native: bool) -> bool:
    """A folder whose name has a placeholder is created for the task. Any other must exist."""
    return is_native and os.path.dirname(fill_placeholders(name, values)) != os.path.dirname(name)


def output_path(folder: str, name: str, values: Mapping[str, str]) -> str:
    """Fills in the placeholders of `name` only. Braces in the job's folder stay as they are."""
    return os.path.join(folder, fill_placeholders(name, values))


def fill_placeholders(name: str, values: Mapping[str, str]) -> str:
    def fill(found: re.Match[str]) -> str:
        return values[found[1]].zfill(int(found[2] or 0)) if found[1] in values else found[0]

    return _PLACEHOLDER.sub(fill, name)


def has_task_placeholder(name: str) -> bool:
    return any(found[1] in ("task", "task_number") for found in _PLACEHOLDER.finditer(name))


def fixed_start(name: str, sweep_names: Iterable[str]) -> str:
    """Returns the part of a name before the first placeholder that differs from task to task."""
    varying = {"job", "task", "task_number", *sweep_names}
    starts = (found.start() for found in _PLACEHOLDER.finditer(name) if found[1] in varying)
    return name[: next(starts, None)]
