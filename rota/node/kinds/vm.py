"""A guest under QEMU, with its serial console as the log."""

import os
import shlex
import shutil
import signal
import socket
import struct
import threading
import time
from contextlib import suppress

from rota.model.errors import Refused, RotaError
from rota.model.jobs import kinds
from rota.node import capabilities, processes
from rota.node.kinds.base import Brief, Command, Kind, Verdict
from rota.node.kinds.command_process import Running
from rota.protocol.cluster_folder import Home
from rota.protocol.connection import Gateway

_MEGABYTE = 1 << 20
_USUAL_MEMORY = 512 * _MEGABYTE
_LEAST_OVERHEAD = 128 * _MEGABYTE  # for QEMU itself, which gets a tenth of more
_SMALLEST_GUEST = 16 * _MEGABYTE
_CHARGE_EVERY = 0.5
_LAUNCH_TIMEOUT = 60.0


class VirtualMachine(Kind):
    def __init__(self, brief: Brief, terms: kinds.VirtualMachine) -> None:
        super().__init__(brief)
        self._terms = terms
        self._console = f"{brief.scratch}/console"
        self._has_connected, self._is_over = threading.Event(), threading.Event()
        self._listener: socket.socket

    def prepare(self, command: Command) -> None:
        if (qemu := shutil.which(capabilities.QEMU, path=self.brief.path)) is None:
            raise Verdict("cannot_start", f"host {self.brief.host} has no {capabilities.QEMU}", 127)
        words = [*shlex.split(self._terms.launcher or ""), qemu]
        words += ["-nodefaults", "-display", "none", "-no-reboot", *self._machine()]
        words += ["-chardev", f"socket,id=console,path={_quoted(self._console)}"]
        words += ["-serial", "chardev:console"]
        words += self._boot(os.path.abspath(os.fsdecode(command.words[0])))
        command.words[:1] = map(os.fsencode, words)
        try:
            self._listener = socket.create_server(self._console, family=socket.AF_UNIX)
        except OSError as error:
            raise Verdict("setup_failed", f"cannot make {self._console}: {error}") from None

    def _machine(self) -> list[str]:
        memory = self.order.resources.memory
        guest = memory - max(_LEAST_OVERHEAD, memory // 10) if memory else _USUAL_MEMORY
        if guest < _SMALLEST_GUEST:
            raise Verdict("cannot_start", "a virtual machine needs --memory 144M or more", 126)
        words = ["-m", f"{guest // _MEGABYTE}M", "-smp", str(self.order.resources.cpus)]
        words += ["-accel", "kvm"] * capabilities.has_kvm()
        words += ["-accel", "tcg,tb-size=32", "-cpu", "max"]
        return words + ["-machine", "virt"] * (os.uname().machine == "aarch64")

    def _boot(self, path: str) -> list[str]:
        try:
            with open(path, "rb") as file:
                is_qcow = file.read(4) == b"QFI\xfb"
        except OSError as error:
            raise Verdict("cannot_start", f"cannot read {path}: {error.strerror}", 127) from None
        if self._terms.boot == "kernel":
            console = "ttyAMA0" if os.uname().machine == "aarch64" else "ttyS0"
            return ["-kernel", path, "-append", f"console={console} panic=-1"]
        kind = "qcow2" if is_qcow else "raw"
        return ["-drive", f"file={_quoted(path)},format={kind},if=virtio,snapshot=on"]

    def started(self, running: Running) -> None:
        running.beside(lambda: self._copy_console(running))

    def _copy_console(self, running: Running) -> None:
        console = self._listener.accept()[0]
        self._has_connected.set()
        pid = struct.unpack("iII", console.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        if (hypervisor := processes.find(pid)) and os.getppid() not in processes.ancestors(
            hypervisor
        ):
            running.beside(lambda: self._charge(hypervisor))
            running.upon(running.is_ending, lambda: hypervisor.signal(signal.SIGKILL))
        with open(running.command.streams[1], "wb", closefd=False) as log:
            while text := console.recv(65536):
                log.write(text)
                log.flush()
        self._is_over.set()

    def _charge(self, hypervisor: processes.Process) -> None:
        """Another daemon started it, and will wait for it. So only samples see what it uses."""
        gateway, used, since = Gateway(Home.find()), 0.0, time.monotonic() - _CHARGE_EVERY
        while now := processes.find_again(hypervisor.identity):
            rate = (now.user_cpu + now.system_cpu - used) / (time.monotonic() - since)
            used, since = now.user_cpu + now.system_cpu, time.monotonic()
            with suppress(RotaError):
                try:
                    gateway.ask("charge", id=self.brief.id, pid=now.pid)
                except Refused:  # it is another user's
                    gateway.ask("charge", id=self.brief.id, cpus=rate)
            time.sleep(_CHARGE_EVERY)

    def ended(self, status: int) -> None:
        """A launcher may return as soon as it has handed the guest over."""
        if status == 0 and self._terms.launcher and not self._has_connected.wait(_LAUNCH_TIMEOUT):
            raise Verdict("cannot_start", "the site's vm_launcher started no hypervisor", 126)
        if self._has_connected.wait(0.1):
            self._is_over.wait(None if status == 0 else 2.0)


def _quoted(path: str) -> str:
    return path.replace(",", ",,")
