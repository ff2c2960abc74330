"""Creates the cgroup that holds all of a host's tasks, and finds out what it can enforce.

In version 2, a group has either processes or controllers for the groups below it. So rota's own
processes move into a group of their own:

    rota.service/            delegated by systemd
        rota-daemons/        Ray, the keeper and the shepherds
        rota-ID/             the host's group
            SHEPHERD/        one task
"""

import os
import resource
import signal
from contextlib import suppress

from rota.model.cluster.enforcement import Enforced, Enforcement
from rota.node.confine import cgroups, delegation, device_filter, systemd
from rota.node.confine.cgroups import Cgroup, write
from rota.node.confine.delegation import DAEMONS, NotDelegated
from rota.node.keeper.child_processes import ChildProcesses
from rota.node.processes import read
from rota.node.python_commands import python_command

_CONTROLLERS = {
    "memory": Enforced.MEMORY,
    "pids": Enforced.PROCESSES,
    "cpu": Enforced.CPU_WEIGHTS,
    "cpuset": Enforced.CORES,
}
_MOST_MOVES = 100
_TURNED_OFF = "set execution.cgroups to true"
_USE_VERSION_2 = "boot with systemd.unified_cgroup_hierarchy=1, for cgroups of version 2"
_USE_ROOT = "start rota as root"


