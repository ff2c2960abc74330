"""A shepherd: the process that runs one task after another for a keeper.

A big host has hundreds, so it imports little. It needs no keeper to finish a task: it enforces
the time limit itself, leaves the result in its status file, and takes a call from the next keeper.
"""

from __future__ import annotations

import errno
import marshal
import os
import select
import signal
import sys
import time
from _socket import socket

from rota.node import processes
from rota.node.confine.cgroups import Group
from rota.node.shepherd import protocol
from rota.node.shepherd.running_task import Family
from rota.node.shepherd.scratch_folder import Scratch
from rota.node.shepherd.task_setup import Surroundings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rota.node.shepherd.protocol import Run, Setting, Spawning, Status

_LONGEST_WAIT = 3600.0  # poll takes its time-out as a 32-bit number
_SAVE_AGAIN_AFTER = 1.0
_ROOM_TO_GROW = 4096
_OTHER_VERSION = "rota was changed to another release while it ran; stop and start it there"


class _Unrecorded(Exception):
    """The status file did not take the attempt, so nothing was spawned."""


class StatusFile:
    """It is overwritten in place, within room that it has already, which a full disk allows."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._room = os.fstat(descriptor).st_size
        self.failure = ""

    def save(self, status: Status, room_to_grow: int = 0) -> bool:
        content = protocol.pack(status)
        try:
            if (lacking := len(content) + room_to_grow - self._room) > 0:
                self._write(bytes(lacking), self._room)
                self._room += lacking
            self._write(content, 0)
        except OSError as error:
            self.failure = f"cannot write to rota's spool: {error.strerror}"
            return False
        return True

    def _write(self, content: bytes, position: int) -> None:
        if os.pwrite(self._descriptor, content, position) < len(content):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class Shepherd:
    def __init__(self, keeper: int, listener: int, status: int) -> None:
        for descriptor in (keeper, listener, status):
            os.set_inheritable(descriptor, False)
        self._keeper: int | None = keeper
        self._listener = socket(fileno=listener)
        self._file = StatusFile(status)
        self._is_spent = False
        self._boot = processes.boot_id()
        self._received = bytearray()
        self._setting: Setting
        self._group: Group | None = None
        self._scratch = Scratch()

        self._child_ended, announce = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(announce, warn_on_full_buffer=False)
        self._events = select.poll()
        self._events.register(self._child_ended, select.POLLIN)
        self._events.register(keeper, select.POLLIN)

    def serve(self) -> None:
        while self._keeper is not None and not self._is_spent:
            messages = self._receive(self._keeper)
            for position, (kind, body) in enumerate(messages):
                if kind == "run":  # other orders before it were meant for a task that has ended
                    self._take(body, messages[position + 1 :])
                    break
                if kind == "join":
                    self._join(Group(*body))
        self._scratch.close()

    def _join(self, group: Group) -> None:
        try:
            group.join()
            group.set_weight(1.0)
        except OSError as error:
            self._send(("log", f"cannot use the cgroup {group.memory}: {error}"))
        else:
            self._group = group

    def _take(self, run: Run, messages: list[Any]) -> None:
        if run.get("version", 1) != protocol.VERSION:
            self._refuse(_OTHER_VERSION)
            return
        try:
            self._run(run, messages)
        except _Unrecorded:
            self._refuse(self._file.failure)

    def _refuse(self, why: str) -> None:
        self._is_spent = True
        self._send(("refused", why))

    def _run(self, run: Run, messages: list[Any]) -> None:
        def announce(spawning: Spawning) -> None:
            """Written first, so that a task with no trace here is sure never to have started."""
            is_first = "spawning" not in status
            status["spawning"] = spawning
            if not self._file.save(status, _ROOM_TO_GROW) and is_first:
                raise _Unrecorded

        if run["setting"] is not None:
            self._setting = marshal.loads(run["setting"])
        family = Family(run, Surroundings(run, self._group, self._scratch), announce)
        status: Status = {
            "version": protocol.VERSION,
            "shepherd": os.getpid(),
            "boot": self._boot,
            "cgroup": self._group.fields if self._group else None,
            "attempt": run["attempt"],
            "order": run["order"],
            "scratch": run["scratch"],
            "error_file": (run["stderr"] or run["stdout"])["path"],
            "spare": self._scratch.spare,
            "identity": run["identity"],
            "cores": run["cores"],
            "oom_kills_before": family.surroundings.oom_kills_before,
            "started": time.monotonic(),
            "reaped": family.result,
        }
        before = time.clock_gettime(time.CLOCK_BOOTTIME)
        for _ in family.steps(self._setting):
            status["spawning"], status["pid"] = None, family.pid
            status["since_boot"] = before, time.clock_gettime(time.CLOCK_BOOTTIME)
            while not family.reap():
                for kind, body in messages:
                    _obey(family, kind, body)
                family.meet_deadlines()
                self._file.save(status)
                if any(kind in ("suspend", "resume") for kind, _ in messages):
                    self._send(("done", None))
                messages = self._wait(family.deadline)

        status["result"] = family.result
        self._is_spent = family.has_unkillable or family.surroundings.is_soiled
        self._hand_in(status)

    def _hand_in(self, status: Status) -> None:
        """A result that the disk does not take waits here for a keeper."""
        while not self._file.save(status):
            self._is_spent = True  # the file would show this task as running during the next
            if self._keeper is not None:
                self._wait(time.monotonic())  # to learn whether it is still there
            if self._keeper is not None:
                break
            self._wait(time.monotonic() + _SAVE_AGAIN_AFTER)
        if self._is_spent:
            self._send(("spent", None))
        self._send(("ended", status["result"]))

    def _wait(self, deadline: float | None) -> list[Any]:
        timeout = _LONGEST_WAIT if deadline is None else deadline - time.monotonic()
        messages = []
        for descriptor, _ in self._events.poll(min(max(timeout, 0), _LONGEST_WAIT) * 1000):
            if descriptor == self._child_ended:
                os.read(descriptor, 65536)
            elif descriptor == self._keeper:
                messages = self._receive(descriptor)
            else:
                self._meet_keeper()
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

    def _meet_keeper(self) -> None:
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
                pass  # the next read finds that the keeper has gone


def _obey(family: Family, kind: str, body: Any) -> None:
    match kind:
        case "stop":
            family.stop(body)
        case "abort":
            family.end("stopped", body)
        case "migrate":
            family.migrate(body)
        case "alarm":
            family.raise_alarm(body)
        case "warn":
            family.warn(body)
        case "kill":
            family.kill_some(body)
        case "suspend":
            family.suspend()
        case "resume":
            family.resume()


def main() -> None:
    processes.become_subreaper()
    Shepherd(*map(int, sys.argv[-3:])).serve()
