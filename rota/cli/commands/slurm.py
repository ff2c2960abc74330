"""Reads the arguments of `rota slurm`, and hands over to `rota.dialects.slurm`."""

from pathlib import Path

from rota.cli.arguments import Parser
from rota.cli.console import note
from rota.dialects.command_links import link
from rota.dialects.slurm.commands import COMMANDS


def slurm(parser: Parser) -> None:
    parser.add_argument("action", choices=("link",), help="link installs the commands in DIR")
    parser.add_argument("path", metavar="DIR")
    arguments = parser.read("rota slurm link ~/bin", usage="link DIR")
    link(folder := Path(arguments.path).expanduser().absolute(), "slurm")
    note(f"{len(COMMANDS)} commands are in {folder}; put it first on PATH")
