"""Drives a step's agents, and relays streams and signals as if the ranks ran in this process."""

from __future__ import annotations

import math
import os
import resource
import select
import signal
import threading
import time
from contextlib import nullcontext, suppress

from rota.client.jobs import local_terminal
from rota.client.steps.agent_links import AgentLink, Watchdog
from rota.client.steps.booking import BookedStep
from rota.client.steps.rank_plans import Rank, StepCommand, plans, ranks_of
from rota.model.errors import RotaError
from rota.protocol.remote_process import write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from rota.node.steps.messages import Plan

FORWARDED_SIGNALS = (signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_INPUT_PAUSE = 0.005
_SECOND_INTERRUPT_WITHIN = 1.0
_BACKGROUND_PAUSE = 0.5
_LOST = 255  # the status of a rank whose agent never reported on it


class RankExit:
    def __init__(self, rank: Rank, status: int, problem: str | None = None) -> None:
        self.rank = rank
        self.status = status  # A negative status is a signal.
        self.problem = problem  # why it could not be started, or why its end is unknown

    @property
    def shell_status(self) -> int:
        return self.status if self.status >= 0 else 128 - self.status


class StepDriver:
    def __init__(
        self, step: BookedStep, command: StepCommand, on_failure: Callable[[RankExit], None]
    ) -> None:
        self._step, self._command, self._on_failure = step, command, on_failure
        self._ranks = ranks_of(step, is_cyclic=command.is_cyclic)
        self._plans: dict[str, Plan] = {}
        self._links: list[AgentLink] = []
        self._exits: dict[int, RankExit] = {}
        self._counted: list[RankExit] = []  # Ranks that were ended for another's failure are not.
        self._usage = {"user_cpu": 0.0, "system_cpu": 0.0, "max_rss": 0}
        self._wants_input = threading.Event()
        self._interrupted_at, self._kill_at = -math.inf, math.inf
        self._has_failed = False
        self._outputs = 1, 2
        self.is_cancelled = False
        self.is_timed_out = False

    def run(self) -> int:
        """Returns the highest status of the ranks, as a shell would give it."""
        step = self._step
        watchdog = Watchdog(step)  # If anything below raises, it ends the step as this exits.
        self._outputs = self._command.open_outputs(step)
        self._plans = plans(step, self._command, self._ranks)
        self._links = self._connect()
        for link in self._links:
            link.send("plan", plan=self._plans[link.host])
            link.start()
        self._forward_signals()
        threading.Thread(target=self._forward_input, daemon=True).start()
        has_terminal = self._command.terminal_size is not None and os.isatty(0)
        with local_terminal.raw_mode() if has_terminal else nullcontext():
            self._follow()

        worst = max(self._counted, key=lambda each: each.shell_status)
        number = -worst.status if worst.status < 0 else None
        with suppress(RotaError):  # The step is also ended with its job.
            outcome = {"exit_code": worst.shell_status, "signal": number, **self._usage}
            step.end(is_cancelled=self.is_cancelled, **outcome)
        watchdog.dismiss()
        return worst.shell_status

    def _connect(self) -> list[AgentLink]:
        """Each host takes several descriptors. The local agent keeps the old limit on them."""
        step, hosts = self._step, list(self._plans)
        links = {host: AgentLink(step, host) for host in hosts if step.is_local(host)}
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        return [links.get(host) or AgentLink(step, host) for host in hosts]

    def _follow(self) -> None:
        deadline = time.monotonic() + (self._command.time_limit or math.inf)
        poll, open_links = select.poll(), {link.reader.descriptor: link for link in self._links}
        for descriptor in open_links:
            poll.register(descriptor, select.POLLIN)
        while open_links:
            if time.monotonic() >= deadline:
                deadline, self.is_timed_out = math.inf, True
                self._cancel()
            if time.monotonic() >= self._kill_at:
                self._kill_at = math.inf
                self._send_all("signal", number=signal.SIGKILL)
            timeout = min(deadline, self._kill_at) - time.monotonic()
            for descriptor, _ in poll.poll(1000 * min(max(timeout, 0), 60)):
                link = open_links[descriptor]
                received = link.reader.read()
                for message, data in received or ():
                    self._handle(message, data)
                if received is None:
                    poll.unregister(descriptor)
                    del open_links[descriptor]
                    self._give_up(link)

    def _handle(self, message: dict[str, Any], data: bytes) -> None:
        match message["op"]:
            case "output":
                try:
                    write_all(self._outputs[message["stream"] - 1], memoryview(data))
                except BrokenPipeError:
                    self._send_all("signal", number=signal.SIGPIPE)
            case "wants_input":
                self._wants_input.set()
            case "exit":
                rank, status = self._ranks[message["rank"]], message["status"]
                if message.get("error_number"):
                    status = self._command.status_if_not_started(status, message["error_number"])
                self._note_exit(RankExit(rank, status, message.get("problem")))
            case "done":
                self._usage["user_cpu"] += message["user_cpu"]
                self._usage["system_cpu"] += message["system_cpu"]
                self._usage["max_rss"] = max(self._usage["max_rss"], message["max_rss"])

    def _give_up(self, link: AgentLink) -> None:
        link.close()
        for number in (each["rank"] for each in self._plans[link.host]["ranks"]):
            if number not in self._exits:
                self._note_exit(RankExit(self._ranks[number], _LOST, link.problem))

    def _note_exit(self, end: RankExit) -> None:
        if not self._exits and self._command.longest_wait:
            self._kill_at = time.monotonic() + self._command.longest_wait
        self._exits[end.rank.number] = end
        if self._has_failed and end.status in (-signal.SIGTERM, -signal.SIGKILL):
            return
        self._counted.append(end)
        if end.status:
            self._on_failure(end)
            if self._command.ends_on_failure or end.problem:  # The others would wait for it.
                self._has_failed = True
                self._send_all("end")

    def _forward_input(self) -> None:
        """Reads only when some rank is ready for more, so a long input is not held in memory."""
        while self._wants_input.wait():
            while any(link.is_backed_up for link in self._links):
                time.sleep(_INPUT_PAUSE)
            try:
                data = _read_input()
            except OSError:
                if local_terminal.is_in_background():
                    time.sleep(_BACKGROUND_PAUSE)
                    continue
                data = b""
            self._wants_input.clear()
            self._send_all("input", data)
            if not data:
                return

    def _forward_signals(self) -> None:
        for number in FORWARDED_SIGNALS:
            signal.signal(number, lambda number, _: self._send_all("signal", number=number))
        signal.signal(signal.SIGINT, lambda *_: self._interrupt())
        signal.signal(signal.SIGTERM, lambda *_: self._cancel())
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # `nohup` ignores it.
            signal.signal(signal.SIGHUP, lambda *_: self._cancel())
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # A read in the background then just fails.
        resize = self._send_all
        signal.signal(signal.SIGWINCH, lambda *_: resize("resize", size=local_terminal.size()))

    def _interrupt(self) -> None:
        """Ctrl-C goes to the ranks. A second one at once kills them."""
        is_second = time.monotonic() < self._interrupted_at + _SECOND_INTERRUPT_WITHIN
        self._interrupted_at = time.monotonic()
        self.is_cancelled |= is_second
        self._send_all("signal", number=signal.SIGKILL if is_second else signal.SIGINT)

    def _cancel(self) -> None:
        self.is_cancelled = True
        self._send_all("end")

    def _send_all(self, op: str, data: bytes = b"", **fields: object) -> None:
        for link in self._links:
            link.send(op, data, **fields)


def _read_input() -> bytes:
    select.select([0], [], [])  # mpirun makes the streams that it shares non-blocking.
    return os.read(0, 1 << 16)
