"""Implements `rota usage`, `rota efficiency`, `rota shares` and `rota charge`."""

import argparse
import os
from functools import partial
from typing import Any

from rota.cli.arguments import JOBS_USAGE, Parser, selectors
from rota.cli.console import note, print_json, print_result, print_text
from rota.cli.output import export
from rota.cli.output.accounting import (
    efficiency_summary,
    efficiency_table,
    idle_gpu_table,
    usage_table,
)
from rota.cli.output.shares import share_table
from rota.client.accounting_filters import read_past_time
from rota.client.cluster import Cluster
from rota.client.job import Job
from rota.client.usage import read_keys, totals
from rota.protocol.options.value_types import names, number, whole_number

_MOST_ROWS = 40


def usage(parser: Parser) -> None:
    help = "what each row stands for: user (default), project, queue, gpu_type, day, or several"
    parser.value("--by", read_keys, "KEY,...", help)
    parser.switch("--swf", help="print every attempt in the Standard Workload Format")
    _add_filters(parser, "user", "project", "queue")
    examples = "rota usage --by project,day --since 30d --csv", "rota usage --swf > history.swf"
    arguments = parser.read(*examples)
    cluster, only = Cluster(), _filters(parser, arguments)
    if arguments.swf:
        if arguments.by or arguments.json or arguments.csv or only:
            parser.error("--swf cannot go with another option")
        cpus = sum(host["cpus"] for host in cluster.hosts())
        print(*export.swf_lines(cluster.history(), cpus), sep="\n")
        return

    by = arguments.by or ["user"]
    rows = totals(cluster.gateway, by, only)
    if arguments.csv:
        print_text(export.csv_text(rows, export.usage_columns(by)))
    else:
        if_none = "no task matches" if only else "no task has run yet"
        print_result(rows, partial(usage_table, by), as_json=arguments.json, if_none=if_none)


def efficiency(parser: Parser) -> None:
    parser.add_selectors()
    groups, help = ("job", "user", "project", "cluster"), "what each row stands for (default: job)"
    parser.add_argument("--by", choices=groups, default="job", help=help)
    parser.value("--below", number, "X", "flag use below X times the request (default: 0.5)")
    parser.value("--above", number, "X", "flag use above X times the request (default: 1.05)")
    parser.switch("--all", help="list every job, and not only the worst of the flagged ones")
    _add_filters(parser, "project", "queue")
    examples = "rota efficiency --mine", "rota efficiency --by project"
    arguments = parser.read(*examples, usage=JOBS_USAGE)

    given = {"below": arguments.below, "above": arguments.above}
    limits = {key: value for key, value in given.items() if value is not None}
    if len(limits) == 2 and arguments.below > arguments.above:
        parser.error(f"--below {arguments.below:g} is more than --above {arguments.above:g}")
    by, select, only = arguments.by, selectors(arguments), _filters(parser, arguments)
    report = Cluster().gateway.query("efficiency", select=select, only=only, by=by, **limits)
    shows_all = arguments.all or arguments.jobs or by != "job"
    rows = [row for row in report["rows"] if shows_all or row["flags"]]
    if arguments.json:
        print_json(rows)
    elif arguments.csv:
        print_text(export.csv_text(rows, export.efficiency_columns(by)))
    elif report["total"] is None:
        note("no such job has any run time yet")
    else:
        if shown := rows if shows_all else rows[:_MOST_ROWS]:
            print_text(efficiency_table(by, shown) + "\n")
        if by == "job" and (idle := idle_gpu_table(rows)):
            print_text(idle + "\n")
        is_filtered = any(select.values()) or bool(only)
        print_text(efficiency_summary(report["total"], is_cluster=not is_filtered))
        if len(shown) < len(rows):
            note(f"{len(rows) - len(shown):,} more jobs are flagged; --all shows every job")
        elif not shown:
            note("no job is flagged; --all shows every job")


def shares(parser: Parser) -> None:
    help = "forget the usage at and below this node of the share tree, such as / or /physics"
    parser.add_argument("--reset", metavar="PATH", help=help)
    parser.add_json_switch()
    arguments = parser.read("rota shares", "rota shares --reset /physics")
    cluster = Cluster()
    if arguments.reset is not None:
        cluster.reset_usage(arguments.reset)
        note(f"the usage of {arguments.reset} is reset")
    if_none = "all users have equal shares, and nobody has used any yet"
    print_result(cluster.shares(), share_table, as_json=arguments.json, if_none=if_none)


def charge(parser: Parser) -> None:
    help = "the job or task to charge, such as 12.3 (default: the task that runs this command)"
    parser.add_argument("job", nargs="?", metavar="JOB", help=help)
    parser.value("--pid", whole_number(1), "PID", "charge this process of yours on the task's host")
    parser.value("--utilization", number, "X", "charge this use of each virtual CPU, from 0 to 1")
    parser.value("--vcpus", whole_number(1, 10**6), "N", "the number of virtual CPUs (default: 1)")
    examples = "rota charge --pid $(cat qemu.pid)", "rota charge 12 --utilization 0.8 --vcpus 4"
    arguments = parser.read(*examples, usage="[JOB] (--pid PID | --utilization X [--vcpus N])")
    pid, utilization = arguments.pid, arguments.utilization
    if (pid is None) == (utilization is None) or (pid and arguments.vcpus):
        parser.error("give either --pid, or --utilization with --vcpus")
    if utilization is not None and utilization > 1:
        parser.error(f"--utilization goes from 0 to 1, and is not {utilization:g}")
    own_task = ".".join(filter(None, map(os.environ.get, ("ROTA_JOB_ID", "ROTA_TASK_ID"))))
    if not (arguments.job or own_task):
        parser.error("outside a job, say which job to charge")

    job = Job(Cluster(), arguments.job or own_task)
    if pid is not None:
        job.charge_process(pid)
    else:
        job.charge_utilization(utilization, arguments.vcpus or 1)


def _add_filters(parser: Parser, *groups: str) -> None:
    help = "only usage since a date, or a time ago such as 7d"
    parser.value("--since", read_past_time, "TIME", help)
    help = "only usage before a date, or a time ago such as 1d"
    parser.value("--until", read_past_time, "TIME", help)
    for name in groups:
        help = f"only the usage of this {name}"
        parser.value(f"--{name}", names, name.upper(), help, dest=f"only_{name}s", action="extend")
    parser.switch("--csv", help="print the result as CSV")
    parser.add_json_switch()


def _filters(parser: Parser, arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.csv and arguments.json:
        parser.error("give either --csv or --json")
    if arguments.since and arguments.until and arguments.since >= arguments.until:
        parser.error("--since must be before --until")
    return {
        key.removeprefix("only_"): value
        for key, value in vars(arguments).items()
        if value is not None and key.startswith(("only_", "since", "until"))
    }
