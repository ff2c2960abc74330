"""An array of tiny tasks on many real Ray nodes, all on this machine: what breaks first?"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.machine_cluster import USER, join, start_head, throw_away_machines
from benchmarks.process_costs import MB, ProcessCosts
from benchmarks.rig import Figure, timed
from rota.model.units import Seconds
from tests.support.machines import Machine
from tests.support.waiting import until

NODES = 16
SLOTS = 2  # of each node but the head, which runs no tasks
JOIN_TRIES = 3
LEAST_FREE_MEMORY = 1500 * MB  # No further node is started with less.
PATIENCE: Seconds = 600.0  # for a host to come up, and for the next task to run
SETTLING: Seconds = 10.0
REST: Seconds = 30.0
STATUS_EVERY: Seconds = 5.0


@dataclass
class Statuses:
    """What `rota status` has said during the array."""

    seconds: list[Seconds] = field(default_factory=list)
    hosts_up: list[int] = field(default_factory=list)
    problems: Counter[str] = field(default_factory=Counter)

    def add(self, head: Machine) -> None:
        start = time.perf_counter()
        printed, errors = head.popen("rota status --json").communicate()
        self.seconds.append(time.perf_counter() - start)
        if printed:
            status = json.loads(printed)
            self.hosts_up.append(status["hosts_up"])
            self.problems.update(status["problems"])
        else:
            self.problems[errors.strip()] += 1


def measure(nodes: int = NODES, tasks: int = 100_000) -> Iterator[Figure]:
    with throw_away_machines(nodes) as machines:
        head, *hosts = machines
        start_head(head)
        yield from _join_all(head, hosts)
        yield from _at_rest(head, hosts)
        with tempfile.TemporaryDirectory(dir="/var/tmp") as marks:
            shutil.chown(marks, int(head.run(f"id -u {USER}")))
            yield from _array(head, hosts, tasks, Path(marks))


def _join_all(head: Machine, hosts: list[Machine]) -> Iterator[Figure]:
    """Joins one host at a time, since Ray's start has fixed time limits."""
    seconds: list[Seconds] = []
    failures: list[str] = []
    for host in hosts:
        if psutil.virtual_memory().available < LEAST_FREE_MEMORY:
            raise SystemExit(f"this machine has too little memory left for {host.name}")
        seconds.append(timed(partial(_join_until_up, host, head, failures)))
        print(f"{host.name} has joined in {seconds[-1]:.0f} s", file=sys.stderr, flush=True)
    each = " ".join(f"{value:.0f}" for value in seconds)
    yield Figure("seconds to join, median", median(seconds), f"{each} s")
    yield Figure("failed joins", len(failures), "; ".join(failures), at_most=0)


def _join_until_up(host: Machine, head: Machine, failures: list[str]) -> None:
    for _ in range(JOIN_TRIES):
        if (error := join(host, head, SLOTS)) is None:
            until(lambda: host.name in _hosts_up(head), PATIENCE, pause=0.5)
            return
        failures.append(f"{host.name}: {error}")
        host.run("rota stop", status=None)
    raise SystemExit(f"cannot join {failures[-1]}")


def _hosts_up(head: Machine) -> set[str]:
    return {host["name"] for host in _ask(head, "rota hosts") if host["state"] == "up"}


def _at_rest(head: Machine, hosts: list[Machine]) -> Iterator[Figure]:
    roles = _roles(head)
    time.sleep(SETTLING)
    of_head, of_hosts = ProcessCosts([head], roles), ProcessCosts(hosts, roles)
    time.sleep(REST)
    for name, costs, count in (("head", of_head, 1), ("each host", of_hosts, len(hosts))):
        shares = {kind: 100 * used / REST / count for kind, used in costs.cpu_seconds().items()}
        yield Figure(f"{name} at rest, % of a core", sum(shares.values()), _by_size(shares, 1))
    for name, amounts in (("MB", of_head.megabytes()), ("open files", of_head.open_files())):
        yield Figure(f"head at rest, {name}", amounts.total(), _by_size(amounts, 0))


