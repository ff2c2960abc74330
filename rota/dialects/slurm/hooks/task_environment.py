"""Gives a task of a Slurm job the variables and files that are known only when it starts."""

import json
import os
from typing import TYPE_CHECKING

from rota.dialects import command_links
from rota.dialects.headers.task_files import set_log_mode
from rota.dialects.slurm import job_variables
from rota.model.jobs.ids import task_number
from rota.model.jobs.launch import Launch
from rota.model.jobs.request import Ranks
from rota.model.messages.host_orders import Start

if TYPE_CHECKING:
    from rota.node.shepherd.message_types import Run

# A script finds these wherever it runs, even on a host that also has the real ones.
PROGRAMS = command_links.programs("slurm")


def prepare(run: "Run", order: Start, launch: Launch, host: str, script: bytes | None) -> None:
    empties = json.loads(launch.origin or "")["empties_output"]
    for output, name in ((run["stdout"], launch.stdout), (run["stderr"], launch.stderr)):
        if output is not None and name is not None:
            set_log_mode(output, name, empties=empties)
    variables = _variables(order, launch, host) | _memory_variables(order, launch)
    variables |= job_variables.listing([*variables, *map(os.fsdecode, launch.variables)])
    if b"TMPDIR" in launch.variables:  # What the job leaves in the submitter's own folder stays.
        del run["variables"][b"TMPDIR"]
    run["variables"] |= {name.encode(): os.fsencode(value) for name, value in variables.items()}
    cancelled = f"*** JOB {task_number(order.job, order.task)} ON {host} CANCELLED"
    run["last_words"] = {
        "time_limit": f"{cancelled} DUE TO TIME LIMIT *** ",
        "memory_limit": f"{cancelled}: Out Of Memory (oom-kill) *** ",
        "stopped": f"{cancelled} *** ",
    }


def _memory_variables(order: Start, launch: Launch) -> dict[str, str]:
    """The job's memory may have been changed since its submission, or be its queue's default."""
    memory, cpus = order.resources.memory >> 20, order.resources.slots
    if not memory or b"SLURM_MEM_PER_GPU" in launch.variables:
        return {}
    if b"SLURM_MEM_PER_CPU" in launch.variables:
        return {"SLURM_MEM_PER_CPU": str(memory // cpus)}
    return {"SLURM_MEM_PER_NODE": str(memory)}


def _variables(order: Start, launch: Launch, host: str) -> dict[str, str]:
    cpus = {grant.host: grant.resources.slots for grant in order.grants}
    has_count = order.ranks is not None and b"SLURM_NTASKS" in launch.variables
    ranks = order.ranks or Ranks(1, order.resources.slots)
    shape = ranks.count if has_count else None, ranks.cpus
    cpus = cpus or {host: order.resources.slots}
    variables = job_variables.of_allocation(order.job, order.task, order.queue, cpus, *shape)
    variables |= dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS"), "0")
    variables |= {"SLURM_NODEID": str(order.rank), "SLURMD_NODENAME": host}
    variables["SLURM_CPUS_ON_NODE"] = str(order.resources.slots)
    variables |= {"SLURM_JOB_NAME": order.name, "SLURM_JOB_ACCOUNT": order.project or ""}
    variables["SLURM_LAUNCH_NODE_IPADDR"] = order.address or "127.0.0.1"
    if order.gpus:
        variables["SLURM_JOB_GPUS"] = ",".join(order.gpus)
        variables["SLURM_GPUS_ON_NODE"] = str(len(order.gpus))
    if order.restarts:
        variables["SLURM_RESTART_COUNT"] = str(order.restarts)
    return variables
