"""An interactive task, whose streams lead to the command that submitted it."""

import signal
import threading
import time

from rota.model.jobs import kinds
from rota.node.kinds.base import Brief, Command, Kind, Verdict
from rota.node.kinds.command_process import Running
from rota.node.kinds.remote_streams import Server, Streams

# Counted, and not timed, so that a suspension is not taken for the client's silence.
MOST_SILENT_SECONDS = 30


class Terminal(Kind):
    def __init__(self, brief: Brief, terms: kinds.Terminal) -> None:
        super().__init__(brief)
        self._terms = terms
        self._is_over = threading.Event()
        self._streams: Streams
        self._is_ending: threading.Event

    def prepare(self, command: Command) -> None:
        self._streams = Streams(command, self._terms.size)

    def started(self, running: Running) -> None:
        streams, self._is_ending = self._streams, running.is_ending
        streams.start(running.pid)
        server = Server(self._terms.channel, streams.answer)
        running.beside(server.serve)
        running.beside(lambda: self._notice_silence(server))
        running.upon(streams.is_delivered, self._is_over.set)
        running.upon(running.is_ending, self._hang_up)

    def _notice_silence(self, server: Server) -> None:
        silent, calls = 0, 0
        while silent < MOST_SILENT_SECONDS:
            time.sleep(1)
            silent = silent + server.is_listening if server.calls == calls else 0
            calls = server.calls
        self._is_over.set()
        self._hang_up()
        raise Verdict("terminal_closed", "the command that it was started from has gone")

    def _hang_up(self) -> None:
        """A shell ignores the signal that asks other processes to end."""
        if self._terms.size is not None:
            self._streams.signal(signal.SIGHUP)

    def ended(self, status: int) -> None:
        streams = self._streams
        streams.close_theirs()
        threading.Thread(
            target=lambda: streams.conclude(status, wait_for_output=False), daemon=True
        ).start()
        while not self._is_over.wait(1.0) and not self._is_ending.is_set():
            pass
