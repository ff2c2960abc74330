"""Adds a starter to a task that is more than a plain command, and lets its kinds configure it."""

import os

from msgspec import msgpack

from rota.model.jobs import sweeps
from rota.model.messages.host_orders import Start
from rota.node.kinds.base import INPUT_FILE, Kind, RunSetup, StarterInput
from rota.node.python_commands import python_command
from rota.node.shepherd.messages import Run, Starter
from rota.node.spool import Spool
from rota.node.tasks.exit_reports import valid_utf8
from rota.node.tasks.run_builder import PreparedLaunch

_METHODS_BY_STEP = {
    "before": {"before"},
    "run": {"prepare", "started", "ended"},
    "after": {"after"},
    "last": {"last"},
}


def add_starter(order: Start, prepared: PreparedLaunch, run: Run, spool: Spool) -> None:
    from rota.node.kinds.registry import kinds_of  # Importing it earlier would slow the keeper.

    launch, scratch = prepared.launch, run["scratch"]
    path = ":".join(each for each in os.get_exec_path() if valid_utf8(each) == each)
    command, folder = run["command"] or list(launch.command), launch.snapshot or launch.cwd
    values = sweeps.values_of_task(launch.sweep, order.task or 1)
    starter_input = StarterInput(order, spool.host, command, folder, scratch, path, values=values)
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
