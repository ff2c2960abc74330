"""Runs a step's agent, which is the parent of the step's ranks on one host.

The agent is a subreaper. So it gets the usage of all that the ranks start, and can end whatever
they leave behind. It is inside the task, whose limits and accounting therefore cover the step.
"""

from __future__ import annotations

import errno
import fcntl
import math
import os
import select
import signal
import struct
import subprocess
import termios
import time
from contextlib import ExitStack, suppress
from functools import partial

from rota.node import processes
from rota.node.sent_folder import in_own_folder
from rota.node.steps import messages, process_names, rank_environment
from rota.node.steps.rank_streams import OutputPipe, SharedInput, open_output
from rota.protocol.remote_process import write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rota.node.steps.messages import Plan, RankPlan

_KILL_GRACE = 30.0  # from the driver's `end` to SIGKILL
_KILL_AGAIN_AFTER = 0.05  # A process can fork after we list the processes and before we signal.
_LONGEST_DRAIN = 10.0  # for a process that cannot be killed, or a pipe that has left the task
_END_OF_FILE_KEY = b"\x04"


def main() -> None:
    """Serves the driver at the other end of standard input and output."""
    reader = messages.MessageReader(0)
    while (received := reader.read()) is not None:
        if received:
            _Agent(received[0][0]["plan"], reader).run(received[1:])
            return


