"""Gives a task from `qsub` the variables and files that are known only when it starts on a host."""

import os
from typing import TYPE_CHECKING

from rota.model.jobs.ids import format_id
from rota.model.jobs.launch import Launch
from rota.model.messages.host_orders import Start

if TYPE_CHECKING:
    from rota.node.shepherd.message_types import Run

PROGRAMS: dict[str, str] = {}
_HOST_FILE = "pe_hostfile"


def prepare(run: "Run", order: Start, launch: Launch, host: str, script: bytes | None) -> None:
    """Adds Grid Engine's variables and files to `run`. `script` is the path of the job's copy."""
    for letter, output in (("o", run["stdout"]), ("e", run["stderr"])):
        if output is not None:
            output["name_inside"] = _output_name(order, launch, letter)
    run["variables"] |= _variables(run, order, host)
    run["variables"][b"JOB_SCRIPT"] = script or _program_of(run["command"] or list(launch.command))
    if order.parallel_environment:
        run["files"][_HOST_FILE] = _host_file(order)


def _variables(run: "Run", order: Start, host: str) -> dict[bytes, bytes]:
    hosts = b"%d" % max(len(order.grants), 1)
    slots = sum(grant.resources.slots for grant in order.grants) or order.resources.slots
    variables = {
        b"JOB_ID": b"%d" % order.job,
        b"SGE_TASK_ID": b"undefined" if order.task is None else b"%d" % order.task,
        b"NSLOTS": b"%d" % slots,
        b"NHOSTS": hosts,
        b"NQUEUES": hosts,
        b"QUEUE": order.queue.encode(),
        b"HOSTNAME": host.encode(),
        b"RESTARTED": b"%d" % order.rerun,
        b"TMP": os.fsencode(run["scratch"]),
        b"SGE_STDIN_PATH": os.fsencode(run["stdin"] or os.devnull),
        b"SGE_STDOUT_PATH": os.fsencode(run["stdout"]["path"]),
        b"SGE_STDERR_PATH": os.fsencode((run["stderr"] or run["stdout"])["path"]),
    }
    if order.parallel_environment is not None:
        variables[b"PE"] = order.parallel_environment.encode()
        variables[b"PE_HOSTFILE"] = os.fsencode(f"{run['scratch']}/{_HOST_FILE}")
    return variables


def _host_file(order: Start) -> bytes:
    lines = (
        f"{each.host} {each.resources.slots} {each.queue}@{each.host} UNDEFINED\n"
        for each in order.grants
    )
    return "".join(lines).encode()


def _program_of(command: list[bytes]) -> bytes:
    """Returns the program of a job that has no script. For `sh -c LINE`, it starts the line."""
    return command[-1].partition(b" ")[0] if command[1:2] == [b"-c"] else command[0]


def _output_name(order: Start, launch: Launch, letter: str) -> str:
    name = os.fsdecode(launch.variables.get(b"JOB_NAME", b"job"))
    return f"{name}.{letter}{format_id(order.job, order.task)}"
