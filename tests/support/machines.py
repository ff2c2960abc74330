"""Machines made of namespaces, on a network with no route out.

Each has its own host name, accounts, /srv, /var/lib and /dev/shm.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import rota
from tests.support.packet_capture import PacketCapture

PROJECT = Path(rota.__file__).parents[1]
USERS = {"alice": 59001, "bob": 59002}

# Python and the project stay where they are, but in folders that every user can enter.
_FURNISH = """
set -e
ip link set lo up
hostname "$NAME"
mount -t tmpfs -o mode=755 none /mnt
cp -a /etc /mnt/etc
mount --bind /mnt/etc /etc
for n in $(seq 254); do echo "10.77.0.$n node$n"; done >> /etc/hosts
n=0; for path; do n=$((n + 1)); mkdir /mnt/$n; mount --bind "$path" /mnt/$n; done
for folder in $COVERED; do mount -t tmpfs -o mode=755 none "$folder"; done
mount -t tmpfs none /dev/shm
n=0; for path; do n=$((n + 1)); mkdir -p "$path"; mount --bind /mnt/$n "$path"; done
mkdir -m 755 /srv/root /srv/work
for user in $USERS; do
    useradd -l -m -K HOME_MODE=0700 -d /srv/${user%:*} -u ${user#*:} ${user%:*}
done
groupadd lab && usermod -aG lab alice
echo ready
exec sleep infinity
"""


def _holder(*command, **options):
    process = subprocess.Popen(["unshare", *command], stdout=subprocess.PIPE, cwd="/", **options)
    with process.stdout:
        assert process.stdout.readline() == b"ready\n"
    return process


class Machine:
    def __init__(self, number, switch):
        self.name, self.ip = f"node{number}", f"10.77.0.{number}"
        self.port = f"port{number}"  # of the switch
        self.variables = {}  # for every command
        needed = sorted({os.path.realpath(each) for each in (sys.base_prefix, sys.prefix, PROJECT)})
        above = {folder for each in needed for folder in Path(each).parents}
        closed = sorted(str(each) for each in above if not each.stat().st_mode & 1)
        settings = {
            "NAME": self.name,
            "COVERED": " ".join(["/srv", "/var/lib", *closed]),
            "USERS": " ".join(f"{name}:{uid}" for name, uid in USERS.items()),
        }
        command = ["--net", "--uts", "--mount", "sh", "-c", _FURNISH, "sh", *needed]
        self.holder = _holder(*command, env=os.environ | settings)

        switch(f"ip link add {self.port} type veth peer name eth0 netns {self.holder.pid}")
        switch(f"ip link set {self.port} master bridge0 up")
        self.run(f"ip address add {self.ip}/24 dev eth0 && ip link set eth0 up")

    def _environment(self, user):
        environment = {"HOME": f"/srv/{user}", "USER": user, "LANG": "C.UTF-8"}
        environment["PATH"] = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
        # Root has the tests' cache, so that not every new machine measures Java's speed.
        kept = ("PYTHONPATH", "XDG_CACHE_HOME") if user == "root" else ("PYTHONPATH",)
        inherited = {key: os.environ[key] for key in kept if key in os.environ}
        return environment | inherited | self.variables

    def words(self, line, user):
        words = ["nsenter", "--target", str(self.holder.pid), "--net", "--uts", "--mount"]
        words += ["setpriv", "--reuid", user, "--regid", user, "--init-groups"]
        variables = (f"{name}={value}" for name, value in self._environment(user).items())
        return [*words, "env", "-i", *variables, "sh", "-c", f"cd && {line}"]

    def popen(self, line, user="root", **options):
        return subprocess.Popen(
            self.words(line, user),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def run(self, line, user="root", status=0):
        """Gives what it printed, or if it is to fail, what it complained of."""
        process = self.popen(line, user)
        out, errors = process.communicate()
        assert "Traceback" not in errors, errors
        assert status is None or process.returncode == status, (line, out, errors)
        return (out + errors if status else out).strip()

    def json(self, line, user="root"):
        return json.loads(self.run(f"{line} --json", user))

    def write(self, path, text, user="root"):
        self.run(f'mkdir -p "$(dirname {path})" && printf %s {shlex.quote(text)} > {path}', user)

    def runtime_folder(self):
        """That of its shared cluster. It is in /tmp, which the machines of all tests share."""
        return self.run(f"readlink /var/lib/rota/hosts/{self.name}/run")

    def processes(self):
        """All that live on it, but for the one that holds its namespaces."""
        own, found = os.readlink(f"/proc/{self.holder.pid}/ns/uts"), []
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if pid != self.holder.pid and os.readlink(f"/proc/{pid}/ns/uts") == own:
                    found.append(psutil.Process(pid))
        return found

    def close(self):
        self.run("rota stop --kill", status=None)
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self.holder.kill()
        self.holder.wait()


class Network:
    @staticmethod
    def obstacle():
        if os.getuid() != 0:
            return "needs root"
        lacking = [
            each for each in ("ip", "unshare", "nsenter", "useradd") if not shutil.which(each)
        ]
        return lacking and f"needs {', '.join(lacking)}"

    def __init__(self):
        self._switch = _holder("--net", "sh", "-c", "echo ready; exec sleep infinity")
        self.on_switch("ip link add bridge0 type bridge")
        self.on_switch("ip link set bridge0 up")
        self._machines = []

    @property
    def _enter_switch(self):
        return ["nsenter", "--target", str(self._switch.pid), "--net"]

    def on_switch(self, line):
        subprocess.run([*self._enter_switch, *line.split()], check=True)

    @contextmanager
    def capturing(self, machine):
        """Gives what crosses the machine's link, which can be read once the block has ended."""
        capture = PacketCapture(self._enter_switch, machine.port)
        try:
            yield capture
        finally:
            capture.stop()

    def cut(self, machine):
        """Its own link stays up, so its packets vanish and it is told nothing."""
        self.on_switch(f"ip link set {machine.port} nomaster")

    def mend(self, machine):
        self.on_switch(f"ip link set {machine.port} master bridge0")

    def add_machine(self):
        self._machines.append(Machine(len(self._machines) + 1, self.on_switch))
        return self._machines[-1]

    def close(self):
        for machine in reversed(self._machines):
            machine.close()
        self._switch.kill()
        self._switch.wait()
