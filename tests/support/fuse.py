"""A real file system that hangs. Mounting takes root, or the test is skipped."""

import ctypes
import errno
import os
import struct
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

_DETACH = 2
LOOKUP, GETATTR, OPEN, READ, WRITE, FLUSH, INIT = 1, 3, 14, 15, 16, 25, 26
_UNANSWERED = (2, 36, 42)  # forgets and interrupts


@contextmanager
def _mounted(folder, options):
    libc = ctypes.CDLL(None, use_errno=True)
    folder.mkdir()
    if libc.mount(b"test", bytes(folder), b"fuse", 0, options.encode()):
        pytest.skip(f"cannot mount FUSE here: {os.strerror(ctypes.get_errno())}")
    try:
        yield
    finally:
        libc.umount2(bytes(folder), _DETACH)


@contextmanager
def hanging_disk(folder, at):
    """Every name on it is a file. It takes one kind of request and never answers it.

    The kernel lets go of a process that waits for such an answer only when the server has gone.
    """
    try:
        device = os.open("/dev/fuse", os.O_RDWR)
    except OSError as error:
        pytest.skip(f"no FUSE here: {error.strerror}")
    owner = f"user_id={os.getuid()},group_id={os.getgid()}"
    with open(device), _mounted(folder, f"fd={device},rootmode=40000,{owner}"):
        hung = folder.with_name(f"{folder.name}.hung")
        command = [sys.executable, "-P", __file__, str(device), str(at), hung]
        with subprocess.Popen(command, pass_fds=[device]) as server:
            try:
                yield hung  # which appears with the first request that hangs
            finally:
                server.kill()


def _serve(device, hang_at, hung):
    while True:
        _, operation, number, node = struct.unpack_from("IIQQ", os.read(device, 1 << 20))
        if operation == hang_at:
            hung.touch()
        elif operation not in _UNANSWERED:
            body = _answer(operation, node)
            error, body = (-errno.ENOSYS, b"") if body is None else (0, body)
            os.write(device, struct.pack("IiQ", 16 + len(body), error, number) + body)


def _answer(operation, node):
    def attributes(node):
        mode = 0o40755 if node == 1 else 0o100755
        return struct.pack("6Q10I", node, 4096, 8, 0, 0, 0, 0, 0, 0, mode, 1, 0, 0, 0, 4096, 0)

    return {
        INIT: struct.pack("4I2HI", 7, 22, 0, 0, 16, 12, 4096),
        LOOKUP: struct.pack("4Q2I", 2, 0, 0, 0, 0, 0) + attributes(2),
        GETATTR: bytes(16) + attributes(node),
        OPEN: bytes(16),
        FLUSH: b"",
    }.get(operation)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
