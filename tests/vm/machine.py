"""Runs the test VM, and commands inside it over ssh. Neither kind of VM needs KVM.

The VM sees this checkout and this Python, read-only and at their own paths. It is in a network
namespace of its own, so it can reach nothing but the ssh client.
"""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.waiting import until
from tests.vm import image

CHECKOUT = Path(__file__).parents[2]
ADDRESS = "10.0.2.15"
NETWORK = "ip tuntap add tap0 mode tap; ip address add 10.0.2.2/24 dev tap0; ip link set tap0 up"
SSH_OPTIONS = [
    "BatchMode=yes",
    "ConnectTimeout=120",
    "KexAlgorithms=curve25519-sha256",  # The default takes seconds on an emulated core.
    "LogLevel=ERROR",
    "ServerAliveInterval=60",
    "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null",
]


class Machine:
    def __init__(self, folder):
        self._folder, self._files = folder, image.folder()
        assert self._files.exists(), "the VM's image is not built; run scripts/test-vm"
        # The VM has a Python of its own in /usr.
        self._shared = [path for path in (CHECKOUT, sys.base_prefix) if path != "/usr"]
        self._console = folder / "console.log"
        self._power_on()

    def _power_on(self):
        with open(self._console, "wb") as console:
            self._process = subprocess.Popen(
                ["unshare", "--net", "sh", "-ec", f'{NETWORK}; exec "$@"', "vm", *self._command()],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )

    def _command(self):
        raise NotImplementedError

    def _fstab_line(self, number, path):
        raise NotImplementedError

    def set_up(self):
        self._await_boot()
        mounts = [self._fstab_line(number, path) for number, path in enumerate(self._shared)]
        self.write("/etc/fstab", "\n".join([*mounts, "/swap none swap", ""]))
        self.run(
            "touch /etc/rota-test-vm;"
            "fallocate -l 1G /swap; chmod 600 /swap; mkswap -q /swap; swapon -a;"
            f"mkdir -p {shlex.join(map(str, self._shared))}; mount -a;"
            f"ln -s {shlex.quote(sys.prefix)} /opt/rota; ln -s /opt/rota/bin/rota /usr/local/bin"
        )

    def _await_boot(self):
        def has_booted():
            assert self._process.poll() is None, self._console.read_text()
            # Until then, this process could still be in the network namespace of the tests.
            if "systemd" not in self._console.read_text(errors="replace"):
                return False
            return self.run("test ! -e /run/nologin", check=False).returncode == 0

        until(has_booted, timeout=900, pause=1)

    def ssh_command(self, user):
        words = ["nsenter", "--net", f"--target={self._process.pid}", "ssh", "-F", "none"]
        words += ["-i", str(self._files / "key"), *(f"-o{each}" for each in SSH_OPTIONS)]
        return [*words, f"{user}@{ADDRESS}"]

    def run(self, line, user="root", check=True, input=""):
        """Each call is a login session of its own."""
        words = [*self.ssh_command(user), f"set -e; {line}"]
        done = subprocess.run(words, input=input, capture_output=True, text=True)
        assert not (check and done.returncode), f"{line}\n{done.stdout}{done.stderr}"
        return done

    def write(self, path, text):
        quoted = shlex.quote(path)
        self.run(f'mkdir -p "$(dirname {quoted})"; cat > {quoted}', input=text)

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


class UserModeLinux(Machine):
    """This is about four times as fast as QEMU, but it has one core, and no cpusets."""

    def reboot(self):
        """It shuts down and starts anew, since its network does not survive its own reboot."""
        self.run("systemctl poweroff", check=False)
        self._process.wait()
        self.close()
        self._power_on()
        self._await_boot()

    def _command(self):
        # Every system call passes between two processes, which is far faster on a single core.
        cores = sorted(os.sched_getaffinity(0))
        worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
        return [
            *("taskset", "--cpu-list", str(cores[worker % len(cores)]), self._files / "linux.uml"),
            *("mem=6G", f"uml_dir={self._folder}", "con=null", "con0=null,fd:1"),
            *(f"ubd0={self._folder}/changes,{self._files}/disk", "root=/dev/ubda", "rw"),
            "vec0:transport=tap,ifname=tap0",
        ]

    def _fstab_line(self, number, path):
        return f"none {path} hostfs ro,{path}"


class Qemu(Machine):
    """This has four cores, in two NUMA nodes."""

    def _command(self):
        words = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem"]
        words += ["-smp", "4,sockets=2", "-m", "4G"]
        for node, cores in enumerate(["0-1", "2-3"]):
            words += ["-object", f"memory-backend-ram,id=node{node},size=2G"]
            words += ["-numa", f"node,cpus={cores},memdev=node{node}"]
        words += ["-display", "none", "-monitor", "none", "-serial", "stdio"]
        words += ["-kernel", self._files / "kernel", "-initrd", self._files / "initrd"]
        words += ["-append", "root=/dev/vda rw console=ttyS0 mitigations=off"]
        disk = f"file={self._files}/disk,format=raw,file.locking=off"  # Other VMs read it too.
        words += ["-drive", f"{disk},if=virtio,snapshot=on"]
        words += ["-nic", "tap,model=virtio,ifname=tap0,script=no,downscript=no"]
        for number, path in enumerate(self._shared):
            share = f"local,path={path},mount_tag=share{number},security_model=none,readonly=on"
            words += ["-virtfs", share]
        return words

    def _fstab_line(self, number, path):
        return f"share{number} {path} 9p ro,trans=virtio,version=9p2000.L,cache=loose,msize=262144"
