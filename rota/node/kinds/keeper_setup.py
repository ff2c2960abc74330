"""The keeper's part in a task that is more than a plain command."""

import os
from typing import TYPE_CHECKING

from msgspec import msgpack

from rota.model.jobs import sweeps
from rota.model.messages.host_orders import Start
from rota.node.helper_programs import python_running
from rota.node.kinds.base import BRIEF, Brief, Kind, Setup
from rota.node.spool import Spool
from rota.node.tasks.exit_reports import legible
from rota.node.tasks.run_builder import Prepared

if TYPE_CHECKING:
    from rota.node.shepherd.protocol import Run, Starter

_STEPS = {
    "before": ["before"],
    "run": ["prepare", "started", "ended"],
    "after": ["after"],
    "last": ["last"],
}


def arrange(order: Start, prepared: Prepared, run: "Run", spool: Spool) -> None:
    from rota.node.kinds.registry import kinds_of  # the keeper loads them once it is up

    launch, scratch = prepared.launch, run["scratch"]
    path = ":".join(each for each in os.get_exec_path() if legible(each) == each)
    command, folder = run["command"] or list(launch.command), launch.snapshot or launch.cwd
    brief = Brief(order, spool.host, command, folder, scratch, path)
    brief.values = sweeps.values_of(launch.sweep, order.task or 1)
    kinds = kinds_of(brief)
    words = [*python_running("rota.node.kinds.starter"), f"{scratch}/{BRIEF}"]
    starter: Starter = {
        "command": list(map(os.fsencode, words)),
        "steps": [step for step in _STEPS if any(_acts_in(step, kind) for kind in kinds)],
        "cwd": None,
        "folders": [],
        "grace": 0.0,
    }
    if order.rank:
        kept = ["before", "run"] + ["after"] * any(kind.ends_on_every_host for kind in kinds)
        starter["steps"] = [step for step in starter["steps"] if step in kept]
    for kind in kinds:
        kind.arrange(Setup(run, starter, spool, prepared.names))

    if starter["steps"]:
        brief.local = [*run["variables"], b"ROTA_HOME", b"ROTA_HOST"]
        run["files"][BRIEF] = msgpack.encode(brief)
        run["starter"] = starter


def _acts_in(step: str, kind: Kind) -> bool:
    return any(getattr(type(kind), name) is not getattr(Kind, name) for name in _STEPS[step])
