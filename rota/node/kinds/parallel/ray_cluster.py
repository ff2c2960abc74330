"""Starts a Ray cluster across a task's hosts, for the task's command alone to use."""

import json
import math
import os
import secrets
import shutil
import signal
import subprocess
import threading
from pathlib import Path
from typing import Any

from rota.model.jobs import kinds
from rota.model.jobs.job import Cause
from rota.node import processes, ray_tls
from rota.node.kinds.base import Kind, RunSetup, StarterInput
from rota.node.kinds.command_process import Command, RunningCommand, StepFailure, spawn
from rota.node.kinds.parallel import ray_keys
from rota.node.kinds.parallel.ray_working_files import RayFiles
from rota.protocol import remote_exec

# The job's own Python runs this. It has the job's Ray, but perhaps no rota.
_PROGRAM = os.fsencode(Path(__file__).parents[3] / "launch" / "job_ray")
_THREADS = b"OMP_NUM_THREADS"


class RayCluster(Kind[kinds.JobRay]):
    on_every_host = ends_on_every_host = True

    def __init__(self, starter_input: StarterInput, options: kinds.JobRay) -> None:
        super().__init__(starter_input, options)
        self._has_failed = threading.Event()
        self._failure = ""
        self._has_several_hosts = len(self.order.grants) > 1
        self._files = RayFiles(starter_input, is_over_http=options.makes_log_folder)

    def configure(self, setup: RunSetup) -> None:
        setup.run["variables"].pop(_THREADS, None)  # Ray sets it for each task, if it is unset.
        if self._has_several_hosts:
            setup.run["variables"] |= ray_keys.local_variables(self.input.scratch)
        if self.options.makes_log_folder and not self.order.rank:
            setup.starter["folders"].append(os.path.dirname(setup.run["stdout"]["path"]))

    def prepare(self, command: Command) -> None:
        python, order = self._python(command), self.order
        allocation = {
            "cpus": order.resources.slots,
            "gpus": math.ceil(order.resources.gpus),
            "memory": order.resources.memory,
            "hosts": max(len(order.grants), 1),
            "totals": {
                "num_cpus": sum(each.resources.slots for each in order.grants),
                "num_gpus": sum(math.ceil(each.resources.gpus) for each in order.grants),
            },
            "head": order.address if self._has_several_hosts else "127.0.0.1",
            "scratch": self.input.scratch,
        }
        if not order.rerun:
            self._files.move_old_folder_aside()
        words = [python, _PROGRAM, json.dumps(allocation).encode()]
        if order.rank:
            command.words = ray_keys.make_before(words, self.input.scratch)
            return

        given = command.variables | {b"RAY_AUTH_TOKEN": secrets.token_hex(32).encode()}
        given.setdefault(b"ROTA_SUBMIT_DIR", self.input.folder)
        for name in (b"RAY_ADDRESS", b"RAY_API_SERVER_ADDRESS"):
            given.pop(name, None)
        self._set_tls_variables(given)
        ready = self._start_cluster(words, given)
        if command.words[0] == python and ready["python"]:
            command.words[0] = os.fsencode(ready["python"])
        command.variables = {_THREADS: b"%d" % order.resources.slots} | {
            os.fsencode(name): os.fsencode(value) for name, value in ready["variables"].items()
        }
        os.chdir(ready["cwd"])

    def _set_tls_variables(self, variables: dict[bytes, bytes]) -> None:
        """Those that the job has inherited are for another Ray, but it may turn TLS off."""
        switch = ray_tls.SWITCH.encode()
        if not self._has_several_hosts:
            for name in ray_tls.VARIABLES:
                variables.pop(name.encode(), None)
        elif not ray_tls.is_turned_off(os.fsdecode(variables.get(switch, b""))):
            variables[switch] = b"1"
            # With TLS, the gRPC inside Ray ends every driver's output with a harmless error.
            variables.setdefault(b"GRPC_VERBOSITY", b"NONE")

    def _python(self, command: Command) -> bytes:
        first, path = command.words[0], os.fsdecode(command.variables.get(b"PATH", b"/usr/bin"))
        own = [first] if os.path.basename(first).startswith(b"python") else []
        for name in [*own, b"python", b"python3"]:
            if found := shutil.which(name, path=path):
                return found
        raise StepFailure("ray_failed", f"on {self.input.host}, the job's PATH has no python")

    def _start_cluster(self, words: list[bytes], variables: dict[bytes, bytes]) -> dict[str, Any]:
        """The head prints its address as a line of JSON, and then how to run the command."""
        secret = ray_keys.make_on_first_host(self.input.scratch) if self._has_several_hosts else {}
        ours, theirs = os.pipe()
        self._head = spawn(Command(words, variables, (subprocess.DEVNULL, theirs, 2)))
        os.close(theirs)
        with open(ours, "rb") as lines:
            for message in map(json.loads, lines):
                if "variables" in message:
                    return dict(message)
                if "failure" in message:
                    raise StepFailure("ray_failed", message["failure"])
                given = {os.fsdecode(k): os.fsdecode(v) for k, v in variables.items()}
                for grant in self.order.grants[1:]:
                    where = grant.host, given | secret | {"RAY_ADDRESS": message["address"]}
                    threading.Thread(target=self._run_node, args=where, daemon=True).start()
        raise StepFailure("ray_failed", self._failure or "its Ray did not start; see the log")

    def _run_node(self, host: str, variables: dict[str, str]) -> None:
        status = remote_exec.run_job_command(host, variables)
        self._failure = self._failure or f"its Ray node on {host} ended with status {status}"
        self._has_failed.set()
        self._head.kill()

    def started(self, running: RunningCommand) -> None:
        self._is_ending = running.is_ending

        def fail() -> None:
            if not running.is_ending.wait(1.0):  # Another host may learn first that the task ends.
                raise StepFailure("ray_failed", self._failure)

        def wait_for_head() -> None:
            self._head.wait()
            self._failure = self._failure or f"its Ray node on {self.input.host} ended"
            self._has_failed.set()

        running.on_event(self._has_failed, fail)
        running.in_thread(wait_for_head)

    def ended(self, status: int) -> None:
        """Kills parents first, so that the shepherd reaps the workers and gets their usage."""
        tree = processes.descendants(self._head.pid)
        has_lost_node = not any(each.name == b"raylet" and each.state != b"Z" for each in tree)
        for process in tree:
            process.signal(signal.SIGKILL)
        self._head.kill()
        if status and has_lost_node and not self._is_ending.is_set():  # The command noticed first.
            why = self._failure or f"its Ray node on {self.input.host} ended"
            raise StepFailure("ray_failed", why)

    def after(self, status: int, cause: Cause | None) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A cancellation must not cut this short.
        self._files.save()