def _array(head: Machine, hosts: list[Machine], tasks: int, marks: Path) -> Iterator[Figure]:
    head.write("job.sh", f'#!/bin/sh\necho "$ROTA_TASK_ID" >>"{marks}/$ROTA_HOST"\n', USER)
    roles, lost_before = _roles(head), _lost_sessions(head)
    costs, statuses = ProcessCosts([head, *hosts], roles), Statuses()
    busy_before, start = _busy_seconds(), time.perf_counter()
    job = head.run(f"rota submit --array 1-{tasks} --stdout /dev/null job.sh", USER)
    _wait(head, job, marks, statuses)
    seconds, busy = time.perf_counter() - start, _busy_seconds() - busy_before
    costs.add_roles(roles_after := _roles(head))
    cpu, memory = costs.cpu_seconds(), costs.megabytes()

    by_host = {path.name: path.read_text().split() for path in marks.iterdir()}
    runs = Counter(int(task) for marked in by_host.values() for task in marked)
    if not runs:
        raise SystemExit(f"no task has run: {head.run(f'rota why {job}', USER, status=None)}")
    starts, counts = runs.total(), [len(by_host.get(host.name, ())) for host in hosts]
    detail = f"{starts:,} in {seconds:.1f} s, {min(counts):,} to {max(counts):,} on a host"
    yield Figure("starts a second", starts / seconds, detail)
    missing = sum(task not in runs for task in range(1, tasks + 1))
    repeated = sum(count > 1 for count in runs.values())
    detail = f"{missing} never ran, {repeated} ran again"
    yield Figure("tasks that did not run exactly once", missing + repeated, detail, at_most=0)

    yield Figure("scheduler, % of a core", 100 * cpu["scheduler"] / seconds, "")
    yield Figure("whole machine, % of a core", 100 * busy / seconds, "")
    for kind, used in cpu.most_common():
        yield Figure(f"{kind}: ms of CPU a task", 1000 * used / starts, "")
    yield Figure("MB of memory, all nodes", memory.total(), _by_size(memory, 0))

    yield from _trouble(head, len(hosts), tasks, statuses)
    lost = _lost_sessions(head) - lost_before
    yield Figure("times a host did not answer", lost.total(), _by_size(lost, 0), at_most=0)
    ended = Counter(role for pid, role in roles.items() if pid not in roles_after)
    yield Figure("daemons restarted or lost", ended.total(), _by_size(ended, 0), at_most=0)


def _wait(head: Machine, job: str, marks: Path, statuses: Statuses) -> None:
    """Waits until the job has ended or stands still, and asks for the status meanwhile."""
    waiter = head.popen(f"exec rota wait {job} > /dev/null", USER)
    marked, last_progress = 0, time.monotonic()
    while time.monotonic() - last_progress < PATIENCE:
        statuses.add(head)
        with suppress(subprocess.TimeoutExpired):
            errors = waiter.communicate(timeout=STATUS_EVERY)[1]
            if not waiter.returncode:
                return
            statuses.problems[f"rota wait: {errors.strip()}"] += 1
            if not _ask(head, "rota jobs", USER):
                return
            waiter = head.popen(f"exec rota wait {job} > /dev/null", USER)
        if (size := sum(path.stat().st_size for path in marks.iterdir())) > marked:
            marked, last_progress = size, time.monotonic()
    statuses.problems[f"no task has run for {PATIENCE:.0f} s"] += 1
    waiter.kill()
    waiter.communicate()


def _trouble(head: Machine, hosts: int, tasks: int, statuses: Statuses) -> Iterator[Figure]:
    seconds, problems = statuses.seconds, statuses.problems
    detail = f"the median of {len(seconds)} is {median(seconds):.2f} s"
    yield Figure("slowest rota status, seconds", max(seconds), detail)
    yield Figure("problems reported", problems.total(), _by_size(problems, 0), at_most=0)
    fewest = min([*statuses.hosts_up, len(_hosts_up(head))])
    yield Figure("most hosts down at once", hosts - fewest, f"of {hosts}", at_most=0)

    (usage,) = _ask(head, "rota usage")
    detail = f"{usage['attempts']:,} attempts, of which {usage['failed']} failed"
    yield Figure("tasks requeued", max(usage["attempts"] - tasks, 0), detail, at_most=0)


def _lost_sessions(head: Machine) -> Counter[str]:
    """Reads the scheduler's log, since a large array pushes the hosts' events out of the store."""
    log = head.run("cat /var/lib/rota/logs/scheduler.log*")
    return Counter(re.findall(r"host (\S+) does not answer", log))


def _ask(head: Machine, line: str, user: str = "root") -> Any:
    """Repeats a command until it answers, as it may not while the head is overloaded."""

    def printed() -> str:
        return head.popen(f"{line} --json", user).communicate()[0]

    return json.loads(until(printed, PATIENCE, pause=1.0))


def _roles(head: Machine) -> dict[int, str]:
    return {each["pid"]: each["role"] for each in _ask(head, "rota status")["processes"]}


def _busy_seconds() -> Seconds:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system + times.irq + times.softirq


def _by_size(amounts: dict[str, Any], digits: int) -> str:
    largest_first = Counter(amounts).most_common()
    return ", ".join(f"{name} {amount:,.{digits}f}" for name, amount in largest_first)
