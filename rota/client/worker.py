"""The job that runs an executor's calls: `python -m rota.client.worker HOST CHANNEL SLICE STREAMS`.

The calls run in a child process. This process fetches them, and hands in their outcomes with what
they have printed. It outlives a call that kills the child, and so can tell which call that was.
"""

import fcntl
import os
import pickle
import select
import signal
import sys
import time
from contextlib import suppress
from io import BytesIO
from itertools import count
from multiprocessing.connection import Connection, Pipe

from rota.client.calls import Batch, Outcome, Visit, run
from rota.protocol.cluster_folder import Home
from rota.protocol.connection import Gateway
from rota.protocol.framing import NoListener

_LONGEST_BATCH = 0.25
_LARGEST_BATCH = 16 << 20
_SEND_OUTPUT_EVERY = 0.2
_PIPE_SIZE = 1 << 20


class Child:
    """It writes each outcome to a file in memory at once, so those outlast it."""

    def __init__(self, streams: list[int]) -> None:
        """`streams` are the descriptors whose output goes to the client."""
        self._outcomes = os.memfd_create("outcomes")
        fcntl.fcntl(self._outcomes, fcntl.F_SETFL, os.O_APPEND)
        self._orders, theirs = Pipe()
        pipes = {stream: os.pipe() for stream in streams}
        self.status: int | None = None  # once it has ended; below 0, that of a signal
        self._pid = os.fork()
        if self._pid == 0:
            self._orders.close()
            for stream, (reader, writer) in pipes.items():
                os.dup2(writer, stream)
                os.close(reader)
                os.close(writer)
            _serve(theirs, self._outcomes)
            raise _ChildIsDone

        theirs.close()
        self._readers = {stream: reader for stream, (reader, _) in pipes.items()}
        for reader, writer in pipes.values():
            os.close(writer)
            os.set_blocking(reader, False)

    def begin(self, batch: Batch) -> None:
        os.ftruncate(self._outcomes, 0)
        with suppress(OSError):  # `is_busy` then finds that it has ended
            self._orders.send(batch)

    def is_busy(self, printed: dict[int, bytes]) -> bool:
        """Wait a short while for the end of its batch, and add what it prints meanwhile."""
        deadline, is_done = time.monotonic() + _SEND_OUTPUT_EVERY, False
        while not is_done and (left := deadline - time.monotonic()) > 0:
            orders = self._orders.fileno()
            if orders in select.select([orders, *self._readers.values()], [], [], left)[0]:
                try:
                    self._orders.recv()
                except (EOFError, OSError):
                    self._reap(0)
                is_done = True
            self._read_output(printed)
        if not is_done:  # a process that it has forked may be holding its end of the pipe
            self._reap(os.WNOHANG)
        return not is_done and self.status is None

    def outcomes(self) -> list[Outcome]:
        found: list[Outcome] = []
        size = os.fstat(self._outcomes).st_size
        with open(self._outcomes, "rb", closefd=False) as file:
            file.seek(0)
            content = BytesIO(file.read(size))
        with suppress(EOFError, pickle.UnpicklingError):  # it may have died while it wrote
            while content.tell() < size:
                found.append(Outcome(*pickle.load(content)))
        return found

    def has_ended(self) -> bool:
        self._reap(os.WNOHANG)
        return self.status is not None

    def _reap(self, flags: int) -> None:
        if self.status is None:
            pid, status = os.waitpid(self._pid, flags)
            self.status = os.waitstatus_to_exitcode(status) if pid else None

    def _read_output(self, printed: dict[int, bytes]) -> None:
        for stream, reader in list(self._readers.items()):
            with suppress(BlockingIOError):
                if content := os.read(reader, _PIPE_SIZE):
                    printed[stream] = printed.get(stream, b"") + content
                else:
                    del self._readers[stream]


class _ChildIsDone(Exception):
    """Takes the child back to the top, so that it exits as any Python program does."""


def _serve(orders: Connection, outcomes: int) -> None:
    """Stop a batch early if the calls are slower or larger than they seemed; the rest goes back."""
    os.setpgid(0, 0)  # so that a call which kills its process group spares the parent
    while (batch := orders.recv()).calls:
        if batch.path is not None:
            sys.path[:0] = [folder for folder in batch.path if folder not in sys.path]
        size, stop_at = 0, time.monotonic() + _LONGEST_BATCH
        for call in batch.calls:
            size += os.write(outcomes, pickle.dumps(tuple(run(call))))
            if time.monotonic() >= stop_at or size >= _LARGEST_BATCH:
                break
        sys.stdout.flush()
        orders.send(None)


def work(host: str, channel: str, time_slice: float, child: Child) -> None:
    gateway, request = Gateway(Home.find()), {"op": "call", "host": host, "channel": channel}
    job, process, numbers = os.environ["ROTA_JOB_ID"], os.urandom(8).hex(), count()
    leave_at = time.monotonic() + time_slice

    def tell(visit: Visit) -> Batch:
        visit = visit._replace(worker=job, process=process, number=next(numbers))
        batch: Batch = pickle.loads(gateway.exchange(request, pickle.dumps(visit))[1])
        return batch

    def run_batch(batch: Batch) -> Visit:
        started, printed = time.monotonic(), dict[int, bytes]()
        child.begin(batch)
        while child.is_busy(printed):
            if printed:
                tell(Visit(printed=printed, is_busy=True))
                printed = {}
        has_died = child.status is not None
        leaving = has_died or time.monotonic() >= leave_at
        return Visit(child.outcomes(), time.monotonic() - started, leaving, printed, has_died)

    # When rota ends the job, the child gets the signal too, and this process tells the client.
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU):
        signal.signal(number, signal.SIG_IGN)

    visit = Visit()
    while (batch := tell(visit)).calls:
        visit = Visit(leaving=True) if child.has_ended() else run_batch(batch)
    if not child.has_ended() and (printed := run_batch(batch).printed):  # as it exits
        tell(Visit(printed=printed, is_busy=True))


def main() -> int:
    host, channel, time_slice, streams = sys.argv[1:]
    try:
        child = Child([int(digit) for digit in streams if digit.isdigit()])
    except _ChildIsDone:
        return 0
    with suppress(NoListener):  # the client has gone, so nobody wants the results
        work(host, channel, float(time_slice), child)
    status = child.status or 0
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
