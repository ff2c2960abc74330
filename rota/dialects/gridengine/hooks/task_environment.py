"""Gives a task from `qsub` the variables and files that are known only when it starts on a host."""

import os
from typing import TYPE_CHECKING

from rota.model.jobs.ids import format_id
from rota.model.jobs.launch import Launch
from rota.model.messages.host_orders import Start

if TYPE_CHECKING:
    from rota.node.shepherd.messages import Run

_HOST_FILE = "pe_hostfile"


def prepare(run: "Run", order: Start, launch: Launch, host: str, script: bytes | None) -> None:
    """Adds Grid Engine's variables and files to `run`. `script` is the path of the job's copy."""
    stdout, stderr = run["stdout"], run["stderr"]
    for letter, output in (("o", stdout), ("e", stderr)):
        if output is not None:
            output["name_inside"] = _output_name(order, launch, letter)
    streams = run["stdin"] or os.devnull, stdout["path"], (stderr or stdout)["path"]
    run["variables"] |= _variables(order, host, run["scratch"], streams)
    run["variables"][b"JOB_SCRIPT"] = script or _program_of(run["command"] or list(launch.command))
    if order.parallel_environment:
        run["files"][_HOST_FILE] = _host_file(order)


def _variables(
    order: Start, host: str, scratch: str, streams: tuple[str, str, str]
) -> dict[bytes, bytes]:
    hosts = b"%d" % max(len(order.grants), 1)
    slots = sum(grant.resources.cpus for grant in order.grants) or order.resources.cpus
    variables = {
        b"JOB_ID": b"%d" % order.job,
        b"SGE_TASK_ID": b"undefined" if order.task is None else b"%d" % order.task,
        b"NSLOTS": b"%d" % slots,
        b"NHOSTS": hosts,
        b"NQUEUES": hosts,
        b"QUEUE": order.queue.encode(),
        b"HOSTNAME": host.encode(),
        b"RESTARTED": b"%d" % order.rerun,
        b"TMP": os.fsencode(scratch),
    }
    names = b"SGE_STDIN_PATH", b"SGE_STDOUT_PATH", b"SGE_STDERR_PATH"
    variables.update(zip(names, map(os.fsencode, streams), strict=True))
    if order.parallel_environment is not None:
        variables[b"PE"] = order.parallel_environment.encode()
        variables[b"PE_HOSTFILE"] = os.fsencode(f"{scratch}/{_HOST_FILE}")
    return variables


def _host_file(order: Start) -> bytes:
    lines = (
        f"{each.host} {each.resources.cpus} {each.queue}@{each.host} UNDEFINED\n"
        for each in order.grants
    )
    return "".join(lines).encode()


def _program_of(command: list[bytes]) -> bytes:
    """Returns the program of a job that has no script. For `sh -c LINE`, it starts the line."""
    return command[-1].partition(b" ")[0] if command[1:2] == [b"-c"] else command[0]


def _output_name(order: Start, launch: Launch, letter: str) -> str:
    name = os.fsdecode(launch.variables.get(b"JOB_NAME", b"job"))
    return f"{name}.{letter}{format_id(order.job, order.task)}"
