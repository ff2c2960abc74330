"""Implements `rota doctor`."""

from rota.cli.arguments import Parser
from rota.cli.console import print_result
from rota.cli.output.status import findings_table
from rota.client.admin.doctor import check
from rota.client.cluster import Cluster


def doctor(parser: Parser) -> int:
    parser.add_json_switch()
    arguments = parser.read("rota doctor")
    findings = [finding._asdict() for finding in check(Cluster())]
    print_result(findings, findings_table, as_json=arguments.json)
    return 1 if any(finding["level"] == "failure" for finding in findings) else 0
