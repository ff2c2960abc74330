"""Lists the kinds of job, and picks those that apply to a task."""

from typing import Any

from rota.model.jobs.kinds import Kinds
from rota.node.kinds.base import Kind, StarterInput
from rota.node.kinds.checkpoint import Checkpoint
from rota.node.kinds.container import Container
from rota.node.kinds.interactive.debugger import Tool
from rota.node.kinds.interactive.terminal import Terminal
from rota.node.kinds.java import Java
from rota.node.kinds.parallel.each_host import EachHost
from rota.node.kinds.parallel.exec_server import ExecServer
from rota.node.kinds.parallel.mpi import Mpi
from rota.node.kinds.parallel.ray_cluster import RayCluster
from rota.node.kinds.staging import Staging
from rota.node.kinds.vm import VirtualMachine
from rota.node.kinds.wait_for_start_time import Deferral


def kinds_of(starter_input: StarterInput) -> list[Kind[Any]]:
    """The kinds act in this order before the command, and in the reverse order after it."""
    order = starter_input.order
    requested = order.kinds or Kinds()
    table: list[tuple[type[Kind[Any]], object]] = [
        (Staging, requested.staging),
        (Deferral, requested.deferral),
        (Mpi, bool(order.grants)),
        (Java, requested.java),
        (VirtualMachine, requested.vm),
        (RayCluster, requested.ray),
        (Checkpoint, requested.checkpoint),
        (Container, requested.container),
        (Terminal, requested.terminal),
        (Tool, requested.tool),
        (ExecServer, len(order.grants) > 1),
        (EachHost, requested.each_host),
    ]
    kinds = [kind(starter_input, options) for kind, options in table if options]
    return [kind for kind in kinds if kind.on_every_host or not order.rank]
