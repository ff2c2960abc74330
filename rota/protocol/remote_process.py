"""Controls a job's process on another host, and relays its streams, through a gateway channel.

Every call can be repeated, so nothing is lost or doubled when a gateway restarts.
"""

import json
import os
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rota.model.errors import RotaError, Unreachable
from rota.protocol import framing
from rota.protocol.connection import GatewayClient

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_HEARTBEAT = 5.0
_LAST_CALL_TIMEOUT = 5.0


class ProcessGone(RotaError):
    """The process does not answer, and there is no reason to wait for it any longer."""


def pack(message: dict[str, Any], data: bytes = b"") -> bytes:
    return framing.frame(framing.encode(message), data)


def unpack(payload: bytes) -> tuple[dict[str, Any], bytes]:
    start = framing.HEADER.size
    end = start + framing.HEADER.unpack_from(payload)[0]
    return json.loads(payload[start:end]), payload[end:]


class RemoteProcess:
    def __init__(
        self, gateway: GatewayClient, host: str, channel: str, may_answer: Callable[[], bool]
    ) -> None:
        """A call that nobody answers is retried for as long as `may_answer` returns True."""
        self._gateway, self._may_answer = gateway, may_answer
        self._request = {"op": "call", "host": host, "channel": channel}
        self._id = os.urandom(8).hex()
        self._has_ended = threading.Event()

    def call(self, op: str, data: bytes = b"", **fields: object) -> tuple[dict[str, Any], bytes]:
        payload, pause = pack({"op": op, "id": self._id, **fields}, data), _FIRST_PAUSE
        while True:
            try:
                return unpack(self._gateway.exchange(self._request, payload)[1])
            except (framing.NoListener, Unreachable) as error:
                if self._has_ended.is_set() or not self._may_answer():
                    raise ProcessGone(str(error)) from None
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def call_in_background(self, op: str, **fields: Any) -> None:
        """Makes a call without waiting for the answer, as a signal handler must."""
        _in_background(lambda: self.call(op, **fields))

    def relay_streams(self, stdin: int | None, outputs: tuple[int, int] = (1, 2)) -> int:
        """Relays input and output until the process ends. Returns its status, or minus a signal."""
        _in_background(lambda: self._pass_input(stdin))
        _in_background(self._send_heartbeats)
        try:
            status = self._pass_output(outputs)
        finally:
            self._has_ended.set()
        _in_background(lambda: self.call("done")).join(_LAST_CALL_TIMEOUT)
        return status

    def _pass_output(self, outputs: tuple[int, int]) -> int:
        position = 0
        while True:
            answer, data = self.call("read", position=position)
            rest = memoryview(data)
            for stream, size in answer["chunks"]:
                write_all(outputs[stream - 1], rest[:size])
                rest, position = rest[size:], position + 1
            if answer["status"] is not None:
                return int(answer["status"])

    def _pass_input(self, stdin: int | None) -> None:
        offset = 0
        with suppress(OSError):
            while stdin is not None and not self._has_ended.is_set():
                is_readable = select.select([stdin], [], [], _LONGEST_PAUSE)[0]
                if is_readable and not self._has_ended.is_set():
                    if not (data := os.read(stdin, 1 << 18)):
                        break
                    self.call("write", data, offset=offset)
                    offset += len(data)
        if not self._has_ended.is_set():
            self.call("write", offset=offset)

    def _send_heartbeats(self) -> None:
        """Shows that this end is alive even when it makes no reads because its output blocks."""
        while not self._has_ended.wait(_HEARTBEAT):
            self.call("beat")


def write_all(descriptor: int, data: memoryview) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # mpirun makes the streams that it shares non-blocking
            select.select([], [descriptor], [])


def _in_background(work: Callable[[], object]) -> threading.Thread:
    def guarded() -> None:
        with suppress(RotaError):  # The thread that reads the output gets the same error.
            work()

    thread = threading.Thread(target=guarded, daemon=True)
    thread.start()
    return thread
