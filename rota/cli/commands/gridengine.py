"""`rota gridengine`: what it takes to move from Grid Engine."""

from pathlib import Path

from rota.cli.arguments import Parser
from rota.cli.console import note, print_text
from rota.dialects.gridengine.commands import COMMANDS
from rota.dialects.gridengine.link import link


def gridengine(parser: Parser) -> None:
    parser.add_argument(
        "action",
        choices=("link", "import"),
        help="put qsub, qstat and the rest in DIR, or print a rota.yaml from qconf's dumps in DIR",
    )
    parser.add_argument(
        "folder", metavar="DIR", nargs="?", help="without it, import asks the live cell's qconf"
    )
    parser.add_argument(
        "--accounting", metavar="FILE", help="import past usage and the next job id from it"
    )
    parser.add_argument("--sge-request", metavar="FILE", help="import qsub's defaults from it")
    arguments = parser.read(
        "rota gridengine link ~/bin",
        "rota gridengine import dumps --accounting accounting > rota.yaml",
        usage="link DIR | import [DIR] [OPTION...]",
    )
    folder = None if arguments.folder is None else Path(arguments.folder).expanduser()

    if arguments.action == "import":
        _import(folder, arguments.accounting, arguments.sge_request)
    elif folder is None:
        parser.error("link needs a folder")
    elif arguments.accounting is not None or arguments.sge_request is not None:
        parser.error("--accounting and --sge-request go with import")
    else:
        link(folder := folder.absolute())
        note(f"{len(COMMANDS)} commands are in {folder}; put it first on PATH")


def _import(folder: Path | None, accounting: str | None, request: str | None) -> None:
    from rota.dialects.gridengine.importer import input_sources
    from rota.dialects.gridengine.importer.convert import carry_over

    cell = input_sources.from_live_cell() if folder is None else input_sources.from_folder(folder)
    if request is not None:
        cell.request = input_sources.read_request(Path(request))
    imported = carry_over(cell, accounting)
    print_text(imported.yaml.rstrip("\n"))
    for line in imported.report:
        note(line)
