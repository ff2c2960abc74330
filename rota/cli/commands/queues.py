"""`rota queues`, `drain`, `resources`, `quotas`, `reserve`, `reservations` and `cycles`."""

from __future__ import annotations

from rota.cli.arguments import Parser, job_options
from rota.cli.console import note, print_json, print_result
from rota.cli.output import queues as views
from rota.cli.output import schedule
from rota.client.cluster import OPERATIONS, Cluster
from rota.model.units import format_moment
from rota.protocol.options.table import RESERVATION_OPTIONS
from rota.protocol.options.value_types import whole_number

_DONE = {
    "clear": "cleared",
    "suspend": "suspended",
    "drain": "draining",
    "undrain": "no longer drained:",
}
_MOST_NAMED = 8


def queues(parser: Parser) -> int:
    actions = [action for action in OPERATIONS if "drain" not in action]
    parser.add_argument(
        "action", nargs="?", choices=actions, metavar="ACTION", help=", ".join(actions)
    )
    parser.add_argument(
        "names", nargs="*", metavar="QUEUE", help="all.q, all.q@node01 or '*@@group'"
    )
    parser.add_argument(
        "--reason", metavar="TEXT", help="tell users why it is disabled or suspended"
    )
    parser.switch("--hosts", help="list each queue on each host")
    parser.offer_json()
    arguments = parser.read(
        "rota queues",
        "rota queues disable all.q@node01 --reason 'bad disk'",
        usage="[ACTION QUEUE...] [OPTION...]",
    )
    if arguments.reason is not None and arguments.action not in ("disable", "suspend"):
        parser.error("--reason goes with disable or suspend")
    if arguments.action is None:
        view = views.instance_table if arguments.hosts else views.queue_report
        print_result(Cluster().queues(), view, as_json=arguments.json)
        return 0
    if not arguments.names or arguments.hosts:
        parser.error(f"say which queues to {arguments.action}, such as all.q or all.q@node01")
    return _operate(arguments.action, arguments.names, arguments.reason, arguments.json)


def drain(parser: Parser) -> int:
    parser.add_argument("hosts", nargs="+", metavar="HOST", help="a name, a pattern or an @group")
    parser.add_argument("--reason", metavar="TEXT", help="tell users why")
    parser.switch("--undo", help="let it take tasks again")
    parser.offer_json()
    arguments = parser.read(
        "rota drain node01 --reason 'bad disk'",
        "rota drain node01 --undo",
        usage="HOST... [OPTION...]",
    )
    if arguments.undo and arguments.reason is not None:
        parser.error("--reason cannot go with --undo")
    return _operate(
        "undrain" if arguments.undo else "drain", arguments.hosts, arguments.reason, arguments.json
    )


def resources(parser: Parser) -> None:
    parser.offer_json()
    as_json = parser.read("rota resources").json
    if_none = "rota.yaml gives no resource a value"
    print_result(Cluster().resources(), views.resource_table, as_json=as_json, if_none=if_none)


def quotas(parser: Parser) -> None:
    parser.offer_json()
    as_json = parser.read("rota quotas").json
    if_none = "no running task counts against a quota"
    print_result(Cluster().quotas(), views.quota_table, as_json=as_json, if_none=if_none)


def reserve(parser: Parser) -> None:
    parser.offer_job_options(RESERVATION_OPTIONS)
    for flag, help in (
        ("--users", "who else may submit into it"),
        ("--exclude-users", "who may not"),
    ):
        parser.value(flag, lambda text: text.split(","), "USERS", help, action="extend", default=[])
    parser.value(
        "--cancel", whole_number(1), "ID", "end a reservation, with its jobs", action="append"
    )
    parser.offer_json()
    arguments = parser.read(
        "rota reserve --at 14:00 --time 2h --cpus 16 --users ada,@lab", "rota reserve --cancel 3"
    )
    cluster, options = Cluster(), job_options(arguments)
    if arguments.cancel:
        if options or arguments.users or arguments.exclude_users:
            parser.error("--cancel takes no other option")
        cluster.cancel_reservation(*arguments.cancel)
        note(f"cancelled reservation {', '.join(map(str, arguments.cancel))}")
        if arguments.json:
            print_json({"cancelled": list(map(str, arguments.cancel))})
        return

    users = {"users": arguments.users, "excluded_users": arguments.exclude_users}
    key = cluster.gateway.tell("reserve", options=options, **users)["id"]
    for made in (each for each in cluster.reservations() if each["id"] == key):
        span = f"{format_moment(made['start'])} to {format_moment(made['end'])}"
        room = schedule.places(made["hosts"])
        note(f"reserved {room} from {span}; submit with --reservation {key}")
    if arguments.json:
        print_json({"id": key})
    else:
        print(key)


def reservations(parser: Parser) -> None:
    parser.offer_json()
    as_json = parser.read("rota reservations").json
    if_none = "nothing is reserved"
    print_result(
        Cluster().reservations(), schedule.reservation_table, as_json=as_json, if_none=if_none
    )


def cycles(parser: Parser) -> None:
    parser.value("--last", whole_number(1, 100), "N", "how many to show (20)", default=20)
    parser.offer_json()
    arguments = parser.read("rota cycles --last 5")
    found = Cluster().cycles()[-arguments.last :]
    if_none = "no cycle has had a job to place yet"
    print_result(found, schedule.cycle_table, as_json=arguments.json, if_none=if_none)


def _operate(action: str, patterns: list[str], reason: str | None, as_json: bool) -> int:
    answer = Cluster().operate(action, *patterns, reason=reason)
    changed, problems = answer["changed"], answer["problems"]
    if as_json:
        print_json({"changed": changed, "problems": problems})
    elif changed:
        more = f" and {len(changed) - _MOST_NAMED} more" * (len(changed) > _MOST_NAMED)
        note(f"{_DONE.get(action, action + 'd')} {', '.join(changed[:_MOST_NAMED])}{more}")
    else:
        note(f"there was nothing to {action}")
    for problem in problems:
        note(problem)
    return 1 if problems or not changed else 0
