"""`rota hosts`, `usage`, `shares` and `efficiency`."""

import argparse
from collections.abc import Sequence
from typing import Any

from rota.cli.arguments import Parser, selectors
from rota.cli.console import note, print_json, print_result, print_text
from rota.cli.output import efficiency as views
from rota.cli.output.cluster import usage_table
from rota.cli.output.csv_export import USAGE_COLUMNS, csv_text, efficiency_columns
from rota.cli.output.hosts import host_report
from rota.cli.output.shares import share_table
from rota.client.cluster import Cluster
from rota.client.time_filters import past
from rota.protocol.options.value_types import names, number

_MOST_ROWS = 40


def hosts(parser: Parser) -> None:
    parser.offer_json()
    arguments = parser.read("rota hosts")
    found = Cluster().hosts()
    print_result(found, host_report, as_json=arguments.json)


def usage(parser: Parser) -> None:
    groups = ("user", "project", "queue")
    parser.add_argument("--by", choices=groups, help="what to sum up by (user)")
    parser.switch("--swf", help="print every attempt in the Standard Workload Format")
    _offer_filters(parser, "user", "project", "queue")
    arguments = parser.read(
        "rota usage --by project --since 30d --csv", "rota usage --swf > history.swf"
    )
    cluster, only = Cluster(), _filters(parser, arguments)
    if arguments.swf:
        from rota.cli.output.simulation import swf_lines

        if arguments.by or arguments.json or arguments.csv or only:
            parser.error("--swf cannot go with another option")
        print(
            *swf_lines(cluster.history(), sum(host["cpus"] for host in cluster.hosts())), sep="\n"
        )
        return

    by = arguments.by or "user"
    rows = cluster.gateway.ask("usage", by=by, only=only)
    if arguments.json or arguments.csv:
        _print_data(rows, USAGE_COLUMNS, arguments)
    elif rows:
        print_text(usage_table(by, rows))
    else:
        note("no task matches" if only else "no task has run yet")


def shares(parser: Parser) -> None:
    parser.add_argument(
        "--reset", metavar="PATH", help="forget the usage at and below PATH, such as / or /physics"
    )
    parser.offer_json()
    arguments = parser.read("rota shares", "rota shares --reset /physics")
    cluster = Cluster()
    if arguments.reset is not None:
        cluster.reset_usage(arguments.reset)
        note(f"the usage of {arguments.reset} is reset")

    if_none = "all users have equal shares, and nobody has used any yet"
    print_result(cluster.shares(), share_table, as_json=arguments.json, if_none=if_none)


def efficiency(parser: Parser) -> None:
    parser.offer_selectors()
    groups = ("job", "user", "project", "cluster")
    parser.add_argument("--by", choices=groups, default="job", help="what each row is (job)")
    parser.value("--below", number, "X", "flag what uses less than this part (0.5)")
    parser.value("--above", number, "X", "flag what uses more than this part (1.05)")
    parser.switch("--all", help="every job, and not only the worst of those that are flagged")
    _offer_filters(parser, "project", "queue")
    arguments = parser.read(
        "rota efficiency --mine", "rota efficiency --by project", usage="[OPTION...] [JOB...]"
    )

    if None not in (arguments.below, arguments.above) and arguments.below > arguments.above:
        parser.error(f"--below {arguments.below:g} is more than --above {arguments.above:g}")
    select = selectors(arguments)
    thresholds = {
        key: value for key in ("below", "above") if (value := getattr(arguments, key)) is not None
    }
    only = _filters(parser, arguments)
    report = Cluster().gateway.ask(
        "efficiency", select=select, only=only, by=arguments.by, **thresholds
    )
    shows_all = arguments.all or arguments.jobs or arguments.by != "job"
    rows = [row for row in report["rows"] if shows_all or row["flags"]]
    if arguments.json or arguments.csv:
        _print_data(rows, efficiency_columns(arguments.by), arguments)
        return
    if report["total"] is None:
        note("no such job has any run time yet")
        return

    shown = rows if shows_all else rows[:_MOST_ROWS]
    if shown:
        print_text(views.efficiency_table(arguments.by, shown) + "\n")
    print_text(views.summary(report["total"], is_cluster=not any(select.values()) and not only))
    if len(shown) < len(rows):
        note(f"{len(rows) - len(shown):,} more jobs are flagged; --all shows every job")
    elif not shown:
        note("no job is flagged; --all shows every job")


def _offer_filters(parser: Parser, *columns: str) -> None:
    parser.value("--since", past, "TIME", "only what was used since: 7d (ago), or a date")
    parser.value("--until", past, "TIME", "only what was used before")
    for name in columns:
        parser.value(
            f"--{name}",
            names,
            name.upper(),
            f"only this {name}'s",
            dest=f"only_{name}s",
            action="extend",
        )
    parser.switch("--csv", help="print CSV")
    parser.offer_json()


def _filters(parser: Parser, arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.csv and arguments.json:
        parser.error("give either --csv or --json")
    if arguments.since and arguments.until and arguments.since >= arguments.until:
        parser.error("--since must be before --until")
    given = vars(arguments).items()
    return {
        key.removeprefix("only_"): value
        for key, value in given
        if value is not None and key.startswith(("only_", "since", "until"))
    }


def _print_data(
    rows: list[dict[str, Any]], columns: Sequence[str], arguments: argparse.Namespace
) -> None:
    if arguments.json:
        print_json(rows)
    else:
        print_text(csv_text(rows, columns).removesuffix("\n"))