class _Agent:
    def __init__(self, plan: Plan, reader: messages.MessageReader) -> None:
        self._plan = in_own_folder(plan)
        self._reader: messages.MessageReader | None = reader
        self._ranks: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}  # the running ones, by pid
        self._outputs: dict[int, OutputPipe] = {}  # by descriptor
        self._files: dict[str, int] = {}
        self._input = SharedInput()
        self._has_asked_for_input = False
        self._terminal: int | None = None
        self._usage = {"user_cpu": 0.0, "system_cpu": 0.0, "max_rss": 0}
        self._was_asked_to_end = False
        self._kill_at = math.inf
        self._task_is_ending = False

    def run(self, received: list[messages.Message]) -> None:
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_task_is_ending", True))
        process_names.set_own_name(process_names.agent_name(self._plan["number"]))
        processes.become_subreaper()
        self._start_ranks()

        give_up_at = math.inf
        while (self._reap() or self._outputs) and time.monotonic() < give_up_at:
            for message, data in received:
                self._handle(message, data)
            if not self._ranks and give_up_at == math.inf:
                give_up_at = time.monotonic() + _LONGEST_DRAIN
            if self._task_is_ending:  # The shepherd kills what is left, after the site's grace.
                self._ask_to_end()
            is_overdue = time.monotonic() >= self._kill_at and not self._task_is_ending
            must_kill = is_overdue or not self._ranks or self._reader is None
            if must_kill:
                self._signal_all(signal.SIGKILL)
            if self._input.wants_more and not self._has_asked_for_input:
                self._has_asked_for_input = True
                self._send("wants_input")
            began = time.monotonic()
            received, has_output = self._wait(woken, _KILL_AGAIN_AFTER if must_kill else 1.0)
            if has_output:  # The driver may be slow to take it, and none of it may be lost.
                give_up_at += time.monotonic() - began
        for pipe in self._outputs.values():
            pipe.close()
        self._send("done", b"", **self._usage)

    def _start_ranks(self) -> None:
        plan = self._plan
        os.umask(plan["umask"])
        variables = rank_environment.of_step(plan)
        try:
            os.chdir(plan["cwd"])
        except OSError as error:
            for rank in plan["ranks"]:
                self._report_not_started(rank, f"enter the folder {plan['cwd']}: {error.strerror}")
            return
        if os.path.realpath(variables.get("PWD", "/")) != os.getcwd():  # It may be a link's name.
            variables["PWD"] = plan["cwd"]
        for rank in plan["ranks"]:
            try:
                self._start(rank, rank_environment.of_rank(variables, rank))
            except ValueError as error:
                self._report_not_started(rank, f"start: {error}")
            except OSError as error:
                program = plan["words"][0]
                if error.filename in (None, program):
                    self._report_not_started(rank, f"run {program}: {error.strerror}", error.errno)
                else:
                    self._report_not_started(rank, f"open {error.filename}: {error.strerror}")

    def _report_not_started(self, rank: RankPlan, what: str, number: int | None = None) -> None:
        """`number` is the error of a program that cannot be run, whose status is a shell's."""
        status = {None: 1, errno.ENOENT: 127}.get(number, 126)
        fields = {"status": status, "problem": f"cannot {what}", "error_number": number}
        self._send("exit", b"", rank=rank["rank"], **fields)

    def _start(self, rank: RankPlan, variables: dict[str, str]) -> None:
        with ExitStack() as child_ends:
            if rank["terminal"] is None:
                stdin = self._open_input(rank["stdin"])
                child_ends.callback(os.close, stdin)
                streams = [stdin]
                for number, path in ((1, rank["stdout"]), (2, rank["stderr"])):
                    streams.append(self._open_output(rank["rank"], number, path))
                    child_ends.callback(os.close, streams[-1])
            else:
                streams = [self._open_terminal(rank["terminal"])] * 3
                child_ends.callback(os.close, streams[0])
            process = subprocess.Popen(
                self._plan["words"],
                env=variables,
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                start_new_session=True,
                preexec_fn=partial(_prepare_rank, has_terminal=rank["terminal"] is not None),
            )
        self._ranks[process.pid] = rank["rank"], process

    def _open_input(self, source: str | bool) -> int:
        if source is not True:
            return os.open(source or os.devnull, os.O_RDONLY)
        reader, writer = os.pipe()
        self._input.add_reader(writer)
        return reader

    def _open_output(self, rank: int, stream: int, path: str | None) -> int:
        """A rank writes straight to its file, unless its lines need labels."""
        plan = self._plan
        if path is not None and path not in self._files:
            self._files[path] = open_output(path, appends=plan["appends"])
        if path is not None and not plan["label_width"]:
            return os.dup(self._files[path])

        def write(data: bytes) -> None:
            if path is None:
                self._send("output", data, stream=stream)
            else:
                write_all(self._files[path], memoryview(data))

        reader, writer = os.pipe()
        label = b"%*d: " % (plan["label_width"], rank) if plan["label_width"] else b""
        self._outputs[reader] = OutputPipe(write, label, plan["in_whole_lines"])
        return writer

    def _open_terminal(self, size: tuple[int, int]) -> int:
        self._terminal, theirs = os.openpty()
        self._resize(size)
        pipe = OutputPipe(lambda data: self._send("output", data, stream=1), b"", False)
        self._outputs[os.dup(self._terminal)] = pipe
        self._input.add_reader(os.dup(self._terminal))
        return theirs

    def _resize(self, size: tuple[int, int]) -> None:
        if self._terminal is not None:
            fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, struct.pack("HHHH", *size, 0, 0))

    def _wait(self, woken: int, timeout: float) -> tuple[list[messages.Message], bool]:
        """Moves whatever data is ready. Returns the driver's messages, and if there was output."""
        poll, received, has_output = select.poll(), [], False
        readable = [woken, *self._outputs, *([self._reader.descriptor] if self._reader else [])]
        for descriptor in readable:
            poll.register(descriptor, select.POLLIN)
        for descriptor in self._input.waiting:
            poll.register(descriptor, select.POLLOUT)
        for descriptor, _ in poll.poll(timeout * 1000):
            if descriptor == woken:
                os.read(woken, 4096)
            elif descriptor in self._outputs:
                self._read_output(descriptor)
                has_output = True
            elif self._reader is None or descriptor != self._reader.descriptor:
                self._input.feed(descriptor)
            elif (more := self._reader.read()) is None:
                self._reader = None
            else:
                received = more
        return received, has_output

    def _read_output(self, descriptor: int) -> None:
        try:
            data = os.read(descriptor, 1 << 16)
        except BlockingIOError:
            return
        except OSError:  # This is how a terminal reports that its other side has closed.
            data = b""
        if data:
            self._outputs[descriptor].add(data)
        else:
            self._outputs.pop(descriptor).close()
            os.close(descriptor)

    def _handle(self, message: dict[str, Any], data: bytes) -> None:
        match message["op"]:
            case "input":
                self._has_asked_for_input = False
                self._input.add(data or (b"" if self._terminal is None else _END_OF_FILE_KEY))
            case "signal":
                for pid in self._ranks:
                    with suppress(OSError):
                        os.killpg(pid, message["number"])
            case "end":
                self._ask_to_end()
                self._kill_at = min(self._kill_at, time.monotonic() + _KILL_GRACE)
            case "resize":
                self._resize(message["size"])

    def _ask_to_end(self) -> None:
        """Both the driver and the shepherd may ask, but a rank's handler must run only once."""
        if not self._was_asked_to_end:
            self._was_asked_to_end = True
            self._signal_all(signal.SIGTERM)
            if self._terminal is not None:  # An interactive shell ignores SIGTERM.
                self._signal_all(signal.SIGHUP)

    def _signal_all(self, number: int) -> None:
        """The watchdog of a step inside this one is spared, so that it can end that step."""
        for process in processes.descendants(os.getpid()):
            if process.name != process_names.WATCHDOG:
                process.signal(number)

    def _reap(self) -> bool:
        """Collects the children that have ended, and says whether any is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            self._usage["user_cpu"] += usage.ru_utime
            self._usage["system_cpu"] += usage.ru_stime
            self._usage["max_rss"] = max(self._usage["max_rss"], usage.ru_maxrss * 1024)
            if pid in self._ranks:
                rank, process = self._ranks.pop(pid)
                process.returncode = os.waitstatus_to_exitcode(status)
                self._send("exit", rank=rank, status=process.returncode)

    def _send(self, op: str, data: bytes = b"", **fields: object) -> None:
        try:
            messages.send(1, op, data, **fields)
        except BrokenPipeError:
            self._reader = None


def _prepare_rank(*, has_terminal: bool) -> None:
    processes.die_with_parent()
    if has_terminal:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
