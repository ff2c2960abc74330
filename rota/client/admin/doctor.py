"""Runs the checks of `rota doctor` on this machine and its cluster, and suggests remedies."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rota.client.admin import enforcement_summary
from rota.client.cluster import Cluster
from rota.model.errors import RotaError
from rota.model.units import format_duration, format_size, plural
from rota.protocol.cluster_folder import ClusterFolder

_LEAST_SPACE = 1 << 30
_LEAST_FILES = 4096
_MOST_SKEW = 30.0


class Finding(NamedTuple):
    level: str  # ok, warning or failure
    subject: str
    message: str
    remedy: str | None = None


def check(cluster: Cluster) -> Iterator[Finding]:
    if cluster.gateway.is_remote:  # This machine is no part of it.
        try:
            yield from _check_cluster(cluster, cluster.status())
        except RotaError as error:
            yield Finding("failure", "cluster", str(error))
        return

    home = cluster.gateway.home
    yield from _check_machine(Path(home.path))
    if (fault := _store_fault(home)) is not None:
        yield Finding("failure", "store", fault)
    try:
        status = cluster.status()
    except RotaError as error:
        if fault is None and home.is_personal and not home.is_running:
            yield Finding("ok", "cluster", "your personal cluster is stopped; a job starts it")
        elif fault is None:
            remedy = f"`rota start`, or read the logs in {home.logs}"
            yield Finding("failure", "cluster", str(error), remedy)
        return
    yield from _check_cluster(cluster, status)


def _check_cluster(cluster: Cluster, status: dict[str, Any]) -> Iterator[Finding]:
    if status["healthy"]:
        hosts = plural(status["hosts_up"], "host")
        yield Finding("ok", "cluster", f"it takes jobs, with {hosts} up")
    elif status.get("refusal"):
        yield Finding("failure", "store", status["refusal"], "free disk space; rota then resumes")
    else:
        yield Finding("failure", "cluster", "it takes no jobs", "`rota start` it, or join a host")
    for problem in status["problems"]:
        if not status.get("refusal") or status["refusal"] not in problem:
            yield Finding("warning", "cluster", problem, "fix that, and run `rota config apply`")
    settings = cluster.gateway.query("settings")["values"]
    yield from _check_hosts(cluster.hosts(), settings["execution"]["sample_interval"])
    yield from _check_queues_and_jobs(cluster)


def _store_fault(home: ClusterFolder) -> str | None:
    """Returns what is wrong with this machine's store, including its history."""
    from rota.launch import prepare_folder  # A client of a remote cluster may not be on Linux.

    if not home.is_member and os.access(home.path, os.W_OK):
        try:
            prepare_folder.check_store(home, with_history=True)
        except RotaError as fault:
            return str(fault)
    return None


def _check_machine(home: Path) -> Iterator[Finding]:
    import resource

    from rota.launch import store_location

    folder = next(each for each in (home, *home.parents) if each.exists()).resolve()
    if (kind := store_location.network_file_system(str(home))) is not None:
        why = f"{home} is on {kind}, so a head cannot keep its store there"
        yield Finding("warning", "folder", why, "on the head, set ROTA_HOME to a local disk")
    else:
        yield Finding("ok", "folder", f"{folder if home.is_symlink() else home} is local")

    for subject, path in (("disk", folder), ("/tmp", "/tmp"), ("/dev/shm", "/dev/shm")):
        free = shutil.disk_usage(path).free if os.path.isdir(path) else 0
        level, remedy = ("ok", None) if free >= _LEAST_SPACE else ("warning", "free 1G or more")
        yield Finding(level, subject, f"{format_size(free)} is free", remedy)

    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if 0 <= most < _LEAST_FILES:
        remedy = f"raise the hard limit on open files to {_LEAST_FILES} or more"
        yield Finding("warning", "files", f"a process may open only {most}", remedy)


def _check_hosts(hosts: list[dict[str, Any]], sample_interval: float) -> Iterator[Finding]:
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
    for summary in enforcement_summary.summarize(hosts):
        level = "ok" if summary.limits_memory else "warning"
        yield Finding(level, "cgroups", f"on {summary.hosts}, {summary.text}", summary.remedy)


def _check_queues_and_jobs(cluster: Cluster) -> Iterator[Finding]:
    for queue in cluster.queues():
        name = queue["name"]
        states = Counter(state["code"] for each in queue["instances"] for state in each["states"])
        if states["error"]:
            why = f"it is in error on {plural(states['error'], 'host')}"
            yield Finding("warning", name, why, f"`rota queues clear {name}`")
        if states["disabled"]:
            why = f"it is disabled on {plural(states['disabled'], 'host')}"
            yield Finding("warning", name, why, f"`rota queues enable {name}`")
    if stuck := cluster.records(state="error", mine=True):
        first = stuck[0]
        why = f"{plural(len(stuck), 'job')} of yours in error; job {first.id}: {first.message}"
        yield Finding("warning", "jobs", why, f"`rota why {first.id}` says what to do")
