"""Reads processes and process trees straight from /proc, and sends signals to them safely.

Shepherds import this module, so it imports almost nothing itself.
"""

import os
import signal

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_EXITING, _FORKED_WITHOUT_EXEC = 0x4, 0x40
_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")

ProcessIdentity = tuple[int, int]  # a pid and its start time


class Process:
    """Parses /proc/PID/stat. A pid is reused, but a pid with its start time is unique."""

    __slots__ = ("_fields", "name", "parent", "pid", "started", "state")

    def __init__(self, pid: int, stat: bytes) -> None:
        name_end = stat.rindex(b")")  # The name may contain any character.
        self._fields = fields = stat[name_end + 2 :].split()
        self.pid = pid
        self.name = stat[stat.index(b"(") + 1 : name_end]
        self.state = fields[0]
        self.parent = int(fields[1])
        self.started = int(fields[19])  # in ticks since boot
        if self.state == b"Z" and self.thread_count > 1:
            self.state = b"S"  # Only its first thread has ended.

    @property
    def identity(self) -> ProcessIdentity:
        return self.pid, self.started

    @property
    def session(self) -> int:
        return int(self._fields[3])

    @property
    def has_terminal(self) -> bool:
        return self._fields[4] != b"0"

    @property
    def user_cpu(self) -> float:
        """Includes the children that the process has waited for, as `system_cpu` does."""
        return (int(self._fields[11]) + int(self._fields[13])) / TICKS_PER_SECOND

    @property
    def system_cpu(self) -> float:
        return (int(self._fields[12]) + int(self._fields[14])) / TICKS_PER_SECOND

    @property
    def nice(self) -> int:
        return int(self._fields[16])

    @property
    def thread_count(self) -> int:
        return int(self._fields[17])

    @property
    def vmem(self) -> int:
        return int(self._fields[20])

    @property
    def rss(self) -> int:
        return int(self._fields[21]) * _PAGE

    @property
    def activity(self) -> list[bytes]:
        """Returns the page faults, CPU time and size. If none changes, the process is idle."""
        return self._fields[7:15] + self._fields[20:22]

    @property
    def is_before_exec(self) -> bool:
        return bool(int(self._fields[6]) & _FORKED_WITHOUT_EXEC)

    @property
    def is_dying(self) -> bool:
        """Says whether it is exiting or has SIGKILL pending, even if it is stuck in the kernel."""
        is_killed = int(self._fields[28]) >> signal.SIGKILL - 1 & 1
        return bool(is_killed or int(self._fields[6]) & _EXITING)

    def is_foreground(self, leader: int) -> bool:
        """Says whether it is in its terminal's foreground group, or else in that of `leader`."""
        group = int(self._fields[2])
        return group == (int(self._fields[5]) if self.has_terminal else leader)

    def ignores(self, number: int) -> bool:
        return bool(int(self._fields[30]) >> number - 1 & 1)

    def catches(self, number: int) -> bool:
        return bool(int(self._fields[31]) >> number - 1 & 1)

    def expects(self, number: int) -> bool:
        """Says whether it has a handler for a signal, or blocks it in order to wait for it.

        Shells and the C library block every signal around a fork, so that does not count.
        """
        blocked = int(self._fields[29])
        blocks_all = blocked >> signal.SIGSEGV - 1 & 1
        return self.catches(number) or bool(blocked >> number - 1 & 1 and not blocks_all)

    @property
    def is_shell_with_exit_trap(self) -> bool:
        return self.name in (b"bash", b"sh") and self.catches(signal.SIGVTALRM)

    @property
    def catches_every_signal(self) -> bool:
        """Every program that is written in Go does, though it ignores most of them."""
        return self.catches(signal.SIGVTALRM) and self.catches(signal.SIGPWR)

    def is_still_there(self) -> bool:
        return find_again(self.identity) is not None

    def signal(self, number: int) -> None:
        """Signals this process, and never a later one that has reused its pid."""
        try:
            handle = os.open(f"/proc/{self.pid}", os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            return
        try:
            if self.is_still_there():
                self._send(handle, number)
        except (ProcessLookupError, PermissionError):
            pass  # It has ended, or it is setuid and we may not signal it.
        finally:
            os.close(handle)

    def _send(self, handle: int, number: int) -> None:
        try:
            signal.pidfd_send_signal(handle, number)
        except (AttributeError, OSError):
            # Kernels before 5.1, and some sandboxes and builds of Python, do not have that call.
            if self.is_still_there():
                os.kill(self.pid, number)


class ProcessTable:
    def __init__(self, table: list[Process]) -> None:
        self._children: dict[int, list[Process]] = {}
        for process in table:
            self._children.setdefault(process.parent, []).append(process)

    def take_descendants(self, root: int) -> list[Process]:
        """Returns parents before their children. Each process is returned only once."""
        tree = self._children.pop(root, [])
        for process in tree:
            tree.extend(self._children.pop(process.pid, ()))
        return tree


def read(path: str, *, is_short: bool = False) -> bytes:
    """Reads a /proc file, or returns b"" if its process has gone. A short one takes one call."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        content = os.read(descriptor, _PAGE)
        while not is_short and (more := os.read(descriptor, 65536)):
            content += more
        return content
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def boot_id() -> str:
    return read("/proc/sys/kernel/random/boot_id").decode().strip()


def find(pid: int) -> Process | None:
    stat = read(f"/proc/{pid}/stat", is_short=True)
    return Process(pid, stat) if stat else None


def find_again(identity: ProcessIdentity) -> Process | None:
    """Returns the process with this pid and start time, and never a later one with its pid."""
    process = find(identity[0])
    return process if process is not None and process.identity == identity else None


def all_processes() -> list[Process]:
    found = (find(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [process for process in found if process is not None]


def threads(pid: int) -> list[int]:
    return _numbers_in(f"/proc/{pid}/task")


def open_files(pid: int) -> list[str]:
    """Unlike psutil, this touches none of the files, whose file system may hang."""
    paths = []
    for descriptor in _numbers_in(f"/proc/{pid}/fd"):
        try:
            paths.append(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
        except OSError:
            continue  # It has just been closed.
    return paths


def _numbers_in(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def descendants(root: int) -> list[Process]:
    """Returns the descendants of a process, parents first, in time proportional to their number."""
    if not _LISTS_CHILDREN:
        return ProcessTable(all_processes()).take_descendants(root)
    tree, parents = [], [root]
    for parent in parents:
        for thread in threads(parent):
            for pid in map(int, read(f"/proc/{parent}/task/{thread}/children").split()):
                if (child := find(pid)) is not None and child.parent in (parent, root):
                    tree.append(child)
                    parents.append(pid)
    return tree


def ancestors(process: Process) -> list[int]:
    pids = []
    while (parent := find(process.parent)) is not None:
        pids.append(parent.pid)
        process = parent
    return pids


def number_after(content: bytes, key: bytes) -> int:
    """Returns the number that follows a key in the content of a /proc file, or else 0."""
    return int((content.partition(key)[2].split(None, 1) or [b"0"])[0])


def shares_memory(child: Process, parent: Process | None) -> bool:
    """Detects a child between vfork and exec, which uses its sleeping parent's address space."""
    if parent is None or not child.is_before_exec:
        return False
    is_same_size = (child.vmem, child.rss) == (parent.vmem, parent.rss)
    return is_same_size and (parent.state == b"D" or parent.thread_count > 1)


def die_with_parent() -> None:
    import ctypes

    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, int(signal.SIGKILL), 0, 0, 0)


def become_subreaper() -> None:
    """Makes this process the parent of any of its descendants that become orphans."""
    import ctypes

    set_child_subreaper = 36
    if ctypes.CDLL(None, use_errno=True).prctl(set_child_subreaper, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")
