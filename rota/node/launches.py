"""Turning start orders into what a shepherd runs."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from msgspec import msgpack
from msgspec.structs import astuple

from rota.model import sweeps
from rota.model.launch import Environment, Launch
from rota.model.limits import memory_ceiling
from rota.model.orders import Start
from rota.model.outputs import default_name, output_path
from rota.model.variables import NOT_ALWAYS_SET
from rota.node import gridengine, limits, notes
from rota.node.identity import identity_of
from rota.node.kinds import mpi
from rota.node.spool import Spool

if TYPE_CHECKING:
    from rota.node.notes import Identity, Output, Run, Setting

_HOST_FILE = "hosts"


class Prepared(NamedTuple):
    launch: Launch
    setting: bytes
    host: str
    identity: "Identity | None"
    command: list[bytes]
    names: frozenset[bytes]  # of its variables


class Launches:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._supplied: dict[bytes, bytes] = {}
        self._prepared: dict[tuple[bytes, str], Prepared] = {}

    def supply(self, digest: bytes, content: bytes) -> None:
        self._supplied[digest] = content

    def forget(self, in_use: Iterable[Start]) -> None:
        self._supplied.clear()
        self._prepared.clear()
        keep = {order.launch.hex() for order in in_use}
        with suppress(OSError):  # they go with the next ones
            for script in self._spool.scripts.iterdir():
                if script.name.partition("-")[0] not in keep:
                    script.unlink()

    def prepare(self, digest: bytes, user: str) -> Prepared:
        if (digest, user) not in self._prepared:
            self._prepared[digest, user] = self._prepare(
                digest, identity_of(user, self._spool.host)
            )
        return self._prepared[digest, user]

    def _prepare(self, digest: bytes, identity: "Identity | None") -> Prepared:
        launch = msgpack.decode(self._supplied[digest], type=Launch)
        environment = msgpack.decode(self._supplied[launch.environment], type=Environment)
        if b"ROTA_ATTEMPT" in environment:  # it was submitted by a parallel job
            environment = {k: v for k, v in environment.items() if k not in mpi.VARIABLES}
        environment |= launch.variables
        for variable in [each for each in environment if each.startswith(NOT_ALWAYS_SET)]:
            del environment[variable]  # it would be that of a job that submitted this one
        environment[b"ROTA_HOME"] = os.fsencode(self._spool.home.path)
        environment[b"ROTA_HOST"] = self._spool.host.encode()
        folder = environment[b"PWD"] = launch.snapshot or launch.cwd
        if launch.snapshot is not None:
            environment[b"ROTA_SUBMIT_DIR"] = launch.cwd
        for name, attachment in launch.attachments.items():
            path = self._write(f"{digest.hex()}-file", name, attachment, identity)
            environment[b"ROTA_FILE_" + name.upper().encode()] = path

        command = list(launch.command)
        if launch.script is not None:
            name = os.fsdecode(os.path.basename(command[0])[-100:])
            script = self._write(digest.hex(), name, launch.script, identity)
            command[:1] = [*launch.interpreter, script]

        if launch.origin is not None:
            environment[b"JOB_SCRIPT"] = gridengine.job_script(launch, command)

        setting: Setting = {
            "command": command,
            "cwd": folder,
            "environment": environment,
            "umask": launch.umask,
        }
        return Prepared(
            launch,
            notes.dump(setting),
            self._spool.host,
            identity,
            command,
            frozenset(environment),
        )

    def _write(self, prefix: str, name: str, digest: bytes, identity: "Identity | None") -> bytes:
        name = name if identity is None else f"{identity[0]}-{name}"
        path = self._spool.scripts / f"{prefix}-{name}"
        draft = self._spool.scripts / "draft"  # a shell may be reading the script now
        draft.unlink(missing_ok=True)
        try:
            draft.write_bytes(self._supplied[digest])
            draft.chmod(0o700)
            if identity is not None:
                os.chown(draft, *identity[:2])
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        return os.fsencode(path)


def run_of(order: Start, prepared: Prepared, scratch: str, cores: list[int]) -> "Run":
    """`scratch` is the start of the path of the task's own TMPDIR."""
    scratch, memory = f"{scratch}{order.attempt}", order.resources.memory
    variables = _variables(order, prepared, scratch)
    launch = prepared.launch
    command = None
    if launch.sweep:
        values = sweeps.values_of(launch.sweep, order.task or 1)
        variables |= {sweeps.variable(name): value for name, value in values.items()}
        if launch.script is None:
            command = sweeps.command_for(prepared.command, values)
        else:
            own = len(launch.interpreter) + 1
            command = prepared.command[:own] + sweeps.filled(prepared.command[own:], values)
    stdout = _output(order, prepared, launch.stdout)
    stderr = None if launch.stderr is None else _output(order, prepared, launch.stderr)
    stdin = None if launch.stdin is None else _output(order, prepared, launch.stdin)["path"]
    files = {_HOST_FILE: _host_file(order)} if order.grants else {}
    if launch.origin is not None:
        for letter, output in (("o", stdout), ("e", stderr)):
            if output is not None:
                output["name_inside"] = gridengine.output_name(order, launch, letter)
        streams = stdin or os.devnull, stdout["path"], (stderr or stdout)["path"]
        variables |= gridengine.variables(order, prepared.host, scratch, streams)
        files |= {gridengine.HOST_FILE: gridengine.host_file(order)} if order.environment else {}
    return {
        "version": notes.VERSION,
        "attempt": order.attempt,
        "order": msgpack.encode(order),
        "setting": prepared.setting,
        "identity": prepared.identity,
        "command": command,
        "variables": variables,
        "stdout": stdout,
        "stderr": stderr,
        "stdin": stdin,
        "notify": order.limits.notify,
        "scratch": scratch,
        "cores": cores,
        "memory_ceiling": memory and memory_ceiling(memory),
        "alarms": limits.time_alarms(order),
        "kill_grace": order.kill_grace,
        "files": files,
        "scripts": None if order.scripts is None else astuple(order.scripts),
        "starter": None,
    }


