"""Turns one row of `sacct -P` output into a job for the simulator."""

import math
import re
import sys
from datetime import datetime
from functools import lru_cache

from rota.dialects.slurm import host_lists
from rota.dialects.slurm.options import values
from rota.dialects.slurm.sacct_log.columns import ADVICE, Row
from rota.model.errors import Invalid
from rota.model.units import Moment, Seconds
from rota.simulator.trace_files import MalformedLine
from rota.simulator.workload import AccountedJob, TraceJob

_STEP, _NOT_STARTED, _NOT_ENDED = "part of another record", "never started", "not ended"
_JOB_ID = re.compile(r"([0-9]{1,10})(?:_([0-9]{1,10})|\+([0-9]{1,5})|_(\[.*))?(\..+)?")
_NO_VALUE = ("", "unknown", "none", "none assigned", "invalid", "partition_limit")
_UNFINISHED = ("RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING")
_HAS_RUN = ("COMPLETED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY")
_KILL_DELAY: Seconds = 120  # Slurm ends a job up to this long after its time limit.
_MOST_GPUS = 1024  # on one host


def parse_row(row: Row) -> AccountedJob | str:
    """Returns the job, or the reason why the row is not replayed."""
    text = row.get("jobid") or row.get("jobidraw", "")
    if not (found := _JOB_ID.fullmatch(text)):
        raise MalformedLine(f'"{text:.40}" is not the id of a job')
    job, task, component, waiting_tasks, step = found.groups()
    if step:
        return _STEP
    if "uid" in row:  # This check helps to tell which column has an extra bar.
        _amount(row["uid"])
    submit, eligible, start, end = (
        _moment(row, key) for key in ("submit", "eligible", "start", "end")
    )
    state = row.get("state", "").upper()
    if waiting_tasks or state == "PENDING" or ("start" in row and start is None):
        return _NOT_STARTED
    if state in _UNFINISHED or ("end" in row and end is None):
        return _NOT_ENDED

    if submit is None:
        raise MalformedLine("the job has no time in the column Submit")
    hosts = _hosts(_first(row, "nodelist"))
    run = _run_time(row, start, end)
    if run <= 0 and not (hosts or _first(row, "alloctres") or state in _HAS_RUN):
        return _NOT_STARTED  # A job that is cancelled while it waits gets a start, too.
    if start is None:
        start = submit if end is None else end - run
    limit = _time_limit(_first(row, "timelimit", "timelimitraw"))
    if limit is not None and limit < run <= limit + _KILL_DELAY:
        run = limit

    held = _resources(_first(row, "alloctres", "reqtres"))
    cpus = _first(row, "alloccpus", "ncpus") or None
    nodes = _first(row, "nnodes", "allocnodes")
    host_count = len(hosts) or int(held.get("node") or _amount(nodes or "1")) or 1
    traced = TraceJob(
        number=(int(job) + int(component or 0), int(task or -1)),
        submit=min(max(submit, eligible or 0), max(start, submit)),
        run=max(run, 1.0),  # The file has only whole seconds.
        cpus=round(
            _amount(cpus) if cpus else held.get("cpu") or _amount(row.get("reqcpus") or "0")
        ),
        limit=limit,
        user=sys.intern(row.get("user") or row.get("uid") or "unknown"),
        project=sys.intern(row.get("account", "")) or None,
        queue=sys.intern(row.get("partition", "")),
        memory=int(held.get("mem", 0) / host_count),
        gpus=min(math.ceil(held.get("gres/gpu", 0) / host_count), _MOST_GPUS),
        host_count=host_count,
    )
    return AccountedJob(traced, start, hosts)


def _first(row: Row, *names: str) -> str:
    """Returns the value of the first of these columns that has one."""
    for name in names:
        if (text := row.get(name, "")).lower() not in _NO_VALUE:
            return text
    return ""


def _moment(row: Row, name: str) -> Moment | None:
    if not (text := _first(row, name)):
        return None
    try:
        if re.fullmatch(r"[0-9]{1,11}(\.[0-9]*)?", text):
            return float(text)
        if re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ]", text):
            return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        pass
    raise MalformedLine(f'{name.title()} "{text:.40}" is not a date and time; {ADVICE}')


def _run_time(row: Row, start: Moment | None, end: Moment | None) -> Seconds:
    """Elapsed is preferred, because it is right even if the clocks changed during the job."""
    if text := _first(row, "elapsedraw"):
        return _amount(text)
    if text := _first(row, "elapsed"):
        return _duration(text)
    if start is None or end is None:
        return 0
    return end - start - _duration(_first(row, "suspended") or "0:00")


def _duration(text: str) -> Seconds:
    found = re.fullmatch(r"(?:(?:([0-9]{1,5})-)?([0-9]{1,5}):)?([0-9]{1,2}):([0-9]{2})", text)
    if found is None:
        raise MalformedLine(f'"{text:.40}" is not a duration such as 1-02:30:00')
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


@lru_cache(maxsize=4096)
def _time_limit(text: str) -> Seconds | None:
    try:
        return values.time_limit(text) if text else None
    except Invalid:
        raise MalformedLine(f'"{text:.40}" is not a time limit') from None


@lru_cache(maxsize=4096)
def _hosts(text: str) -> tuple[str, ...]:
    try:
        return tuple(map(sys.intern, dict.fromkeys(host_lists.expand(text))))
    except Invalid as error:
        raise MalformedLine(str(error)) from None


@lru_cache(maxsize=4096)
def _resources(text: str) -> dict[str, float]:
    """Parses a list such as `cpu=8,gres/gpu:a100=2,mem=1.50G,node=1`."""
    held: dict[str, float] = {}
    typed_gpus = 0.0
    for entry in filter(None, text.lower().split(",")):
        name, equals, amount = entry.partition("=")
        if not equals:
            raise MalformedLine(f'"{text:.40}" is not a list of resources such as cpu=2,mem=4G')
        if name == "mem":
            held[name] = _amount(amount if amount[-1:].isalpha() else f"{amount}m")
        elif name in ("cpu", "node", "gres/gpu"):
            held[name] = _amount(amount)
        elif name.startswith("gres/gpu:"):
            typed_gpus += _amount(amount)
    return {"gres/gpu": typed_gpus} | held


def _amount(text: str) -> float:
    """Unless it is given --noconvert, sacct writes 2048 as `2K`."""
    if not (found := re.fullmatch(r"([0-9]{1,10}(?:\.[0-9]+)?)([KMGTP]?)", text.upper())):
        raise MalformedLine(f'"{text:.40}" is not a number')
    if (amount := float(found[1]) * (1 << 10 * " KMGTP".index(found[2] or " "))) >= 2**55:
        raise MalformedLine(f'"{text:.40}" is too large')
    return amount
