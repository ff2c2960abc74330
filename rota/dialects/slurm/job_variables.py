"""Builds the `SLURM_*` variables that describe a job's allocation and its steps."""

from collections.abc import Iterable, Sequence

from rota.dialects.slurm import CLUSTER_NAME, host_lists
from rota.model.dialects import VARIABLE_LIST
from rota.model.jobs.ids import parse_id, task_number
from rota.model.jobs.rank_counts import ranks_by_host
from rota.protocol.connection import GatewayClient


def of_allocation(
    job: int,
    task: int | None,
    queue: str,
    cpus: dict[str, int],
    ranks: int | None,
    rank_cpus: int,
) -> dict[str, str]:
    """`cpus` has the task's CPUs on each of its hosts, in order.

    A job that names no number of `ranks` counts as having all that fit, which `mpirun` goes by.
    """
    own_id, hosts = str(task_number(job, task)), host_lists.fold(cpus)
    counts = ranks_by_host(ranks or sum(cpus.values()), rank_cpus, list(cpus.values()))
    variables = {
        "SLURM_JOB_ID": own_id,
        "SLURM_JOBID": own_id,
        "SLURM_CLUSTER_NAME": CLUSTER_NAME,
        "SLURM_JOB_PARTITION": queue,
        "SLURM_JOB_NODELIST": hosts,
        "SLURM_NODELIST": hosts,
        "SLURM_JOB_NUM_NODES": str(len(cpus)),
        "SLURM_NNODES": str(len(cpus)),
        "SLURM_JOB_CPUS_PER_NODE": host_lists.fold_counts(cpus.values()),
        "SLURM_TASKS_PER_NODE": host_lists.fold_counts(counts),
    }
    if task is not None:
        variables |= {"SLURM_ARRAY_JOB_ID": str(job), "SLURM_ARRAY_TASK_ID": str(task)}
    return variables


def of_running_task(gateway: GatewayClient, rota_id: str) -> dict[str, str]:
    """Returns the same variables for a process outside the task, or none if it is not running."""
    job_id, tasks = parse_id(rota_id)
    for job in gateway.query("tasks", ids=[job_id], detailed=True)["jobs"]:
        for running in job["running"]:
            if running["task"] == (tasks and tasks[0]):
                places = [(*place.split("@", 1), cpus) for place, cpus in running["places"]]
                cpus = {host: count for _, host, count in places}
                ranks = job["request"].get("ranks", {})
                is_open = job["request"].get("whole_hosts") and ranks.get("count") == len(cpus)
                shape = None if is_open else ranks.get("count"), ranks.get("cpus", 1)
                variables = of_allocation(job_id, running["task"], places[0][0], cpus, *shape)
                variables |= {"SLURM_JOB_NAME": job["name"], "SLURM_JOB_USER": job["user"]}
                return variables | listing(variables)
    return {}


def listing(names: Iterable[str]) -> dict[str, str]:
    """Returns the variable that keeps a new job from inheriting these, or those of a step."""
    of_ranks = "PROCID", "LOCALID", "NODEID", "GTIDS", "CPUS_ON_NODE", "CPUS_PER_TASK"
    of_steps = *of_step(0, (), ()), *(f"SLURM_{each}" for each in (*of_ranks, "NTASKS_PER_NODE"))
    return {VARIABLE_LIST: " ".join(sorted({*names, *of_steps, "SLURMD_NODENAME"}))}


def of_step(number: int, hosts: Sequence[str], counts: Sequence[int]) -> dict[str, str]:
    """`counts` has the step's ranks on each of its hosts."""
    size, by_host = str(sum(counts)), host_lists.fold_counts(counts)
    return {
        "SLURM_STEP_ID": str(number),
        "SLURM_STEPID": str(number),
        "SLURM_STEP_NODELIST": host_lists.fold(hosts),
        "SLURM_STEP_NUM_NODES": str(len(hosts)),
        "SLURM_NNODES": str(len(hosts)),
        "SLURM_STEP_NUM_TASKS": size,
        "SLURM_NTASKS": size,
        "SLURM_NPROCS": size,
        "SLURM_STEP_TASKS_PER_NODE": by_host,
        "SLURM_TASKS_PER_NODE": by_host,
    }
