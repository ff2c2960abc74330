"""Runs one command after another, each as if it were in the process that sent it.

The server ends when its cluster stops, or when no command has come for a while. It does not listen
while it runs a command, so that other commands go to another server and never wait.
"""

import marshal
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from fcntl import F_DUPFD_CLOEXEC, F_SETFL, F_SETOWN, fcntl
from importlib import import_module
from io import TextIOWrapper
from typing import TextIO

from rota.command_server import own_process
from rota.command_server.client import DESCRIPTOR_LIMIT, EXITED, NEEDS_OWN_PROCESS, READY
from rota.command_server.process_context import CREDENTIALS_SIZE, context_of, has_context
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.connection import Connection

_IDLE_SECONDS = 600.0
_REQUEST_TIMEOUT = 10.0
_CHECK_CODE_EVERY = 1.0
_FLUSH_FAILED = 120  # Python exits with this status if it cannot write its last output.
_MOST_CPU_SECONDS = 20.0  # Login nodes often limit the CPU time of a process.


def main() -> None:
    """Standard input is the lock of the server's slot, and standard output is its listener."""
    _copy_out_of_the_way(0)
    listener = socket.socket(fileno=os.dup(1))
    address, context = listener.getsockname(), context_of(os.getpid())
    own_process.is_server = True
    started_at = checked_at = time.time()
    _release_streams_and_folder()
    with closing(Connection(ClusterFolder(sys.argv[1]))) as connection:
        gateway = _copy_out_of_the_way(connection.fileno())

    while _wait_for_client(listener.fileno(), gateway):
        if abs(time.time() - checked_at) > _CHECK_CODE_EVERY:
            if _has_code_changed(started_at):
                return
            checked_at = time.time()
        with _accept(listener) as client:
            peer = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS_SIZE)
            if not has_context(peer, context):
                continue
            listener.close()
            reply = _serve(client)
            is_last = time.process_time() > _MOST_CPU_SECONDS
            if not is_last:  # It listens before it replies, for the client's next command.
                listener = socket.create_server(address, family=socket.AF_UNIX, backlog=0)
            with suppress(OSError):
                client.sendall(reply)
        if is_last:
            return


def _wait_for_client(listener: int, gateway: int) -> bool:
    """Waits for one. The gateway sends nothing, so its socket is readable only once it closes."""
    readable, _, _ = select.select([gateway, listener], [], [], _IDLE_SECONDS)
    return readable == [listener]


def _has_code_changed(since: float) -> bool:
    """Raises OSError if a file of rota has been removed, which ends the server too."""
    modules = [module for name, module in sys.modules.items() if name.startswith("rota.")]
    return any(os.stat(each.__file__).st_ctime > since for each in modules if each.__file__)


def _copy_out_of_the_way(descriptor: int) -> int:
    """Returns a copy whose number no command uses."""
    return fcntl(descriptor, F_DUPFD_CLOEXEC, DESCRIPTOR_LIMIT)


def _accept(listener: socket.socket) -> socket.socket:
    with listener.accept()[0] as client:
        return socket.socket(fileno=_copy_out_of_the_way(client.fileno()))


def _serve(client: socket.socket) -> bytes:
    """Runs the client's command, and returns the reply."""
    try:
        client.settimeout(_REQUEST_TIMEOUT)
        client.sendall(READY)
        size, received, _, _ = socket.recv_fds(client, 4, DESCRIPTOR_LIMIT + 1)
        client.settimeout(None)
        request = client.recv(int.from_bytes(size), socket.MSG_WAITALL)
        module, arguments, sys.argv, environment, umask, numbers = marshal.loads(request)
        os.fchdir(received[0])
        _renumber(received, numbers)
    except (OSError, EOFError):
        with suppress(OSError):
            client.sendall(NEEDS_OWN_PROCESS)
        sys.exit()

    _replace_environment(environment)
    os.umask(umask)
    try:
        with _receiving_signals(client), _using_new_streams():
            status = _run(module, arguments)
        return EXITED + bytes([status & 0xFF])
    except OSError:
        return EXITED + bytes([_FLUSH_FAILED])
    except own_process.NeedsOwnProcess:
        return NEEDS_OWN_PROCESS
    finally:
        for number in numbers[3:]:
            os.close(number)
        _release_streams_and_folder()


def _renumber(received: list[int], numbers: list[int]) -> None:
    """Gives the client's descriptors the numbers that they have there. The first is its folder."""
    copies = list(map(_copy_out_of_the_way, received[1:]))
    for descriptor in received:
        os.close(descriptor)
    for copy, number in zip(copies, numbers, strict=True):
        os.dup2(copy, number)
        os.close(copy)


def _run(module: str, arguments: tuple[str, ...]) -> int:
    """Returns the status with which Python would have exited."""
    try:
        return int(import_module(module).main(*arguments))
    except SystemExit as exit:
        if isinstance(exit.code, int | None):
            return exit.code or 0
        print(exit.code, file=sys.stderr)
    except Exception:
        traceback.print_exc()
    return 1


def _replace_environment(environment: dict[bytes, bytes]) -> None:
    current = dict(os.environb)
    for name in current.keys() - environment.keys():
        del os.environb[name]
    for name, value in environment.items() - current.items():
        os.environb[name] = value


@contextmanager
def _using_new_streams() -> Iterator[None]:
    originals = sys.stdin, sys.stdout, sys.stderr
    try:
        with ExitStack() as streams:
            opened = (streams.enter_context(_reopened(each)) for each in originals)
            sys.stdin, sys.stdout, sys.stderr = opened
            yield
    finally:
        sys.stdin, sys.stdout, sys.stderr = originals


def _reopened(stream: TextIO) -> TextIOWrapper:
    """Returns a stream like those that Python makes at its start, with nothing in its buffer."""
    assert isinstance(stream, TextIOWrapper)
    number = stream.fileno()
    is_unbuffered = number > 0 and stream.write_through
    return TextIOWrapper(
        open(number, "wb" if number else "rb", 0 if is_unbuffered else -1, closefd=False),
        stream.encoding,
        stream.errors,
        newline="\n",
        line_buffering=number == 2 or os.isatty(number),
        write_through=is_unbuffered,
    )


def _release_streams_and_folder() -> None:
    """Otherwise a pipe's reader would never see its end, and a disk could not be unmounted."""
    null = os.open(os.devnull, os.O_RDWR)
    for number in range(3):
        os.dup2(null, number)
    os.close(null)
    os.chdir("/")


@contextmanager
def _receiving_signals(client: socket.socket) -> Iterator[None]:
    """Raises the signals that the client forwards. If the client is killed, so is the server."""

    def receive(*_: object) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
        try:
            while (number := _next_signal(client)) is not None:
                signal.raise_signal(number)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGIO])

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGIO, receive)
    fcntl(client, F_SETOWN, os.getpid())
    fcntl(client, F_SETFL, os.O_ASYNC)
    try:
        receive()
        yield
    finally:
        signal.signal(signal.SIGIO, signal.SIG_IGN)


def _next_signal(client: socket.socket) -> int | None:
    """While the client is stopped, this waits, so that the command is stopped too."""
    try:
        message = client.recv(1, socket.MSG_DONTWAIT)
    except BlockingIOError:
        return None
    while message == bytes([signal.SIGTSTP]):
        message = client.recv(1)
    return message[0] if message else signal.SIGKILL
