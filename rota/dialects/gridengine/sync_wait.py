"""Waits for the job of `qsub -sync y`, and prints how each of its tasks ended."""

import signal
import sys
import time

from rota.client.cluster import Cluster
from rota.client.job import Job
from rota.client.record import ENDED
from rota.dialects.gridengine.output.exit_status import failed_and_exit_status
from rota.dialects.gridengine.usage_and_warnings import print_error

_POLL_INTERVAL = 1.0  # seconds, while the job is in the error state
_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}


def wait_for(cluster: Cluster, job: str) -> int:
    """Like Grid Engine, this keeps waiting while the job is in the error state, but it says so."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        has_warned = False
        while (record := cluster.wait([job])[0]).state not in ENDED:
            if not has_warned:
                reason = record.message
                print_error(f"qsub: job {job} is in Eqw, and waits for `qmod -cj`: {reason}")
            has_warned = True
            time.sleep(_POLL_INTERVAL)
    except KeyboardInterrupt:
        print_error("\nInterrupted!")
        Job(cluster, job).cancel()
        return 1

    last_attempts = {attempt["task"]: attempt for attempt in cluster.history(job=job)}
    status = 0
    for task, attempt in sorted(last_attempts.items(), key=lambda item: item[0] or 0):
        name = job if task is None else f"{job}.{task}"
        failed, code = failed_and_exit_status(attempt)
        if failed and code > 128:
            how, code = f"because of signal {_SIGNAL_NAMES.get(code - 128, code - 128)}", 1
        else:
            how = f"with exit code {code}."
        print(f"Job {name} exited {how}", file=sys.stderr if code else sys.stdout)
        status = status or code
    if record.state != "succeeded" and not status:
        print_error(f"Unable to run job {job}")
        return 1
    return status
