"""Gets `srun` or `salloc` a job of its own, and waits for it to start."""

import math
import signal
import sys
import time

from rota.client.cluster import Cluster
from rota.client.job import Job
from rota.client.jobs import waiting
from rota.client.record import Record
from rota.dialects.slurm.errors import CommandError, print_line
from rota.dialects.slurm.options import values
from rota.dialects.slurm.options.given import GivenOptions

HEADING = "Unable to allocate resources"
_QUIET_WAIT = 1.0
_FAST_POLL, _SLOW_POLL = 0.02, 0.5


def patience(given: GivenOptions) -> float:
    """Returns how long --immediate lets the command wait."""
    return given.read("immediate", lambda text: values.count(text or "1", least=0) or 1) or math.inf


def wait_for_start(cluster: Cluster, job_id: str, given: GivenOptions) -> Record:
    """Cancels the job if the wait is given up. Returns at once if the job ends without starting."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    began, has_told = time.monotonic(), False
    try:
        while True:
            timeout = _SLOW_POLL if has_told else _FAST_POLL
            is_over, (record,) = waiting.wait(cluster.gateway, [job_id], timeout)
            if is_over or record.state in ("running", "suspended"):
                break
            waited = time.monotonic() - began
            if waited >= patience(given):
                why = Job(cluster, job_id).why()
                raise CommandError(f"{why}\n{HEADING}: Requested nodes are busy")
            if waited >= _QUIET_WAIT and not has_told:
                has_told = True
                tell(given, f"job {job_id} queued and waiting for resources")
    except BaseException:
        Job(cluster, job_id).cancel()
        raise
    if is_over:
        Job(cluster, job_id).cancel()  # If it is in error, nobody would be there for it later.
        raise CommandError(f"{record.message}\n{HEADING}: Job {job_id} has been revoked")
    if has_told:
        tell(given, f"job {job_id} has been allocated resources")
    return record


def tell(given: GivenOptions, text: str) -> None:
    if "quiet" not in given:
        print_line(f"{given.command}: {text}")
