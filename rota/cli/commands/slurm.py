"""Reads the arguments of `rota slurm`, and hands over to `rota.dialects.slurm`."""

from pathlib import Path

from rota.cli.arguments import Parser
from rota.cli.console import note, print_text
from rota.dialects.command_links import link
from rota.dialects.slurm.commands import COMMANDS


def slurm(parser: Parser) -> None:
    help = "link installs the commands in DIR; import prints a rota.yaml with a site's settings"
    parser.add_argument("action", choices=("link", "import"), help=help)
    parser.add_argument("path", metavar="PATH", help="for link, DIR; for import, the slurm.conf")
    help = "import accounts, shares and limits from this file of `sacctmgr dump`"
    parser.add_argument("--accounts", metavar="DUMP", help=help)
    arguments = parser.read(
        "rota slurm link ~/bin",
        "rota slurm import /etc/slurm/slurm.conf --accounts accounts.cfg > rota.yaml",
        usage="link DIR | import slurm.conf [--accounts DUMP]",
    )
    path = Path(arguments.path).expanduser()

    if arguments.action == "import":
        from rota.dialects.slurm.importer.convert import run_import

        dump = None if arguments.accounts is None else Path(arguments.accounts).expanduser()
        imported = run_import(path, dump)
        print_text(imported.yaml.rstrip("\n"))
        note(*imported.report)
    elif arguments.accounts is not None:
        parser.error("--accounts goes with import")
    else:
        link(folder := path.absolute(), "slurm")
        note(f"{len(COMMANDS)} commands are in {folder}; put it first on PATH")
