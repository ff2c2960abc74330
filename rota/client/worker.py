"""The job that runs an executor's calls: `python -m rota.client.worker HOST CHANNEL SLICE`."""

import os
import pickle
import sys
import time
from contextlib import suppress
from itertools import count

from rota.client.calls import Batch, Call, Outcome, Visit, run
from rota.protocol.connection import Gateway
from rota.protocol.frames import NoListener
from rota.protocol.home import Home

_LONGEST_BATCH = 0.25
_LARGEST_BATCH = 16 << 20


def work(host: str, channel: str, time_slice: float) -> None:
    gateway = Gateway(Home.find())
    leave_at = time.monotonic() + time_slice
    outcomes: list[Outcome] = []
    seconds, process = 0.0, os.urandom(8).hex()
    for number in count():
        leaving = number > 0 and time.monotonic() >= leave_at
        visit = Visit(os.environ["ROTA_JOB_ID"], process, number, outcomes, seconds, leaving)
        request = {"op": "call", "host": host, "channel": channel}
        batch: Batch = pickle.loads(gateway.exchange(request, pickle.dumps(visit))[1])
        if not batch.calls:
            return
        if batch.path is not None:
            sys.path[:0] = [folder for folder in batch.path if folder not in sys.path]

        started = time.monotonic()
        outcomes = _run_batch(batch.calls)
        seconds = time.monotonic() - started
        sys.stdout.flush()


def _run_batch(calls: list[Call]) -> list[Outcome]:
    """Stop early if the calls are slower or larger than they seemed; the rest goes back."""
    outcomes, size, stop_at = [], 0, time.monotonic() + _LONGEST_BATCH
    for call in calls:
        outcomes.append(run(call))
        size += len(outcomes[-1].value)
        if time.monotonic() >= stop_at or size >= _LARGEST_BATCH:
            break
    return outcomes


if __name__ == "__main__":
    with suppress(NoListener):  # the client has gone, so nobody wants the results
        work(sys.argv[1], sys.argv[2], float(sys.argv[3]))
