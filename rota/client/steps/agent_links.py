"""Connects a step's driver to its agents: by a fork on its own host, or else through a gateway."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from queue import SimpleQueue

from rota.client.steps.booking import BookedStep
from rota.model.errors import NotFound, RotaError, Unreachable
from rota.node.steps import agent, messages, process_names
from rota.protocol.connection import GatewayClient
from rota.protocol.remote_process import ProcessGone, RemoteProcess, write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_LONGEST_SILENCE = 60.0  # of a host that is within reach, before its agent counts as dead
_LONGEST_START = 900.0  # An agent starts only after the task's prolog and its staging.
_MOST_UNSENT = 16  # messages
_LONGEST_GAP = 10.0
_PAUSE = 0.1


class AgentLink:
    """Make every link before starting any, since a process with threads must not fork."""

    def __init__(self, step: BookedStep, host: str) -> None:
        self.host, self._step = host, step
        self.problem = "the process that runs the step there has died"
        self._unsent: SimpleQueue[bytes] = SimpleQueue()
        (self._their_input, self._input), (output, self._their_output) = os.pipe(), os.pipe()
        self.reader = messages.MessageReader(output)
        self._silent_since = self._asked_at = 0.0
        self._longest_silence = _LONGEST_START
        self._is_open = True
        self._pid = None
        if step.is_local(host):
            self._pid = _fork(agent.main, (self._their_input, self._their_output))
            os.close(self._their_input)
            os.close(self._their_output)

    def start(self) -> None:
        threading.Thread(target=self._write_messages, daemon=True).start()
        if self._pid is None:
            threading.Thread(target=self._relay, daemon=True).start()

    def send(self, op: str, data: bytes = b"", **fields: object) -> None:
        """Never blocks, and is safe in a signal handler."""
        if self._is_open:
            self._unsent.put(messages.encode(op, data, **fields))

    @property
    def is_backed_up(self) -> bool:
        return self._is_open and self._unsent.qsize() > _MOST_UNSENT

    def close(self) -> None:
        """Call this when the agent's output has ended."""
        self._is_open = False
        if self._pid is not None:
            os.waitpid(self._pid, 0)

    def _write_messages(self) -> None:
        with suppress(BrokenPipeError):
            while True:
                write_all(self._input, memoryview(self._unsent.get()))

    def _relay(self) -> None:
        try:
            while not self._ask_for_server():
                time.sleep(_PAUSE)
            remote = _remote(self._step, self.host, self._may_answer)
            remote.call("beat")
            self._longest_silence = _LONGEST_SILENCE
            remote.relay_streams(self._their_input, (self._their_output, 2))
        except (NotFound, ProcessGone):
            self.problem = "the job has ended there, or the process that runs the step has died"
        except RotaError as error:
            self.problem = str(error)
        finally:
            os.close(self._their_output)

    def _ask_for_server(self) -> bool:
        """Says whether the host is within reach, and its part of the task is not suspended."""
        try:
            self._step.serve_on(self.host)
        except Unreachable:
            return False
        return True

    def _may_answer(self) -> bool:
        """An outage is waited out, since the ranks go on. rota ends the job if a host fails."""
        now = time.monotonic()
        if not self._ask_for_server() or now - self._asked_at > _LONGEST_GAP:
            self._silent_since = now
        self._asked_at = now
        return now - self._silent_since < self._longest_silence


class Watchdog:
    """Ends the step if its driver is killed, so that the job's later steps do not wait for it."""

    def __init__(self, step: BookedStep) -> None:
        self._step = step
        reader, self._writer = os.pipe()
        self._pid = _fork(self._watch, (reader, None))
        os.close(reader)

    def dismiss(self) -> None:
        with suppress(BrokenPipeError):
            os.write(self._writer, b".")
        os.close(self._writer)
        os.waitpid(self._pid, 0)

    def _watch(self) -> None:
        process_names.set_own_name(process_names.WATCHDOG)
        if os.read(0, 1):
            return
        step = self._step
        step.gateway = GatewayClient(step.gateway.home)
        for host in (part["host"] for part in step.parts if not step.is_local(part["host"])):
            with suppress(RotaError):
                _remote(step, host, lambda: False).call("done")  # This ends the agent's input.
        with suppress(RotaError):
            step.end(is_cancelled=True)


def _remote(step: BookedStep, host: str, may_answer: Callable[[], bool]) -> RemoteProcess:
    channel = messages.step_channel(step.attempt, step.number)
    return RemoteProcess(step.gateway, host, channel, may_answer)


def _fork(work: Callable[[], None], streams: tuple[int, int | None]) -> int:
    """Runs `work` in a session of its own, with this standard input and output."""
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(streams[0], 0)
        os.dup2(os.open(os.devnull, os.O_WRONLY) if streams[1] is None else streams[1], 1)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        work()
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)
