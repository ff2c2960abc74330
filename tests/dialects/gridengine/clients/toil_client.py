"""Exit 0 only if Toil's grid_engine batch system computes a right sum inside batch jobs.

Needs qsub, qstat, qacct and qdel on PATH. Toil asks for vf and h_vmem, 2 GiB per job.
It writes ~/.toil and listens for log datagrams on every interface, so run it on a private network.
"""

import os
import signal
import sys
import tempfile

from toil import realtimeLogger
from toil.common import Toil
from toil.job import Job


def square(n):
    return n * n, os.environ.get("JOB_ID", "")


def fan_out(job):
    return [job.addChildFn(square, n).rv() for n in (3, 4)]


def main():
    signal.alarm(180)
    os.environ.pop("JOB_ID", None)
    os.environ["TOIL_HISTORY"] = "False"
    # Toil has no option for this: it would pick its log address by routing to a public one.
    realtimeLogger.get_public_ip = lambda: "127.0.0.1"
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        options = Job.Runner.getDefaultArgumentParser().parse_args(
            [
                f"{work}/store",
                "--batchSystem=grid_engine",
                f"--workDir={work}",
                f"--batchLogsDir={work}",
            ]
            + [
                "--defaultDisk=10M",
                "--retryCount=0",
                "--logLevel=CRITICAL",
                "--publishWorkflowMetrics=no",
            ]
        )
        with Toil(options) as toil:
            squares, job_ids = zip(*toil.start(Job.wrapJobFn(fan_out)))
    print(f"sum={sum(squares)} ran_in={sorted(job_ids)}")
    return (
        0 if sum(squares) == 25 and len(set(job_ids)) == 2 and all(map(str.isdigit, job_ids)) else 1
    )


if __name__ == "__main__":
    sys.exit(main())
