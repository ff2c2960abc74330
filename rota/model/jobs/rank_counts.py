"""Counts the ranks that each host of a task gets."""

from collections.abc import Sequence


def spread_evenly(ranks: int, rooms: Sequence[int]) -> list[int]:
    """`rooms` has the most ranks that each host can take. The first hosts get any that are over."""
    counts = [0] * len(rooms)
    while ranks and (open_hosts := [at for at, room in enumerate(rooms) if counts[at] < room]):
        share = max(ranks // len(open_hosts), 1)
        for at in open_hosts:
            added = min(share, rooms[at] - counts[at], ranks)
            counts[at] += added
            ranks -= added
    return counts


def ranks_by_host(ranks: int | None, rank_cpus: int, cpus: Sequence[int]) -> list[int]:
    """Takes a task's CPUs on each of its hosts. A job that names no ranks has one on each."""
    if ranks is None:
        return [1] * len(cpus)
    return spread_evenly(ranks, [each // rank_cpus for each in cpus])
