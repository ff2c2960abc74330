"""Serves a process's streams to another host, through the calls of `remote_process`."""

import fcntl
import os
import select
import struct
import termios
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from rota.model.errors import RotaError
from rota.node.kinds.command_process import Command
from rota.protocol import remote_process
from rota.protocol.cluster_folder import ClusterFolder
from rota.protocol.connection import Connection

Answer = tuple[dict[str, Any], bytes]

_MOST_UNREAD = 1 << 20
_LONGEST_POLL = 5.0
_PAUSE = 0.1


class Streams:
    """Output is kept until a later `read` shows that it arrived, so any call may be repeated."""

    def __init__(self, command: Command, size: tuple[int, int] | None = None) -> None:
        """Gives the command a terminal of this size, or pipes if there is no size."""
        self._is_terminal = size is not None
        if size is None:
            (stdin, self._input), (out, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
            command.streams, self._outputs = (stdin, stdout, stderr), {out: 1, errors: 2}
            command.before_exec.append(lambda: os.setpgid(0, 0))
        else:
            self._input, slave = os.openpty()
            self._resize(size)
            command.streams, self._outputs = (slave, slave, slave), {self._input: 1}
            command.before_exec += [os.setsid, lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)]
        self._child_ends = set(command.streams)
        self._pid = 0
        self._changed, self._writing = threading.Condition(), threading.Lock()
        self._chunks: deque[tuple[int, bytes]] = deque()
        self._first = self._unread = self._written = 0
        self._status: int | None = None
        self._is_discarding = False
        self._is_input_open, self._is_draining, self._is_mid_line = True, False, False
        self._collector = threading.Thread(target=self._collect_output, daemon=True)
        self.is_delivered = threading.Event()

    def start(self, pid: int) -> None:
        self._pid = pid
        self._collector.start()

    def close_child_ends(self) -> None:
        while self._child_ends:
            os.close(self._child_ends.pop())

    def close(self) -> None:
        """Cleans up after a process that could not be started."""
        for descriptor in {self._input, *self._outputs}:
            os.close(descriptor)

    def finish(self, status: int, *, wait_for_output: bool = False) -> None:
        """With `wait_for_output`, waits for any leftover processes that still hold the streams."""
        self._is_draining = not wait_for_output
        self._collector.join()
        with self._changed:
            self._status = status
            self._changed.notify_all()

    def discard_output(self) -> None:
        """Lets the process write on, although nobody will read its output."""
        with self._changed:
            self._is_discarding = True
            self._changed.notify_all()

    def signal(self, number: int) -> None:
        with suppress(OSError):
            if self._status is None:
                os.killpg(self._pid, number)

    def answer(self, call: dict[str, Any], data: bytes) -> Answer:
        match call["op"]:
            case "read":
                return self._read(call["position"])
            case "write":
                self._write(call["offset"], data)
            case "signal":
                self.signal(call["number"])
            case "resize" if self._is_terminal:
                self._resize(call["size"])
            case "done":
                self.is_delivered.set()
                self._write(self._written, b"")
        return {}, b""

    def _collect_output(self) -> None:
        poll, left = select.poll(), set(self._outputs)
        for descriptor in left:
            poll.register(descriptor, select.POLLIN)
        after_end = 0
        while left and after_end < _MOST_UNREAD:
            is_draining = self._is_draining
            if not (ready := poll.poll(1000 * _PAUSE)) and is_draining:
                return
            for descriptor, _ in ready:
                if data := _read_some(descriptor):
                    self._buffer(self._outputs[descriptor], data)
                    after_end += len(data) if is_draining else 0
                else:
                    poll.unregister(descriptor)
                    left.remove(descriptor)
                    if not self._is_terminal:
                        os.close(descriptor)

    def _buffer(self, stream: int, data: bytes) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._unread < _MOST_UNREAD or self._is_discarding)
            if self._is_discarding:
                return
            self._chunks.append((stream, data))
            self._unread += len(data)
            self._changed.notify_all()

    def _read(self, position: int) -> Answer:
        with self._changed:
            while self._first < position:
                self._unread -= len(self._chunks.popleft()[1])
                self._first += 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._chunks or self._status is not None, _LONGEST_POLL)
            sizes = [(stream, len(data)) for stream, data in self._chunks]
            return {"chunks": sizes, "status": self._status}, b"".join(d for _, d in self._chunks)

    def _write(self, offset: int, data: bytes) -> None:
        """Writes to the process's input. Empty data ends the input."""
        with self._writing, suppress(OSError):  # The process may have closed its input.
            if offset != self._written or not self._is_input_open:
                return
            self._written += len(data)
            if not data and not self._is_terminal:
                self._is_input_open = False
                os.close(self._input)
                return
            if not data:  # In the middle of a line, the first Ctrl-D only ends that line.
                data = b"\x04\x04" if self._is_mid_line else b"\x04"
            self._is_mid_line = not data.endswith((b"\n", b"\r"))
            while data:
                data = data[os.write(self._input, data) :]

    def _resize(self, size: tuple[int, int]) -> None:
        fcntl.ioctl(self._input, termios.TIOCSWINSZ, struct.pack("HHHH", *size, 0, 0))


def _read_some(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 65536)
    except OSError:  # This is how a terminal reports that its other side has closed.
        return b""


class ChannelServer:
    """Answers the calls on one channel of this host's gateway, each in its own thread."""

    def __init__(self, channel: str, answer: Callable[[dict[str, Any], bytes], Answer]) -> None:
        self._channel, self._answer = channel, answer
        self._sending = threading.Lock()
        self.is_listening = False
        self.calls = 0

    def serve(self) -> None:
        home = ClusterFolder.find()
        while True:
            with suppress(OSError, RotaError), closing(Connection(home)) as connection:
                connection.request({"op": "listen", "channel": self._channel})
                self.is_listening = True
                while True:
                    message, payload = connection.receive()
                    self.calls += 1
                    call = connection, message["call"], payload
                    threading.Thread(target=self._answer_call, args=call, daemon=True).start()
            self.is_listening = False
            time.sleep(_PAUSE)

    def _answer_call(self, connection: Connection, number: str, payload: bytes) -> None:
        reply = remote_process.pack(*self._answer(*remote_process.unpack(payload)))
        with self._sending, suppress(OSError):
            connection.send({"call": number}, reply)
