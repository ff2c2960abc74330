"""Finds this machine's address and free ports. Ray by itself would ask by way of a public host."""

import random
import socket
from contextlib import suppress
from itertools import islice

import psutil

from rota.launch.start_options import DEFAULT_PORT
from rota.model.errors import Invalid, Refused
from rota.protocol.cluster_folder import this_host

LOOPBACK = "127.0.0.1"
# These lie above the ports of Ray's workers, and below those that Linux assigns by itself.
_SPARE_PORTS = range(20000, 32768)


def own_addresses() -> list[str]:
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    found = (each for name, own in psutil.net_if_addrs().items() if name in up for each in own)
    return [each.address for each in found if each.family == socket.AF_INET]


def require_own_address(ip: str) -> str:
    if ip not in (known := own_addresses()):
        raise Invalid(f"this machine has no address {ip}; it has {', '.join(known)}")
    return ip


def address_for_others() -> str:
    """Returns this machine's only external address, or else the one that its name resolves to."""
    external = [each for each in own_addresses() if not each.startswith("127.")]
    if len(external) <= 1:
        return external[0] if external else LOOPBACK
    with suppress(OSError):
        if (named := socket.gethostbyname(this_host())) in external:
            return named
    raise Refused(f"this machine has several addresses; choose with --ip: {', '.join(external)}")


def resolve_address(address: str) -> str:
    """Turns HOST or HOST:PORT into IP:PORT."""
    host, _, port = address.partition(":")
    if not host or (port and not (port.isascii() and port.isdigit() and 0 < int(port) < 65536)):
        raise Invalid(f'"{address}" is neither HOST nor HOST:PORT')
    try:
        return f"{socket.gethostbyname(host)}:{port or DEFAULT_PORT}"
    except (OSError, ValueError):
        raise Refused(f"cannot find the address of {host}") from None


def address_towards(address: str) -> str:
    """Returns this machine's address on the route to another. It sends no packet."""
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect(_split_address(address))
            return str(probe.getsockname()[0])
    except OSError as error:
        raise Refused(f"cannot reach {address}: {error.strerror}") from None


def is_listening(address: str) -> bool:
    try:
        socket.create_connection(_split_address(address), timeout=3.0).close()
    except OSError:
        return False
    return True


def free_ports(count: int) -> list[int]:
    """Returns ports that are free now, and that Linux will not assign before they are used."""
    in_any_order = random.SystemRandom().sample(_SPARE_PORTS, 500)
    return list(islice(filter(_is_free, in_any_order), count))


def _is_free(port: int) -> bool:
    with socket.socket() as probe, suppress(OSError):
        probe.bind(("", port))
        return True
    return False


def _split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host, int(port)