class HostCgroup:
    def __init__(self, name: str, children: ChildProcesses) -> None:
        self._name = name
        self._children = children
        self._created: Cgroup | None = None
        self._session_holder: int | None = None
        self.group: Cgroup | None = None
        self.enforcement = Enforcement(remedies=(_TURNED_OFF,))
        self.most_processes = 0  # for one task, or 0 if there can be no limit

    def configure(self, is_wanted: bool) -> None:
        # When a unit stops, systemd removes its empty groups, even if the keeper lives on.
        if is_wanted and self.group is not None and os.path.isdir(self.group.memory):
            return
        self.group, self.most_processes = None, 0
        self.enforcement = Enforcement(remedies=(_TURNED_OFF,))
        if not is_wanted:
            return
        try:
            parent = _version_1_parent()
            self.group = self._create_version_1(parent) if parent else self._create_version_2()
            self._created = self.group
        except NotDelegated as refusal:
            self.enforcement = Enforcement(remedies=(str(refusal),))
        except (OSError, systemd.SystemdError) as error:
            remedy = f"restart rota once this is mended: {error}"
            self.enforcement = Enforcement(remedies=(remedy,))

    def _create_version_1(self, parent: Cgroup) -> Cgroup:
        (group := parent.child(self._name)).create()
        weights = [Enforced.CPU_WEIGHTS] if group.cpu else []
        enforced = Enforced.MEMORY, Enforced.SWAP, *weights
        self.enforcement = Enforcement(enforced, (_USE_VERSION_2,))
        return group

    def _create_version_2(self) -> Cgroup:
        top = delegation.find() or self._move_to_new_scope()
        controllers, remedies = _usable_controllers(top)
        if "memory" not in controllers:
            raise NotDelegated(remedies[0])

        _move_daemons(top)
        folder = f"{top}/{self._name}"
        (group := Cgroup(2, folder, folder if "cpu" in controllers else None)).create()
        for each in (top, folder):
            write(f"{each}/cgroup.subtree_control", " ".join(f"+{name}" for name in controllers))
        if "pids" in controllers:  # All tasks together must leave room for rota, and for a login.
            for_all_tasks, for_one_user = _room_for_processes(top)
            write(f"{folder}/pids.max", for_all_tasks * 3 // 4)
            self.most_processes = for_one_user // 2

        features, other_remedies = _other_features(folder)
        enforced = *(_CONTROLLERS[name] for name in controllers), *features
        self.enforcement = Enforcement(enforced, (*remedies, *other_remedies))
        return group

    def _move_to_new_scope(self) -> str:
        name = f"{self._name}-{os.getpid()}"
        if os.getuid() == 0:
            return systemd.move_to_new_scope(name)
        reader, writer = os.pipe()
        with open(reader, "rb") as theirs, open(writer, "w") as ours:
            command = python_command("rota.node.confine.login_session")
            self._session_holder, _ = self._children.spawn(command, stdin=theirs)
            ours.write(scope := systemd.move_to_new_scope(name))
        return scope

    def remove_unused(self, keep: set[str]) -> None:
        if self._created is not None:
            self._created.remove_empty(keep)

    def release_session(self) -> None:
        if self._session_holder is not None and self._session_holder in self._children:
            os.kill(self._session_holder, signal.SIGKILL)

    def remove(self) -> None:
        if self._created is not None:
            self._created.remove()


def is_possible() -> bool:
    """Says whether a keeper that is started from here would get cgroups. It changes nothing."""
    try:
        if _version_1_parent() is None:
            delegation.find()
    except (NotDelegated, systemd.SystemdError):
        return False
    return True


def _version_1_parent() -> Cgroup | None:
    own = cgroups.own_folders()
    if "memory" not in own:
        return None
    if not os.access(own["memory"], os.W_OK):
        raise NotDelegated(f"{_USE_VERSION_2}, or {_USE_ROOT}")
    return Cgroup(1, own["memory"], own["cpu"] if os.access(own.get("cpu", ""), os.W_OK) else None)


def _usable_controllers(top: str) -> tuple[list[str], list[str]]:
    """Returns the controllers, and what would make the others usable."""
    offered = read(f"{top}/cgroup.controllers").decode().split()
    usable, remedies = [name for name in _CONTROLLERS if name in offered], []
    in_kernel = read(f"{cgroups.with_ancestors(top)[-1]}/cgroup.controllers").decode().split()
    if absent := " and ".join(name for name in _CONTROLLERS if name not in in_kernel):
        remedies.append(f"use a kernel or container that has the cgroup controller for {absent}")
    if any(name in in_kernel and name not in offered for name in _CONTROLLERS):
        is_users = f"/user@{os.getuid()}.service/" in top
        unit = "user@.service" if is_users else os.path.basename(top)
        remedies.append(f"have root give {unit} the setting Delegate={' '.join(_CONTROLLERS)}")
    # Linux before 6.2 would reset the affinity of every process when that controller is turned on.
    allowed = cgroups.parse_cpu_list(read(f"{top}/cpuset.cpus.effective"))
    if "cpuset" in usable and os.sched_getaffinity(0) != allowed:
        usable.remove("cpuset")
        remedies.append("restrict rota's cores with AllowedCPUs, not with taskset or CPUAffinity")
    return usable, remedies


def _other_features(folder: str) -> tuple[list[Enforced], list[str]]:
    """Returns what the kernel enforces without a controller, and what would enable the rest."""
    features, remedies = [], []
    for feature, file, remedy in (
        (Enforced.SWAP, "memory.swap.max", "boot with swapaccount=1"),
        (Enforced.FREEZE, "cgroup.freeze", "use Linux 5.2 or later"),
        (Enforced.KILL, "cgroup.kill", "use Linux 5.14 or later"),
    ):
        if os.path.exists(f"{folder}/{file}"):
            features.append(feature)
        else:
            remedies.append(remedy)
    if device_filter.is_available():
        features.append(Enforced.GPUS)
    return features, remedies


def _move_daemons(top: str) -> None:
    """Moves the processes that are in `top` itself, or beside this one, into their own group."""
    daemons, sources = f"{top}/{DAEMONS}", {top, cgroups.own_folders()[""]}
    os.makedirs(daemons, exist_ok=True)
    if not os.path.exists(f"{top}/cgroup.type"):  # The machine's root group may have processes.
        write(f"{daemons}/cgroup.procs", 0)
        return
    for _ in range(_MOST_MOVES):  # A process may fork before it is moved.
        lists = (read(f"{source}/cgroup.procs") for source in sources - {daemons})
        if not (pids := b" ".join(lists).split()):
            return
        for pid in pids:
            with suppress(ProcessLookupError):
                write(f"{daemons}/cgroup.procs", int(pid))


def _room_for_processes(top: str) -> tuple[int, int]:
    """Returns the tightest limit on processes and threads, for all tasks and for one user's."""
    files = ["/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"]
    files += (f"{folder}/pids.max" for folder in cgroups.with_ancestors(top))
    total = min(int(text) for text in map(read, files) if text.strip().isdigit())
    ulimit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    for_one_user = total if ulimit == resource.RLIM_INFINITY else min(total, ulimit)
    return for_one_user if os.getuid() else total, for_one_user