def _variables(order: Start, prepared: Prepared, scratch: str) -> dict[bytes, bytes]:
    """Those that differ among the tasks of one launch."""
    cpus = b"%d" % order.resources.cpus
    variables = {
        b"ROTA_JOB_ID": b"%d" % order.job,
        b"ROTA_CPUS": cpus,
        b"ROTA_QUEUE": order.queue.encode(),
        b"CUDA_VISIBLE_DEVICES": ",".join(order.gpus).encode(),
        b"TMPDIR": os.fsencode(scratch),
    }
    if order.gpus:  # so that CUDA numbers the devices as NVML does
        variables[b"CUDA_DEVICE_ORDER"] = b"PCI_BUS_ID"
        variables[b"ROTA_GPUS"] = b"%g" % order.resources.gpus
    if order.grants:
        variables |= _parallel_variables(order, scratch)
    if order.task is not None:
        variables[b"ROTA_TASK_ID"] = b"%d" % order.task
    if b"OMP_NUM_THREADS" not in prepared.names:
        variables[b"OMP_NUM_THREADS"] = cpus
    return variables


def _parallel_variables(order: Start, scratch: str) -> dict[bytes, bytes]:
    variables = {
        b"ROTA_HOSTS": ",".join(grant.host for grant in order.grants).encode(),
        b"ROTA_SLOTS": b"%d" % sum(grant.resources.cpus for grant in order.grants),
        b"ROTA_HOST_FILE": os.fsencode(f"{scratch}/{_HOST_FILE}"),
    }
    return variables | ({b"ROTA_PE": order.environment.encode()} if order.environment else {})


def _host_file(order: Start) -> bytes:
    """As `mpirun --hostfile` reads it."""
    return "".join(f"{each.host} slots={each.resources.cpus}\n" for each in order.grants).encode()


def _output(order: Start, prepared: Prepared, name: bytes | None) -> "Output":
    """A file that the user named is only ever added to, since other jobs may share it."""
    pattern = default_name(order.task is not None) if name is None else os.fsdecode(name)
    return {
        "path": output_path(
            os.fsdecode(prepared.launch.cwd), pattern, order.job, order.task, prepared.host
        ),
        "truncate": name is None and not order.rerun,
        "name_inside": None,
    }
