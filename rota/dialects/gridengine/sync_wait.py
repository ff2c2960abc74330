"""`qsub -sync y`: waiting for a job, and telling how each of its tasks ended."""

from __future__ import annotations

import signal
import sys
import time

from rota.client.cluster import Cluster
from rota.client.job import Job
from rota.client.record import ENDED
from rota.dialects.gridengine.messages import complain
from rota.dialects.gridengine.output.exit_status import outcome

_WHILE_IN_ERROR = 1.0
_SIGNALS = {each.value: each.name for each in signal.Signals}


def wait_for(cluster: Cluster, job: str) -> int:
    """Like Grid Engine, it goes on waiting while the job is in error, but says so."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        has_told = False
        while (record := cluster.wait([job])[0]).state not in ENDED:
            if not has_told:
                complain(f"qsub: job {job} is in Eqw, and waits for `qmod -cj`: {record.message}")
            has_told = True
            time.sleep(_WHILE_IN_ERROR)
    except KeyboardInterrupt:
        complain("\nInterrupted!")
        Job(cluster, job).cancel()
        return 1

    latest = {each["task"]: each for each in cluster.history(job=job)}
    status = 0
    for task, each in sorted(latest.items(), key=lambda item: item[0] or 0):
        name = job if task is None else f"{job}.{task}"
        failed, code = outcome(each)
        if failed and code > 128:
            told, code = f"exited because of signal {_SIGNALS.get(code - 128, code - 128)}", 1
        else:
            told = f"exited with exit code {code}."
        print(f"Job {name} {told}", file=sys.stderr if code else sys.stdout)
        status = status or code
    if record.state != "succeeded" and not status:
        complain(f"Unable to run job {job}")
    return status or int(record.state != "succeeded")
