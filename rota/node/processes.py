"""What the kernel says of processes, read straight from /proc.

Shepherds import this module, so it imports next to nothing itself.
"""

import os
import signal

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Process:
    """One line of /proc/PID/stat. A pid and a start time together name a process for good."""

    __slots__ = ("parent", "pid", "session", "started", "state")

    def __init__(self, pid: int, stat: bytes) -> None:
        fields = stat[stat.rindex(b")") + 2 :].split()  # the name before it may hold anything
        self.pid = pid
        self.state = fields[0]
        self.parent = int(fields[1])
        self.session = int(fields[3])
        self.started = int(fields[19])  # in ticks since boot

    def signal(self, number: int) -> None:
        """Signal this very process, and not a later one that was given its pid."""
        try:
            handle = os.open(f"/proc/{self.pid}", os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            return
        try:
            now = find(self.pid)
            if now is not None and now.started == self.started:
                signal.pidfd_send_signal(handle, number)
        except (ProcessLookupError, PermissionError):
            pass  # it has ended, or it is setuid and out of our reach
        finally:
            os.close(handle)


def read(path: str) -> bytes:
    """A file of /proc, or nothing if its process has gone."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        content = b""
        while more := os.read(descriptor, 65536):
            content += more
        return content
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def boot_id() -> str:
    return read("/proc/sys/kernel/random/boot_id").decode().strip()


def find(pid: int) -> Process | None:
    stat = read(f"/proc/{pid}/stat")
    return Process(pid, stat) if stat else None


def everything() -> list[Process]:
    found = (find(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [process for process in found if process is not None]


def descendants(roots: list[int], table: list[Process]) -> list[Process]:
    """Parents come before their children."""
    children: dict[int, list[Process]] = {}
    for process in table:
        children.setdefault(process.parent, []).append(process)
    family = [child for root in roots for child in children.pop(root, ())]
    for process in family:
        family.extend(children.pop(process.pid, ()))
    return family


def become_subreaper() -> None:
    """From now on, orphans among this process's descendants become its children."""
    import ctypes

    set_child_subreaper = 36
    if ctypes.CDLL(None, use_errno=True).prctl(set_child_subreaper, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")
