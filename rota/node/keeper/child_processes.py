"""Starts and reaps the keeper's child processes.

The keeper is a subreaper and must wait for any child, so no other code in it may wait for one.
"""

import asyncio
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import Any


class ChildProcesses:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._exits: dict[int, asyncio.Future[int]] = {}
        self._loop.add_signal_handler(signal.SIGCHLD, self.reap)

    def __contains__(self, pid: object) -> bool:
        return pid in self._exits

    def spawn(self, command: Sequence[str], **options: Any) -> tuple[int, "asyncio.Future[int]"]:
        """Starts a process in a new session. Returns its pid, and a future for its exit code."""
        process = subprocess.Popen(command, start_new_session=True, **options)
        process.returncode = 0  # This keeps Popen from waiting for it.
        exit_code = self._exits[process.pid] = self._loop.create_future()
        return process.pid, exit_code

    def reap(self) -> bool:
        """Collects the children that have ended, and says whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if (exit_code := self._exits.pop(ended[0], None)) and not exit_code.done():
                    exit_code.set_result(os.waitstatus_to_exitcode(ended[1]))
        except ChildProcessError:
            return False
        return True
