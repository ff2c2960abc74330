"""What the kernel says of processes, read straight from /proc.

Shepherds import this module, so it imports next to nothing itself.
"""

import os
import signal

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_EXITING, _FORKED_WITHOUT_EXEC = 0x4, 0x40
_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")

ProcessIdentity = tuple[int, int]  # a pid and its start time


class Process:
    """One line of /proc/PID/stat. A pid and a start time together name a process for good."""

    __slots__ = ("_fields", "name", "parent", "pid", "started", "state")

    def __init__(self, pid: int, stat: bytes) -> None:
        name_end = stat.rindex(b")")  # the name may hold anything
        self._fields = fields = stat[name_end + 2 :].split()
        self.pid = pid
        self.name = stat[stat.index(b"(") + 1 : name_end]
        self.state = fields[0]
        self.parent = int(fields[1])
        self.started = int(fields[19])  # in ticks since boot
        if self.state == b"Z" and self.thread_count > 1:
            self.state = b"S"  # only its first thread has ended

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
        """Like `system_cpu`, with that of the children that it has waited for."""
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
        """Faults, CPU time and size. While these stand still, so does the process."""
        return self._fields[7:15] + self._fields[20:22]

    @property
    def is_fresh_fork(self) -> bool:
        return bool(int(self._fields[6]) & _FORKED_WITHOUT_EXEC)

    @property
    def is_doomed(self) -> bool:
        """Whether it will never run its own code again, however long the kernel holds it."""
        is_killed = int(self._fields[28]) >> signal.SIGKILL - 1 & 1
        return bool(is_killed or int(self._fields[6]) & _EXITING)

    def is_foreground(self, leader: int) -> bool:
        """In its terminal's foreground group; with no terminal, in the group of `leader`."""
        group = int(self._fields[2])
        return group == (int(self._fields[5]) if self.has_terminal else leader)

    def ignores(self, number: int) -> bool:
        return bool(int(self._fields[30]) >> number - 1 & 1)

    def catches(self, number: int) -> bool:
        return bool(int(self._fields[31]) >> number - 1 & 1)

    def expects(self, number: int) -> bool:
        """Whether it has a handler for a signal, or blocks it in order to wait for it.

        Shells and the C library block every signal round a fork, which says nothing.
        """
        blocked = int(self._fields[29])
        blocks_all = blocked >> signal.SIGSEGV - 1 & 1
        return self.catches(number) or bool(blocked >> number - 1 & 1 and not blocks_all)

    @property
    def is_shell_with_exit_trap(self) -> bool:
        return self.name in (b"bash", b"sh") and self.catches(signal.SIGVTALRM)

    def is_still_there(self) -> bool:
        return find_again(self.identity) is not None

    def signal(self, number: int) -> None:
        """Signal this very process, and not a later one that was given its pid."""
        try:
            handle = os.open(f"/proc/{self.pid}", os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            return
        try:
            if self.is_still_there():
                self._send(handle, number)
        except (ProcessLookupError, PermissionError):
            pass  # it has ended, or it is setuid and out of our reach
        finally:
            os.close(handle)

    def _send(self, handle: int, number: int) -> None:
        try:
            signal.pidfd_send_signal(handle, number)
        except (AttributeError, OSError):
            # Kernels before 5.1, and some sandboxes and builds of Python, do not have that call.
            if self.is_still_there():
                os.kill(self.pid, number)


class Tree:
    def __init__(self, table: list[Process]) -> None:
        self._children: dict[int, list[Process]] = {}
        for process in table:
            self._children.setdefault(process.parent, []).append(process)

    def below(self, root: int) -> list[Process]:
        """Parents come before their children. Each process is given out only once."""
        family = self._children.pop(root, [])
        for process in family:
            family.extend(self._children.pop(process.pid, ()))
        return family


def read(path: str, *, is_short: bool = False) -> bytes:
    """A file of /proc, or nothing if its process has gone. A short one takes only one call."""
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
    """The process with this pid and start time, and never a later one with the same pid."""
    process = find(identity[0])
    return process if process is not None and process.identity == identity else None


def everything() -> list[Process]:
    found = (find(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [process for process in found if process is not None]


def threads(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def family_of(root: int) -> list[Process]:
    """The descendants of a process, parents first, at a cost that follows their number."""
    if not _LISTS_CHILDREN:
        return Tree(everything()).below(root)
    family, parents = [], [root]
    for parent in parents:
        for thread in threads(parent):
            for pid in map(int, read(f"/proc/{parent}/task/{thread}/children").split()):
                if (child := find(pid)) is not None and child.parent in (parent, root):
                    family.append(child)
                    parents.append(pid)
    return family


def ancestors(process: Process) -> list[int]:
    pids = []
    while (parent := find(process.parent)) is not None:
        pids.append(parent.pid)
        process = parent
    return pids


def _status_field(pid: int, name: bytes) -> int | None:
    words = read(f"/proc/{pid}/status").partition(b"\n%s:" % name)[2].split(None, 1)
    return int(words[0]) if words else None


def owner(pid: int) -> int | None:
    return _status_field(pid, b"Uid")


def is_process(pid: int) -> bool:
    """/proc answers for the id of any thread too."""
    return _status_field(pid, b"Tgid") == pid


def shares_memory(child: Process, parent: Process | None) -> bool:
    """Between vfork and exec a child has its parent's very address space, and the parent sleeps."""
    if (
        parent is None
        or not child.is_fresh_fork
        or (child.vmem, child.rss) != (parent.vmem, parent.rss)
    ):
        return False
    return parent.state == b"D" or parent.thread_count > 1


def become_subreaper() -> None:
    """From now on, orphans among this process's descendants become its children."""
    import ctypes

    set_child_subreaper = 36
    if ctypes.CDLL(None, use_errno=True).prctl(set_child_subreaper, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")
