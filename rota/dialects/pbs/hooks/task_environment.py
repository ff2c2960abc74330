"""Gives a task of a PBS job the variables and files that are known only when it starts."""

import math
from typing import TYPE_CHECKING

from rota.dialects.headers.task_files import TaskFiles
from rota.model.jobs.launch import Launch
from rota.model.messages.host_orders import Start

if TYPE_CHECKING:
    from rota.node.shepherd.message_types import Run

PROGRAMS: dict[str, str] = {}


def prepare(run: "Run", order: Start, launch: Launch, host: str, script: bytes | None) -> None:
    task = TaskFiles(run, order, launch)
    variables = {
        "PBS_JOBID": str(order.job),
        "PBS_QUEUE": order.queue,
        "PBS_O_QUEUE": order.queue,
        "PBS_NODEFILE": task.host_file,
        "PBS_NP": str(len(task.host_of_each_process)),
        "PBS_NUM_NODES": str(len(task.processes)),
        "PBS_NUM_PPN": str(max(task.processes.values())),
        "PBS_NCPUS": str(
            sum(each.resources.slots for each in order.grants) or order.resources.slots
        ),
        "PBS_NODENUM": str(order.rank),
    }
    if b"NCPUS" not in launch.variables:
        variables["NCPUS"] = str(order.resources.slots)
    if order.task is not None:
        variables |= {"PBS_JOBID": f"{order.job}[{order.task}]", "PBS_ARRAY_ID": f"{order.job}[]"}
        variables |= dict.fromkeys(("PBS_ARRAYID", "PBS_ARRAY_INDEX"), str(order.task))
    if order.time_limit is not None:
        variables["PBS_WALLTIME"] = str(math.ceil(order.time_limit))
    if order.gpus:
        # Scripts pass these numbers to CUDA, which counts only the task's own GPUs, from 0.
        numbers = range(len(order.gpus))
        lines = [f"{each}-gpu{number}" for each in task.processes for number in numbers]
        variables["PBS_GPUFILE"] = task.write("gpus", lines)
    if copy := task.copy_of_folder():
        variables["PBS_O_WORKDIR"] = copy
    task.add_variables(variables)
