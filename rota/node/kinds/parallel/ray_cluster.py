"""A Ray cluster of the task's own, across its hosts, for the command to use."""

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
from rota.node import processes
from rota.node.kinds.base import Brief, Command, Kind, Setup, Verdict
from rota.node.kinds.command_process import Running, spawn
from rota.node.kinds.parallel.ray_outputs import RayFiles
from rota.protocol import remote_exec

# It is run by the job's own Python, which has the job's Ray and perhaps no rota.
_PROGRAM = os.fsencode(Path(__file__).parents[3] / "launch" / "job_ray")
_THREADS = b"OMP_NUM_THREADS"


class OwnRay(Kind):
    on_every_host = ends_on_every_host = True

    def __init__(self, brief: Brief, terms: kinds.OwnRay) -> None:
        super().__init__(brief)
        self._terms = terms
        self._head: subprocess.Popen[bytes]
        self._has_failed = threading.Event()
        self._is_ending: threading.Event
        self._failure = ""
        self._files = RayFiles(brief, is_over_http=terms.makes_log_folder)

    def arrange(self, setup: Setup) -> None:
        setup.run["variables"].pop(_THREADS, None)  # Ray sets it for each task, unless it is set
        if self._terms.makes_log_folder and not self.order.rank:
            setup.starter["folders"].append(os.path.dirname(setup.run["stdout"]["path"]))

    def prepare(self, command: Command) -> None:
        python, order = self._python(command), self.order
        share = {
            "cpus": order.resources.cpus,
            "gpus": math.ceil(order.resources.gpus),
            "memory": order.resources.memory,
            "hosts": max(len(order.grants), 1),
            "totals": {
                "num_cpus": sum(each.resources.cpus for each in order.grants),
                "num_gpus": sum(math.ceil(each.resources.gpus) for each in order.grants),
            },
            "head": order.address if len(order.grants) > 1 else "127.0.0.1",
            "scratch": self.brief.scratch,
        }
        if not order.rerun:
            self._files.clear_the_way()
        words = [python, _PROGRAM, json.dumps(share).encode()]
        if order.rank:
            command.words = words
            return

        given = command.variables | {b"RAY_AUTH_TOKEN": secrets.token_hex(32).encode()}
        given.setdefault(b"ROTA_SUBMIT_DIR", self.brief.folder)
        for name in (b"RAY_ADDRESS", b"RAY_API_SERVER_ADDRESS"):
            given.pop(name, None)
        ready = self._start_cluster(words, given)
        if command.words[0] == python and ready["python"]:
            command.words[0] = os.fsencode(ready["python"])
        command.variables = {_THREADS: b"%d" % order.resources.cpus} | {
            os.fsencode(name): os.fsencode(value) for name, value in ready["variables"].items()
        }
        os.chdir(ready["cwd"])

    def _python(self, command: Command) -> bytes:
        first, path = command.words[0], os.fsdecode(command.variables.get(b"PATH", b"/usr/bin"))
        names = [first] * os.path.basename(first).startswith(b"python") + [b"python", b"python3"]
        for name in names:
            if found := shutil.which(name, path=path):
                return found
        raise Verdict("ray_failed", f"on {self.brief.host}, the job's PATH has no python")

    def _start_cluster(self, words: list[bytes], variables: dict[bytes, bytes]) -> dict[str, Any]:
        """The head tells its address in one line of JSON, and how to run the command in another."""
        ours, theirs = os.pipe()
        self._head = spawn(Command(words, variables, (subprocess.DEVNULL, theirs, 2)))
        os.close(theirs)
        with open(ours, "rb") as lines:
            for news in map(json.loads, lines):
                if "variables" in news:
                    return dict(news)
                if "failure" in news:
                    raise Verdict("ray_failed", news["failure"])
                given = {os.fsdecode(k): os.fsdecode(v) for k, v in variables.items()}
                for grant in self.order.grants[1:]:
                    where = grant.host, given | {"RAY_ADDRESS": news["address"]}
                    threading.Thread(target=self._keep_member, args=where, daemon=True).start()
        raise Verdict("ray_failed", self._failure or "its Ray did not start; see the log")

    def _keep_member(self, host: str, variables: dict[str, str]) -> None:
        status = remote_exec.run_quietly(host, variables)
        self._failure = self._failure or f"its Ray node on {host} ended with status {status}"
        self._has_failed.set()
        self._head.kill()

    def started(self, running: Running) -> None:
        self._is_ending = running.is_ending

        def fail() -> None:
            if not running.is_ending.wait(1.0):  # the other host may hear of an end first
                raise Verdict("ray_failed", self._failure)

        def outlive_head() -> None:
            self._head.wait()
            self._failure = self._failure or f"its Ray node on {self.brief.host} ended"
            self._has_failed.set()

        running.upon(self._has_failed, fail)
        running.beside(outlive_head)

    def ended(self, status: int) -> None:
        """Parents go first, so that the shepherd waits for the workers and has their usage."""
        family = processes.family_of(self._head.pid)
        has_lost_node = not any(each.name == b"raylet" and each.state != b"Z" for each in family)
        for process in family:
            process.signal(signal.SIGKILL)
        self._head.kill()
        if status and has_lost_node and not self._is_ending.is_set():  # the command noticed first
            raise Verdict("ray_failed", self._failure or f"its Ray node on {self.brief.host} ended")

    def after(self, status: int, cause: Cause | None) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a cancel must not cut this short
        self._files.keep()
