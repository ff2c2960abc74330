"""Samples the memory and I/O of tasks' processes. It only reads, so it can run in a thread."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rota.model.units import Bytes
from rota.node import processes
from rota.node.processes import Process, ProcessIdentity, number_after
from rota.node.shepherd.message_types import Status
from rota.node.spool import Spool

_SMALL = 4 << 20
_GROWTH = 1.05
_DOMINANT = 0.8  # the fraction of a tree's memory that makes one process dominant


class Member(NamedTuple):
    process: Process
    rss: Bytes  # its private pages and its proportion of shared ones, without the page cache
    swap: Bytes
    mapped_files: Bytes  # the page cache that it has mapped, which the kernel can take back
    read_bytes: Bytes
    written_bytes: Bytes


class SampleTarget(NamedTuple):
    shepherd_name: str
    shepherd_pid: int
    adopted: list[ProcessIdentity]
    last: dict[ProcessIdentity, Member]


class Sample(NamedTuple):
    at: float  # by the monotonic clock
    status: Status
    tree: list[Member]
    adopted: dict[ProcessIdentity, list[Member]]

    @property
    def all_processes(self) -> list[Member]:
        return [*self.tree, *(member for tree in self.adopted.values() for member in tree)]


def take_samples(
    spool: Spool, targets: dict[int, SampleTarget], *, one_pass: bool
) -> dict[int, Sample]:
    """With `one_pass`, reads the whole process table once, which is cheapest for many tasks."""
    # Statuses come first: an orphan that is reaped meanwhile is then missed, not counted twice.
    statuses = {key: spool.status(target.shepherd_name) for key, target in targets.items()}
    descendants_of: Callable[[int], list[Process]] = processes.descendants
    if one_pass:
        descendants_of = processes.ProcessTable(processes.all_processes()).take_descendants
    at, has_swap = time.monotonic(), processes.read("/proc/swaps").count(b"\n") > 1

    samples = {}
    for key, target in targets.items():
        adopted = {}
        for root in filter(None, map(processes.find_again, target.adopted)):
            tree = [root, *descendants_of(root.pid)]
            adopted[root.identity] = measure(tree, target.last, has_swap)
        members = measure(descendants_of(target.shepherd_pid), target.last, has_swap)
        samples[key] = Sample(at, statuses[key], members, adopted)
    return samples


def measure(
    tree: list[Process], last: dict[ProcessIdentity, Member], has_swap: bool = False
) -> list[Member]:
    """Dividing up shared pages walks the page tables, so it is skipped where little has changed."""
    if all(_is_unchanged(process, last) for process in tree) and len(tree) == len(last):
        return [last[process.identity]._replace(process=process) for process in tree]

    # While processes come and go, the parts of a shared page can add up to more than the page.
    members = _read(tree, last, has_swap)
    if len(tree) > 1 and _total(members) > _GROWTH * _total(last.values()) + _SMALL:
        again = _read(tree, last, has_swap)
        return min(members, again, key=_total)
    return members


def _total(members: Iterable[Member]) -> Bytes:
    return sum(member.rss for member in members)


def _read(tree: list[Process], last: dict[ProcessIdentity, Member], has_swap: bool) -> list[Member]:
    members, by_pid = [], {process.pid: process for process in tree}
    main = None if has_swap else _dominant_process(tree)
    for process in tree:
        if process.rss < _SMALL and _is_unchanged(process, last):  # such as a shell that waits
            members.append(last[process.identity]._replace(process=process))
            continue
        if processes.shares_memory(process, by_pid.get(process.parent)):
            memory = 0, 0, 0
        elif process is main:
            memory = _whole_memory(process)
        else:
            memory = _share_of_memory(process, only_private=main is not None)
        io = processes.read(f"/proc/{process.pid}/io", is_short=True)
        read, written = number_after(io, b"\nread_bytes:"), number_after(io, b"\nwrite_bytes:")
        members.append(Member(process, *memory, read, written))
    return members


def _whole_memory(process: Process) -> tuple[Bytes, Bytes, Bytes]:
    """Returns the memory, swap and mapped files, with every shared page counted in full."""
    status = processes.read(f"/proc/{process.pid}/status")
    memory = _size(status, b"RssAnon") + _size(status, b"RssShmem")
    return memory, _size(status, b"VmSwap"), _size(status, b"RssFile")


def _share_of_memory(process: Process, *, only_private: bool) -> tuple[Bytes, Bytes, Bytes]:
    """With `only_private`, the shared pages have been counted in full for another process."""
    if not (rollup := processes.read(f"/proc/{process.pid}/smaps_rollup", is_short=True)):
        return _whole_memory(process)  # It is exiting and has no memory left, or it is setuid.
    if b"\nPss_File:" not in rollup:  # Before Linux 5.3, shared pages are not split by kind.
        most, _, mapped_files = _whole_memory(process)
        return min(_size(rollup, b"Pss"), most), _size(rollup, b"SwapPss"), mapped_files
    mapped_files = _size(rollup, b"Pss_File")
    memory = _size(rollup, b"Pss") - mapped_files
    if only_private:
        memory = min(memory, _size(rollup, b"Private_Clean") + _size(rollup, b"Private_Dirty"))
    return memory, _size(rollup, b"SwapPss"), mapped_files


def _size(content: bytes, key: bytes) -> Bytes:
    return 1024 * number_after(content, b"\n%s:" % key)


def _dominant_process(tree: list[Process]) -> Process | None:
    """Returns the process that has nearly all the memory, if any. Its pages are not walked.

    A walk keeps the memory from being freed. If the kernel killed the process for its memory
    meanwhile, it would go on to kill the task's other processes, which could have reported that.
    """
    total = sum(process.rss for process in tree)
    return next((process for process in tree if process.rss >= _DOMINANT * total), None)


def _is_unchanged(process: Process, last: dict[ProcessIdentity, Member]) -> bool:
    before = last.get(process.identity)
    return before is not None and before.process.activity == process.activity
