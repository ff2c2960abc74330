"""Disks that fill up or fail, and stores of each format."""

import os
import resource
import sqlite3
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

FORMATS = sorted(
    (Path(__file__).parents[1] / "store" / "formats").glob("*.sql"), key=lambda path: int(path.stem)
)


def stored(folder, dump=None):
    """Put a stored fixture there, by default that of the present format."""
    Path(folder).mkdir(0o700, parents=True, exist_ok=True)
    path = Path(folder, "rota.db")
    with closing(sqlite3.connect(path)) as database:
        database.executescript((dump or FORMATS[-1]).read_text())
        database.execute("PRAGMA journal_mode = WAL")
    return path


class SmallDisk:
    def __init__(self, path):
        self.path = path

    def fill(self):
        with suppress(OSError), open(self.path / "filler", "ab", buffering=0) as file:
            while True:
                file.write(bytes(1 << 16))

    def free(self):
        (self.path / "filler").unlink(missing_ok=True)


@contextmanager
def small_disk(path, size):
    path.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "none", path]
    if os.getuid() or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("needs to mount a tmpfs")
    try:
        yield SmallDisk(path)
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


@contextmanager
def failing_writes(pid=0, beyond=0):
    """The kernel refuses a process's every write to a file beyond that size, as for a quota."""
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (beyond, before[1]))
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
