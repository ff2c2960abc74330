"""Exit 0 only if submitit runs a function, a two-task job and an array, and sees a cancellation.

Needs sbatch, srun, sacct and scancel on PATH, and a node with two free CPUs and 1G.
"""

import os
import signal
import sys
import tempfile
import time

import submitit


def square(n):
    return n * n, submitit.JobEnvironment().job_id


def place():
    env = submitit.JobEnvironment()
    return env.global_rank, env.local_rank, env.num_tasks, len(env.hostnames)


def await_state(job, state):
    """Reads sacct as submitit does; the alarm in main() bounds the wait."""
    while not job.watcher.get_state(job.job_id, mode="force").startswith(state):
        time.sleep(0.5)


def main():
    signal.alarm(180)
    os.environ.pop("SLURM_JOB_ID", None)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        os.chdir(work)
        executor = submitit.AutoExecutor(folder=f"{work}/%j", cluster="slurm")
        executor.update_parameters(
            timeout_min=5, mem_gb=0.5, cpus_per_task=1, slurm_array_parallelism=2
        )

        jobs = [executor.submit(square, 5), *executor.map_array(square, range(4))]
        squares, job_ids = zip(*[job.result() for job in jobs])
        for job in jobs:
            await_state(job, "COMPLETED")

        sleeper = executor.submit(time.sleep, 150)
        await_state(sleeper, "RUNNING")
        sleeper.cancel()
        await_state(sleeper, "CANCELLED")

        executor.update_parameters(tasks_per_node=2)
        places = executor.submit(place).results()
    print(f"squares={squares} ran_in={job_ids} places={places}")
    right_ids = list(job_ids) == [job.job_id for job in jobs]
    return (
        0
        if squares == (25, 0, 1, 4, 9) and right_ids and places == [(0, 0, 2, 1), (1, 1, 2, 1)]
        else 1
    )


if __name__ == "__main__":
    sys.exit(main())
