"""Gives a task of an LSF job the variables and files that are known only when it starts."""

import os
from typing import TYPE_CHECKING

from rota.dialects.headers.task_files import TaskFiles
from rota.model.jobs.launch import Launch
from rota.model.messages.host_orders import Start

if TYPE_CHECKING:
    from rota.node.shepherd.message_types import Run

PROGRAMS: dict[str, str] = {}
_LONGEST_HOST_LIST = 4096  # LSF too leaves out an LSB_HOSTS that is longer.


def prepare(run: "Run", order: Start, launch: Launch, host: str, script: bytes | None) -> None:
    task = TaskFiles(run, order, launch)
    slots = str(len(task.host_of_each_process))
    own_id = str(order.job) if order.task is None else f"{order.job}[{order.task}]"
    variables = {
        "LSB_JOBID": str(order.job),
        "LSB_BATCH_JID": own_id,
        "LSB_JOBINDEX": str(order.task or 0),
        "LSB_QUEUE": order.queue,
        "LSB_MCPU_HOSTS": " ".join(f"{each} {count}" for each, count in task.processes.items()),
        "LSB_DJOB_NUMPROC": slots,
        "LSB_MAX_NUM_PROCESSORS": slots,
        "LSB_DJOB_HOSTFILE": task.host_file,
        "LSB_DJOB_RANKFILE": task.host_file,
        "LSB_OUTPUTFILE": run["stdout"]["path"],
        "LSB_ERRORFILE": (run["stderr"] or run["stdout"])["path"],
        "LS_EXECCWD": task.copy_of_folder() or os.fsdecode(launch.cwd),
        "__LSF_JOB_TMPDIR__": run["scratch"],
    }
    if len(hosts := " ".join(task.host_of_each_process)) <= _LONGEST_HOST_LIST:
        variables["LSB_HOSTS"] = hosts
    if order.task is not None:
        name = os.fsdecode(launch.variables.get(b"LSB_JOBNAME", b""))
        variables["LSB_JOBNAME"] = f"{name}[{order.task}]"
    if copy := task.copy_of_folder():
        variables["LS_SUBCWD"] = copy
    task.add_variables(variables)
