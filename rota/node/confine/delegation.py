"""Finds the version 2 cgroup that rota may manage, or says what would give it one.

Each cgroup has one writer. Under systemd, rota's is the unit that it runs in, if that unit is
delegated. rota never uses a group above that, so the unit's limits reach the jobs too.
"""

import os

from rota.node.confine import cgroups, systemd
from rota.node.processes import read

DAEMONS = "rota-daemons"  # the group for rota's own processes
_CONTROL = ".control"  # systemd runs ExecStartPost and ExecStop in this group.
_LIMIT_FILES = "memory.max", "memory.high", "memory.swap.max", "cpu.max", "cpuset.cpus", "io.max"
_DELEGATE = "give {} the setting Delegate=yes"


class NotDelegated(Exception):
    """Its message says what the user can do about that."""


def find() -> str | None:
    """Returns the folder, or None if rota must first ask for a scope. It changes nothing."""
    if (version_2 := cgroups.mounts().get("")) is None:
        raise NotDelegated("mount the cgroup2 file system")
    mount, own = version_2
    unit = systemd.unit_of(own) if systemd.is_running() else None
    if unit is None:
        return _without_systemd(mount, own)
    if unit.is_delegated:
        return _in_delegated_unit(unit, own)
    if unit.name.endswith(".service"):
        raise NotDelegated(f"start rota from a login session, or {_DELEGATE.format(unit.name)}")
    _check_new_scope(own, unit)
    return None


def _check_new_scope(own: str, unit: systemd.Unit) -> None:
    """A new scope goes into the user's own slice, or for root into the system's."""
    uid = os.getuid()
    destination = f"/user.slice/user-{uid}.slice" if uid else "/system.slice"
    if uid and f"{destination}/" not in own:  # There, the user's logout would kill the jobs.
        raise NotDelegated("start rota from your own login session, and not through su or sudo")
    if uid and not systemd.has_user_instance():
        raise NotDelegated("install dbus-user-session, log in again and restart rota")

    folders = cgroups.with_ancestors(own)
    kept = cgroups.with_ancestors(folders[-1] + destination)
    files = (f"{folder}/{name}" for folder in {*folders} - {*kept} for name in _LIMIT_FILES)
    if any(read(file).split()[:1] not in ([], [b"max"]) for file in files):
        raise NotDelegated(_DELEGATE.format(unit.name))  # A new scope would escape those limits.


def _in_delegated_unit(unit: systemd.Unit, own: str) -> str:
    ours = [unit.folder, *(f"{unit.folder}/{name}" for name in (DAEMONS, _CONTROL, unit.subgroup))]
    if own not in ours or not os.access(f"{unit.folder}/cgroup.subtree_control", os.W_OK):
        raise NotDelegated(f"start rota outside {unit.name}, whose cgroups another program manages")
    # A group with controllers takes no process, so systemd could not start this unit again.
    if unit.outlives_stop and unit.has_main_command and not unit.subgroup:
        raise NotDelegated(f"in {unit.name}, run `rota start` with ExecStartPost, not ExecStart")
    return unit.folder


def _without_systemd(mount: str, own: str) -> str:
    """A container owns the top of its cgroup tree, if it can write to that."""
    is_on_top = own in (mount, f"{mount}/{DAEMONS}")
    if not is_on_top or not os.access(f"{mount}/cgroup.subtree_control", os.W_OK):
        raise NotDelegated(f"run rota in a container that may write to its own {mount}")
    return mount
