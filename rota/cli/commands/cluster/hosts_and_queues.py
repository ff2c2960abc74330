"""Implements `rota hosts`, `drain` and `queues`, and the listings of `resources` and `quotas`."""

from rota.cli.arguments import Parser
from rota.cli.console import note, print_json, print_result
from rota.cli.output.hosts import host_report
from rota.cli.output.queues import instance_table, queue_report, quota_table, resource_table
from rota.client.cluster import OPERATIONS, Cluster

_DONE = {  # For the other actions, a "d" is added.
    "clear": "cleared",
    "suspend": "suspended",
    "drain": "draining",
    "undrain": "no longer drained:",
}
_MOST_NAMED = 8


def hosts(parser: Parser) -> None:
    parser.add_json_switch()
    arguments = parser.read("rota hosts")
    print_result(Cluster().hosts(), host_report, as_json=arguments.json)


def drain(parser: Parser) -> int:
    parser.add_argument("hosts", nargs="+", metavar="HOST", help="a name, a pattern or an @group")
    parser.add_argument("--reason", metavar="TEXT", help="tell users why the host is drained")
    parser.switch("--undo", help="let the host take tasks again")
    parser.add_json_switch()
    examples = "rota drain node01 --reason 'bad disk'", "rota drain node01 --undo"
    arguments = parser.read(*examples, usage="HOST... [OPTION...]")
    if arguments.undo and arguments.reason is not None:
        parser.error("--reason cannot go with --undo")
    action = "undrain" if arguments.undo else "drain"
    return _operate(action, arguments.hosts, arguments.reason, arguments.json)


def queues(parser: Parser) -> int:
    actions = [action for action in OPERATIONS if "drain" not in action]
    help = f"one of {', '.join(actions)}; clear takes a queue out of its error state"
    parser.add_argument("action", nargs="?", choices=actions, metavar="ACTION", help=help)
    help = "a queue (all.q), a queue on one host (all.q@node01), or a pattern ('*@@group')"
    parser.add_argument("names", nargs="*", metavar="QUEUE", help=help)
    help = "tell users why the queue is disabled or suspended"
    parser.add_argument("--reason", metavar="TEXT", help=help)
    parser.switch("--hosts", help="list each queue on each host")
    parser.add_json_switch()
    examples = "rota queues", "rota queues disable all.q@node01 --reason 'bad disk'"
    arguments = parser.read(*examples, usage="[ACTION QUEUE...] [OPTION...]")
    if arguments.reason is not None and arguments.action not in ("disable", "suspend"):
        parser.error("--reason goes with disable or suspend")
    if arguments.action is None:
        view = instance_table if arguments.hosts else queue_report
        print_result(Cluster().queues(), view, as_json=arguments.json)
        return 0
    if not arguments.names or arguments.hosts:
        parser.error(f"say which queues to {arguments.action}, such as all.q or all.q@node01")
    return _operate(arguments.action, arguments.names, arguments.reason, arguments.json)


def resources(parser: Parser) -> None:
    parser.add_json_switch()
    as_json, if_none = parser.read("rota resources").json, "rota.yaml gives no resource a value"
    print_result(Cluster().resources(), resource_table, as_json=as_json, if_none=if_none)


def quotas(parser: Parser) -> None:
    parser.add_json_switch()
    as_json, if_none = parser.read("rota quotas").json, "no running task counts against a quota"
    print_result(Cluster().quotas(), quota_table, as_json=as_json, if_none=if_none)


def _operate(action: str, patterns: list[str], reason: str | None, as_json: bool) -> int:
    answer = Cluster().operate(action, *patterns, reason=reason)
    changed, problems = answer["changed"], answer["problems"]
    if as_json:
        print_json(answer)
    elif changed:
        more = f" and {len(changed) - _MOST_NAMED} more" if len(changed) > _MOST_NAMED else ""
        note(f"{_DONE.get(action, action + 'd')} {', '.join(changed[:_MOST_NAMED])}{more}")
    else:
        note(f"there was nothing to {action}")
    note(*problems)
    return 1 if problems or not changed else 0
