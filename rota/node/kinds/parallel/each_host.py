"""Runs the command on every host of a parallel task, with the variables that `torchrun` reads."""

import os
import socket
import threading
from functools import partial

from rota.node.kinds.base import Kind, StarterInput
from rota.node.kinds.command_process import Command, RunningCommand, StepFailure
from rota.protocol import remote_exec


class EachHost(Kind[bool]):
    def __init__(self, starter_input: StarterInput, options: bool) -> None:
        super().__init__(starter_input, options)
        self._port = 0
        self._changed = threading.Condition()
        self._hosts_left = len(self.order.grants) - 1
        self._failure: StepFailure | None = None

    def prepare(self, command: Command) -> None:
        with socket.socket() as probe:
            probe.bind(("", 0))
            self._port = probe.getsockname()[1]
        command.variables |= {k.encode(): v.encode() for k, v in self._variables(0).items()}

    def _variables(self, rank: int) -> dict[str, str]:
        size = str(len(self.order.grants))
        address, port = self.order.address or self.input.host, str(self._port)
        plain = {"NODE_RANK": str(rank), "MASTER_ADDR": address, "MASTER_PORT": port}
        for_torchrun = {f"PET_{name}": value for name, value in plain.items()}
        return plain | for_torchrun | {"PET_NNODES": size, "RANK": str(rank), "WORLD_SIZE": size}

    def started(self, running: RunningCommand) -> None:
        for rank in range(1, len(self.order.grants)):
            running.in_thread(partial(self._run_on, rank, running))

    def _run_on(self, rank: int, running: RunningCommand) -> None:
        """A failure on one host ends the whole task, since the others would wait for ever."""
        host, command = self.order.grants[rank].host, running.command
        variables = {os.fsdecode(k): os.fsdecode(v) for k, v in command.variables.items()}
        status = remote_exec.run_job_command(host, variables | self._variables(rank))
        with self._changed:
            self._hosts_left -= 1
            if status:
                how = f"exited with status {status}" if status > 0 else f"got signal {-status}"
                code = status if status > 0 else 128 - status
                failure = StepFailure("exit_code", f"on {host}, it {how}", code)
                self._failure = self._failure or failure
            self._changed.notify()
        if self._failure is not None and not running.is_ending.is_set():
            raise self._failure

    def ended(self, status: int) -> None:
        if status == 0:
            with self._changed:
                self._changed.wait_for(lambda: self._failure or not self._hosts_left)
            if self._failure is not None:
                raise self._failure
