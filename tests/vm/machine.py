"""Runs the test VM in QEMU, and commands inside it over ssh.

The VM has four cores in two NUMA nodes, and swap. It sees this checkout and this Python, read-only
and at their own paths. Its only network is the one connection that ssh uses.
"""

import shlex
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.waiting import until
from tests.vm import image

CHECKOUT = Path(__file__).parents[2]
# Two nodes of two cores. A core that is emulated is slow, so the guest skips what it safely can.
HARDWARE = (
    "-accel tcg -cpu Nehalem -smp 4,sockets=2 -m 6G -display none -monitor none "
    "-object memory-backend-ram,id=m0,size=3G -numa node,cpus=0-1,memdev=m0 "
    "-object memory-backend-ram,id=m1,size=3G -numa node,cpus=2-3,memdev=m1"
)
KERNEL_OPTIONS = "root=/dev/vda rw console=ttyS0 quiet mitigations=off init_on_alloc=0"


class Machine:
    def __init__(self, folder):
        files, self._console = image.folder(), folder / "console.log"
        assert files.exists(), "the VM's image is not built; run scripts/test-vm"
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self._shared = {"checkout": CHECKOUT, "python": Path(sys.base_prefix)}
        if sys.base_prefix == "/usr":  # The VM has that Python already.
            del self._shared["python"]

        command = ["qemu-system-x86_64", *HARDWARE.split(), "-serial", f"file:{self._console}"]
        command += ["-kernel", files / "kernel", "-initrd", files / "initrd"]
        command += ["-append", KERNEL_OPTIONS]
        command += ["-drive", f"file={files}/disk,format=raw,if=virtio,snapshot=on"]
        command += ["-nic", f"user,model=virtio,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"]
        for tag, path in self._shared.items():
            share = f"local,path={path},mount_tag={tag},security_model=none,readonly=on"
            command += ["-virtfs", share]
        self._qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        self._ssh = ["ssh", "-F", "none", "-i", files / "key", "-p", str(port)]
        for option in ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "BatchMode=yes"):
            self._ssh += ["-o", option]
        self._ssh += ["-o", "LogLevel=ERROR", "-o", "KexAlgorithms=curve25519-sha256"]

    def set_up(self):
        self._await_boot()
        options = "ro,trans=virtio,version=9p2000.L,cache=loose,msize=262144"
        mounts = [f"{tag} {path} 9p {options}" for tag, path in self._shared.items()]
        self.write("/etc/fstab", "\n".join([*mounts, "/swap none swap", ""]))
        self.run("fallocate -l 1G /swap; chmod 600 /swap; mkswap -q /swap; swapon -a")
        self.run("mount -a -o X-mount.mkdir")
        self.run(f"ln -s {sys.prefix} /opt/rota; ln -s /opt/rota/bin/rota /usr/local/bin")

    def _await_boot(self, earlier=""):
        def has_booted():
            assert self._qemu.poll() is None, self._console.read_text()
            boot = self.run("timeout 60 cat /proc/sys/kernel/random/boot_id", check=False)
            return boot.returncode == 0 and boot.stdout != earlier

        until(has_booted, timeout=600, pause=1)

    def reboot(self):
        earlier = self.run("cat /proc/sys/kernel/random/boot_id").stdout
        self.run("systemctl reboot", check=False)
        self._await_boot(earlier)

    def run(self, line, user="root", check=True, input=""):
        """Each call is a login session of its own."""
        words = [*self._ssh, f"{user}@127.0.0.1", f"set -e; {line}"]
        done = subprocess.run(words, input=input, capture_output=True, text=True)
        assert not (check and done.returncode), f"{line}\n{done.stdout}{done.stderr}"
        return done

    def write(self, path, text):
        quoted = shlex.quote(path)
        self.run(f'mkdir -p "$(dirname {quoted})"; cat > {quoted}', input=text)

    def close(self):
        self._qemu.kill()
        self._qemu.wait()
