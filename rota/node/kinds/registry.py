"""Which kinds a task is of."""

from rota.model.jobs.kinds import Kinds
from rota.node.kinds.base import Brief, Kind
from rota.node.kinds.checkpoint import Checkpoint
from rota.node.kinds.container import Container
from rota.node.kinds.deferred_start import Deferral
from rota.node.kinds.java import Java
from rota.node.kinds.parallel.each_host import EachHost
from rota.node.kinds.parallel.exec_server import Outpost
from rota.node.kinds.parallel.mpi import Mpi
from rota.node.kinds.parallel.ray_cluster import OwnRay
from rota.node.kinds.staging import Staging
from rota.node.kinds.terminal import Terminal
from rota.node.kinds.tool import Tool
from rota.node.kinds.vm import VirtualMachine


def kinds_of(brief: Brief) -> list[Kind]:
    """In the order in which they act before the command. After it, the order is the reverse."""
    order = brief.order
    terms = order.kinds or Kinds()
    found: list[Kind | None] = [
        Staging(brief, terms.staging) if terms.staging else None,
        Deferral(brief, terms.deferral) if terms.deferral else None,
        Mpi(brief) if order.grants else None,
        Java(brief, terms.java) if terms.java else None,
        VirtualMachine(brief, terms.vm) if terms.vm else None,
        OwnRay(brief, terms.ray) if terms.ray else None,
        Checkpoint(brief, terms.checkpoint) if terms.checkpoint else None,
        Container(brief, terms.container) if terms.container else None,
        Terminal(brief, terms.terminal) if terms.terminal else None,
        Tool(brief, terms.tool) if terms.tool else None,
        Outpost(brief) if len(order.grants) > 1 else None,
        EachHost(brief) if terms.each_host else None,
    ]
    return [kind for kind in found if kind and (kind.on_every_host or not order.rank)]
