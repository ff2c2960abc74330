"""Finds the result of each task of a job, for `rota results`.

The result of a function is what it returned. That of a command is read from the end of its output.
"""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from rota.client.jobs.output import read_here
from rota.client.record import Record, run_seconds
from rota.model.errors import JobFailed, Refused
from rota.model.files.output_names import output_path, placeholders
from rota.model.jobs.ids import parse_id
from rota.protocol.connection import GatewayClient

_TAIL = 64 << 10
_CLOCK_SLACK = 2.0  # File times are coarse, and may come from another machine's clock.
_ADVICE = "put {job} and {task} in --stdout"


def add_results(
    gateway: GatewayClient, job: Record, tasks: list[Record], all_tasks: list[Record]
) -> None:
    """Gives each of `tasks` its `run_seconds` and `result`, or a `message` on why it has none.

    `all_tasks` are all those of the job, since any of them may write to the same file.
    """
    if job.cwd is None:
        raise Refused(f"job {job.id} is {job.user}'s, and so are its results")
    read: Callable[[Record], Any]
    if job.result_file is None:
        writers = Counter(_path(job, task) for task in all_tasks if task.attempts)
        read = partial(_printed_result, gateway, job, writers)
    else:
        from rota.client import functions

        functions.check_has_result(gateway, job)
        read = partial(_returned_value, gateway)

    for task in tasks:
        task.update(run_seconds=run_seconds(task), result=None)
        if task.state == "succeeded":
            try:
                task["result"] = read(task)
            except JobFailed as error:
                task["message"] = str(error)


def result_in(output: str, *, searches_back: bool) -> dict[str, Any] | str | None:
    """Returns the last JSON object that has lines of its own, or else the last line.

    With `searches_back`, other lines may follow the object, such as a library's warnings at exit.
    """
    lines = re.split(r"[\r\n]+", output)
    lines = [line for line in lines if line.strip() and not line.startswith("rota: ")]
    text = "\n".join(lines)
    decoder = json.JSONDecoder(parse_constant=str, parse_float=_finite_or_text)
    for start in reversed([found.start() for found in re.finditer(r'(?m)^\{\s*"', text)]):
        with suppress(ValueError, RecursionError):
            value, end = decoder.raw_decode(text, start)
            rest_of_line, _, later_lines = text[end:].partition("\n")
            if not rest_of_line.strip() and (searches_back or not later_lines):
                return dict(value)
    return lines[-1].strip() if lines else None


def _finite_or_text(number: str) -> float | str:
    """JSON has no infinity, so it could not be printed again."""
    return float(number) if math.isfinite(float(number)) else number


def _returned_value(gateway: GatewayClient, task: Record) -> Any:
    from rota.client import functions

    return functions.read_result(gateway, Record(gateway.query("show", id=task.id)))


def _path(job: Record, task: Record) -> str:
    job_id, task_ids = parse_id(task.id)
    values = placeholders(
        job_id, task_ids[0] if task_ids else None, task.host or "", task.parameters
    )
    return output_path(job.cwd, job.stdout, values)


def _printed_result(
    gateway: GatewayClient, job: Record, writers: Counter[str], task: Record
) -> dict[str, Any] | str | None:
    path = _path(job, task)
    if writers[path] > 1:
        raise JobFailed(f"no result: other tasks write to the same file; {_ADVICE}")
    tail, size = _read_tail(gateway, task, path, (task.started_at or 0.0) - _CLOCK_SLACK)

    # A file that is not named after the job may have the output of earlier and later jobs too.
    is_own = "{job}" in job.stdout
    if not is_own and _has_changed(gateway, task, path, (task.ended_at or 0.0) + _CLOCK_SLACK):
        raise JobFailed(f"no result: its file was written to after it ended; {_ADVICE}")
    if size > len(tail):  # The first line is cut off.
        tail = b"\n".join(tail.splitlines()[1:])
        if not tail.strip():
            raise JobFailed(f"no result: its last line is longer than {_TAIL >> 10}K")
    return result_in(tail.decode(errors="replace"), searches_back=is_own)


def _read_tail(gateway: GatewayClient, task: Record, path: str, since: float) -> tuple[bytes, int]:
    """Returns the end of the file, and its size. The task's host reads a file that is not here."""
    with suppress(OSError):
        return read_here(gateway, path, -_TAIL, since)
    request = {"op": "output", "id": task.id, "stream": "stdout", "position": -_TAIL}
    found, content = gateway.exchange(request | {"since": since})
    if "problem" in found:
        raise JobFailed(f"no result: {found['problem']}")
    return content, found["position"]


def _has_changed(gateway: GatewayClient, task: Record, path: str, since: float) -> bool:
    with suppress(OSError):
        changed_at = -math.inf if gateway.is_remote else os.stat(path).st_mtime
        if changed_at >= (task.started_at or 0.0) - _CLOCK_SLACK:
            return changed_at >= since
    try:
        _read_tail(gateway, task, path, since)
    except JobFailed:
        return False
    return True
