"""Asks systemd about the unit that rota runs in, and for a scope of its own in a login session."""

import os
import re
import subprocess
import time
from typing import NamedTuple

from rota.node.confine import cgroups

_TIMEOUT = 60.0  # A machine that is booting can be slow, and a timeout leaves it without cgroups.


class SystemdError(Exception):
    pass


class Unit(NamedTuple):
    name: str
    folder: str  # its cgroup
    is_delegated: bool
    subgroup: str  # its DelegateSubgroup, in which systemd starts its main process
    has_main_command: bool  # ExecStart
    outlives_stop: bool  # whether its processes go on when it is stopped


def is_running() -> bool:
    return os.path.isdir("/run/systemd/system")


def has_user_instance() -> bool:
    return os.path.exists(f"{_runtime_folder()}/bus")


def unit_of(cgroup: str) -> Unit | None:
    """Returns the innermost unit that contains a cgroup."""
    if (found := re.fullmatch(r"(.*/)([^/]+\.(?:service|scope))(/.*)?", cgroup)) is None:
        return None
    parent, name = found[1], found[2]
    instance = "--user" if f"/user@{os.getuid()}.service/" in parent else "--system"
    wanted = "--property=Delegate,DelegateSubgroup,ExecStart,KillMode"
    lines = _run("systemctl", instance, "show", wanted, "--", name).splitlines()
    properties = dict(line.split("=", 1) for line in lines if "=" in line)
    return Unit(
        name,
        parent + name,
        is_delegated=properties.get("Delegate") == "yes",
        subgroup=properties.get("DelegateSubgroup", ""),
        has_main_command=bool(properties.get("ExecStart")),
        outlives_stop=properties.get("KillMode") in ("process", "none"),
    )


def move_to_new_scope(name: str) -> str:
    """Moves this process into a new delegated scope, and returns the scope's cgroup."""
    scope, instance = f"{name}.scope", "--user" if os.getuid() else "--system"
    properties = [
        ("Description", "s", "rota's jobs"),
        ("PIDs", "au", "1", str(os.getpid())),
        ("Delegate", "b", "true"),
        ("TasksMax", "t", str(2**64 - 1)),  # The default would be one small limit for all jobs.
        ("CollectMode", "s", "inactive-or-failed"),
    ]
    call = ["busctl", instance, "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"]
    call += ["org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))"]
    words = [word for each in properties for word in each]
    cores, deadline = os.sched_getaffinity(0), time.monotonic() + _TIMEOUT
    _run(*call, scope, "fail", str(len(properties)), *words, "0")
    while not (own := cgroups.own_folders()[""]).endswith(f"/{scope}"):
        if time.monotonic() > deadline:
            raise SystemdError(f"systemd did not start {scope}")
        time.sleep(0.005)
    os.sched_setaffinity(0, cores)  # Linux before 6.2 resets it on a move to another cpuset.
    return own


def _runtime_folder() -> str:
    return f"/run/user/{os.getuid()}"


def _run(*command: str) -> str:
    environment = os.environ | {"XDG_RUNTIME_DIR": _runtime_folder()}
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_TIMEOUT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SystemdError(f"{command[0]} failed: {error}") from None
    if done.returncode:
        raise SystemdError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
