"""Implements `rota token`."""

import argparse

from rota.cli.arguments import Parser
from rota.cli.console import note, print_json, print_result
from rota.cli.output.tables import table
from rota.client import tokens
from rota.client.cluster import Cluster
from rota.client.record import Fields
from rota.model.errors import RotaError
from rota.model.units import format_moment
from rota.protocol.options.value_types import duration

_CONFLICTS = {
    "revoke": ("env", "expires", "list"),
    "list": ("env", "expires", "name"),
    "json": ("env",),
}


def token(parser: Parser) -> None:
    parser.describe("`rota login` and ROTA_TOKEN take the token, and so do Ray's job tools.")
    parser.add_argument("--name", help="use a separate token of this name, such as one for CI")
    parser.value("--expires", duration, "TIME", "make a new token that ends after this long")
    parser.switch("--list", help="list your tokens, without their secrets")
    parser.switch("--revoke", help="make all your tokens invalid, or only the one with --name")
    parser.add_argument("--user", help="list or revoke this user's tokens; only operators may")
    parser.switch("--env", help="print shell lines that point Ray's job tools at this cluster")
    parser.add_json_switch()
    examples = "rota token --name ci --expires 90d", 'eval "$(rota token --env)"; ray job list'
    arguments = parser.read(*examples)
    if arguments.user and not (arguments.revoke or arguments.list):
        parser.error("--user goes with --revoke or --list")
    for name, others in _CONFLICTS.items():
        for other in others:
            if getattr(arguments, name) and getattr(arguments, other):
                parser.error(f"--{other} cannot go with --{name}")

    if arguments.list:
        found = Cluster().gateway.query("tokens", user=arguments.user)
        print_result(found, _token_table, as_json=arguments.json, if_none="there are no tokens")
    elif arguments.revoke:
        _revoke(arguments)
    else:
        _print_token(arguments)


def _print_token(arguments: argparse.Namespace) -> None:
    cluster = Cluster()
    answer = tokens.get(cluster.start_if_personal(), arguments.name, arguments.expires)
    if arguments.json:
        print_json(answer)
    elif not arguments.env:
        print(answer["token"])
    else:
        print(f"export RAY_API_SERVER_ADDRESS='{web_url(cluster, answer)}'")
        print(f"export RAY_AUTH_MODE=token RAY_AUTH_TOKEN={answer['token']}")
    if answer["expires_at"] is not None:
        note(f'the token "{answer["name"]}" expires at {format_moment(answer["expires_at"])}')


def web_url(cluster: Cluster, answer: Fields) -> str:
    """From another machine, the address that works is the one in use, which may be a tunnel's."""
    if cluster.gateway.is_remote:
        return cluster.gateway.location
    if answer["web_url"] is None:
        raise RotaError("the web server is not up; `rota status` says why")
    return str(answer["web_url"])


def _revoke(arguments: argparse.Namespace) -> None:
    answer = Cluster().gateway.change(
        "token", revoke=True, user=arguments.user, name=arguments.name
    )
    if arguments.json:
        print_json(answer)
    named = f' "{arguments.name}"' if arguments.name else ""
    if not answer["revoked"]:
        raise RotaError(f"nothing was changed: {answer['user']} has no token{named}")
    if not arguments.json:
        note(f"revoked {f'the token{named}' if named else 'every token'} of {answer['user']}")


def _token_table(found: list[Fields]) -> str:
    rows = (
        (
            each["name"],
            format_moment(each["created_at"]),
            "never" if each["expires_at"] is None else format_moment(each["expires_at"]),
        )
        for each in found
    )
    return table(("NAME", "CREATED", "EXPIRES"), rows)
