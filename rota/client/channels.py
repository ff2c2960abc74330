"""Listens on a channel of the gateway, on which this client's jobs call it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from io import BytesIO
from queue import SimpleQueue

from rota.model.errors import RotaError
from rota.protocol.connection import Connection, GatewayClient
from rota.protocol.framing import NoListener

Answer = Callable[[bytes], None]  # If an answer is lost, the job calls again.

_PAUSE = 0.1
_ANSWER_BYTES = 16 << 20  # A request takes no further answer once it is this large.


def listen(gateway: GatewayClient, name: str) -> "SocketListener | PollingListener":
    return PollingListener(gateway, name) if gateway.is_remote else SocketListener(gateway, name)


class SocketListener:
    def __init__(self, gateway: GatewayClient, name: str) -> None:
        self._gateway, self._name = gateway, name
        self._sending = threading.Lock()
        self._is_closed = False
        self.host = self._open()

    def calls(self) -> Iterator[tuple[bytes, Answer]]:
        """Yields each call until `close`, and opens the channel again after a restart."""
        while not self._is_closed:
            connection = self._connection
            try:
                message, payload = connection.receive()
            except OSError:
                time.sleep(_PAUSE)
                with suppress(OSError, RotaError):
                    if not self._is_closed:
                        self._open()
                continue
            yield payload, partial(self._answer, connection, message["call"])

    def close(self) -> None:
        self._is_closed = True
        with suppress(OSError):
            self._connection.interrupt()

    def _open(self) -> str:
        connection = Connection(self._gateway.home)
        host: str = connection.request({"op": "listen", "channel": self._name})[0]
        self._connection = connection
        return host

    def _answer(self, connection: Connection, call: str, payload: bytes) -> None:
        with self._sending, suppress(OSError):
            connection.send({"call": call}, payload)


class PollingListener:
    """Over HTTP, one thread polls for the calls, and another sends the answers."""

    def __init__(self, gateway: GatewayClient, name: str) -> None:
        self._gateway, self._name = gateway, name
        self._answers: SimpleQueue[tuple[str, bytes] | None] = SimpleQueue()
        self._is_closed = False
        self.host: str = gateway.query("listen", channel=name)
        threading.Thread(target=self._send_answers, name="rota answers", daemon=True).start()

    def calls(self) -> Iterator[tuple[bytes, Answer]]:
        """Yields each call until `close`, and opens the channel again after a restart."""
        sizes: dict[str, int] = {}
        while not self._is_closed:
            try:
                request = {"op": "next_calls", "channel": self._name, "received": list(sizes)}
                sizes, content = self._gateway.exchange(request)
            except RotaError as error:
                time.sleep(_PAUSE if isinstance(error, NoListener) else 10 * _PAUSE)
                with suppress(RotaError):
                    self._gateway.query("listen", channel=self._name)
                continue
            payloads = BytesIO(content)
            for call, size in sizes.items():
                yield payloads.read(size), partial(self._answer, call)

    def close(self) -> None:
        self._is_closed = True
        self._answers.put(None)

    def _answer(self, call: str, payload: bytes) -> None:
        self._answers.put((call, payload))

    def _send_answers(self) -> None:
        ready: dict[str, bytes] = {}
        while (answer := self._answers.get()) is not None:
            ready[answer[0]] = answer[1]
            if self._answers.empty() or sum(map(len, ready.values())) >= _ANSWER_BYTES:
                sizes = {call: len(payload) for call, payload in ready.items()}
                request = {"op": "answer_calls", "channel": self._name, "sizes": sizes}
                with suppress(RotaError):
                    self._gateway.exchange(request, b"".join(ready.values()))
                ready = {}
