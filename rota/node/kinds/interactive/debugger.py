"""Runs a tool, such as a debugger or a monitor, beside a task's command."""

import os
import signal
import subprocess
import time
from contextlib import suppress

from rota.model.jobs import kinds
from rota.node import processes
from rota.node.kinds.base import Kind, write_to_log
from rota.node.kinds.command_process import Command, RunningCommand, StepFailure

_PTRACE_TRACEME, _PTRACE_DETACH = 0, 17
_PR_SET_PTRACER = 0x59616D61
_EXIT_GRACE = 2.0  # The tool has this long to notice that the command has ended.


class Tool(Kind[kinds.Tool]):
    def prepare(self, command: Command) -> None:
        from ctypes import CDLL, c_ulong

        libc, starter = CDLL(None), c_ulong(os.getpid())
        # Without this, Yama lets only a process's ancestors trace it.
        command.before_exec.append(lambda: libc.prctl(_PR_SET_PTRACER, starter, 0, 0, 0))

        def stop_at_exec() -> None:
            if libc.ptrace(_PTRACE_TRACEME, 0, None, None):
                os._exit(126)

        if self.options.goes_first:
            command.before_exec.append(stop_at_exec)

    def started(self, running: RunningCommand) -> None:
        if self.options.goes_first:
            self._leave_stopped(running.pid)
        self._tool = running.start_helper(self.options.line)
        running.in_thread(lambda: self._wait_for_tool(running))

    def _leave_stopped(self, pid: int) -> None:
        """Replaces the ptrace stop at exec with an ordinary stop, so that the tool can attach."""
        from ctypes import CDLL, c_ulong

        if not os.WIFSTOPPED(os.waitpid(pid, 0)[1]):
            raise StepFailure("tool_failed", f"host {self.input.host} does not allow ptrace")
        CDLL(None).ptrace(_PTRACE_DETACH, pid, None, c_ulong(signal.SIGSTOP))
        while (process := processes.find(pid)) and process.state not in b"TZ":
            time.sleep(0.001)

    def _wait_for_tool(self, running: RunningCommand) -> None:
        status = self._tool.wait()
        process = processes.find(running.pid)
        if running.is_ending.is_set() or process is None:
            return
        if status and self.options.goes_first and process.state == b"T":
            why = f"its tool exited with status {status} before it let the command start"
            raise StepFailure("tool_failed", why)
        if status:
            write_to_log(f"the tool exited with status {status}")
        if self.options.goes_first:
            process.signal(signal.SIGCONT)

    def ended(self, status: int) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._tool.wait(_EXIT_GRACE)
