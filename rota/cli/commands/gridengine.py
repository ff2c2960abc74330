"""Reads the arguments of `rota gridengine`, and hands over to `rota.dialects.gridengine`."""

from pathlib import Path

from rota.cli.arguments import Parser
from rota.cli.console import note, print_text
from rota.dialects.command_links import link
from rota.dialects.gridengine.commands import COMMANDS


def gridengine(parser: Parser) -> None:
    help = "link installs the commands in DIR; import prints a rota.yaml with a cell's settings"
    parser.add_argument("action", choices=("link", "import"), help=help)
    help = "for import, a folder with saved output of qconf (default: run the live cell's qconf)"
    parser.add_argument("folder", metavar="DIR", nargs="?", help=help)
    help = "import past usage and the next job id from this accounting file"
    parser.add_argument("--accounting", metavar="FILE", help=help)
    parser.add_argument("--sge-request", metavar="FILE", help="import qsub's defaults from FILE")
    arguments = parser.read(
        "rota gridengine link ~/bin",
        "rota gridengine import dumps --accounting accounting > rota.yaml",
        usage="link DIR | import [DIR] [OPTION...]",
    )
    folder = None if arguments.folder is None else Path(arguments.folder).expanduser()

    if arguments.action == "import":
        from rota.dialects.gridengine.importer.convert import run_import

        imported = run_import(folder, arguments.accounting, arguments.sge_request)
        print_text(imported.yaml.rstrip("\n"))
        note(*imported.report)
    elif folder is None:
        parser.error("link needs a folder")
    elif arguments.accounting is not None or arguments.sge_request is not None:
        parser.error("--accounting and --sge-request go with import")
    else:
        link(folder := folder.absolute(), "gridengine")
        note(f"{len(COMMANDS)} commands are in {folder}; put it first on PATH")
