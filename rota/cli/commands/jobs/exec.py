"""Implements `rota exec`, which runs a command on another host of a parallel job."""

import argparse

from rota.cli.arguments import Parser
from rota.protocol import remote_exec


def exec(parser: Parser) -> int:
    parser.switch("--no-stdin", "-n", help="do not pass this command's input on, like `ssh -n`")
    parser.add_argument("host", metavar="HOST", help="one of the hosts in $ROTA_HOSTS")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    arguments = parser.read("rota exec node02 -- nvidia-smi", usage="[-n] HOST [--] COMMAND...")
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        parser.error("there is no command to run")
    return remote_exec.run(arguments.host, command, with_input=not arguments.no_stdin)
