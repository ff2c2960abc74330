"""Implements `rota cycles`."""

from rota.cli.arguments import Parser
from rota.cli.console import print_result
from rota.cli.output.schedule import cycle_table
from rota.client.cluster import Cluster
from rota.protocol.options.value_types import whole_number


def cycles(parser: Parser) -> None:
    parser.value("--last", whole_number(1, 100), "N", "show N cycles (default: 20)", default=20)
    parser.add_json_switch()
    arguments = parser.read("rota cycles --last 5")
    found, if_none = Cluster().cycles()[-arguments.last :], "no cycle has had a job to place yet"
    print_result(found, cycle_table, as_json=arguments.json, if_none=if_none)
