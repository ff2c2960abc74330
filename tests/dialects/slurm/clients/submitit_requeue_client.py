"""Exit 0 only if a submitit job is warned of its time limit, saves its state, requeues itself and goes on.

Needs sbatch, srun, sacct and scontrol on PATH. The warning is due 40 s after the start.
"""

import os
import signal
import sys
import tempfile
import time

import submitit


class Training:
    def __init__(self):
        self.runs = []

    def __call__(self):
        self.runs.append((os.environ["SLURM_JOB_ID"], os.environ.get("SLURM_RESTART_COUNT")))
        print(f"run {len(self.runs)}")
        while len(self.runs) == 1:
            time.sleep(0.1)
        return self.runs

    def checkpoint(self):
        return submitit.helpers.DelayedSubmission(self)


def main():
    signal.alarm(180)
    os.environ.pop("SLURM_JOB_ID", None)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        os.chdir(work)
        executor = submitit.AutoExecutor(folder=work, cluster="slurm", slurm_max_num_timeout=1)
        executor.update_parameters(timeout_min=2, slurm_signal_delay_s=80)
        job = executor.submit(Training())
        runs = job.result()
        logged = [line for line in job.stdout().splitlines() if line.startswith("run ")]
    print(f"submitted={job.job_id} runs={runs} logged={logged}")
    return (
        0 if runs == [(job.job_id, None), (job.job_id, "1")] and logged == ["run 1", "run 2"] else 1
    )


if __name__ == "__main__":
    sys.exit(main())
