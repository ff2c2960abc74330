"""Implements `rota resources` and `rota quotas`."""

from rota.cli.arguments import Parser
from rota.cli.console import print_result
from rota.cli.output.queues import quota_table, resource_table
from rota.client.cluster import Cluster


def resources(parser: Parser) -> None:
    parser.add_json_switch()
    as_json, if_none = parser.read("rota resources").json, "rota.yaml gives no resource a value"
    print_result(Cluster().resources(), resource_table, as_json=as_json, if_none=if_none)


def quotas(parser: Parser) -> None:
    parser.add_json_switch()
    as_json, if_none = parser.read("rota quotas").json, "no running task counts against a quota"
    print_result(Cluster().quotas(), quota_table, as_json=as_json, if_none=if_none)
