"""Spawns a task's command as a child of its starter, and follows it while it runs."""

import os
import signal
import subprocess
import threading
from collections.abc import Callable
from queue import SimpleQueue

from msgspec import Struct

from rota.node import processes
from rota.node.shepherd.protocol import ENDING_SIGNAL, MIGRATE_SIGNAL

_FAULT_SIGNALS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE}
_TASK_SIGNALS = {signal.Signals(number) for number in range(1, 32)} - _FAULT_SIGNALS
_TASK_SIGNALS -= {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}


class Command(Struct):
    words: list[bytes]
    variables: dict[bytes, bytes]
    streams: tuple[int, int, int] = (0, 1, 2)
    before_exec: list[Callable[[], object]] = []  # These are called in the child.


class StepFailure(Exception):
    """Ends a step with a cause for the task's record. `task_steps.py` lists the allowed codes."""

    def __init__(self, code: str, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.code, self.message, self.status = code, message, status


def task_environment() -> dict[bytes, bytes]:
    """Returns the variables as the shepherd set them. Python adds its own to `os.environ`."""
    pairs = (each.partition(b"=") for each in processes.read("/proc/self/environ").split(b"\0"))
    return {name: value for name, _, value in pairs if name}


def spawn(command: Command, cwd: bytes | None = None) -> "subprocess.Popen[bytes]":
    def in_child() -> None:
        for number in _TASK_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for action in command.before_exec:
            action()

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
        raise StepFailure("cannot_start", message, 127 if is_missing else 126) from None


class RunningCommand:
    """The starter ignores the task's signals, so that it is there to see how the command ends."""

    def __init__(self, command: Command, *, is_idle: bool = False) -> None:
        """With `is_idle`, as on a parallel task's other hosts, the command is not spawned."""
        self.command = command
        self.is_ending = threading.Event()
        self.must_migrate = threading.Event()
        self._outcomes: SimpleQueue[int | BaseException] = SimpleQueue()
        self._process = None if is_idle else spawn(command)
        self.pid = self._process.pid if self._process else 0
        for number in _TASK_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        self.in_thread(self._wait_for_shepherd_signals)

    def in_thread(self, work: Callable[[], object]) -> threading.Thread:
        """Runs `work` in a thread. If it raises an exception, `wait` raises that too."""

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._outcomes.put(error)

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def on_event(self, event: threading.Event, action: Callable[[], object]) -> None:
        self.in_thread(lambda: event.wait() and action())

    def start_helper(self, line: bytes) -> "subprocess.Popen[bytes]":
        """Starts a shell line that is given the command's pid, and writes to the task's log."""
        variables = self.command.variables | {b"ROTA_JOB_PID": b"%d" % self.pid}
        return spawn(Command([b"/bin/sh", b"-c", line], variables, (subprocess.DEVNULL, 1, 2)))

    def task_processes(self) -> list[processes.Process]:
        """Returns the task's processes on this host, except the starter."""
        return [each for each in processes.descendants(os.getppid()) if each.pid != os.getpid()]

    def finish(self, status: int) -> None:
        """Stops waiting for the command. The shepherd ends any processes that are left."""
        self._outcomes.put(status)

    def wait(self) -> int:
        if (process := self._process) is not None:
            self.in_thread(lambda: self.finish(process.wait()))
        if isinstance(outcome := self._outcomes.get(), BaseException):
            raise outcome
        return outcome

    def _wait_for_shepherd_signals(self) -> None:
        events = {ENDING_SIGNAL: self.is_ending, MIGRATE_SIGNAL: self.must_migrate}
        while True:
            events[signal.sigwait(events)].set()
