"""Turns a start order into a `Run`, which tells a shepherd what to run and how."""

import os

from msgspec import msgpack
from msgspec.structs import astuple

from rota.model import dialects
from rota.model.files import output_names
from rota.model.files.staged_paths import WORK_FOLDER, stays_inside
from rota.model.jobs import sweeps
from rota.model.jobs.ids import format_id
from rota.model.jobs.launch import Launch
from rota.model.jobs.limits import memory_ceiling
from rota.model.messages.host_orders import Start
from rota.node.gpus.grant import GpuGrant
from rota.node.kinds.base import INPUT_FILE, Kind, RunSetup, StarterInput
from rota.node.python_commands import python_command
from rota.node.shepherd import protocol
from rota.node.shepherd.message_types import Output, Run, Starter
from rota.node.spool import Spool
from rota.node.tasks import limit_alarms, script_command
from rota.node.tasks.exit_reports import valid_utf8
from rota.node.tasks.launch_cache import PreparedLaunch

_HOST_FILE = "hosts"
_PRUNED = "its snapshot was pruned long after it ended; submit it again"
_METHODS_BY_STEP = {
    "before": {"before"},
    "run": {"prepare", "started", "ended"},
    "after": {"after"},
    "last": {"last"},
}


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
    values = launch.values_of_task(order.task)
    variables = _variables(order, prepared, scratch, values)
    variables |= {name.encode(): value.encode() for name, value in gpus.variables.items()}
    files = {}
    if order.grants:  # This is the format of `mpirun --hostfile`.
        lines = (f"{each.host} slots={each.resources.slots}\n" for each in order.grants)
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
    values = launch.values_of_task(order.task)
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
    cpus = b"%d" % order.resources.slots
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
        variables[b"ROTA_SLOTS"] = b"%d" % sum(grant.resources.slots for grant in order.grants)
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
        if prepared.calls_mpirun and order.ranks is not None and order.ranks.count > 1:
            variables[b"OMP_NUM_THREADS"] = b"%d" % order.ranks.cpus  # Each rank inherits it.
    return variables


def _output(launch: Launch, name: str | bytes, values: dict[str, str]) -> Output:
    name = os.fsdecode(name)
    return {
        "path": output_names.output_path(os.fsdecode(launch.cwd), name, values),
        "is_named_by_rota": output_names.is_default_name(name),
        "makes_folder": output_names.makes_folder(name, values, is_native=launch.is_native),
        "name_inside": None,
    }
