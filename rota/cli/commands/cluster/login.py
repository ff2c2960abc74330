"""Implements `rota login` and `rota logout`."""

import os
import sys
from getpass import getpass

from rota.cli.arguments import Parser
from rota.cli.console import note, print_json
from rota.model.errors import Invalid
from rota.model.files.text_encoding import as_utf8
from rota.model.units import format_moment
from rota.protocol import saved_login
from rota.protocol.remote_gateway import RemoteGatewayClient

_LONGEST_INPUT = 4096


def login(parser: Parser) -> None:
    parser.describe("It reads the token, which `rota token` prints on the cluster, from stdin.")
    parser.add_argument("url", metavar="URL", help="the web address that `rota status` shows")
    parser.add_json_switch()
    example = "rota login https://head01:8266"
    arguments = parser.read(example, f"ssh head01 rota token | {example}", usage="[--json] URL")

    address = RemoteGatewayClient(arguments.url).location  # A wrong one is refused at once.
    token = _read_token()
    identity = RemoteGatewayClient(address, token).with_timeouts(5.0, 15.0).identity
    saved_login.save(address, token)
    expiry = identity["token_expires_at"]
    until = "" if expiry is None else f", until {format_moment(expiry)}"
    note(f"you are logged in to {address} as {identity['user']}{until}")
    if saved_login.remote_address() is None:
        note("ROTA_HOME names another cluster, which commands use until you unset it")
    for name in ("ROTA_ADDRESS", "ROTA_TOKEN"):
        if os.environ.get(name):
            note(f"{name} is set, and commands use that until you unset it")
    if arguments.json:
        print_json({"address": address, "user": identity["user"], "expires_at": expiry})


def logout(parser: Parser) -> None:
    parser.read("rota logout")
    if saved_login.forget():
        note("the token is forgotten here, but stays valid until `rota token --revoke`")
    else:
        note("you are not logged in")
    if os.environ.get("ROTA_ADDRESS"):
        note("ROTA_ADDRESS is set, and commands use that cluster until you unset it")


def _read_token() -> str:
    """A token is not an argument, since other users could see that."""
    if sys.stdin.isatty():
        text = getpass("Token: ")
    else:
        text = as_utf8(sys.stdin.buffer.read(_LONGEST_INPUT), "stdin").decode(errors="replace")
    if not text.strip():
        raise Invalid("there is no token on stdin; `rota token` prints yours on the cluster")
    return text.strip()
