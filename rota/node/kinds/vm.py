"""Runs a virtual machine under QEMU, and copies its serial console to the task's log."""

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
from rota.node.kinds.base import Kind, StarterInput
from rota.node.kinds.command_process import Command, RunningCommand, StepFailure
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.connection import GatewayClient

_MEGABYTE = 1 << 20
_DEFAULT_MEMORY = 512 * _MEGABYTE
_LEAST_OVERHEAD = 128 * _MEGABYTE  # QEMU itself gets a tenth of the memory, but at least this.
_SMALLEST_GUEST = 16 * _MEGABYTE
_CHARGE_EVERY = 0.5
_LAUNCH_TIMEOUT = 60.0
_IS_ARM = os.uname().machine == "aarch64"


class VirtualMachine(Kind[kinds.VirtualMachine]):
    def __init__(self, starter_input: StarterInput, options: kinds.VirtualMachine) -> None:
        super().__init__(starter_input, options)
        self._console = f"{starter_input.scratch}/console"
        self._has_connected, self._is_over = threading.Event(), threading.Event()

    def prepare(self, command: Command) -> None:
        if (qemu := shutil.which(capabilities.QEMU, path=self.input.path)) is None:
            why = f"host {self.input.host} has no {capabilities.QEMU}"
            raise StepFailure("cannot_start", why, 127)
        words = [*shlex.split(self.options.launcher or ""), qemu]
        words += ["-nodefaults", "-display", "none", "-no-reboot", *self._machine_arguments()]
        words += ["-chardev", f"socket,id=console,path={_quoted(self._console)}"]
        words += ["-serial", "chardev:console"]
        words += self._boot_arguments(os.path.abspath(os.fsdecode(command.words[0])))
        command.words[:1] = map(os.fsencode, words)
        try:
            self._listener = socket.create_server(self._console, family=socket.AF_UNIX)
        except OSError as error:
            raise StepFailure("setup_failed", f"cannot make {self._console}: {error}") from None

    def _machine_arguments(self) -> list[str]:
        memory = self.order.resources.memory
        guest = memory - max(_LEAST_OVERHEAD, memory // 10) if memory else _DEFAULT_MEMORY
        if guest < _SMALLEST_GUEST:
            raise StepFailure("cannot_start", "a virtual machine needs --memory 144M or more", 126)
        words = ["-m", f"{guest // _MEGABYTE}M", "-smp", str(self.order.resources.slots)]
        if capabilities.has_kvm():
            words += ["-accel", "kvm"]
        words += ["-accel", "tcg,tb-size=32", "-cpu", "max"]
        return [*words, "-machine", "virt"] if _IS_ARM else words

    def _boot_arguments(self, path: str) -> list[str]:
        try:
            with open(path, "rb") as file:
                is_qcow = file.read(4) == b"QFI\xfb"
        except OSError as error:
            why = f"cannot read {path}: {error.strerror}"
            raise StepFailure("cannot_start", why, 127) from None
        if self.options.boot == "kernel":
            console = "ttyAMA0" if _IS_ARM else "ttyS0"
            return ["-kernel", path, "-append", f"console={console} panic=-1"]
        kind = "qcow2" if is_qcow else "raw"
        return ["-drive", f"file={_quoted(path)},format={kind},if=virtio,snapshot=on"]

    def started(self, running: RunningCommand) -> None:
        running.in_thread(lambda: self._copy_console(running))

    def _copy_console(self, running: RunningCommand) -> None:
        console = self._listener.accept()[0]
        self._has_connected.set()
        pid = struct.unpack("iII", console.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        hypervisor = processes.find(pid)
        if hypervisor and os.getppid() not in processes.ancestors(hypervisor):
            running.in_thread(lambda: self._charge(hypervisor))
            running.on_event(running.is_ending, lambda: hypervisor.signal(signal.SIGKILL))
        with open(running.command.streams[1], "wb", closefd=False) as log:
            while text := console.recv(65536):
                log.write(text)
                log.flush()
        self._is_over.set()

    def _charge(self, hypervisor: processes.Process) -> None:
        """Charges the task for a hypervisor that another daemon started, and will wait for."""
        gateway = GatewayClient(ClusterFolder.find())
        used, since = 0.0, time.monotonic() - _CHARGE_EVERY
        while now := processes.find_again(hypervisor.identity):
            rate = (now.user_cpu + now.system_cpu - used) / (time.monotonic() - since)
            used, since = now.user_cpu + now.system_cpu, time.monotonic()
            with suppress(RotaError):
                try:
                    gateway.query("charge", id=self.input.id, pid=now.pid)
                except Refused:  # The process belongs to another user.
                    gateway.query("charge", id=self.input.id, cpus=rate)
            time.sleep(_CHARGE_EVERY)

    def ended(self, status: int) -> None:
        """A launcher may return as soon as it has handed the guest over."""
        if status == 0 and self.options.launcher and not self._has_connected.wait(_LAUNCH_TIMEOUT):
            raise StepFailure("cannot_start", "the site's vm_launcher started no hypervisor", 126)
        if self._has_connected.wait(0.1):
            self._is_over.wait(None if status == 0 else 2.0)


def _quoted(path: str) -> str:
    return path.replace(",", ",,")
