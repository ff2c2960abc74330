"""`rota hosts`, `usage` and `efficiency`."""

from rota.cli.console import note, print_json, print_text
from rota.cli.parsing import Parser, selectors
from rota.client.cluster import Cluster
from rota.client.options import number
from rota.views import efficiency as views
from rota.views.cluster import usage_table
from rota.views.hosts import host_report

_MOST_ROWS = 40


def hosts(parser: Parser) -> None:
    parser.offer_json()
    arguments = parser.read("rota hosts")
    found = Cluster().hosts()
    if arguments.json:
        print_json(found)
    else:
        print_text(host_report(found))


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


def efficiency(parser: Parser) -> None:
    parser.offer_selectors()
    groups = ("job", "user", "project", "cluster")
    parser.add_argument("--by", choices=groups, default="job", help="what each row is (job)")
    parser.value("--below", number, "X", "flag what uses less than this part (0.5)", default=0.5)
    parser.value("--above", number, "X", "flag what uses more than this part (1.05)", default=1.05)
    parser.switch("--all", help="every job, and not only the worst of those that are flagged")
    parser.offer_json()
    arguments = parser.read(
        "rota efficiency --mine", "rota efficiency --by project", usage="[OPTION...] [JOB...]"
    )

    select = selectors(arguments)
    thresholds = {"below": arguments.below, "above": arguments.above}
    report = Cluster().gateway.ask("efficiency", select=select, by=arguments.by, **thresholds)
    shows_all = arguments.all or arguments.jobs or arguments.by != "job"
    rows = [row for row in report["rows"] if shows_all or row["flags"]]
    if arguments.json:
        print_json(rows)
        return
    if report["total"] is None:
        note("no such job has any run time yet")
        return

    shown = rows if shows_all else rows[:_MOST_ROWS]
    if shown:
        print_text(views.efficiency_table(arguments.by, shown) + "\n")
    print_text(views.summary(report["total"], is_cluster=not any(select.values())))
    if len(shown) < len(rows):
        note(f"{len(rows) - len(shown):,} more jobs are flagged; --all shows every job")
    elif not shown:
        note("no job is flagged; --all shows every job")
