"""One look at the processes of some tasks. It only reads, so it can run in a thread."""

import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from rota.model.units import Bytes
from rota.node import processes
from rota.node.processes import Process, ProcessIdentity
from rota.node.spool import Spool

if TYPE_CHECKING:
    from rota.node.shepherd.protocol import Status

_SMALL = 4 << 20
_GROWTH = 1.05
_MOST = 0.8  # of a family's memory


class Member(NamedTuple):
    process: Process
    rss: Bytes  # its own pages, and its part of those that it shares
    swap: Bytes
    read_bytes: Bytes
    written_bytes: Bytes


class Subject(NamedTuple):
    shepherd_name: str
    shepherd_pid: int
    adopted: list[ProcessIdentity]
    last: dict[ProcessIdentity, Member]


class Sample(NamedTuple):
    at: float  # by the monotonic clock
    status: "Status"
    family: list[Member]
    adopted: dict[ProcessIdentity, list[Member]]

    @property
    def everyone(self) -> list[Member]:
        return [*self.family, *(member for tree in self.adopted.values() for member in tree)]


def take_samples(
    spool: Spool, subjects: dict[int, Subject], *, one_pass: bool
) -> dict[int, Sample]:
    """With `one_pass`, read the whole process table once, which is cheapest for many tasks."""
    # Statuses come first: an orphan that is reaped meanwhile is then missed, not counted twice.
    statuses = {key: spool.status(subject.shepherd_name) for key, subject in subjects.items()}
    below: Callable[[int], list[Process]] = processes.family_of
    if one_pass and subjects:
        below = processes.Tree(processes.everything()).below
    at, has_swap = time.monotonic(), processes.read("/proc/swaps").count(b"\n") > 1

    samples = {}
    for key, subject in subjects.items():
        adopted = {}
        for root in filter(None, map(processes.find_again, subject.adopted)):
            adopted[root.identity] = measure([root, *below(root.pid)], subject.last, has_swap)
        family = measure(below(subject.shepherd_pid), subject.last, has_swap)
        samples[key] = Sample(at, statuses[key], family, adopted)
    return samples


def measure(
    family: list[Process], last: dict[ProcessIdentity, Member], has_swap: bool = False
) -> list[Member]:
    """Sharing out pages walks the page tables, so it is skipped where it could change little."""
    if all(_is_unchanged(process, last) for process in family) and len(family) == len(last):
        return [last[process.identity]._replace(process=process) for process in family]

    # While processes come and go, the parts of a shared page can add up to more than the page.
    members = _read(family, last, has_swap)
    if len(family) > 1 and _total(members) > _GROWTH * _total(last.values()) + _SMALL:
        again = _read(family, last, has_swap)
        return min(members, again, key=_total)
    return members


def _total(members: Iterable[Member]) -> Bytes:
    return sum(member.rss for member in members)


def _read(
    family: list[Process], last: dict[ProcessIdentity, Member], has_swap: bool
) -> list[Member]:
    members, by_pid = [], {process.pid: process for process in family}
    main = None if has_swap else _with_most_memory(family)
    for process in family:
        rss, swap = process.rss, 0
        if rss < _SMALL and _is_unchanged(process, last):  # such as a shell that waits
            members.append(last[process.identity]._replace(process=process))
            continue
        if processes.shares_memory(process, by_pid.get(process.parent)):
            rss = 0
        elif process is not main:
            rollup = processes.read(f"/proc/{process.pid}/smaps_rollup", is_short=True)
            if rollup and main is not None:  # what they share is counted in full for that one
                rss = 1024 * sum(
                    _number(rollup, b"\nPrivate_%s:" % k) for k in (b"Clean", b"Dirty")
                )
            elif rollup:
                rss, swap = (1024 * _number(rollup, key) for key in (b"\nPss:", b"\nSwapPss:"))
            else:  # it is exiting and has no memory left, or it is setuid
                again = processes.find(process.pid)
                rss = again.rss if again else 0
        io = processes.read(f"/proc/{process.pid}/io", is_short=True)
        members.append(
            Member(
                process, rss, swap, _number(io, b"\nread_bytes:"), _number(io, b"\nwrite_bytes:")
            )
        )
    return members


def _with_most_memory(family: list[Process]) -> Process | None:
    """The process that has nearly all the memory, if there is one. Its pages are not walked.

    A walk keeps the memory from being freed. If the kernel killed the process for its memory
    meanwhile, it would go on to kill the task's other processes, which could have told of it.
    """
    total = sum(process.rss for process in family)
    return next((process for process in family if process.rss >= _MOST * total), None)


def _is_unchanged(process: Process, last: dict[ProcessIdentity, Member]) -> bool:
    before = last.get(process.identity)
    return before is not None and before.process.activity == process.activity


def _number(text: bytes, key: bytes) -> int:
    return int((text.partition(key)[2].split(None, 1) or [b"0"])[0])


def by_identity(members: Iterable[Member]) -> dict[ProcessIdentity, Member]:
    return {member.process.identity: member for member in members}
