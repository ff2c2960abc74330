"""Reads and writes the files of a control group (cgroup) of version 2 or 1.

Shepherds import this module, so it imports almost nothing itself.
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
    def folders(self) -> set[str]:
        return {self.memory, self.cpu or self.memory}

    def child(self, name: str) -> "Cgroup":
        return Cgroup(self.version, f"{self.memory}/{name}", self.cpu and f"{self.cpu}/{name}")

    def create(self) -> None:
        """Runtimes such as Java's read their own limits, so every user may look inside."""
        for folder in self.folders:
            os.makedirs(folder, exist_ok=True)
            os.chmod(folder, 0o755)

    def oom_kills(self) -> int:
        """Counts the processes that the kernel has killed at this group's own memory limit."""
        if self.version == 1:
            return entry(f"{self.memory}/memory.oom_control", b"oom_kill")
        events = f"{self.memory}/memory.events"
        return entry(events, b"oom") and entry(events, b"oom_kill")

    def set_weight(self, weight: float) -> None:
        """The greatest weight is 1."""
        if self.cpu is not None:
            name = "cpu.shares" if self.version == 1 else "cpu.weight"
            value = round(weight * _MAX_WEIGHT_FACTOR * _DEFAULT_WEIGHT[self.version])
            write(f"{self.cpu}/{name}", max(value, 2))

    def pids(self) -> set[int]:
        """Includes the groups that a task has made below its own, as container runtimes do."""
        lists = (read(f"{folder}/cgroup.procs") for folder, _, _ in os.walk(self.memory))
        return {int(pid) for pids in lists for pid in pids.split()}

    def kill(self) -> None:
        """Kills all its processes at once, where the kernel can (version 2, from Linux 5.14)."""
        try:  # noqa: SIM105 (contextlib is slow to import)
            write(f"{self.memory}/cgroup.kill", 1)
        except OSError:
            pass

    def remove_empty(self, keep: set[str]) -> None:
        """Removes the groups below this one that are not named in `keep` and have no process."""
        for folder in self.folders:
            for name in set(next(os.walk(folder), ("", [], []))[1]) - keep:
                _remove_tree(f"{folder}/{name}")

    def remove(self) -> None:
        for folder in self.folders:
            _remove_tree(folder)


def mounts() -> dict[str, tuple[str, str]]:
    """Returns the mount point and this process's folder for each version 1 controller.

    Version 2 has the key "".
    """
    paths = {}
    for line in os.fsdecode(read("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))

    found = {}
    for line in os.fsdecode(read("/proc/self/mountinfo")).splitlines():
        fields = line.split()
        root, mount, kind, options = fields[3], fields[4], fields[-3], fields[-1]
        for controller in {"cgroup2": [""], "cgroup": options.split(",")}.get(kind, ()):
            if controller in paths and f"{paths[controller]}/".startswith(root.rstrip("/") + "/"):
                below_root = paths[controller][len(root) :].strip("/")
                found[controller] = mount, f"{mount}/{below_root}".rstrip("/")
    return found


def own_folders() -> dict[str, str]:
    return {controller: own for controller, (_, own) in mounts().items()}


def has_cpu_group() -> bool:
    """Says whether a CPU controller groups this process, which takes it out of its autogroup."""
    own = own_folders()
    if "cpu" in own:
        return not os.path.exists(f"{own['cpu']}/release_agent")  # Only the root has that file.
    return any(os.path.exists(f"{folder}/cpu.weight") for folder in with_ancestors(own.get("", "")))


def memory_limits() -> list[int]:
    """Returns the limits of this process's version 2 group and of those above it."""
    folders = with_ancestors(own_folders().get("", ""))
    limits = (read(f"{folder}/memory.max").strip() for folder in folders)
    return [int(limit) for limit in limits if limit.isdigit()]


def with_ancestors(folder: str) -> list[str]:
    folders = []
    while os.path.exists(f"{folder}/cgroup.procs"):
        folders.append(folder)
        folder = os.path.dirname(folder)
    return folders


def parse_cpu_list(text: bytes) -> set[int]:
    """Parses the kernel's format for a set of cores, such as `0-3,8`."""
    ranges = (part.split(b"-") for part in text.strip().split(b",") if part)
    return {core for ends in ranges for core in range(int(ends[0]), int(ends[-1]) + 1)}


def entry(path: str, key: bytes) -> int:
    words = read(path).split()
    return int(words[words.index(key) + 1]) if key in words else 0


def write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(descriptor)


def _remove_tree(top: str) -> None:
    for folder, _, _ in os.walk(top, topdown=False):
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.rmdir(folder)
        except OSError:
            pass  # It is in use, or gone.
