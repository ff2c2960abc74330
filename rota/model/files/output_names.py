"""The names of a task's output files."""

from __future__ import annotations

import os
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

PRUNED_MARK = ".rota-pruned"  # in a snapshot that now holds only what its job wrote

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
# rota's usual names, and those that qsub's jobs get.
_CHOSEN_BY_ROTA = r"rota-\{job\}(\.\{task\})?\.(out|err)|.*\.[oe]\{job\}(\.\{task\})?"


def default_name(is_array: bool) -> str:
    return "rota-{job}.{task}.out" if is_array else "rota-{job}.out"


def error_name(is_array: bool) -> str:
    """Of the error file, for a job that names only a folder for it."""
    return default_name(is_array).replace(".out", ".err")


def is_chosen_by_rota(name: str) -> bool:
    """Such a file belongs to one task. One that the user named may be shared, and is added to."""
    return re.fullmatch(_CHOSEN_BY_ROTA, os.path.basename(name), re.DOTALL) is not None


def result_name(is_array: bool) -> str:
    """Of the file with what a function returned or raised."""
    return default_name(is_array).replace(".out", ".result")


def placeholders(
    job: int | str,
    task: int | None,
    host: str = "{host}",
    sweep: Mapping[str, str | bytes] | None = None,
) -> dict[str, str]:
    """What each placeholder stands for in the names of one task's files."""
    values = {name: os.fsdecode(value) for name, value in (sweep or {}).items()}
    return values | {"job": str(job), "task": "" if task is None else str(task), "host": host}


def makes_folder(name: str, values: Mapping[str, str], *, is_native: bool) -> bool:
    """A folder that a placeholder names is made for the task. Any other must exist."""
    return is_native and os.path.dirname(filled(name, values)) != os.path.dirname(name)


def output_path(folder: str, name: str, values: Mapping[str, str]) -> str:
    """Only `name` has placeholders: braces in the job's folder are just braces."""
    return os.path.join(folder, filled(name, values))


def filled(name: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), name)
