"""Three machines that make one cluster, each with something like systemd to keep rota started."""

import os
import secrets
import shutil
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.machines import Network
from tests.support.waiting import until

SLOTS = 4
GRACE = 20
_CONFIG = """
scheduler: {{host_grace: {grace}s, look_ahead: 0.3s}}
jobs: {{kill_grace: 1s}}
execution: {{scratch: {folder}/scratch}}
shares: {{half_life: 1000000d}}
"""
_RESTART_AFTER = 2.0

# By a part of the command line.
_ROLES = {
    "ray::Scheduler": "scheduler",
    "ray::ShareTree": "share tree",
    "ray::Gateway": "gateway",
    "ray::Host": "host actor",
    "rota.node.keeper.daemon": "keeper",
    "rota.node.shepherd.main": "shepherd",
    "rota.command_server.server": "command server",
    "rota.launch.supervisor": "supervisor",
    "rota.launch.run_ray_and_actors": "Ray session",
    "raylet/raylet ": "raylet",
    "gcs/gcs_server ": "GCS",
    "ray::DashboardAgent": "Ray's agent",
}
ON_HEAD = ("scheduler", "share tree", "GCS")
SOLE_ROLES = [role for role in _ROLES.values() if role not in ("shepherd", "command server")]


def role_of(process):
    with suppress(psutil.Error):
        line = " ".join(process.cmdline())
        return next((role for sign, role in _ROLES.items() if sign in line), None)


class Site:
    def __init__(self, folder, size=3):
        self.folder = folder
        self._size = size
        self.network = Network()
        self.machines = {}
        self._is_over = threading.Event()
        self._services = []

    @property
    def head(self):
        return self.machines["node1"]

    def start(self):
        for name in ("scratch", "tried"):
            (self.folder / name).mkdir()
        (self.folder / "token").write_text(secrets.token_hex(32))
        (self.folder / "rota.yaml").write_text(_CONFIG.format(grace=GRACE, folder=self.folder))
        for _ in range(self._size):
            machine = self.network.add_machine()
            machine.variables["ROTA_HOME"] = str(self.folder / machine.name)
            self.machines[machine.name] = machine
        self.run(self.head, f"{self._start_line(self.head)} --config rota.yaml")
        self.run(self.head, "rota gridengine link bin")
        for machine in self.machines.values():
            self._services.append(threading.Thread(target=self._keep_started, args=[machine]))
            self._services[-1].start()
        until(self.is_whole, timeout=300, pause=1)

    def run(self, machine, line, **options):
        return machine.run(f"cd {self.folder} && {line}", **options)

    def start_user(self, machine):
        """The process reads stories from its input."""
        line = f"cd {self.folder} && exec python -m tests.chaos.user 2>>$ROTA_HOME/logs/user.log"
        words = machine.words(line, "root")
        return subprocess.Popen(words, stdin=subprocess.PIPE, text=True, bufsize=1)

    def holders(self, machine, role):
        """The processes on that machine that have the role."""
        return [each for each in machine.processes() if role_of(each) == role]

    def is_whole(self):
        told = self.run(self.head, "rota hosts --json", status=None)
        return told.count('"state": "up"') == len(self.machines)

    def stop(self):
        self._end_services()
        for machine in reversed(self.machines.values()):
            self._keep_logs_of_ray(machine)
            self.run(machine, "rota stop", status=None)

    def close(self):
        self._end_services()
        self.network.close()

    def _start_line(self, machine):
        role = "--head" if machine is self.head else f"--join {self.head.name}"
        return f"rota start {role} --cpus {SLOTS} --token-file token"

    def _keep_started(self, machine):
        while not self._is_over.wait(_RESTART_AFTER):
            if not self.holders(machine, "supervisor"):
                # A start begins the supervisor's log afresh.
                keep = "cat $ROTA_HOME/logs/supervisor*.log >>$ROTA_HOME.supervisors.log"
                start = f"{self._start_line(machine)} >>$ROTA_HOME.starts.log 2>&1"
                self.run(machine, f"{keep}; {start}", status=None)

    def _end_services(self):
        self._is_over.set()
        for service in self._services:
            service.join()

    def _keep_logs_of_ray(self, machine):
        with suppress(OSError):
            runtime = Path(os.readlink(self.folder / machine.name / "hosts" / machine.name / "run"))
            for logs in runtime.glob("ray/t/session_2*/logs"):
                shutil.copytree(logs, self.folder / machine.name / "logs" / logs.parent.name)
