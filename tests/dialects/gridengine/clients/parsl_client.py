"""Exit 0 only if Parsl's GridEngineProvider computes a right sum inside a batch job.

Needs qsub, qstat and qdel on PATH and a one-host cluster: everything binds to loopback.
"""

import os
import shlex
import sys
import tempfile

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.jobs.states import JobState
from parsl.providers import GridEngineProvider


@parsl.python_app
def square(n):
    import os

    return n * n, os.environ.get("JOB_ID", "")


def main():
    os.environ.pop("JOB_ID", None)
    scripts = os.path.dirname(sys.executable)
    os.environ["PATH"] = scripts + os.pathsep + os.environ["PATH"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        os.chdir(work)
        provider = GridEngineProvider(
            queue="all.q",
            walltime="00:05:00",
            worker_init=f"export PATH={shlex.quote(scripts)}:$PATH",
        )
        # Without an explicit address Parsl asks a public web service for one.
        executor = HighThroughputExecutor(
            address="127.0.0.1", max_workers_per_node=1, provider=provider
        )
        with parsl.load(parsl.Config(executors=[executor], usage_tracking=0, strategy_period=1)):
            squares, job_ids = zip(*[f.result(timeout=90) for f in [square(n) for n in range(10)]])
            submitted = list(provider.resources)
            # Parsl polls only once a minute, so make it parse qstat while the job runs.
            states = [status.state for status in provider.status(submitted)]
    print(
        f"sum={sum(squares)} ran_in={sorted(set(job_ids))} submitted={submitted} states={[s.name for s in states]}"
    )
    return (
        0
        if sum(squares) == 285 and set(job_ids) == set(submitted) and states == [JobState.RUNNING]
        else 1
    )


if __name__ == "__main__":
    sys.exit(main())
