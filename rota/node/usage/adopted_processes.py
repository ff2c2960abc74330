"""Charges a task for usage outside its process tree: adopted processes, or a reported CPU rate."""

import os
import time

from rota.model.cluster.usage import Usage
from rota.model.errors import Refused
from rota.node import processes
from rota.node.processes import ProcessIdentity
from rota.node.usage.sampler import Member, measure
from rota.node.usage.task_meter import Adoption, Meter, counters

_EITHER_OR = "a task's outside usage is counted by pid or by its reports, and not both ways"


class Adoptions:
    def __init__(self) -> None:
        self._charged: set[ProcessIdentity] = set()

    def adopt(self, meter: Meter, shepherd: int, pid: int, user: int, taken: set[int]) -> None:
        """`taken` has the roots of the trees that are already counted: shepherds and adoptions."""
        process = processes.find(pid)
        if process is None or process.state == b"Z" or not processes.is_process(pid):
            raise Refused(f"there is no process {pid} on this host")
        if processes.owner(pid) != user:
            raise Refused(f"process {pid} is another user's")
        if meter.reported_cpus:
            raise Refused(_EITHER_OR)

        above = {pid, *processes.ancestors(process)}
        own = {shepherd, *meter.adopted_pids()}
        if above & own and pid != shepherd:
            return  # It is counted already.
        below = processes.descendants(pid)
        if (taken | {os.getpid()}) & {*above, *(each.pid for each in below)}:
            raise Refused(f"process {pid}, or one above or below it, belongs to a job or to rota")

        # Its past usage is charged only if it can have been started for this task alone.
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - process.started / processes.TICKS_PER_SECOND
        self._charged = {each for each in self._charged if processes.find(each[0]) is not None}
        is_new = age <= time.monotonic() - meter.started and process.identity not in self._charged
        members: list[Member] = [] if is_new else measure([process, *below], {})
        meter.adoptions.append(Adoption(pid, process.started, counters(members), Usage()))
        self._charged.add(process.identity)


def report_rate(meter: Meter, cpus: float) -> None:
    """The rate applies from the latest sample on, and replaces any earlier rate."""
    if meter.adoptions:
        raise Refused(_EITHER_OR)
    meter.reported_cpus = cpus
