"""Checks of a set-up, each with what to mend."""

import os
import resource
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rota.client.admin.start_stop import file_server_of, store_fault
from rota.client.cluster import Cluster
from rota.model.errors import RotaError
from rota.model.units import format_duration, format_size, plural

_LEAST_SPACE = 1 << 30
_LEAST_FILES = 4096
_MOST_SKEW = 30.0


class Finding(NamedTuple):
    level: str  # ok, warning or failure
    subject: str
    message: str
    remedy: str | None = None


def check(cluster: Cluster) -> Iterator[Finding]:
    yield from _machine(Path(cluster.home))
    if (fault := store_fault(cluster.gateway.home)) is not None:
        yield Finding("failure", "store", fault)
    try:
        status = cluster.status()
    except RotaError as error:
        if fault is not None:
            return
        if cluster.gateway.home.is_personal and not cluster.gateway.home.is_running:
            yield Finding("ok", "cluster", "your personal cluster is stopped; a job starts it")
        else:
            yield Finding(
                "failure",
                "cluster",
                str(error),
                f"`rota start`, or read the logs in {cluster.gateway.home.logs}",
            )
        return
    if status["healthy"]:
        yield Finding(
            "ok", "cluster", f"it takes jobs, with {plural(status['hosts_up'], 'host')} up"
        )
    elif status.get("refusal"):
        yield Finding("failure", "store", status["refusal"], "make room; it then goes on by itself")
    else:
        yield Finding("failure", "cluster", "it takes no jobs", "`rota start` it, or join a host")
    for problem in status["problems"]:
        if not status.get("refusal") or status["refusal"] not in problem:
            yield Finding("warning", "cluster", problem, "mend that, and `rota config apply` again")
    yield from _hosts(
        cluster.hosts(), cluster.gateway.ask("settings")["values"]["execution"]["sample_interval"]
    )
    yield from _work(cluster)


def _machine(home: Path) -> Iterator[Finding]:
    folder = next(each for each in (home, *home.parents) if each.exists()).resolve()
    if (kind := file_server_of(home)) is not None:
        why = f"{home} is on {kind}, so it cannot be a head's"
        yield Finding("warning", "folder", why, "on the head, set ROTA_HOME to a local disk")
    else:
        yield Finding("ok", "folder", f"{folder if home.is_symlink() else home} is local")

    for subject, path in (("disk", folder), ("/tmp", "/tmp"), ("/dev/shm", "/dev/shm")):
        free = shutil.disk_usage(path).free if os.path.isdir(path) else 0
        level, remedy = (
            ("ok", None) if free >= _LEAST_SPACE else ("warning", "make 1G or more free")
        )
        yield Finding(level, subject, f"{format_size(free)} is free", remedy)

    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if 0 <= most < _LEAST_FILES:
        remedy = f"raise the hard limit on open files to {_LEAST_FILES} or more"
        yield Finding("warning", "files", f"a process may open only {most}", remedy)


def _hosts(hosts: list[dict[str, Any]], sample_interval: float) -> Iterator[Finding]:
    for host in hosts:
        name, load = host["name"], host["load"]
        if host["state"] == "down":
            yield Finding("failure", name, "it does not answer", "run `rota start --join` there")
        elif host["state"] in ("draining", "drained", "failing"):
            why = f"it is {host['state']}: {host['reason'] or 'no reason was given'}"
            yield Finding("warning", name, why, f"`rota drain --undo {name}`")
        if load is None or host["state"] == "down":
            continue
        for problem in load["problems"]:
            yield Finding("warning", name, problem, "see the keeper's log there")
        if abs(skew := load["at"] - time.time()) > _MOST_SKEW + sample_interval:
            why = f"its clock is about {format_duration(abs(skew))} off this one"
            yield Finding("warning", name, why, "keep the clocks in step, as with chrony")
    if bare := sum(
        bool(host["load"]) and host["load"]["memory_enforcement"] == "sampling" for host in hosts
    ):
        why = f"on {plural(bare, 'host')}, memory limits hold only by sampling"
        remedy = "start rota as root, or under `systemd-run --user --scope -p Delegate=yes`"
        yield Finding("warning", "cgroups", why, remedy)


def _work(cluster: Cluster) -> Iterator[Finding]:
    for queue in cluster.queues():
        states = Counter(state["code"] for each in queue["instances"] for state in each["states"])
        for code, action in (("error", "clear"), ("disabled", "enable")):
            if states[code]:
                why = f"it is {'in ' * (code == 'error')}{code} on {plural(states[code], 'host')}"
                yield Finding(
                    "warning", queue["name"], why, f"`rota queues {action} {queue['name']}`"
                )
    if stuck := cluster.records(state="error", mine=True):
        why = (
            f"{plural(len(stuck), 'job')} of yours in error; job {stuck[0].id}: {stuck[0].message}"
        )
        yield Finding("warning", "jobs", why, f"`rota why {stuck[0].id}` says what to do")
