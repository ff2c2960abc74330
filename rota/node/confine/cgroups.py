"""Creates and uses control groups (cgroups) of version 2 or 1, where this user is allowed to.

Each shepherd stays in one group for all its tasks. Shepherds import this module, so it imports
almost nothing itself.
"""

import os

from rota.node.processes import read

_DEFAULT_WEIGHT = {1: 1024, 2: 100}
_MAX_WEIGHT_FACTOR = 100  # Version 2 allows at most this many times the default weight.


class Cgroup:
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

    def child(self, name: str) -> "Cgroup":
        return Cgroup(self.version, f"{self.memory}/{name}", self.cpu and f"{self.cpu}/{name}")

    def create(self) -> None:
        for folder in self._folders:
            os.makedirs(folder, exist_ok=True)

    def join(self) -> None:
        """The caller must have one thread. Version 1 moves a thread much faster than a process."""
        self.create()
        for folder in self._folders:
            _write(f"{folder}/{'tasks' if self.version == 1 else 'cgroup.procs'}", 0)

    def limit_memory(self, limit: int | None) -> None:
        if limit is not None:  # Files that earlier tasks left in /dev/shm are still charged here.
            limit += _entry(f"{self.memory}/memory.stat", b"shmem")
        if self.version == 1:
            _write(f"{self.memory}/memory.limit_in_bytes", limit or -1)
        else:
            _write(f"{self.memory}/memory.max", limit or "max")

    def oom_kills(self) -> int:
        name = "memory.oom_control" if self.version == 1 else "memory.events"
        return _entry(f"{self.memory}/{name}", b"oom_kill")

    def set_weight(self, weight: float) -> None:
        """The greatest weight is 1, and every shepherd starts with that."""
        if self.cpu is not None:
            name = "cpu.shares" if self.version == 1 else "cpu.weight"
            value = round(weight * _MAX_WEIGHT_FACTOR * _DEFAULT_WEIGHT[self.version])
            _write(f"{self.cpu}/{name}", max(value, 2))

    def pids(self) -> list[int]:
        return [int(pid) for pid in read(f"{self.memory}/cgroup.procs").split()]

    def remove_empty(self, keep: set[str]) -> None:
        """Removes the groups below this one that are not named in `keep` and have no process."""
        for folder in self._folders:
            for name in set(os.listdir(folder) if os.path.isdir(folder) else ()) - keep:
                _remove(f"{folder}/{name}")

    def remove(self) -> None:
        self.remove_empty(set())
        for folder in self._folders:
            _remove(folder)


def create_host_group(name: str) -> Cgroup | None:
    """Creates a group for this host's shepherds, under our own limits on CPU and memory."""
    own = own_folders()
    candidates = [_v2_group(own[""], name)] if "" in own else []
    if "memory" in own:
        cpu = own.get("cpu", "")
        writable_cpu = cpu if os.access(cpu, os.W_OK) else None
        candidates.append(Cgroup(1, own["memory"], writable_cpu).child(name))

    for group in filter(None, candidates):
        try:
            group.create()
            if group.version == 2:
                controllers = "+memory +cpu" if group.cpu else "+memory"
                _write(f"{group.memory}/cgroup.subtree_control", controllers)
        except OSError:
            group.remove()
        else:
            return group
    return None


def _v2_group(own: str, name: str) -> Cgroup | None:
    """A group with processes in it cannot delegate controllers, so this is usually a sibling."""
    limits = ("memory.max", "memory.high", "memory.swap.max", "cpu.max", "cpuset.cpus", "io.max")
    is_limited = any(read(f"{own}/{limit}").split()[:1] not in ([], [b"max"]) for limit in limits)
    for parent in [own] if is_limited else [own, os.path.dirname(own)]:
        _enable_controllers(parent)
        enabled = read(f"{parent}/cgroup.subtree_control").split()
        if b"memory" in enabled and os.access(f"{parent}/cgroup.procs", os.W_OK):
            return Cgroup(2, parent, parent if b"cpu" in enabled else None).child(name)
    return None


def _enable_controllers(folder: str) -> None:
    """systemd delegates a group to a user with its controllers still switched off."""
    for controller in ("memory", "cpu"):
        try:
            if os.getuid() != 0 and os.stat(folder).st_uid == os.getuid():
                _write(f"{folder}/cgroup.subtree_control", f"+{controller}")
        except OSError:
            pass  # It has processes of its own, or was not given this controller.


def own_folders() -> dict[str, str]:
    """Returns this process's group for each version 1 controller. Version 2 has the key ""."""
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
                below_root = paths[controller][len(root) :].strip("/")
                folders[controller] = f"{mount}/{below_root}".rstrip("/")
    return folders


def has_cpu_group() -> bool:
    """Says whether a CPU controller groups this process, which takes it out of its autogroup."""
    own = own_folders()
    if "cpu" in own:
        return not os.path.exists(f"{own['cpu']}/release_agent")  # Only the root has that file.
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
    with open(os.open(path, os.O_WRONLY | os.O_TRUNC), "wb", buffering=0) as file:
        file.write(str(value).encode())


def _remove(folder: str) -> None:
    try:  # noqa: SIM105 (contextlib is slow to import)
        os.rmdir(folder)
    except OSError:
        pass  # It is in use, or gone, or one of the group's own files.
