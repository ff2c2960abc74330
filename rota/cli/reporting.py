"""`rota hosts` and `rota usage`."""

from rota.cli.console import note, print_json, print_text
from rota.cli.parsing import Parser
from rota.client.cluster import Cluster
from rota.views.cluster import host_table, usage_table


def hosts(parser: Parser) -> None:
    parser.offer_json()
    arguments = parser.read("rota hosts")
    found = Cluster().hosts()
    if arguments.json:
        print_json(found)
    else:
        print_text(host_table(found))


def usage(parser: Parser) -> None:
    groups = ("user", "project", "queue")
    parser.add_argument("--by", choices=groups, default="user", help="what to sum up by (user)")
    parser.offer_json()
    arguments = parser.read("rota usage --by project")
    rows = Cluster().usage(arguments.by)
    if arguments.json:
        print_json(rows)
    elif rows:
        print_text(usage_table(arguments.by, rows))
    else:
        note("no task has ended yet")
