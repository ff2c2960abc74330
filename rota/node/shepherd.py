"""A shepherd: the process that runs one task after another for a keeper.

A big host has hundreds, so it imports little. It needs no keeper to finish a task: it enforces
the time limit itself, leaves the result in its status file, and takes a call from the next keeper.
"""

from __future__ import annotations

import marshal
import os
import select
import signal
import sys
import time
from _socket import socket

from rota.node import notes, processes
from rota.node.cgroups import Group
from rota.node.family import Family
from rota.node.scratch import Scratch
from rota.node.surroundings import Surroundings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rota.node.notes import Result, Run, Setting, Status

_LONGEST_WAIT = 3600.0  # poll takes its time-out as a 32-bit number


class Shepherd:
    def __init__(self, keeper: int, listener: int, status: int) -> None:
        for descriptor in (keeper, listener, status):
            os.set_inheritable(descriptor, False)
        self._keeper: int | None = keeper
        self._listener = socket(fileno=listener)
        self._status = status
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
        while self._keeper is not None:
            messages = self._receive(self._keeper)
            for position, (kind, body) in enumerate(messages):
                if kind == "run":  # other orders before it were meant for a task that has ended
                    self._send(("ended", self._run(body, messages[position + 1 :])))
                    break
                if kind == "join":
                    self._join(Group(*body))
        self._scratch.close()

    def _join(self, group: Group) -> None:
        try:
            group.join()
            group.set_weight(1.0)
        except OSError as error:
            print(f"cannot use the cgroup {group.memory}: {error}", file=sys.stderr, flush=True)
        else:
            self._group = group

    def _run(self, run: Run, messages: list[Any]) -> Result:
        if run["setting"] is not None:
            self._setting = marshal.loads(run["setting"])
        family = Family(run, Surroundings(run, self._group, self._scratch))

        # Written first, so that a task with no trace here is sure never to have started.
        status: Status = {
            "shepherd": os.getpid(),
            "boot": self._boot,
            "cgroup": self._group.fields if self._group else None,
            "attempt": run["attempt"],
            "order": run["order"],
            "scratch": run["scratch"],
            "identity": run["identity"],
            "cores": run["cores"],
            "oom_kills_before": family.surroundings.oom_kills_before,
            "started": time.monotonic(),
            "reaped": family.result,
        }
        self._save(status)
        before = time.clock_gettime(time.CLOCK_BOOTTIME)
        for _ in family.steps(self._setting):
            status["pid"] = family.pid
            status["since_boot"] = before, time.clock_gettime(time.CLOCK_BOOTTIME)
            while not family.reap():
                for kind, body in messages:
                    _obey(family, kind, body)
                family.meet_deadlines()
                self._save(status)
                if any(kind in ("suspend", "resume") for kind, _ in messages):
                    self._send(("done", None))
                messages = self._wait(family.deadline)

        status["result"] = family.result
        self._save(status)
        return family.result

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
        return notes.unpack(self._received)

    def _meet_keeper(self) -> None:
        keeper: int = self._listener._accept()[0]  # type: ignore[attr-defined]
        self._events.unregister(self._listener)
        self._events.register(keeper, select.POLLIN)
        self._keeper = keeper
        self._send(("hello", None))

    def _send(self, message: object) -> None:
        if self._keeper is not None:
            try:  # noqa: SIM105 (contextlib is slow to import)
                os.write(self._keeper, notes.pack(message))
            except ConnectionError:
                pass  # the next read finds that the keeper has gone

    def _save(self, status: Status) -> None:
        os.pwrite(self._status, notes.pack(status), 0)


def _obey(family: Family, kind: str, body: Any) -> None:
    match kind:
        case "stop":
            family.stop()
        case "migrate":
            family.migrate()
        case "alarm":
            family.raise_alarm(body)
        case "warn":
            family.warn(body)
        case "kill":
            family.kill()
        case "suspend":
            family.suspend()
        case "resume":
            family.resume()


def main() -> None:
    processes.become_subreaper()
    Shepherd(*map(int, sys.argv[-3:])).serve()
