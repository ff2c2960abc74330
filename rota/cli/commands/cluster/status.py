"""Implements `rota status`."""

from rota.cli.arguments import Parser
from rota.cli.console import print_json, print_result
from rota.cli.output.status import status_description
from rota.client.cluster import Cluster
from rota.model.errors import Unreachable


def status(parser: Parser) -> int:
    parser.add_json_switch()
    arguments = parser.read("rota status", "rota status --json")
    try:
        state = Cluster().status()
    except Unreachable as error:
        if arguments.json:
            addresses = dict.fromkeys(("ray_address", "dashboard_url", "metrics_url", "web_url"))
            print_json({"healthy": False, "error": str(error), **addresses, "processes": []})
        raise
    print_result(state, status_description, as_json=arguments.json)
    return 0 if state["healthy"] else 1
