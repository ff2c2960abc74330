"""Encodes the messages between a keeper and its host actor, as a length and MessagePack.

The keeper opens with a `Hello`. After that, lists of orders go in and lists of reports come out.
"""

import asyncio

from msgspec import Struct, msgpack

from rota.model.messages.host_orders import HostOrder
from rota.model.messages.host_reports import HostReport, Inventory

VERSION = 2

_encode = msgpack.Encoder().encode
decode_orders = msgpack.Decoder(list[HostOrder]).decode
decode_reports = msgpack.Decoder(list[HostReport]).decode


class Hello(Struct, frozen=True):
    version: int
    inventory: Inventory
    release: str = ""


class HelloHeader(Struct, frozen=True):
    """Holds the fields of a `Hello` that are the same in every version."""

    version: int
    release: str = ""


def frame(value: object) -> bytes:
    body = _encode(value)
    return len(body).to_bytes(4, "big") + body


async def read_frame(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(int.from_bytes(await reader.readexactly(4), "big"))
