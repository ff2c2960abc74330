"""Runs the commands that `rota exec` sends to each host of a parallel task."""

import os
import subprocess
import threading
from typing import Any

from rota.model.jobs.reserved_variables import SENT_FOLDER
from rota.node.kinds.base import Kind, RunSetup, StarterInput, plain_output
from rota.node.kinds.command_process import Command, RunningCommand, StepFailure, spawn
from rota.node.kinds.interactive.remote_streams import Answer, ChannelServer, Streams
from rota.node.sent_folder import in_own_folder
from rota.protocol.remote_exec import exec_channel

_THREADS = b"OMP_NUM_THREADS"
_DELIVERY_GRACE = 1.0  # Once the task is ending, a caller has this long to collect its output.


class ExecServer(Kind[bool]):
    on_every_host = True

    def __init__(self, starter_input: StarterInput, options: bool) -> None:
        super().__init__(starter_input, options)
        self._streams: dict[str, Streams] = {}
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._starting = threading.Lock()

    def configure(self, setup: RunSetup) -> None:
        """Only the first host writes the task's log."""
        if self.order.rank:
            run, starter = setup.run, setup.starter
            starter["cwd"] = starter["cwd"] or os.fsencode(self.input.scratch)
            run["stdout"] = plain_output(os.devnull)
            run["stderr"] = run["stdin"] = None

    def started(self, running: RunningCommand) -> None:
        self._running = running
        running.in_thread(ChannelServer(exec_channel(self.order.attempt), self._answer).serve)
        if self.order.rank:
            running.on_event(running.is_ending, self._finish_after_processes)

    def _finish_after_processes(self) -> None:
        for name, process in self._processes.copy().items():
            process.wait()
            if streams := self._streams.get(name):
                streams.is_delivered.wait(_DELIVERY_GRACE)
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
        own, host = self._running.command, self.input.host
        call = in_own_folder(call)
        words = own.words if call["words"] is None else list(map(os.fsencode, call["words"]))
        folder, note = self._folder(call["cwd"])
        command = Command(words, self._variables(call["variables"]) | {b"PWD": folder})
        try:
            streams = Streams(command)
        except OSError as error:
            return {"note": f"on {host}, cannot make pipes: {error.strerror}", "status": 126}
        try:
            process = spawn(command, folder)
        except StepFailure as failure:
            streams.close()
            return {"note": f"on {host}, {failure.message}", "status": failure.status}
        finally:
            streams.close_child_ends()

        self._streams[name], self._processes[name] = streams, process
        streams.start(process.pid)
        self._running.in_thread(lambda: streams.finish(process.wait(), wait_for_output=True))
        return {"note": note}

    def _variables(self, given: dict[str, str]) -> dict[bytes, bytes]:
        """Returns the caller's variables, except those that describe this host."""
        own = self._running.command.variables
        local = {name: own[name] for name in self.input.local}
        threads = {_THREADS: local.pop(_THREADS)} if _THREADS in local else {}
        return threads | {os.fsencode(k): os.fsencode(v) for k, v in given.items()} | local

    def _folder(self, wanted: str) -> tuple[bytes, str | None]:
        job_folder, host = self.input.folder, self.input.host
        is_staged = self.order.kinds is not None and self.order.kinds.staging is not None
        is_own = SENT_FOLDER in os.environ and f"{wanted}/".startswith(
            f"{os.environ[SENT_FOLDER]}/"
        )
        for folder in (
            [job_folder] if is_staged and not is_own else [os.fsencode(wanted), job_folder]
        ):
            if os.path.isdir(folder):
                return folder, None
        note = f"{host} has no folder {wanted}, so the command runs in $TMPDIR there"
        return os.fsencode(self.input.scratch), note
