"""The names of a task's output files."""

import os
import re

_PLACEHOLDER = re.compile(r"\{(job|task|host)\}")


def default_name(is_array: bool) -> str:
    return "rota-{job}.{task}.out" if is_array else "rota-{job}.out"


def result_name(is_array: bool) -> str:
    """Of the file with what a function returned or raised."""
    return default_name(is_array).replace(".out", ".result")


def output_path(
    folder: str, name: str, job: int | str, task: int | None, host: str = "{host}"
) -> str:
    """Only `name` has placeholders: braces in the job's folder are just braces."""
    return os.path.join(folder, filled(name, job, task, host))


def filled(name: str, job: int | str, task: int | None, host: str = "{host}") -> str:
    values = {"job": str(job), "task": "" if task is None else str(task), "host": host}
    return _PLACEHOLDER.sub(lambda found: values[found[1]], name)
