"""Connects the streams of an interactive task to the command that submitted it."""

import signal
import threading
import time

from rota.model.jobs import kinds
from rota.node.kinds.base import Kind
from rota.node.kinds.command_process import Command, RunningCommand, StepFailure
from rota.node.kinds.interactive.remote_streams import ChannelServer, Streams

# The seconds are counted in a loop, so that a suspension is not taken for the client's silence.
_MOST_SILENT_SECONDS = 30


class Terminal(Kind[kinds.Terminal]):
    def prepare(self, command: Command) -> None:
        self._is_over = threading.Event()
        self._streams = Streams(command, self.options.size)

    def started(self, running: RunningCommand) -> None:
        streams, self._is_ending = self._streams, running.is_ending
        streams.start(running.pid)
        server = ChannelServer(self.options.channel, streams.answer)
        running.in_thread(server.serve)
        running.in_thread(lambda: self._end_if_client_is_silent(server))
        running.on_event(streams.is_delivered, self._is_over.set)
        running.on_event(running.is_ending, self._hang_up)

    def _end_if_client_is_silent(self, server: ChannelServer) -> None:
        silent, calls = 0, 0
        while silent < _MOST_SILENT_SECONDS:
            time.sleep(1)
            if server.calls != calls:
                silent, calls = 0, server.calls
            elif server.is_listening:
                silent += 1
        self._is_over.set()
        self._hang_up()
        raise StepFailure("terminal_closed", "the command that it was started from has gone")

    def _hang_up(self) -> None:
        """Sends SIGHUP, because an interactive shell ignores SIGTERM."""
        if self.options.size is not None:
            self._streams.signal(signal.SIGHUP)

    def ended(self, status: int) -> None:
        self._streams.close_child_ends()
        threading.Thread(target=self._streams.finish, args=[status], daemon=True).start()
        while not self._is_over.wait(1.0) and not self._is_ending.is_set():
            pass
