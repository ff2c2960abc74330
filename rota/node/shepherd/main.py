"""Runs a shepherd, which is the process that runs one task after another for a keeper.

A big host has hundreds, so it imports little. It needs no keeper to finish a task: it enforces the
time limit itself, leaves the result in its status file, and accepts the next keeper's connection.
"""

from __future__ import annotations

import marshal
import os
import select
import signal
import sys
import time
from _socket import socket

from rota.node import processes
from rota.node.confine.cgroups import Cgroup
from rota.node.confine.task_cgroup import TaskCgroup, TaskCgroupV1, TaskCgroupV2
from rota.node.shepherd import protocol
from rota.node.shepherd.scratch_folder import ScratchFolders
from rota.node.shepherd.task_setup import TaskSetup
from rota.node.shepherd.task_steps import TaskSteps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rota.node.shepherd.message_types import LaunchSettings, Run, Spawning, Status

_LONGEST_WAIT = 3600.0  # poll takes its timeout as a 32-bit number.
_SAVE_AGAIN_AFTER = 1.0
_ROOM_TO_GROW = 4096
_OTHER_VERSION = "rota was changed to another release while it ran; stop and start it there"


class _Refused(Exception):
    """The shepherd cannot take the task, and has spawned nothing."""


class StatusFile:
    """Overwrites the status in space that is already allocated, which works on a full disk."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._size = os.fstat(descriptor).st_size
        self.failure = ""

    def save(self, status: Status, room_to_grow: int = 0) -> bool:
        content = protocol.pack(status)
        try:
            if (missing := len(content) + room_to_grow - self._size) > 0:
                self._size += protocol.write_whole(self._descriptor, bytes(missing), self._size)
            protocol.write_whole(self._descriptor, content, 0)
        except OSError as error:
            self.failure = f"cannot write to rota's spool: {error.strerror}"
            return False
        return True


class Shepherd:
    def __init__(self, keeper: int, listener: int, status: int) -> None:
        for descriptor in (keeper, listener, status):
            os.set_inheritable(descriptor, False)
        self._keeper: int | None = keeper
        self._listener = socket(fileno=listener)
        self._file = StatusFile(status)
        self._must_retire = False
        self._boot = processes.boot_id()
        self._received = bytearray()
        self._launch: LaunchSettings
        self._cgroup = TaskCgroup()
        self._scratch = ScratchFolders()

        self._child_ended, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        self._events = select.poll()
        self._events.register(self._child_ended, select.POLLIN)
        self._events.register(keeper, select.POLLIN)

    def serve(self) -> None:
        while self._keeper is not None and not self._must_retire:
            messages = self._receive(self._keeper)
            for position, (kind, body) in enumerate(messages):
                if kind == "run":  # Any earlier messages were meant for a task that has ended.
                    try:
                        self._run(body, messages[position + 1 :])
                    except _Refused as refusal:
                        self._must_retire = True
                        self._send(("refused", str(refusal)))
                    break
                if kind == "join":
                    self._use_cgroup(Cgroup(*body))
        self._scratch.close()

    def _use_cgroup(self, group: Cgroup) -> None:
        try:
            self._cgroup = TaskCgroupV1(group) if group.version == 1 else TaskCgroupV2(group)
        except OSError as error:
            self._send(("log", f"cannot use the cgroup {group.memory}: {error}"))

    def _run(self, run: Run, messages: list[Any]) -> None:
        def record_spawn(spawning: Spawning) -> None:
            """This is saved first, so a task that has left no trace has surely never started."""
            is_first = "spawning" not in status
            status["spawning"] = spawning
            if not self._file.save(status, _ROOM_TO_GROW) and is_first:
                raise _Refused(self._file.failure)

        if run.get("version", 1) != protocol.VERSION:
            raise _Refused(_OTHER_VERSION)
        if run["setting"] is not None:
            self._launch = marshal.loads(run["setting"])
        cgroup = self._cgroup
        cgroup.prepare(run)
        setup = TaskSetup(run, cgroup, self._scratch)
        steps = TaskSteps(run, self._launch, setup, record_spawn)
        task = steps.task
        status: Status = {
            "version": protocol.VERSION,
            "shepherd": os.getpid(),
            "boot": self._boot,
            "cgroup": cgroup.group.fields if cgroup.group else None,
            "attempt": run["attempt"],
            "order": run["order"],
            "scratch": run["scratch"],
            "error_file": (run["stderr"] or run["stdout"])["path"],
            "spare": self._scratch.spare,
            "identity": run["identity"],
            "cores": run["cores"],
            "oom_kills_before": cgroup.oom_kills_before,
            "started": time.monotonic(),
            "reaped": task.result,
        }
        before = time.clock_gettime(time.CLOCK_BOOTTIME)
        for _ in steps:
            status["spawning"], status["pid"] = None, task.pid
            status["since_boot"] = before, time.clock_gettime(time.CLOCK_BOOTTIME)
            while not task.reap():
                if time.monotonic() >= cgroup.leave_at:
                    cgroup.leave()
                for kind, body in messages:
                    _handle_message(steps, kind, body)
                steps.start_waiting_helpers()
                task.handle_deadlines()
                self._file.save(status)
                if any(kind in ("suspend", "resume") for kind, _ in messages):
                    self._send(("done", None))
                messages = self._wait(min(task.deadline, cgroup.leave_at))

        status["result"] = task.result
        self._must_retire = task.has_unkillable or setup.teardown_failed
        self._report_result(status)

    def _report_result(self, status: Status) -> None:
        """If the result cannot be saved to disk, this waits until a keeper can take it."""
        while not self._file.save(status):
            self._must_retire = True  # The file would still show this task during the next one.
            if self._keeper is not None:
                self._wait(time.monotonic())  # Find out whether the keeper is still there.
            if self._keeper is not None:
                break
            self._wait(time.monotonic() + _SAVE_AGAIN_AFTER)
        if self._must_retire:
            self._send(("spent", None))
        self._send(("ended", status["result"]))

    def _wait(self, deadline: float) -> list[Any]:
        timeout = min(max(deadline - time.monotonic(), 0), _LONGEST_WAIT)
        messages = []
        for descriptor, _ in self._events.poll(timeout * 1000):
            if descriptor == self._child_ended:
                os.read(descriptor, 65536)
            elif descriptor == self._keeper:
                messages = self._receive(descriptor)
            else:
                self._accept_keeper()
        return messages

    def _receive(self, keeper: int) -> list[Any]:
        try:
            data = os.read(keeper, 65536)
        except ConnectionError:
            data = b""
        if not data:
            self._events.unregister(keeper)
            self._events.register(self._listener, select.POLLIN)
            os.close(keeper)
            self._keeper = None
            self._received.clear()
        self._received += data
        return protocol.unpack(self._received)

    def _accept_keeper(self) -> None:
        keeper: int = self._listener._accept()[0]  # type: ignore[attr-defined]
        self._events.unregister(self._listener)
        self._events.register(keeper, select.POLLIN)
        self._keeper = keeper
        self._send(("hello", None))

    def _send(self, message: object) -> None:
        if self._keeper is not None:
            try:  # noqa: SIM105 (contextlib is slow to import)
                os.write(self._keeper, protocol.pack(message))
            except ConnectionError:
                pass  # The next read finds that the keeper has gone.


def _handle_message(steps: TaskSteps, kind: str, body: Any) -> None:
    task = steps.task
    match kind:
        case "start_helper":
            steps.add_helper(body)
        case "alarms":
            task.replace_alarms(body)
        case "signal":
            task.send_signal(*body)
        case "stop":
            task.stop(body)
        case "abort":
            task.end("stopped", body)
        case "migrate":
            task.migrate(body)
        case "preempt":
            task.preempt(*body)
        case "alarm":
            task.raise_alarm(body)
        case "warn":
            task.warn(body)
        case "kill":
            task.kill_some(body)
        case "suspend":
            task.suspend()
        case "resume":
            task.resume()


def main() -> None:
    processes.become_subreaper()
    Shepherd(*map(int, sys.argv[-3:])).serve()
