"""Turns a start order into a `Run`, which tells a shepherd what to run and how."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import astuple

from rota.model import dialects
from rota.model.files import output_names
from rota.model.files.staged_paths import WORK_FOLDER, stays_inside
from rota.model.jobs import sweeps
from rota.model.jobs.ids import format_id
from rota.model.jobs.launch import Environment, Launch
from rota.model.jobs.limits import memory_ceiling
from rota.model.jobs.reserved_variables import OPTIONAL_PREFIXES
from rota.model.messages.host_orders import Start
from rota.node import ray_tls
from rota.node.atomic_write import write_atomically
from rota.node.gpus.grant import GpuGrant
from rota.node.kinds.base import INPUT_FILE, Kind, RunSetup, StarterInput
from rota.node.kinds.parallel import mpi
from rota.node.python_commands import python_command
from rota.node.shepherd import protocol
from rota.node.shepherd.message_types import LaunchSettings, Output, Run, Starter
from rota.node.spool import Spool
from rota.node.tasks import limit_alarms, script_command
from rota.node.tasks.exit_reports import valid_utf8
from rota.node.user_identity import Identity, identity_of

_HOST_FILE = "hosts"
# These would otherwise hold their output back, and lose it when the task is killed.
_UNBUFFERED = {b"PYTHONUNBUFFERED": b"1", b"GFORTRAN_UNBUFFERED_PRECONNECTED": b"y"}
_PRUNED = "its snapshot was pruned long after it ended; submit it again"
_METHODS_BY_STEP = {
    "before": {"before"},
    "run": {"prepare", "started", "ended"},
    "after": {"after"},
    "last": {"last"},
}


class PreparedLaunch(NamedTuple):
    launch: Launch
    settings: bytes  # marshalled LaunchSettings
    identity: Identity | None
    script: bytes | None
    variable_names: frozenset[bytes]  # those that the submitter set
    templates: dict[bytes, bytes]  # the variables that may have placeholders
    has_ids: bool  # whether {job} or {task} is to be filled in its words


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
            None if launch.script is None else self._supplied[launch.script],
            frozenset(environment),
            {name: environment[name] for name in environment.keys() & launch.filled_variables},
            launch.is_native and sweeps.fill_ids(launch.command, 1, 1) != list(launch.command),
        )


def build_run(
    order: Start,
    prepared: PreparedLaunch,
    spool: Spool,
    scratch: str,
    cores: list[int],
    gpus: GpuGrant,
) -> Run:
    """`scratch` is the prefix of the task's scratch folder."""
    scratch, memory = f"{scratch}{order.attempt}", order.resources.memory
    launch = prepared.launch
    values = sweeps.values_of_task(launch.sweep, order.task or 1)
    variables = _variables(order, prepared, scratch, values)
    variables |= {name.encode(): value.encode() for name, value in gpus.variables.items()}
    files = {}
    if order.grants:  # This is the format of `mpirun --hostfile`.
        lines = (f"{each.host} slots={each.resources.cpus}\n" for each in order.grants)
        files[_HOST_FILE] = "".join(lines).encode()

    words = list(launch.command)
    if prepared.has_ids:
        words = sweeps.fill_ids(words, order.job, order.task)
    copy = beside_copy = None
    if prepared.script is not None:
        invocation = _invocation(order, prepared, scratch)
        words, copy = invocation.words + sweeps.fill_values(words[1:], values), invocation.copy
        files |= invocation.files
        if invocation.shows_copy:
            beside_copy = copy, f"rota-{format_id(order.job, order.task)}.script".encode()
    elif values:
        words = sweeps.command_for(words, values)

    names = output_names.placeholders(order.job, order.task, spool.host, values)
    stdout = launch.stdout or output_names.default_name(order.task is not None)
    must_not_exist = lease = None
    if launch.snapshot:
        must_not_exist = f"{os.fsdecode(launch.snapshot)}/{output_names.PRUNED_MARK}", _PRUNED
    if order.lease is not None:
        lease = spool.lease, order.lease, limit_alarms.lease_expired_message(order)
    run: Run = {
        "version": protocol.VERSION,
        "attempt": order.attempt,
        "order": msgpack.encode(order),
        "setting": prepared.settings,
        "identity": prepared.identity,
        "command": None if words == list(launch.command) else words,
        "variables": variables,
        "stdout": _output(launch, stdout, names),
        "stderr": None if launch.stderr is None else _output(launch, launch.stderr, names),
        "stdin": None if launch.stdin is None else _output(launch, launch.stdin, names)["path"],
        "rerun": order.rerun,
        "must_not_exist": must_not_exist,
        "beside_copy": beside_copy,
        "lease": lease,
        "notify": order.limits.notify,
        "signal_to": order.limits.signal_to,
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
        hook.prepare(run, order, launch, spool.host, copy)
    if order.kinds or order.grants:
        _add_starter(order, prepared, run, spool, gpus)
    return run


def _add_starter(
    order: Start, prepared: PreparedLaunch, run: Run, spool: Spool, gpus: GpuGrant
) -> None:
    """Lets the task's kinds change the run, and adds a starter for the steps that they act in."""
    from rota.node.kinds.registry import kinds_of  # Importing it earlier would slow the keeper.

    launch, scratch = prepared.launch, run["scratch"]
    path = ":".join(each for each in os.get_exec_path() if valid_utf8(each) == each)
    command, folder = run["command"] or list(launch.command), launch.snapshot or launch.cwd
    values = sweeps.values_of_task(launch.sweep, order.task or 1)
    starter_input = StarterInput(
        order, spool.host, command, folder, scratch, path, values=values, gpus=gpus
    )
    kinds = kinds_of(starter_input)
    steps = [step for step in _METHODS_BY_STEP if any(_acts_in(step, type(each)) for each in kinds)]
    if order.rank:
        has_after = any(kind.ends_on_every_host for kind in kinds)
        steps = [step for step in steps if step != "last" and (step != "after" or has_after)]
    words = [*python_command("rota.node.kinds.starter"), f"{scratch}/{INPUT_FILE}"]
    command = list(map(os.fsencode, words))
    starter = Starter(command=command, steps=steps, cwd=None, folders=[], grace=0.0)
    for kind in kinds:
        kind.configure(RunSetup(run, starter, spool, prepared.variable_names))

    if steps:
        starter_input.local = [*run["variables"], b"ROTA_HOME", b"ROTA_HOST"]
        run["files"][INPUT_FILE] = msgpack.encode(starter_input)
        run["starter"] = starter


def _acts_in(step: str, kind: type) -> bool:
    return any(getattr(kind, name) is not getattr(Kind, name) for name in _METHODS_BY_STEP[step])


def _invocation(order: Start, prepared: PreparedLaunch, scratch: str) -> script_command.Invocation:
    launch, original, staged = prepared.launch, prepared.launch.command[0], {}
    if order.kinds is not None and order.kinds.staging is not None:
        # The script gets the name that it would have as a staged input.
        name = os.path.relpath(os.path.join(launch.cwd, original), launch.cwd)
        name = name if stays_inside(name) else os.path.basename(name)
        original = os.path.join(os.fsencode(f"{scratch}/{WORK_FOLDER}"), name)
        staged = {f"{WORK_FOLDER}/{os.fsdecode(name)}": prepared.script or b""}
    shares_output = order.task is not None and b"{task}" not in (launch.stdout or b"{task}")
    invocation = script_command.invoke(
        launch.interpreter,
        prepared.script or b"",
        original,
        scratch,
        keeps_path=launch.is_native,
        in_whole_lines=shares_output and b"PYTHONUNBUFFERED" not in prepared.variable_names,
    )
    if invocation.shows_copy:
        return invocation
    return invocation._replace(files=invocation.files | staged)


def _variables(
    order: Start, prepared: PreparedLaunch, scratch: str, values: dict[str, bytes]
) -> dict[bytes, bytes]:
    """Returns the variables that differ among the tasks of one launch."""
    cpus = b"%d" % order.resources.cpus
    variables = {
        b"ROTA_JOB_ID": b"%d" % order.job,
        b"ROTA_CPUS": cpus,
        b"ROTA_QUEUE": order.queue.encode(),
        b"TMPDIR": os.fsencode(scratch),
    }
    if order.gpus:
        variables[b"ROTA_GPUS"] = b"%g" % order.resources.gpus
    if order.grants:
        variables[b"ROTA_HOSTS"] = ",".join(grant.host for grant in order.grants).encode()
        variables[b"ROTA_SLOTS"] = b"%d" % sum(grant.resources.cpus for grant in order.grants)
        variables[b"ROTA_HOST_FILE"] = os.fsencode(f"{scratch}/{_HOST_FILE}")
        if order.parallel_environment:
            variables[b"ROTA_PE"] = order.parallel_environment.encode()
    if order.task is not None:
        variables[b"ROTA_TASK_ID"] = b"%d" % order.task
    if order.rerun:
        variables[b"ROTA_RESTARTED"] = b"1"
    variables |= {sweeps.variable_name(axis): value for axis, value in values.items()}
    for name, text in prepared.templates.items():
        with_ids = sweeps.fill_ids([text], order.job, order.task)
        (variables[name],) = sweeps.fill_values(with_ids, values)
    if b"OMP_NUM_THREADS" not in prepared.variable_names:
        variables[b"OMP_NUM_THREADS"] = cpus
    return variables


def _output(launch: Launch, name: str | bytes, values: dict[str, str]) -> Output:
    name = os.fsdecode(name)
    return {
        "path": output_names.output_path(os.fsdecode(launch.cwd), name, values),
        "is_named_by_rota": output_names.is_default_name(name),
        "makes_folder": output_names.makes_folder(name, values, is_native=launch.is_native),
        "name_inside": None,
    }
