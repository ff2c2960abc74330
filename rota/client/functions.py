"""A Python function as a job of its own: `python -m rota.client.functions` makes the call."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

from rota.client import calls, job_output
from rota.client.submit.submission import Submission
from rota.model.errors import Invalid, JobFailed, Refused
from rota.model.files.output_names import result_name
from rota.model.jobs.ids import TaskIds, format_id, parse_id
from rota.node.shepherd.move_aside import move_aside
from rota.protocol.cluster_folder import this_user

if TYPE_CHECKING:
    from rota.client.job import Job
    from rota.client.record import Record

_NOT_FOR_FUNCTIONS = ("sweep", "each_line", "each_host", "java", "vm", "container", "snapshot")
_RAISED = 1


def submission(
    function: Callable[..., object],
    arguments: Iterable[object],
    keywords: Mapping[str, object],
    options: dict[str, Any],
) -> Submission:
    for option in (each for each in _NOT_FOR_FUNCTIONS if options.get(each)):
        raise Invalid(f"a function cannot be submitted with {option}")
    if isinstance(arguments, str | bytes) or not isinstance(arguments, Iterable):
        raise Invalid(f"args: expected a tuple or list, not {arguments!r}")
    try:
        call = calls.Call(
            cloudpickle.dumps(function), cloudpickle.dumps((tuple(arguments), dict(keywords)))
        )
    except Exception as error:
        raise Invalid(f"the function and its arguments cannot be pickled: {error}") from error

    options = {"name": getattr(function, "__name__", "function")} | options
    if options.get("stage_out"):  # with none, all that is new comes back
        options["stage_out"] = [*options.get("stage_out", ()), result_name("array" in options)]
    job = Submission([sys.executable, "-P", "-m", __spec__.name], options, must_exist=False)
    job.attach({"function": pickle.dumps((list(map(os.path.abspath, sys.path)), *call))})
    return job


def result(job: Job, record: Record) -> Any:
    """Of a job that has settled. An array has a list of them."""
    if record.user != this_user():  # even for an operator, since unpickling runs code
        raise Refused(f"job {job.id} is {record.user}'s, and so is its result")
    if record.result_file is None:
        raise Refused(f"job {job.id} is not a function, so it has no result")
    if "array" in record:
        ids = (format_id(parse_id(job.id)[0], task) for task in TaskIds.parse(record.array))
        return [type(job)(job.cluster, each).result() for each in ids]

    tail = job_output.Tail(job.cluster, record, "result_file", None)
    has_returned = record.state == "succeeded"
    has_raised = (record.reason, record.exit_code) == ("exit_code", _RAISED)
    if not (has_returned or has_raised) or not (content := b"".join(tail.read())):
        why = tail.problem if has_returned else record.message
        raise JobFailed(f"job {job.id} has no result: {why}")
    return calls.unwrap(calls.Outcome(*pickle.loads(content)))


def main() -> int:
    name = result_name("ROTA_TASK_ID" in os.environ).format(
        job=os.environ["ROTA_JOB_ID"], task=os.environ.get("ROTA_TASK_ID")
    )
    path = os.path.abspath(os.path.join(os.environ.get("ROTA_SUBMIT_DIR", ""), name))
    if os.environ.get("ROTA_RESTARTED") == "1":
        Path(path).unlink(missing_ok=True)
    else:
        move_aside(path)
    with open(os.environ["ROTA_FILE_FUNCTION"], "rb") as attachment:
        folders, *call = pickle.load(attachment)
    sys.path[:] = dict.fromkeys([*folders, *sys.path, os.getcwd()])

    outcome = calls.run(calls.Call(*call), largest=sys.maxsize)
    with open(f"{path}.new", "wb") as file:
        pickle.dump(tuple(outcome), file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)
    print(outcome.traceback or "", end="", file=sys.stderr)
    return 0 if outcome.traceback is None else _RAISED


if __name__ == "__main__":
    sys.exit(main())
