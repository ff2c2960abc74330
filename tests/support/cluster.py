"""A real cluster, driven as a user would."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path
from unittest import mock

import rota
from rota.cli.main import main
from rota.launch.ray_environment import ray_environment
from rota.launch.start_options import StartOptions
from rota.launch.supervisor_control import kill_session
from rota.protocol.cluster_folder import ClusterFolder, this_host
from tests.support.waiting import is_alive, until

ROTA = [sys.executable, "-m", "rota"]


def run_rota(*words, status=0, env=None):
    done = subprocess.run(
        [*ROTA, *map(str, words)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        errors="surrogateescape",
    )
    assert "Traceback" not in done.stderr
    assert status is None or done.returncode == status, done.stderr
    return done


class LiveCluster:
    def __init__(self, path):
        self.home = ClusterFolder(path)
        self.api = rota.Cluster(path)
        self.env = {"ROTA_HOME": str(path)}
        self._nodes = []

    def rota(self, *words, status=0):
        return run_rota(*words, status=status, env=self.env)

    def apply_config(self, path):
        """It runs in this process, since a new one would load libraries for half a second."""
        with mock.patch.dict(os.environ, self.env):
            assert main(["config", "apply", str(path)]) == 0

    def popen(self, *words, **options):
        return subprocess.Popen([*ROTA, *words], env=os.environ | self.env, text=True, **options)

    def json(self, *words):
        return json.loads(self.rota(*words, "--json").stdout)

    def submit(self, *words):
        return self.api.job(self.rota("submit", *words).stdout.strip())

    def cancel_all(self):
        if jobs := self.api.jobs():
            self.rota("cancel", *(job.id for job in jobs), status=None)
            self.api.wait(jobs, timeout=60)

    def records(self, job):
        """The accounting records of a job, straight from the store."""
        with closing(sqlite3.connect(self.home.store)) as database:
            database.row_factory = sqlite3.Row
            query = "SELECT * FROM records WHERE job = ? ORDER BY number"
            return [dict(row) for row in database.execute(query, (job.id,))]

    def pids(self, role, host=None):
        try:
            processes = self.api.status()["processes"]
        except rota.Unreachable:
            return []
        return [p["pid"] for p in processes if p["role"] == role and host in (None, p["host"])]

    def kill(self, role, host=None):
        pid = until(lambda: self.pids(role, host))[0]
        os.kill(pid, signal.SIGKILL)
        until(lambda: not is_alive(pid))
        return pid

    def host_states(self):
        return {host["name"]: host["state"] for host in self.api.hosts()}

    def add_node(self, name, cpus, **parameters):
        """Join a plain Ray node, as private as the head."""
        command = [sys.executable, str(Path(__file__).with_name("ray_node.py"))]
        command += [self.api.status()["ray_address"], name, str(cpus)]
        command.append(os.readlink(self.home.runtime_link(this_host())))
        command.append(json.dumps(parameters))
        node = subprocess.Popen(
            command,
            env=ray_environment(self.home, StartOptions("local"), os.environ),
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._nodes.append(node)
        return node

    def on_ray(self, code):
        """Run a driver on the cluster's own Ray."""
        start = f"import ray\nray.init({self.api.status()['ray_address']!r})\n"
        environment = ray_environment(self.home, StartOptions("local"), os.environ)
        command = [sys.executable, "-c", start + textwrap.dedent(code)]
        subprocess.run(command, env=environment, check=True)

    def remove_node(self, node):
        kill_session(node.pid)
        node.wait()
        self._nodes.remove(node)

    def remove_nodes(self):
        if self._nodes:
            self.rota("cancel", "--mine", status=None)
            until(lambda: not any(h["running"] for h in self.api.hosts() if h["state"] == "up"))
        for node in list(self._nodes):
            self.remove_node(node)

    def close(self):
        self.remove_nodes()
        self.rota("stop", "--kill", status=None)
