"""What is measured of one scheduler. Each trial gives figures by name."""

import math
import os
import random
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import psutil

from benchmarks.peers.schedulers import CommandLinePeer, Peer, RotaCommands, RotaPython, Slurm, run
from benchmarks.peers.work import Work
from benchmarks.rig import timed

Figures = dict[str, float]

_LEAST_SECONDS = 5.0  # of a round that counts
_SAMPLES = 20
_HELD = 10_000
_CALLS = 50_000
_SETTLE, _REST = 10.0, 30.0
_WAVES = 20


def _rate(peer: Peer, submit_all: Callable[[Work, int], object]) -> float:
    """Of the first of ever larger rounds that lasts long enough."""
    count = 8
    while True:
        work, start = Work(), time.time()
        submit_all(work, count)
        seconds = max(work.await_marks(count) - start, 0.001)
        peer.settle()
        work.verify(count)
        if seconds >= _LEAST_SECONDS:
            return count / seconds
        count = math.ceil(count * min(1.6 * _LEAST_SECONDS / seconds, 10))


def array(peer: Peer) -> Figures:
    return {"array": _rate(peer, lambda work, count: peer.submit_array(work.script, count))}


def separate(peer: Peer) -> Figures:
    def one_by_one(work: Work, count: int) -> None:
        for task in range(1, count + 1):
            peer.submit(work.script, task)

    return {"separate": _rate(peer, one_by_one)}


def bulk(peer: RotaPython) -> Figures:
    return {"bulk": _rate(peer, lambda work, count: peer.submit_in_bulk(work.script, count))}


def latency(peer: Peer) -> Figures:
    waits = []
    for _ in range(_SAMPLES):
        time.sleep(random.uniform(0.2, 1.2))  # out of step with a once-a-second scheduler
        work, start = Work(mark="$(date +%s.%N)"), time.time()
        peer.submit(work.script, 1)
        work.await_marks(1)
        peer.settle()
        waits.append(float(work.marks.read_text()) - start)
    return {"latency": 1000 * median(waits)}


def _in_turn(actions: dict[str, Callable[[], object]], samples: int) -> Figures:
    """The median of each in milliseconds."""
    rounds = [[timed(action) for action in actions.values()] for _ in range(samples)]
    columns = zip(actions, zip(*rounds, strict=True), strict=True)
    return {name: 1000 * median(seconds) for name, seconds in columns}


def commands(peer: RotaCommands) -> Figures:
    script = Work().script
    job = peer.submit_held(script)
    actions: dict[str, Callable[[], object]] = {
        "python": partial(run, sys.executable, "-c", "pass"),
        "qsub": partial(peer.submit_held, script),
        "rota submit": partial(run, "rota", "submit", "--hold", script),
        "sbatch": partial(Slurm(peer.slots).submit_held, script),
        "rota show": partial(run, "rota", "show", job),
        "qstat -j": partial(run, "qstat", "-j", job),
        "squeue -j": partial(run, "squeue", "-j", job),
    }
    figures = _in_turn(actions, 40)
    run("rota", "cancel", "--mine")
    return figures


def backlog(peer: CommandLinePeer) -> Figures:
    """The held jobs stay, so this goes last. A start of Python shows the machine's drift."""
    script = Work().script
    actions: dict[str, Callable[[], object]] = {
        "submit": partial(peer.submit_held, script),
        "python": partial(run, sys.executable, "-c", "pass"),
    }
    before = _in_turn(actions, 30)
    peer.fill(script, _HELD - 60)
    after = _in_turn(actions, 30)
    if len(peer.listing()) != _HELD:
        sys.exit("the listing does not show every held job")
    listings: dict[str, Callable[[], object]] = {"listing": peer.listing}
    if isinstance(peer, RotaCommands):
        listings |= {"squeue": partial(run, "squeue"), "rota jobs": partial(run, "rota", "jobs")}
    return {
        "submit behind none": before["submit"],
        "submit behind many": after["submit"] * before["python"] / after["python"],
        **_in_turn(listings, 7),
    }


def busy(peer: Peer) -> Figures:
    """From the start of the second wave of tasks until the last task starts."""
    work = Work(mark="$began $(date +%s.%N)", first="began=$(date +%s.%N); sleep 1")
    peer.submit_array(work.script, _WAVES * peer.slots)
    work.await_marks(_WAVES * peer.slots)
    peer.settle()
    runs = sorted(tuple(map(float, line.split())) for line in work.marks.read_text().splitlines())
    start, end = runs[peer.slots][0], runs[-1][0]
    covered = sum(max(min(ended, end) - max(began, start), 0) for began, ended in runs)
    return {"busy": 100 * covered / (peer.slots * (end - start))}


def calls(peer: Peer) -> Figures:
    squares: list[int] = []
    seconds = timed(lambda: squares.extend(peer.squares(_CALLS)))
    if squares != [number * number for number in range(_CALLS)]:
        sys.exit("the calls gave wrong results")
    return {"calls": _CALLS / seconds}


def rest(_: Peer) -> Figures:
    """All that runs in this pid namespace, but for this program. Shared pages count once."""
    time.sleep(_SETTLE)
    daemons = [each for each in psutil.process_iter() if each.pid != os.getpid()]
    before = _cpu_seconds(daemons)
    time.sleep(_REST)
    used = _cpu_seconds(daemons) - before
    memory = sum(each.memory_full_info().pss for each in daemons if each.is_running())
    return {"cpu at rest": 100 * used / _REST, "memory": memory / 2**20}


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:4]) for each in processes if each.is_running())


TRIALS: dict[str, Callable[..., Figures]] = {
    trial.__name__: trial
    for trial in (rest, latency, array, separate, bulk, calls, busy, commands, backlog)
}
