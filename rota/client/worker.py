"""Runs an executor's calls in a job, as `python -m rota.client.worker HOST CHANNEL SLICE STREAMS`.

The calls run in a child process. This process fetches them, and sends back their outcomes with what
they have printed. It outlives a call that kills the child, and so can report which call that was.
"""

import ctypes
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
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.connection import GatewayClient
from rota.protocol.framing import NoListener, SilentListener

_LONGEST_BATCH = 0.25
_LARGEST_BATCH = 16 << 20
_SEND_OUTPUT_EVERY = 0.2
_PIPE_SIZE = 1 << 20
_MFD_CLOEXEC = 1


class Child:
    """The process that runs the calls. It writes each outcome to a memory file that outlives it."""

    def __init__(self, streams: list[int]) -> None:
        """`streams` are the descriptors whose output goes to the client."""
        self._outcomes = _create_memory_file()
        fcntl.fcntl(self._outcomes, fcntl.F_SETFL, os.O_APPEND)
        self._pipe, theirs = Pipe()
        pipes = {stream: os.pipe() for stream in streams}
        self.status: int | None = None  # the exit status, or minus the signal that killed it
        self._pid = os.fork()
        if self._pid == 0:
            self._pipe.close()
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
        with suppress(OSError):  # `is_busy` will find that the child has ended.
            self._pipe.send(batch)

    def is_busy(self, printed: dict[int, bytes]) -> bool:
        """Waits briefly for the batch to end, and adds the child's output to `printed`."""
        deadline, is_done = time.monotonic() + _SEND_OUTPUT_EVERY, False
        while not is_done and (left := deadline - time.monotonic()) > 0:
            pipe = self._pipe.fileno()
            if pipe in select.select([pipe, *self._readers.values()], [], [], left)[0]:
                try:
                    self._pipe.recv()
                except (EOFError, OSError):
                    self._reap(0)
                is_done = True
            self._read_output(printed)
        if not is_done:  # It may have died while a process that it forked keeps the pipe open.
            self._reap(os.WNOHANG)
        return not is_done and self.status is None

    def outcomes(self) -> list[Outcome]:
        found: list[Outcome] = []
        size = os.fstat(self._outcomes).st_size
        content = BytesIO(os.pread(self._outcomes, size, 0))
        with suppress(EOFError, pickle.UnpicklingError):  # The child may have died while writing.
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


def _create_memory_file() -> int:
    """Calls the C library, because conda's Pythons are built without `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"outcomes", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "cannot create a file in memory")
    return descriptor


class _ChildIsDone(Exception):
    """Unwinds the child's stack to `main`, so that it exits as any Python program does."""


def _serve(pipe: Connection, outcomes: int) -> None:
    """Runs batches. One that is slower or larger than expected stops early and returns the rest."""
    os.setpgid(0, 0)  # so that a call which kills its process group spares the parent
    while (batch := pipe.recv()).calls:
        if batch.path is not None:
            folders = map(os.path.abspath, batch.path)  # A remote client's are relative.
            sys.path[:0] = [folder for folder in folders if folder not in sys.path]
        size, stop_at = 0, time.monotonic() + _LONGEST_BATCH
        for call in batch.calls:
            size += os.write(outcomes, pickle.dumps(tuple(run(call))))
            if time.monotonic() >= stop_at or size >= _LARGEST_BATCH:
                break
        sys.stdout.flush()
        pipe.send(None)


def work(host: str, channel: str, time_slice: float, child: Child) -> None:
    gateway = GatewayClient(ClusterFolder.find())
    request = {"op": "call", "host": host, "channel": channel}
    job, process, numbers = os.environ["ROTA_JOB_ID"], os.urandom(8).hex(), count()
    leave_at = time.monotonic() + time_slice

    def tell(visit: Visit) -> Batch:
        visit = visit._replace(worker=job, process=process, number=next(numbers))
        payload = pickle.dumps(visit)
        while True:
            with suppress(SilentListener):  # The client may be suspended or in a debugger.
                batch: Batch = pickle.loads(gateway.exchange(request, payload)[1])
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
    # The empty batch makes the child exit, and it may print something as it does.
    if not child.has_ended() and (printed := run_batch(batch).printed):
        tell(Visit(printed=printed, is_busy=True))


def main() -> int:
    host, channel, time_slice, streams = sys.argv[1:]
    try:
        child = Child([int(digit) for digit in streams if digit.isdigit()])
    except _ChildIsDone:
        return 0
    with suppress(NoListener):  # The client has gone, so nobody wants the results.
        work(host, channel, float(time_slice), child)
    status = child.status or 0
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
