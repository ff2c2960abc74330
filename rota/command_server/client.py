"""Hands a command to a command server, or else runs it here and starts a server for the next one.

Every command imports this module, so it uses only modules that are built into Python.

A server that is free listens on an abstract Unix socket, and sends `READY` to one client. That
client sends the request, and then one byte for each signal that it gets. The server answers with
the exit status. A command is never run a second time unless the server asks for that.
"""

import _signal  # type: ignore[import-not-found]
import marshal
import posix
import sys
from _socket import AF_UNIX, CMSG_SPACE, SCM_RIGHTS, SO_PASSCRED, SO_PEERCRED, SOL_SOCKET, socket

from rota.command_server.process_context import (
    CREDENTIALS_SIZE,
    context_of,
    has_context,
    is_own_user,
)

SERVERS_PER_USER = 8
DESCRIPTOR_LIMIT = 900  # A command's descriptors are numbered below this, and a server's above.
READY, EXITED, NEEDS_OWN_PROCESS = b"r", b"x", b"o"

_FORWARDED_SIGNALS = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP, _signal.SIGTSTP)
_READY_TIMEOUT = 2.0
# These decide which cluster is meant, or take effect when Python or the C library starts.
_FIXED_VARIABLES = (
    b"ROTA_HOME", b"ROTA_HOST", b"ROTA_SHARED_HOME", b"XDG_STATE_HOME", b"HOME", b"TZ", b"LANG",
    b"LC_", b"PYTHON", b"TMPDIR",
)  # fmt: skip
# A job leaves no process behind, and a preloaded library may change what any system call does.
_OWN_PROCESS_VARIABLES = (b"ROTA_JOB_ID", b"LD_PRELOAD", b"ROTA_NO_COMMAND_SERVER")


def run(module: str, *arguments: str) -> int:
    """Calls the module's `main` with the arguments. Returns its status, or exits with it."""
    try:
        descriptors, context = _open_descriptors(), context_of(posix.getpid())
    except OSError:
        return run_here(module, *arguments)
    if not _can_be_handed_over(descriptors):
        return run_here(module, *arguments)

    address = _address(context)
    for slot in range(SERVERS_PER_USER):
        if (connection := _connect(f"{address}.{slot}", context)) is not None:
            status = _run_in_server(connection, module, arguments, descriptors)
            if status is None:
                return run_here(module, *arguments)
            posix._exit(status)  # Nothing is buffered, and a normal exit takes a millisecond.

    status = run_here(module, *arguments)
    if status == 0:
        from rota.command_server.spawn import spawn_server

        spawn_server(address, SERVERS_PER_USER, descriptors[3:])
    return status


def run_here(module: str, *arguments: str) -> int:
    return int(__import__(module, fromlist=["main"]).main(*arguments))


def _can_be_handed_over(descriptors: list[int]) -> bool:
    """A server has no terminal of its own, and cannot set a variable that has no name."""
    return (
        descriptors[:3] == [0, 1, 2]
        and descriptors[-1] < DESCRIPTOR_LIMIT
        and not any(map(posix.environ.get, _OWN_PROCESS_VARIABLES))
        and b"" not in posix.environ
        and not any("/dev/tty" in word for word in sys.argv)
    )


def _open_descriptors() -> list[int]:
    """A command may name any of them, as in `qsub <(cat job.sh)`."""
    posix.close(for_listing := posix.open("/", posix.O_PATH))  # The listing gets the same number.
    return sorted(set(map(int, posix.listdir("/proc/self/fd"))) - {for_listing})


def _address(context: bytes) -> str:
    """Names the servers that can stand in for this process. A new installation has new names."""
    variables = sorted(it for it in posix.environ.items() if it[0].startswith(_FIXED_VARIABLES))
    installation = sys.executable, sys.path, sys.flags, posix.stat(__file__).st_mtime_ns
    number = int.from_bytes(context + ascii((variables, installation)).encode())
    return f"\0rota-commands.{number % (2**127 - 25):x}"  # `hashlib` is slow to import.


def _connect(address: str, context: bytes) -> socket | None:
    """The command that started a server made its listener, so only `READY` shows who serves it."""
    connection = socket(AF_UNIX)
    try:
        connection.settimeout(_READY_TIMEOUT)
        connection.setsockopt(SOL_SOCKET, SO_PASSCRED, 1)
        connection.connect(address)
        if is_own_user(connection.getsockopt(SOL_SOCKET, SO_PEERCRED, CREDENTIALS_SIZE)):
            message, ancillary, _, _ = connection.recvmsg(1, CMSG_SPACE(CREDENTIALS_SIZE))
            if message == READY and has_context(ancillary[0][2], context):
                connection.settimeout(None)
                return connection
    except OSError:
        pass
    connection.close()
    return None


def _run_in_server(
    connection: socket, module: str, arguments: tuple[str, ...], descriptors: list[int]
) -> int | None:
    """Returns None if the server has done nothing, and the command must run here."""
    signals: list[int] = []
    try:
        _send_request(connection, module, arguments, descriptors)
    except OSError:
        reply = NEEDS_OWN_PROCESS
    else:
        reply = _wait_for_reply(connection, signals)
    connection.close()

    if reply[:1] == EXITED:
        return reply[1]
    if signals:
        _signal.signal(signals[-1], _signal.SIG_DFL)
        _signal.raise_signal(signals[-1])
    if reply == NEEDS_OWN_PROCESS:
        return None
    print("rota: the command server was killed; the command may have taken effect", file=sys.stderr)
    return 1


def _send_request(
    connection: socket, module: str, arguments: tuple[str, ...], descriptors: list[int]
) -> None:
    posix.umask(umask := posix.umask(0))
    request = marshal.dumps((module, arguments, sys.argv, posix.environ, umask, descriptors))
    folder = posix.open(".", posix.O_PATH)
    try:
        passed = b"".join(each.to_bytes(4, sys.byteorder) for each in (folder, *descriptors))
        connection.sendmsg([len(request).to_bytes(4)], [(SOL_SOCKET, SCM_RIGHTS, passed)])
        connection.sendall(request)
    finally:
        posix.close(folder)


def _wait_for_reply(connection: socket, signals: list[int]) -> bytes:
    """Meanwhile, forwards this process's signals to the server, and adds them to `signals`."""

    def send(number: int) -> None:
        try:  # noqa: SIM105  (`contextlib` is slow to import)
            connection.send(bytes([number]))
        except OSError:
            pass  # The server has replied, or has ended.

    def forward(number: int, _: object) -> None:
        send(number)
        if number != _signal.SIGTSTP:
            signals.append(number)
            return
        _signal.signal(number, _signal.SIG_DFL)
        _signal.raise_signal(number)  # This returns when the shell lets the command continue.
        _signal.signal(number, forward)
        send(_signal.SIGCONT)

    handlers = {number: _signal.getsignal(number) for number in _FORWARDED_SIGNALS}
    for number, handler in handlers.items():
        if handler != _signal.SIG_IGN:
            _signal.signal(number, forward)
    try:
        return connection.recv(2)
    except OSError:
        return b""
    finally:
        for number, handler in handlers.items():
            _signal.signal(number, handler)
