"""`rota gridengine`: what it takes to move from Grid Engine."""

from pathlib import Path

from rota.cli.console import note
from rota.cli.parsing import Parser
from rota.gridengine.entry import COMMANDS
from rota.gridengine.link import link


def gridengine(parser: Parser) -> None:
    parser.add_argument("action", choices=("link",), help="put qsub, qstat and the rest in DIR")
    parser.add_argument("folder", metavar="DIR")
    arguments = parser.read("rota gridengine link ~/bin", usage="link DIR")
    link(folder := Path(arguments.folder).expanduser().absolute())
    note(f"{len(COMMANDS)} commands are in {folder}; put it first on PATH")
