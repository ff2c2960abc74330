"""Keeps the launches that a host was sent, and prepares what all tasks of one have in common."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec import msgpack

from rota.model import dialects
from rota.model.jobs import sweeps
from rota.model.jobs.launch import Environment, Launch
from rota.model.jobs.reserved_variables import OPTIONAL_PREFIXES
from rota.model.messages.host_orders import Start
from rota.node import ray_tls
from rota.node.atomic_write import write_atomically
from rota.node.kinds.parallel import mpi
from rota.node.shepherd import protocol
from rota.node.shepherd.message_types import LaunchSettings
from rota.node.spool import Spool
from rota.node.user_identity import Identity, identity_of

# These would otherwise hold their output back, and lose it when the task is killed.
_UNBUFFERED = {b"PYTHONUNBUFFERED": b"1", b"GFORTRAN_UNBUFFERED_PRECONNECTED": b"y"}


class PreparedLaunch(NamedTuple):
    launch: Launch
    settings: bytes  # marshalled LaunchSettings
    identity: Identity | None
    script: bytes | None
    variable_names: frozenset[bytes]  # those that the submitter set
    templates: dict[bytes, bytes]  # the variables that may have placeholders
    has_ids: bool  # whether {job} or {task} is to be filled in its words
    calls_mpirun: bool


class LaunchCache:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._has_programs: set[str] = set()  # the dialects whose commands are up to date
        self._supplied: dict[bytes, bytes] = {}
        self._prepared: dict[tuple[bytes, str], PreparedLaunch] = {}

    def supply(self, digest: bytes, content: bytes) -> None:
        self._supplied[digest] = content

    def forget(self, in_use: Iterable[Start]) -> None:
        self._supplied.clear()
        self._prepared.clear()
        keep = {order.launch.hex() for order in in_use}
        with suppress(OSError):  # What cannot be removed now is removed next time.
            for script in self._spool.scripts.iterdir():
                if script.name.partition("-")[0] not in keep:
                    script.unlink()

    def prepare(self, digest: bytes, user: str) -> PreparedLaunch:
        if (digest, user) not in self._prepared:
            identity = identity_of(user, self._spool.host)
            self._prepared[digest, user] = self._prepare(digest, identity)
        return self._prepared[digest, user]

    def _programs_of(self, dialect: str) -> bytes | None:
        """Returns a folder with the commands that a dialect's jobs call, if there are any."""
        if not (programs := dialects.hook(dialect, "task_environment").PROGRAMS):
            return None
        folder = self._spool.runtime / "spool" / f"{dialect}-commands"
        if dialect not in self._has_programs or not folder.is_dir():
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
            for name, text in programs.items():
                write_atomically(folder / name, [os.fsencode(text)], mode=0o755)
            self._has_programs.add(dialect)
        return os.fsencode(folder)

    def _prepare(self, digest: bytes, identity: Identity | None) -> PreparedLaunch:
        launch = msgpack.decode(self._supplied[digest], type=Launch)
        environment = msgpack.decode(self._supplied[launch.environment], type=Environment)
        if b"ROTA_ATTEMPT" in environment:  # The job was submitted from a parallel job.
            environment = {k: v for k, v in environment.items() if k not in mpi.VARIABLES}
        environment |= ray_tls.on_this_host(environment, self._spool.home.host_folder)
        environment |= launch.variables
        for variable in [each for each in environment if each.startswith(OPTIONAL_PREFIXES)]:
            del environment[variable]  # It can only have come from a job that submitted this one.
        if launch.origin is not None and (programs := self._programs_of(launch.dialect)):
            environment[b"PATH"] = programs + b":" + environment.get(b"PATH", b"/bin:/usr/bin")
        script = None if launch.script is None else self._supplied[launch.script]
        text = b"\n".join([script or b"", *launch.command])
        if b"OMP_NUM_THREADS" in environment or b"OMP_NUM_THREADS=" in text:
            environment[b"ROTA_STEP_KEEPS_THREADS"] = b"1"  # Its value alone would not tell.
        environment[b"ROTA_HOME"] = os.fsencode(self._spool.home.path)
        environment[b"ROTA_HOST"] = self._spool.host.encode()
        folder = environment[b"PWD"] = launch.snapshot or launch.cwd
        if launch.snapshot is not None:
            environment[b"ROTA_SUBMIT_DIR"] = launch.cwd
        for name, attachment in launch.attachments.items():
            own_name = name if identity is None else f"{identity[0]}-{name}"
            path = self._spool.scripts / f"{digest.hex()}-file-{own_name}"
            write_atomically(path, [self._supplied[attachment]], mode=0o700, owner=identity)
            environment[b"ROTA_FILE_" + name.upper().encode()] = os.fsencode(path)

        settings: LaunchSettings = {
            "command": list(launch.command),
            "cwd": folder,
            "environment": _UNBUFFERED | environment,
            "umask": launch.umask,
        }
        return PreparedLaunch(
            launch,
            protocol.dump(settings),
            identity,
            script,
            frozenset(environment),
            {name: environment[name] for name in environment.keys() & launch.filled_variables},
            launch.is_native and sweeps.fill_ids(launch.command, 1, 1) != list(launch.command),
            b"mpirun" in text or b"mpiexec" in text,
        )
