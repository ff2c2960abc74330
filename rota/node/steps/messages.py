"""Defines the messages between a step's driver and the agent on each of its hosts.

They travel on the agent's standard input and output. The driver sends a `Plan`, and then `input`,
`signal`, `end` and `resize`. The agent sends `output`, `wants_input`, `exit` for
each rank, and finally `done`. If its input ends before that, it kills its ranks.
"""

from __future__ import annotations

import os

from rota.protocol import framing
from rota.protocol.remote_process import pack, unpack, write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypedDict

    class RankPlan(TypedDict):
        rank: int
        variables: dict[str, str]
        gpus: list[int]  # positions among the task's GPUs; with none, it sees them all
        stdin: str | bool  # a path, or whether it gets the driver's input
        stdout: str | None  # None sends it to the driver.
        stderr: str | None
        terminal: tuple[int, int] | None  # rows and columns

    class Plan(TypedDict):
        """What an agent is to run."""

        number: int
        words: list[str]
        cwd: str
        umask: int
        variables: dict[str, str]  # those of all ranks
        threads: int | None  # None divides the host's CPUs among its ranks.
        ranks: list[RankPlan]
        label_width: int  # 0 for no labels
        in_whole_lines: bool
        appends: bool

    Message = tuple[dict[str, Any], bytes]

_CHUNK = 1 << 18


def step_channel(attempt: int | str, number: int | str) -> str:
    return f"step-{attempt}-{number}"


def encode(op: str, data: bytes = b"", **fields: object) -> bytes:
    return pack({"op": op, **fields}, data)


def send(descriptor: int, op: str, data: bytes = b"", **fields: object) -> None:
    write_all(descriptor, memoryview(encode(op, data, **fields)))


class MessageReader:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._received = bytearray()

    def read(self) -> list[Message] | None:
        """Reads once, and returns the messages that are now complete, or None at the end."""
        if not (data := os.read(self.descriptor, _CHUNK)):
            return None
        self._received += data
        messages = []
        while len(self._received) >= framing.HEADER.size:
            size = framing.HEADER.size + sum(framing.HEADER.unpack_from(self._received))
            if len(self._received) < size:
                break
            messages.append(unpack(bytes(self._received[:size])))
            del self._received[:size]
        return messages
