"""A command while it runs under a starter."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable
from queue import SimpleQueue

from rota.node import processes
from rota.node.kinds.base import Command, Verdict
from rota.node.shepherd import protocol

_OF_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE}
_TASKS_SIGNALS = {signal.Signals(number) for number in range(1, 32)} - _OF_FAULTS
_TASKS_SIGNALS -= {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}


def variables() -> dict[bytes, bytes]:
    """As the shepherd gave them, since Python adds to its own."""
    pairs = (each.partition(b"=") for each in processes.read("/proc/self/environ").split(b"\0"))
    return {name: value for name, _, value in pairs if name}


def spawn(command: Command, cwd: bytes | None = None) -> "subprocess.Popen[bytes]":
    def in_child() -> None:
        for number in _TASKS_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for act in command.in_child:
            act()

    stdin, stdout, stderr = command.streams
    try:
        return subprocess.Popen(
            command.words,
            env=command.variables,
            cwd=cwd,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            preexec_fn=in_child,
        )
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        why = "command not found" if is_missing and b"/" not in command.words[0] else error.strerror
        message = f"cannot run {command.words[0].decode(errors='replace')}: {why}"
        raise Verdict("cannot_start", message, 127 if is_missing else 126) from None


class Running:
    """The starter ignores the task's signals, so that it is there to see how the command ends."""

    def __init__(self, command: Command, *, is_idle: bool = False) -> None:
        """On a parallel task's other hosts it is idle: it runs nothing until it is asked to."""
        self.command = command
        self.is_ending = threading.Event()
        self.must_migrate = threading.Event()
        self._outcomes: SimpleQueue[int | BaseException] = SimpleQueue()
        self._process = None if is_idle else spawn(command)
        self.pid = self._process.pid if self._process else 0
        for number in _TASKS_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        self.beside(self._hear_shepherd)

    def beside(self, work: Callable[[], object]) -> threading.Thread:
        """Do something in a thread. If it raises, the command is given up."""

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._outcomes.put(error)

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def upon(self, event: threading.Event, act: Callable[[], object]) -> None:
        self.beside(lambda: event.wait() and act())

    def helper(self, line: bytes) -> "subprocess.Popen[bytes]":
        """Start a shell line that knows the command's pid, and writes to the task's log."""
        known = self.command.variables | {b"ROTA_JOB_PID": b"%d" % self.pid}
        return spawn(Command([b"/bin/sh", b"-c", line], known, (subprocess.DEVNULL, 1, 2)))

    def family(self) -> list[processes.Process]:
        """The task's processes on this host, but for the starter."""
        return [each for each in processes.family_of(os.getppid()) if each.pid != os.getpid()]

    def finish(self, status: int) -> None:
        """Stop waiting for the command. The shepherd ends what is left."""
        self._outcomes.put(status)

    def wait(self) -> int:
        if (process := self._process) is not None:
            self.beside(lambda: self.finish(process.wait()))
        if isinstance(outcome := self._outcomes.get(), BaseException):
            raise outcome
        return outcome

    def _hear_shepherd(self) -> None:
        events = {protocol.ENDING: self.is_ending, protocol.MIGRATE: self.must_migrate}
        while True:
            events[signal.sigwait(events)].set()
