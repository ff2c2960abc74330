"""The part of a parallel task, on each of its hosts, that runs what `rota exec` sends there."""

import os
import subprocess
import threading
from typing import Any

from rota.node.kinds.base import Brief, Command, Kind, Setup, Verdict, plain_output
from rota.node.kinds.command_process import Running, spawn
from rota.node.kinds.remote_streams import Answer, Server, Streams
from rota.protocol.remote_exec import channel_of

_THREADS = b"OMP_NUM_THREADS"
_LAST_WORDS = 1.0  # how long a caller has to collect them, once the task is ending


class Outpost(Kind):
    on_every_host = True

    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        self._streams: dict[str, Streams] = {}
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._starting = threading.Lock()
        self._running: Running

    def arrange(self, setup: Setup) -> None:
        """The first host has the task's log and its time limit."""
        if self.order.rank:
            run, starter = setup.run, setup.starter
            starter["cwd"] = starter["cwd"] or os.fsencode(self.brief.scratch)
            run["stdout"] = plain_output(os.devnull)
            run["stderr"] = run["stdin"] = None
            run["alarms"] = [alarm for alarm in run["alarms"] if alarm[1] is not None]

    def started(self, running: Running) -> None:
        self._running = running
        running.beside(Server(channel_of(self.order.attempt), self._answer).serve)
        if self.order.rank:
            running.upon(running.is_ending, self._leave)

    def _leave(self) -> None:
        for name, process in self._processes.copy().items():
            process.wait()
            if streams := self._streams.get(name):
                streams.is_delivered.wait(_LAST_WORDS)
        self._running.finish(0)

    def _answer(self, call: dict[str, Any], data: bytes) -> Answer:
        name = call["id"]
        if call["op"] == "start":
            with self._starting:
                return ({} if name in self._streams else self._start(name, call)), b""
        if (streams := self._streams.get(name)) is None:
            return {}, b""
        if call["op"] == "done":
            del self._streams[name], self._processes[name]
        return streams.answer(call, data)

    def _start(self, name: str, call: dict[str, Any]) -> dict[str, Any]:
        own, host = self._running.command, self.brief.host
        words = own.words if call["words"] is None else list(map(os.fsencode, call["words"]))
        folder, note = self._folder(call["cwd"])
        command = Command(words, self._variables(call["variables"]) | {b"PWD": folder})
        try:
            streams = Streams(command)
        except OSError as error:
            return {"note": f"on {host}, cannot make pipes: {error.strerror}", "status": 126}
        try:
            process = spawn(command, folder)
        except Verdict as verdict:
            streams.abandon()
            return {"note": f"on {host}, {verdict.message}", "status": verdict.status}
        finally:
            streams.close_theirs()

        self._streams[name], self._processes[name] = streams, process
        streams.start(process.pid)
        self._running.beside(lambda: streams.conclude(process.wait(), wait_for_output=True))
        return {"note": note}

    def _variables(self, given: dict[str, str]) -> dict[bytes, bytes]:
        """The caller's, but for those that describe this host."""
        own = self._running.command.variables
        local = {name: own[name] for name in self.brief.local}
        threads = {_THREADS: local.pop(_THREADS)} if _THREADS in local else {}
        return threads | {os.fsencode(k): os.fsencode(v) for k, v in given.items()} | local

    def _folder(self, wanted: str) -> tuple[bytes, str | None]:
        brief = self.brief
        is_staged = self.order.kinds is not None and self.order.kinds.staging is not None
        for folder in [brief.folder] if is_staged else [os.fsencode(wanted), brief.folder]:
            if os.path.isdir(folder):
                return folder, None
        note = f"{brief.host} has no folder {wanted}, so the command runs in $TMPDIR there"
        return os.fsencode(brief.scratch), note
