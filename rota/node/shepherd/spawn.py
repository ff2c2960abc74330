"""Starting a program in a session of its own. Shepherds import this, so it imports little."""

from __future__ import annotations

import errno
import os
import signal

_IGNORED_BY_US = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


def spawn(
    path: bytes,
    command: list[bytes],
    environment: dict[bytes, bytes],
    copies: list[tuple[int, int]],
    closes: list[int],
    blocked: tuple[int, ...],
) -> int:
    """The child copies each pair's first descriptor onto its second, and then closes `closes`."""
    try:
        return os.posix_spawn(
            path,
            command,
            environment,
            file_actions=[
                *((os.POSIX_SPAWN_DUP2, *pair) for pair in copies),
                *((os.POSIX_SPAWN_CLOSE, each) for each in closes),
            ],
            setsid=True,
            setsigdef=_IGNORED_BY_US,
            setsigmask=blocked,
        )
    except NotImplementedError:
        pass  # a Python built for a glibc before 2.26, as conda's are, has no `setsid` here

    reader, writer = os.pipe()
    try:
        try:
            if (pid := os.fork()) == 0:
                _become(path, command, environment, copies, closes, blocked, writer)
        finally:
            os.close(writer)
        failure = os.read(reader, 16)  # a good exec closes the pipe with nothing in it
    finally:
        os.close(reader)
    if failure:
        os.waitpid(pid, 0)
        raise OSError(int(failure), os.strerror(int(failure)))
    return pid


def _become(
    path: bytes,
    command: list[bytes],
    environment: dict[bytes, bytes],
    copies: list[tuple[int, int]],
    closes: list[int],
    blocked: tuple[int, ...],
    report: int,
) -> None:
    """It never returns. As the second end of a pipe, `report` is above what is copied to."""
    try:
        os.setsid()
        for number in _IGNORED_BY_US:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        for ours, theirs in copies:
            os.dup2(ours, theirs)
        for descriptor in closes:
            os.close(descriptor)
        os.execve(path, command, environment)
    except BaseException as error:
        os.write(report, b"%d" % (getattr(error, "errno", None) or errno.EINVAL))
    finally:
        os._exit(127)
