"""Starts a program in a new session. Shepherds import this module, so it imports little."""

import errno
import os
import signal

_SIGNALS_TO_RESET = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


def spawn(
    path: bytes,
    command: list[bytes],
    environment: dict[bytes, bytes],
    copies: list[tuple[int, int]],
    closes: list[int],
    blocked: tuple[int, ...],
) -> int:
    """The child copies each pair's first descriptor onto its second, and then closes `closes`."""
    actions: list[tuple[int, ...]] = [(os.POSIX_SPAWN_DUP2, *pair) for pair in copies]
    actions += [(os.POSIX_SPAWN_CLOSE, each) for each in closes]
    try:
        return os.posix_spawn(
            path,
            command,
            environment,
            file_actions=actions,
            setsid=True,
            setsigdef=_SIGNALS_TO_RESET,
            setsigmask=blocked,
        )
    except NotImplementedError:
        pass  # A Python built for a glibc before 2.26, as conda's are, lacks `setsid` here.

    reader, writer = os.pipe()  # `writer` is numbered above every descriptor that is copied to.
    with open(reader, "rb", buffering=0) as errors:
        with open(writer, "wb", buffering=0):
            if (pid := os.fork()) == 0:
                try:
                    os.setsid()
                    for number in _SIGNALS_TO_RESET:
                        signal.signal(number, signal.SIG_DFL)
                    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
                    for source, target in copies:
                        os.dup2(source, target)
                    for descriptor in closes:
                        os.close(descriptor)
                    os.execve(path, command, environment)
                except BaseException as error:
                    os.write(writer, b"%d" % (getattr(error, "errno", None) or errno.EINVAL))
                finally:
                    os._exit(127)
        failure = errors.read(16)  # A successful exec closes the pipe without writing to it.
    if failure:
        os.waitpid(pid, 0)
        raise OSError(int(failure), os.strerror(int(failure)))
    return pid
