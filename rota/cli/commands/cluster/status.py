"""Implements `rota status`, `rota doctor` and `rota cycles`, which show a cluster's health."""

from functools import partial

from rota.cli.arguments import Parser
from rota.cli.console import print_json, print_result
from rota.cli.output.schedule import cycle_table
from rota.cli.output.status import findings_table, status_description
from rota.client.cluster import Cluster
from rota.model.errors import Unreachable
from rota.protocol.options.value_types import whole_number


def status(parser: Parser) -> int:
    parser.add_json_switch()
    arguments = parser.read("rota status", "rota status --json")
    cluster = Cluster()
    try:
        state = cluster.status()
    except Unreachable as error:
        if arguments.json:
            addresses = dict.fromkeys(("ray_address", "dashboard_url", "metrics_url", "web_url"))
            print_json({"healthy": False, "error": str(error), **addresses, "processes": []})
        raise
    is_local = not cluster.gateway.is_remote and cluster.gateway.home.plan["mode"] == "local"
    view = partial(status_description, is_local=is_local)
    print_result(state, view, as_json=arguments.json)
    return 0 if state["healthy"] else 1


def doctor(parser: Parser) -> int:
    from rota.client.admin.doctor import check

    parser.add_json_switch()
    arguments = parser.read("rota doctor")
    findings = [finding._asdict() for finding in check(Cluster())]
    print_result(findings, findings_table, as_json=arguments.json)
    return 1 if any(finding["level"] == "failure" for finding in findings) else 0


def cycles(parser: Parser) -> None:
    parser.value("--last", whole_number(1, 100), "N", "show N cycles (default: 20)", default=20)
    parser.add_json_switch()
    arguments = parser.read("rota cycles --last 5")
    found, if_none = Cluster().cycles()[-arguments.last :], "no cycle has had a job to place yet"
    print_result(found, cycle_table, as_json=arguments.json, if_none=if_none)
