"""Starts a command server in the background, unless the user already has as many as are allowed."""

import os
import sys
from _socket import AF_UNIX, socket

from rota.protocol.cluster_folder import ClusterFolder

# The server leaves the session itself, since `posix_spawn` cannot do that in conda's Python.
_MAIN = (
    "import os, sys; os.setsid(); sys.path[:] = sys.argv[2:]; "
    "import rota.command_server.server as s; s.main()"
)


def spawn_server(address: str, slots: int, inherited: list[int]) -> None:
    """A server holds one of its user's slots, by means of a socket that is bound and never used.

    Its listener is made here, so that the next command waits for it and does not start another.
    It gets none of the `inherited` descriptors, which may be locks or the ends of pipes.
    """
    for slot in range(slots):
        lock, listener = socket(AF_UNIX), socket(AF_UNIX)
        try:
            lock.bind(f"\0rota-commands.user-{os.getuid()}.{slot}")
            listener.bind(f"{address}.{slot}")
            listener.listen(0)
            return _spawn(lock, listener, inherited)
        except OSError:
            continue
        finally:
            lock.close()
            listener.close()
    return None


def _spawn(lock: socket, listener: socket, inherited: list[int]) -> None:
    flags = "-IS" if sys.flags.isolated and sys.flags.no_site else "-P"
    command = [sys.executable, flags, "-c", _MAIN, ClusterFolder.find().path, *sys.path]
    streams = [
        (os.POSIX_SPAWN_DUP2, lock.fileno(), 0),
        (os.POSIX_SPAWN_DUP2, listener.fileno(), 1),
        (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
        *((os.POSIX_SPAWN_CLOSE, each) for each in inherited),
    ]
    os.posix_spawn(sys.executable, command, os.environ, file_actions=streams)
