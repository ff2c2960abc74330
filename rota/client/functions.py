"""Runs a Python function as a job. On the host, `python -m rota.client.functions` calls it."""

import os
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from rota.client import calls
from rota.client.jobs.output import OutputFile
from rota.client.record import Fields, Record
from rota.client.submit.inherited import takes_folder_along
from rota.client.submit.submission import Submission, build_submission
from rota.model.errors import Invalid, JobFailed, Refused
from rota.model.files.output_names import result_name
from rota.node.shepherd.numbered_backup import move_aside
from rota.protocol.connection import GatewayClient

_NOT_FOR_FUNCTIONS = (
    "sweep", "each_line", "each_row", "each_host", "java", "vm", "container", "snapshot",
)  # fmt: skip
_RAISED = 1  # the exit status of a job whose function has raised an exception


def build_call_submission(
    function: Callable[..., object],
    arguments: Iterable[object],
    keywords: Mapping[str, object],
    options: Fields,
    gateway: GatewayClient,
) -> Submission:
    if option := next(filter(options.get, _NOT_FOR_FUNCTIONS), None):
        raise Invalid(f"a function cannot be submitted with {option}")
    if isinstance(arguments, str | bytes) or not isinstance(arguments, Iterable):
        raise Invalid(f"args: expected a tuple or list, not {arguments!r}")
    try:
        call = cloudpickle.dumps(function), cloudpickle.dumps((tuple(arguments), dict(keywords)))
    except Exception as error:
        raise Invalid(f"the function and its arguments cannot be pickled: {error}") from error

    options = {"name": getattr(function, "__name__", "function")} | options
    if options.get("stage_out"):  # Without it, staging brings every new file back.
        options["stage_out"] = [*options["stage_out"], result_name("array" in options)]
    command = [sys.executable, "-P", "-m", __spec__.name]
    job = build_submission(command, options, must_exist=False, is_remote=gateway.is_remote)
    check_can_run(gateway, job)
    job.attach({"function": pickle.dumps((import_path(gateway, job), *call))})
    return job


def import_path(gateway: GatewayClient, job: Submission) -> list[str]:
    """Returns the folders from which a job that runs this program's functions must import."""
    if not takes_folder_along(job.cwd, is_remote=gateway.is_remote):
        return list(map(os.path.abspath, sys.path))
    from rota.client.remote import submit

    return submit.import_path(gateway, job.cwd)


def check_can_run(gateway: GatewayClient, job: Submission) -> None:
    if gateway.is_remote:
        from rota.client.remote import submit

        submit.check_can_run_functions(gateway, job.environment)


def check_has_result(gateway: GatewayClient, job: Record) -> None:
    if job.user != gateway.user:  # Even an operator is refused, since unpickling runs code.
        raise Refused(f"job {job.id} is {job.user}'s, and so is its result")
    if job.result_file is None:
        raise Refused(f"job {job.id} is not a function, so it has no result")


def read_result(gateway: GatewayClient, task: Record) -> Any:
    """Returns what the function of a settled task returned, or raises what it raised."""
    file = OutputFile(gateway, task, "result_file", None)
    has_returned = task.state == "succeeded"
    has_raised = (task.reason, task.exit_code) == ("exit_code", _RAISED)
    if not (has_returned or has_raised) or not (content := b"".join(file.read())):
        why = file.problem if has_returned else task.message
        raise JobFailed(f"job {task.id} has no result: {why}")
    return calls.unwrap(calls.Outcome(*pickle.loads(content)))


def main() -> int:
    task = os.environ.get("ROTA_TASK_ID")
    name = result_name(task is not None).format(job=os.environ["ROTA_JOB_ID"], task=task)
    path = os.path.abspath(os.path.join(os.environ.get("ROTA_SUBMIT_DIR", ""), name))
    if os.environ.get("ROTA_RESTARTED") == "1":
        Path(path).unlink(missing_ok=True)
    else:
        move_aside(path)
    with open(os.environ["ROTA_FILE_FUNCTION"], "rb") as attachment:
        folders, *call = pickle.load(attachment)
    sys.path[:] = dict.fromkeys([*map(os.path.abspath, folders), *sys.path, os.getcwd()])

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
