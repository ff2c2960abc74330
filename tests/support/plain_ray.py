"""A Ray that somebody else started, on loopback."""

import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from shutil import rmtree

from rota.launch.host_address import free_ports
from rota.launch.ray_environment import decoy_home, ray_environment
from rota.launch.start_options import StartOptions
from rota.launch.supervisor_control import kill_session
from rota.protocol.cluster_folder import ClusterFolder

RAY = str(Path(sys.executable).with_name("ray"))


class PlainRay:
    def __init__(self):
        self.folder, self.port = tempfile.mkdtemp(prefix="ray-", dir="/tmp"), free_ports(1)[0]
        self.address = f"127.0.0.1:{self.port}"
        self.env = ray_environment(ClusterFolder(self.folder), StartOptions("local"), os.environ)
        self.env["HOME"] = decoy_home(f"{self.folder}/home")
        self._process = None
        self._others = []

    def start(self, *options, **env):
        words = [RAY, "start", "--head", "--block", f"--port={self.port}"]
        words += [f"--temp-dir={self.folder}", "--include-dashboard=false"]
        words += [f"--ray-client-server-port={free_ports(1)[0]}", "--dashboard-agent-listen-port=0"]
        self._process = subprocess.Popen(
            [*words, *options],
            env=self.env | env | {"PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        assert any("Ray runtime started" in line for line in self._process.stdout)

    def add_node(self, name, cpus):
        script = str(Path(__file__).with_name("ray_node.py"))
        words = [sys.executable, script, self.address, name, str(cpus), self.folder]
        self._others.append(subprocess.Popen(words, env=self.env, start_new_session=True))

    def driver(self, code, **options):
        start = f"import ray\nray.init({self.address!r}, logging_level='ERROR')\n"
        words = [sys.executable, "-c", start + textwrap.dedent(code)]
        return subprocess.Popen(words, env=self.env, stdout=subprocess.PIPE, text=True, **options)

    def start_endless_backlog(self, seconds_each):
        """Keeps tasks queued for all CPUs and GPUs. Each adds a line to the file `cpu` or `gpu`."""
        code = f"""
            import time
            @ray.remote(max_calls=0)
            def work(kind):
                time.sleep({seconds_each})
                with open({str(Path.cwd())!r} + "/" + kind, "a") as log:
                    print(kind, file=log)
            kinds = {{"cpu": work, "gpu": work.options(num_cpus=0, num_gpus=1)}}
            queued = {{task.remote(kind): kind for kind, task in kinds.items() for _ in range(50)}}
            while True:
                (done,), _ = ray.wait(list(queued))
                kind = queued.pop(done)
                queued[kinds[kind].remote(kind)] = kind
        """
        self._others.append(self.driver(code, start_new_session=True))

    def ask(self, code):
        with self.driver(code) as process:
            answer = process.stdout.read()
        assert process.returncode == 0
        return answer.strip().rpartition("\n")[2]

    def kill(self):
        if self._process is not None:
            kill_session(self._process.pid)
            self._process.communicate()
            self._process = None

    def close(self):
        for process in self._others:
            kill_session(process.pid)
            process.communicate()
        self.kill()
        rmtree(self.folder, ignore_errors=True)
