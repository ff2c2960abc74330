"""Control groups, of version 2 or 1, where this user can have them.

Each shepherd stays in one group for all its tasks. Shepherds import this module, so it imports
next to nothing itself.
"""

import os

from rota.node.processes import read

_DEFAULT_WEIGHT = {1: 1024, 2: 100}
_HEAVIEST = 100  # times the default: the most that version 2 allows


class Group:
    """In version 2 both folders are the same. In version 1 each controller has a tree."""

    def __init__(self, version: int, memory: str, cpu: str | None) -> None:
        self.version = version
        self.memory = memory
        self.cpu = cpu

    @property
    def fields(self) -> tuple[int, str, str | None]:
        return self.version, self.memory, self.cpu

    @property
    def _folders(self) -> set[str]:
        return {self.memory, self.cpu or self.memory}

    def child(self, name: str) -> "Group":
        return Group(self.version, f"{self.memory}/{name}", self.cpu and f"{self.cpu}/{name}")

    def create(self) -> None:
        for folder in self._folders:
            os.makedirs(folder, exist_ok=True)

    def join(self) -> None:
        """For a process with one thread. Version 1 moves a thread much faster than a process."""
        self.create()
        for folder in self._folders:
            _write(f"{folder}/{'tasks' if self.version == 1 else 'cgroup.procs'}", 0)

    def limit_memory(self, limit: int | None) -> None:
        if limit is not None:  # files in /dev/shm that earlier tasks left are still charged here
            limit += _entry(f"{self.memory}/memory.stat", b"shmem")
        if self.version == 1:
            _write(f"{self.memory}/memory.limit_in_bytes", limit or -1)
        else:
            _write(f"{self.memory}/memory.max", limit or "max")

    def oom_kills(self) -> int:
        name = "memory.oom_control" if self.version == 1 else "memory.events"
        return _entry(f"{self.memory}/{name}", b"oom_kill")

    def set_weight(self, weight: float) -> None:
        """1 is the most, which every group starts with."""
        if self.cpu is not None:
            name = "cpu.shares" if self.version == 1 else "cpu.weight"
            value = round(weight * _HEAVIEST * _DEFAULT_WEIGHT[self.version])
            _write(f"{self.cpu}/{name}", max(value, 2))

    def pids(self) -> list[int]:
        return [int(pid) for pid in read(f"{self.memory}/cgroup.procs").split()]

    def remove_empty(self, keep: set[str]) -> None:
        """Remove the groups below this one that are not named in `keep` and have no process."""
        for folder in self._folders:
            for name in set(os.listdir(folder) if os.path.isdir(folder) else ()) - keep:
                _remove(f"{folder}/{name}")

    def remove(self) -> None:
        self.remove_empty(set())
        for folder in self._folders:
            _remove(folder)


def establish(name: str) -> Group | None:
    """Make a group for this host's shepherds, under the same limits on CPU and memory as we are."""
    own = own_folders()
    candidates = [_unified(own[""], name)] if "" in own else []
    if "memory" in own:
        cpu = own.get("cpu", "")
        candidates.append(
            Group(1, own["memory"], cpu if os.access(cpu, os.W_OK) else None).child(name)
        )

    for group in filter(None, candidates):
        try:
            group.create()
            if group.version == 2:
                _write(
                    f"{group.memory}/cgroup.subtree_control",
                    "+memory" + (" +cpu" if group.cpu else ""),
                )
        except OSError:
            group.remove()
        else:
            return group
    return None


def _unified(own: str, name: str) -> Group | None:
    """A group with processes in it cannot hand controllers down, so ours is mostly a sibling."""
    limits = ("memory.max", "memory.high", "memory.swap.max", "cpu.max", "cpuset.cpus", "io.max")
    is_limited = any(read(f"{own}/{limit}").split()[:1] not in ([], [b"max"]) for limit in limits)
    for parent in [own] if is_limited else [own, os.path.dirname(own)]:
        _offer_controllers(parent)
        offered = read(f"{parent}/cgroup.subtree_control").split()
        if b"memory" in offered and os.access(f"{parent}/cgroup.procs", os.W_OK):
            return Group(2, parent, parent if b"cpu" in offered else None).child(name)
    return None


def _offer_controllers(folder: str) -> None:
    """systemd delegates a group to a user with its controllers still switched off."""
    for controller in ("memory", "cpu"):
        try:
            if os.getuid() != 0 and os.stat(folder).st_uid == os.getuid():
                _write(f"{folder}/cgroup.subtree_control", f"+{controller}")
        except OSError:
            pass  # it has processes of its own, or was not given this controller


def own_folders() -> dict[str, str]:
    """This process's group, by version 1 controller; that of version 2 is under ""."""
    paths = {}
    for line in os.fsdecode(read("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))

    folders = {}
    for line in os.fsdecode(read("/proc/self/mountinfo")).splitlines():
        fields = line.split()
        root, mount, kind, options = fields[3], fields[4], fields[-3], fields[-1]
        for controller in {"cgroup2": [""], "cgroup": options.split(",")}.get(kind, ()):
            if controller in paths and f"{paths[controller]}/".startswith(root.rstrip("/") + "/"):
                folders[controller] = f"{mount}/{paths[controller][len(root) :].strip('/')}".rstrip(
                    "/"
                )
    return folders


def has_cpu_group() -> bool:
    """Whether a CPU controller groups this process, which takes it out of its autogroup."""
    own = own_folders()
    if "cpu" in own:
        return not os.path.exists(f"{own['cpu']}/release_agent")  # only the root has that file
    folder = own.get("", "")
    while os.path.exists(f"{folder}/cgroup.procs"):
        if os.path.exists(f"{folder}/cpu.weight"):
            return True
        folder = os.path.dirname(folder)
    return False


def _entry(path: str, key: bytes) -> int:
    words = read(path).split()
    return int(words[words.index(key) + 1]) if key in words else 0


def _write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def _remove(folder: str) -> None:
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.rmdir(folder)
    except OSError:
        pass  # it is in use, or gone, or one of the group's own files
