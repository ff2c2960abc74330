"""Exit 0 only if Parsl's SlurmProvider computes a right sum inside a job step.

Needs sbatch, srun, sacct and scancel on PATH and an idle one-node cluster: everything binds to loopback.
"""

import os
import shlex
import signal
import sys
import tempfile
import time

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.jobs.states import JobState
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def square(n):
    import os

    return n * n, f"{os.environ.get('SLURM_JOB_ID')}.{os.environ.get('SLURM_STEP_ID')}"


def main():
    signal.alarm(180)
    os.environ.pop("SLURM_JOB_ID", None)
    scripts = os.path.dirname(sys.executable)
    os.environ["PATH"] = scripts + os.pathsep + os.environ["PATH"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        os.chdir(work)
        provider = SlurmProvider(
            walltime="00:05:00",
            launcher=SrunLauncher(),
            worker_init=f"export PATH={shlex.quote(scripts)}:$PATH",
        )
        # Without an explicit address Parsl asks a public web service for one.
        executor = HighThroughputExecutor(
            address="127.0.0.1", max_workers_per_node=1, provider=provider
        )
        with parsl.load(parsl.Config(executors=[executor], usage_tracking=0, strategy_period=1)):
            squares, steps = zip(*[f.result(timeout=90) for f in [square(n) for n in range(10)]])
            [job] = provider.resources
            # Parsl polls only once a minute, so make it read the state while the job runs. Slurm's sacct lags.
            while (state := provider.status([job])[0].state) == JobState.PENDING:
                time.sleep(0.5)
    print(f"sum={sum(squares)} ran_in={sorted(set(steps))} submitted={job} state={state.name}")
    return (
        0 if sum(squares) == 285 and set(steps) == {f"{job}.0"} and state == JobState.RUNNING else 1
    )


if __name__ == "__main__":
    sys.exit(main())
