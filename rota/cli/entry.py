"""Starts the `rota` command, in a command server if it is short."""

import sys

_SHORT_COMMANDS = ("submit", "jobs", "show", "why", "cancel", "hold", "release", "hosts")


def main() -> int:
    if sys.platform == "linux" and sys.argv[1:] and sys.argv[1] in _SHORT_COMMANDS:
        from rota.command_server import client

        return client.run("rota.cli.main")
    from rota.cli.main import main

    return main()
