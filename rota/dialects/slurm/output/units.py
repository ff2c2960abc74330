"""Writes times, sizes, users and lists of resources as Slurm does."""

import os
import pwd
import time
from functools import cache, lru_cache

from rota.model.units import Moment, Seconds

NULL = "(null)"
UNITS = ("", "K", "M", "G", "T", "P")
_ISO = "%Y-%m-%dT%H:%M:%S"


def moment(at: Moment | None, missing: str = "Unknown") -> str:
    if at is None:
        return missing
    local, chosen = time.localtime(at), os.environ.get("SLURM_TIME_FORMAT", "")
    pattern = _relative_pattern(local) if chosen == "relative" else chosen
    return time.strftime(pattern if "%" in pattern else _ISO, local)


def _relative_pattern(then: time.struct_time) -> str:
    from datetime import date

    days = (date(*then[:3]) - date.today()).days
    if abs(days) <= 1:
        return ("Ystday %H:%M", "%H:%M:%S", "Tomorr %H:%M")[days + 1]
    if abs(days) > 365:
        return "%-d %b %Y"
    return "%a %H:%M" if 0 < days < 7 else "%-d %b %H:%M"


def duration(seconds: Seconds | None, missing: str = "UNLIMITED") -> str:
    """Writes `[D-]HH:MM:SS`."""
    if seconds is None:
        return missing
    days, rest = divmod(max(int(seconds), 0), 86400)
    clock = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"{days}-{clock}" if days else clock


@lru_cache(maxsize=1)  # All the jobs that wait have run for the same time.
def short_duration(seconds: Seconds | None, missing: str = "UNLIMITED") -> str:
    """Writes `[D-][H:]M:SS`."""
    if seconds is None or seconds >= 86400:
        return duration(seconds, missing)
    return duration(seconds).removeprefix("00:").removeprefix("0")


def cpu_time(seconds: Seconds) -> str:
    """Below an hour, Slurm gives milliseconds in place of the hours."""
    whole, thousandths = divmod(max(round(seconds * 1000), 0), 1000)
    if whole >= 3600 or not (whole or thousandths):
        return duration(whole)
    return f"{whole // 60:02}:{whole % 60:02}.{thousandths:03}"


def size(amount: float, unit: str | None = None) -> str:
    """Takes bytes. Without a `unit`, it uses the largest that gives a whole number or a half."""
    if not amount:
        return "0"
    if unit is None:
        power = 0
        while power < len(UNITS) - 1 and amount >= 1024 and amount % 512 == 0:
            amount, power = amount / 1024, power + 1
        unit = UNITS[power]
    else:
        amount /= 1024 ** UNITS.index(unit)
    return f"{amount:.0f}{unit}" if amount == int(amount) else f"{amount:.2f}{unit}"


def tres(cpus: int, memory: int, nodes: int | None, gpus: float, unit: str | None = None) -> str:
    """Writes a list of trackable resources, such as `cpu=2,mem=1G,node=1`."""
    amounts = {
        "cpu": cpus,
        "mem": memory and size(memory, unit),
        "node": nodes,
        "gres/gpu": gpus and f"{gpus:g}",
    }
    return ",".join(f"{name}={amount}" for name, amount in amounts.items() if amount)


@cache
def identity(user: str) -> tuple[str, str, str]:
    """Returns a user's id, and the name and id of their primary group, as this host has them."""
    import grp

    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        return "N/A", "N/A", "N/A"
    try:
        group = grp.getgrgid(entry.pw_gid).gr_name
    except KeyError:
        group = str(entry.pw_gid)
    return str(entry.pw_uid), group, str(entry.pw_gid)
