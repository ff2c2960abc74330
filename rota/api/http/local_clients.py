"""Finds out whether an HTTP request comes from this machine, and from which account."""

import socket
import sys
from contextlib import suppress

from aiohttp import web

_ESTABLISHED = "01"


def is_from_this_machine(request: web.Request) -> bool:
    own = request.get_extra_info("sockname")
    return request.remote in ("127.0.0.1", "::1", own and own[0])


def uid_of_client(request: web.Request) -> int | None:
    """Looks up the owner of the client's socket in the kernel's table of TCP sockets."""
    client, server = request.get_extra_info("peername"), request.get_extra_info("sockname")
    if client is None or server is None:
        return None
    family, table = (socket.AF_INET6, "tcp6") if ":" in client[0] else (socket.AF_INET, "tcp")
    with suppress(OSError), open(f"/proc/net/{table}") as file:
        wanted = [_address(family, *client[:2]), _address(family, *server[:2]), _ESTABLISHED]
        for line in file:
            fields = line.split()
            if fields[1:4] == wanted:
                return int(fields[7])
    return None


def _address(family: int, host: str, port: int) -> str:
    """The kernel prints an address as 32-bit words in the machine's byte order."""
    packed = socket.inet_pton(family, host)
    words = (int.from_bytes(packed[at : at + 4], sys.byteorder) for at in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"
