"""Exit 0 only if dask-jobqueue's SLURMCluster computes a right sum inside batch jobs.

Needs sbatch and scancel on PATH and a one-node cluster with 2G: everything binds to loopback.
"""

import os
import sys
import tempfile

from dask_jobqueue import SLURMCluster
from distributed import Client


def square(n):
    return n * n, os.environ.get("SLURM_JOB_ID", "")


def main():
    os.environ.pop("SLURM_JOB_ID", None)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        os.chdir(work)
        cluster = SLURMCluster(
            cores=1,
            memory="1GB",
            walltime="00:05:00",
            log_directory=work,
            local_directory=work,
            nanny=False,
            # Without explicit hosts Dask picks an interface by routing to a public address.
            scheduler_options={
                "host": "127.0.0.1",
                "dashboard": False,
                "dashboard_address": "127.0.0.1:0",
            },
            worker_extra_args=[
                "--host",
                "127.0.0.1",
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
            ],
        )
        with cluster, Client(cluster) as client:
            cluster.scale(jobs=2)
            client.wait_for_workers(2, timeout=90)
            squares, job_ids = zip(*client.gather(client.map(square, range(10))))
            submitted = {job.job_id for job in cluster.workers.values()}
            logs = {name for name in os.listdir(work) if name.endswith(".err")}
    print(
        f"sum={sum(squares)} ran_in={sorted(set(job_ids))} submitted={sorted(submitted)} logs={sorted(logs)}"
    )
    right_logs = logs == {f"dask-worker-{job}.err" for job in submitted}
    return 0 if sum(squares) == 285 and set(job_ids) <= submitted and right_logs else 1


if __name__ == "__main__":
    sys.exit(main())
