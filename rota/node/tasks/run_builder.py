"""Turning start orders into what a shepherd runs."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from msgspec import msgpack
from msgspec.structs import astuple

from rota.model import dialects
from rota.model.files.output_names import (
    PRUNED_MARK,
    default_name,
    is_chosen_by_rota,
    makes_folder,
    output_path,
    placeholders,
)
from rota.model.files.staged_paths import WORK_FOLDER, stays_inside
from rota.model.jobs import sweeps
from rota.model.jobs.ids import format_id
from rota.model.jobs.launch import Environment, Launch
from rota.model.jobs.limits import memory_ceiling
from rota.model.jobs.reserved_variables import NOT_ALWAYS_SET
from rota.model.messages.host_orders import Start
from rota.node.kinds.parallel import mpi
from rota.node.shepherd import protocol
from rota.node.spool import Spool
from rota.node.tasks import job_script, limit_alarms
from rota.node.user_identity import identity_of

if TYPE_CHECKING:
    from rota.node.shepherd.protocol import Identity, Output, Run, Setting

_HOST_FILE = "hosts"
# These would otherwise hold their output back, and lose it when the task is killed.
_UNBUFFERED = {b"PYTHONUNBUFFERED": b"1", b"GFORTRAN_UNBUFFERED_PRECONNECTED": b"y"}
_PRUNED = "its snapshot was pruned long after it ended; submit it again"


class Prepared(NamedTuple):
    launch: Launch
    setting: bytes
    host: str
    identity: "Identity | None"
    script: bytes | None
    names: frozenset[bytes]  # of the submitter's variables
    templates: dict[bytes, bytes]  # the variables that may have placeholders
    has_ids: bool  # whether {job} or {task} is to be filled in its words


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

        setting: Setting = {
            "command": list(launch.command),
            "cwd": folder,
            "environment": _UNBUFFERED | environment,
            "umask": launch.umask,
        }
        return Prepared(
            launch,
            protocol.dump(setting),
            self._spool.host,
            identity,
            None if launch.script is None else self._supplied[launch.script],
            frozenset(environment),
            {name: environment[name] for name in environment.keys() & launch.filled_variables},
            launch.is_native and sweeps.with_ids(launch.command, 1, 1) != list(launch.command),
        )

    def _write(self, prefix: str, name: str, digest: bytes, identity: "Identity | None") -> bytes:
        name = name if identity is None else f"{identity[0]}-{name}"
        path = self._spool.scripts / f"{prefix}-{name}"
        draft = self._spool.scripts / "draft"  # a task may be reading the file now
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


def run_of(order: Start, prepared: Prepared, scratch: str, cores: list[int], lease: str) -> "Run":
    """`scratch` is the start of the path of the task's own TMPDIR, and `lease` a file."""
    scratch, memory = f"{scratch}{order.attempt}", order.resources.memory
    launch = prepared.launch
    values = sweeps.values_of(launch.sweep, order.task or 1)
    variables = _variables(order, prepared, scratch, values)
    files = {_HOST_FILE: _host_file(order)} if order.grants else {}

    words = list(launch.command)
    if prepared.has_ids:
        words = sweeps.with_ids(words, order.job, order.task)
    copy = beside_copy = None
    if prepared.script is not None:
        invocation = _invocation(order, prepared, scratch)
        words, copy = invocation.words + sweeps.filled(words[1:], values), invocation.copy
        files |= invocation.files
        if invocation.shows_copy:
            beside_copy = copy, f"rota-{format_id(order.job, order.task)}.script".encode()
    elif values:
        words = sweeps.command_for(words, values)

    names = placeholders(order.job, order.task, prepared.host, values)
    stdout = _output(launch, launch.stdout or default_name(order.task is not None), names)
    stderr = None if launch.stderr is None else _output(launch, launch.stderr, names)
    stdin = None if launch.stdin is None else _output(launch, launch.stdin, names)["path"]
    pruned = launch.snapshot and (os.path.join(os.fsdecode(launch.snapshot), PRUNED_MARK), _PRUNED)
    run: Run = {
        "version": protocol.VERSION,
        "attempt": order.attempt,
        "order": msgpack.encode(order),
        "setting": prepared.setting,
        "identity": prepared.identity,
        "command": None if words == list(launch.command) else words,
        "variables": variables,
        "stdout": stdout,
        "stderr": stderr,
        "stdin": stdin,
        "rerun": order.rerun,
        "must_not_exist": pruned or None,
        "beside_copy": beside_copy,
        "lease": None
        if order.lease is None
        else (lease, order.lease, limit_alarms.out_of_touch(order)),
        "notify": order.limits.notify,
        "scratch": scratch,
        "cores": cores,
        "memory_ceiling": memory and memory_ceiling(memory),
        "out_of_memory": limit_alarms.out_of_memory(order).message if memory else "",
        "alarms": limit_alarms.time_alarms(order),
        "kill_grace": order.kill_grace,
        "files": files,
        "scripts": None if order.scripts is None else astuple(order.scripts),
        "starter": None,
    }
    if launch.origin is not None:
        hook = dialects.hook(launch.dialect, "task_environment")
        hook.prepare(run, order, launch, prepared.host, copy)
    return run


def _invocation(order: Start, prepared: Prepared, scratch: str) -> job_script.Invocation:
    launch, original, staged = prepared.launch, prepared.launch.command[0], {}
    if order.kinds is not None and order.kinds.staging is not None:
        # The script goes by the name that it would get as an input.
        name = os.path.relpath(os.path.join(launch.cwd, original), launch.cwd)
        name = name if stays_inside(name) else os.path.basename(name)
        original = os.path.join(os.fsencode(f"{scratch}/{WORK_FOLDER}"), name)
        staged = {f"{WORK_FOLDER}/{os.fsdecode(name)}": prepared.script or b""}
    shares_output = order.task is not None and b"{task}" not in (launch.stdout or b"{task}")
    invocation = job_script.invoke(
        launch.interpreter,
        prepared.script or b"",
        original,
        scratch,
        keeps_path=launch.is_native,
        in_whole_lines=shares_output and b"PYTHONUNBUFFERED" not in prepared.names,
    )
    if invocation.shows_copy:
        return invocation
    return invocation._replace(files=invocation.files | staged)


def _variables(
    order: Start, prepared: Prepared, scratch: str, values: dict[str, bytes]
) -> dict[bytes, bytes]:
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
    if order.rerun:
        variables[b"ROTA_RESTARTED"] = b"1"
    variables |= {sweeps.variable(axis): value for axis, value in values.items()}
    for name, text in prepared.templates.items():
        (variables[name],) = sweeps.filled(sweeps.with_ids([text], order.job, order.task), values)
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


def _output(launch: Launch, name: str | bytes, values: dict[str, str]) -> "Output":
    name = os.fsdecode(name)
    return {
        "path": output_path(os.fsdecode(launch.cwd), name, values),
        "is_named_by_rota": is_chosen_by_rota(name),
        "makes_folder": makes_folder(name, values, is_native=launch.is_native),
        "name_inside": None,
    }
