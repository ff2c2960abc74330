"""A monitor or debugger beside the command."""

import os
import signal
import subprocess
import time
from contextlib import suppress

from rota.model.jobs import kinds
from rota.node import processes
from rota.node.kinds.base import Brief, Command, Kind, Verdict, tell
from rota.node.kinds.command_process import Running

_PTRACE_TRACEME, _PTRACE_DETACH = 0, 17
_PR_SET_PTRACER = 0x59616D61
_LAST_WORDS = 2.0  # how long a tool has to see the end for itself, before it is asked to go


class Tool(Kind):
    def __init__(self, brief: Brief, terms: kinds.Tool) -> None:
        super().__init__(brief)
        self._terms = terms
        self._tool: subprocess.Popen[bytes]

    def prepare(self, command: Command) -> None:
        from ctypes import CDLL, c_ulong

        libc, starter = CDLL(None), c_ulong(os.getpid())
        # Without this, Yama lets only a process's ancestors trace it.
        command.in_child.append(lambda: libc.prctl(_PR_SET_PTRACER, starter, 0, 0, 0))

        def stop_at_exec() -> None:
            if libc.ptrace(_PTRACE_TRACEME, 0, None, None):
                os._exit(126)

        if self._terms.goes_first:
            command.in_child.append(stop_at_exec)

    def started(self, running: Running) -> None:
        if self._terms.goes_first:
            self._leave_stopped(running.pid)
        self._tool = running.helper(self._terms.line)
        running.beside(lambda: self._outlive_tool(running))

    def _leave_stopped(self, pid: int) -> None:
        """Swap the trap of the exec for an ordinary stop, so that another may trace it."""
        from ctypes import CDLL, c_ulong

        if not os.WIFSTOPPED(os.waitpid(pid, 0)[1]):
            raise Verdict("tool_failed", f"host {self.brief.host} does not allow ptrace")
        CDLL(None).ptrace(_PTRACE_DETACH, pid, None, c_ulong(signal.SIGSTOP))
        while (process := processes.find(pid)) and process.state not in b"TZ":
            time.sleep(0.001)

    def _outlive_tool(self, running: Running) -> None:
        status = self._tool.wait()
        process = processes.find(running.pid)
        if running.is_ending.is_set() or process is None:
            return
        if status and self._terms.goes_first and process.state == b"T":
            raise Verdict(
                "tool_failed", f"its tool exited with status {status} before it was let go"
            )
        if status:
            tell(f"the tool exited with status {status}")
        if self._terms.goes_first:
            process.signal(signal.SIGCONT)

    def ended(self, status: int) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._tool.wait(_LAST_WORDS)
