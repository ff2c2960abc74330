"""Implements `rota reserve` and `rota reservations`."""

from rota.cli.arguments import Parser, job_options, split_commas
from rota.cli.console import note, print_json, print_result
from rota.cli.output.schedule import reservation_table, reserved_cpus
from rota.client.cluster import Cluster
from rota.model.units import format_moment
from rota.protocol.options.table import RESERVATION_OPTIONS
from rota.protocol.options.value_types import whole_number


def reserve(parser: Parser) -> None:
    parser.add_job_options(RESERVATION_OPTIONS)
    for flag, help in (
        ("--users", "other users and @groups who may submit jobs into the reservation"),
        ("--exclude-users", "users and @groups who may not submit jobs into it"),
    ):
        parser.value(flag, split_commas, "USERS", help, action="extend", default=[])
    help = "end this reservation, and cancel the jobs in it"
    parser.value("--cancel", whole_number(1), "ID", help, action="append")
    parser.add_json_switch()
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
    id = cluster.gateway.change("reserve", options=options, **users)["id"]
    for made in cluster.reservations():
        if made["id"] == id:
            span = f"from {format_moment(made['start'])} to {format_moment(made['end'])}"
            note(f"reserved {reserved_cpus(made['hosts'])} {span}; submit with --reservation {id}")
    if arguments.json:
        print_json({"id": id})
    else:
        print(id)


def reservations(parser: Parser) -> None:
    parser.add_json_switch()
    as_json, if_none = parser.read("rota reservations").json, "nothing is reserved"
    print_result(Cluster().reservations(), reservation_table, as_json=as_json, if_none=if_none)
