"""Builds the names of a task's output files, and fills in their placeholders."""

from __future__ import annotations

import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

PRUNED_MARK = ".rota-pruned"  # This file marks a snapshot that holds only what its job wrote.
# Jobs may still be writing these files, so they are left out when a folder is copied.
FILES_OF_RUNNING_JOBS = r"\.rota-draft-[^/]*|rota-checkpoint-[\d.]+|rota-[\d.]+\.out"

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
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
    return values | {"job": str(job), "task": "" if task is None else str(task), "host": host}


def makes_folder(name: str, values: Mapping[str, str], *, is_native: bool) -> bool:
    """A folder whose name has a placeholder is created for the task. Any other must exist."""
    return is_native and os.path.dirname(fill_placeholders(name, values)) != os.path.dirname(name)


def output_path(folder: str, name: str, values: Mapping[str, str]) -> str:
    """Fills in the placeholders of `name` only. Braces in the job's folder stay as they are."""
    return os.path.join(folder, fill_placeholders(name, values))


def fill_placeholders(name: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), name)
