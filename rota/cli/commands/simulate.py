"""`rota simulate` replays a workload under one or more policies, and compares the results."""

import argparse
import gc
import os
import sys
from collections import Counter
from importlib.resources import files

import msgspec

from rota.cli.arguments import Parser
from rota.cli.commands.cluster.config import read_config_file
from rota.cli.commands.monitoring import write_page
from rota.cli.console import note, print_json, print_text
from rota.cli.output.simulation import comparison, figure_tables
from rota.client.accounting_filters import read_past_time
from rota.client.cluster import Cluster
from rota.config.presets import PRESETS
from rota.config.site_file import read_settings
from rota.model.errors import Invalid, RotaError, did_you_mean
from rota.model.settings.site import Settings
from rota.model.units import Moment, plural
from rota.model.views.past_workload import PastWorkload
from rota.protocol.options.value_types import whole_number
from rota.simulator import schedule_metrics, trace_files, workload_tables
from rota.simulator.history_workload import from_history
from rota.simulator.replay import Schedule, replay
from rota.simulator.schedule_file import write_schedule
from rota.simulator.unsupported_settings import caveats
from rota.simulator.workload import Workload

_MAX_REASONS = 4
_CURRENT = "current"

Policy = tuple[str, Settings]


def simulate(parser: Parser) -> int:
    arguments = _parse_arguments(parser)
    policies: list[Policy] = arguments.policies
    workload = _read_workload(arguments)
    workload.is_all_preemptible = arguments.preemptible
    if arguments.history is not None and not policies:
        policies = [_preset(_CURRENT)]
    by = arguments.by
    if by is None and workload.has_real_hosts and any(job.project for job in workload.jobs):
        by = "project"
    source = arguments.trace or ("the example" if arguments.example else "the history")
    _describe_workload(workload, source)
    gc.freeze()  # Otherwise every full collection would go through the whole log.
    gc.set_threshold(50_000)  # A replay makes millions of objects, and hardly any reference cycles.

    results, charted = [], []
    for name, settings in policies or [("default", Settings())]:
        note(*(f"{name}: {caveat}" for caveat in caveats(workload, settings)))
        schedule = _replay(workload, name, settings)
        if schedule.unplaced:
            some = plural(schedule.unplaced.total(), "job")
            note(f"{name} leaves out {some}: {_reasons(schedule.unplaced)}")
        if schedule.cut_short:
            note(f"{name} ends {plural(schedule.cut_short, 'job')} early, at a time limit")
        result = {
            "policy": name,
            **schedule_metrics.measure_all(schedule, workload),
            "cut_short": schedule.cut_short,
            "cpus": workload.cpus,
            "gpus": workload.gpus,
            "dropped": workload.dropped + schedule.unplaced,
        }
        if by is not None:
            result[f"{by}s"] = schedule_metrics.measure_each(schedule, workload, by)
        if arguments.schedule is not None:
            write_schedule(arguments.schedule, schedule, workload)
        results.append(result)
        if arguments.report is not None:
            charted.append(result | schedule_metrics.charts(schedule.placed))

    if arguments.report is not None:
        title = f"rota: policies on {os.path.basename(source)}"
        tables = figure_tables(results, by)[1:]  # The page draws the first one with bars.
        view = {"title": title, "policies": charted, "tables": tables}
        write_page(arguments.report, "comparison", view)
    if arguments.json:
        print_json(results[0] if len(results) == 1 else results)
    else:
        print_text(comparison(results, by))
    return 0 if all(result["jobs"] for result in results) else 1


def _read_workload(arguments: argparse.Namespace) -> Workload:
    hosts = None if arguments.hosts is None else workload_tables.read_hosts(arguments.hosts)
    if arguments.history is not None:
        past = _read_history(arguments.history)
        return from_history(hosts or past.hosts, past.attempts, arguments.cpus)
    if hosts is not None:
        return workload_tables.read_jobs(arguments.trace, hosts)
    example = str(files("rota.simulator") / "example.swf")
    return trace_files.read_log(arguments.trace or example, arguments.cpus)


def _read_history(since: Moment) -> PastWorkload:
    gateway = Cluster().gateway
    attempts, page = [], PastWorkload([], next_after=0)
    while page.next_after is not None:
        reply = gateway.query("past_workload", since=since, after=page.next_after)
        page = msgspec.convert(reply, PastWorkload)
        attempts += page.attempts
    return PastWorkload(attempts, hosts=page.hosts)


def _parse_arguments(parser: Parser) -> argparse.Namespace:
    help = (
        "a CSV table of jobs, an SWF log, a Grid Engine accounting file, "
        "or the output of Slurm's sacct -P"
    )
    parser.add_argument("trace", nargs="?", metavar="TRACE", help=help)
    help = "a CSV table of hosts, for a table of jobs or in place of the cluster's own"
    parser.add_argument("--hosts", metavar="FILE", help=help)
    help = "replay this cluster's jobs since a date, or a time ago such as 30d"
    parser.value("--history", read_past_time, "TIME", help)
    parser.switch("--example", help="replay a small made-up log")
    collected = {"dest": "policies", "action": "append", "default": []}
    names = f"{', '.join(PRESETS)}, default, or current (the cluster's); repeat it to compare"
    parser.value("--policy", _preset, "NAME", names, **collected)
    parser.value("--config", _from_file, "FILE", "a rota.yaml; repeat it to compare", **collected)
    parser.value("--cpus", whole_number(1), "N", "the machine's CPUs (default: as the log says)")
    parser.switch("--preemptible", help="replay every job as if it were preemptible")
    parser.add_argument("--by", choices=("user", "project"), help="also show results for each one")
    parser.add_argument("--schedule", metavar="FILE", help="write when and where jobs ran as CSV")
    parser.add_argument("--report", metavar="FILE", help="write charts of each policy as HTML")
    parser.add_json_switch()
    arguments = parser.read(
        "rota simulate --example --policy easy --policy predictive",
        "rota simulate jobs.csv --hosts hosts.csv --config rota.yaml --schedule schedule.csv",
        "rota simulate --history 30d --policy current --config new.yaml --by project",
        usage="(TRACE | --history TIME | --example) [OPTION...]",
    )
    if (arguments.trace is not None) + (arguments.history is not None) + arguments.example != 1:
        parser.error("give one of a log, --history and --example")
    if arguments.hosts is not None and arguments.example:
        parser.error("--hosts goes with a table of jobs or with --history, not with --example")
    if arguments.hosts is not None and arguments.cpus is not None:
        parser.error("--hosts and --cpus both give the machine's size; give one of them")
    if arguments.schedule is not None and len(arguments.policies) > 1:
        parser.error("--schedule writes one schedule, so it needs one --policy or --config")
    inputs = {arguments.trace: "the log", arguments.hosts: "the table of hosts"}
    for path in filter(None, (arguments.schedule, arguments.report)):
        _check_writable(parser, path, inputs)
    return arguments


def _check_writable(parser: Parser, path: str, inputs: dict[str | None, str]) -> None:
    """Checks that an output file can be written before the replay, which can take minutes."""
    for other, what in inputs.items():
        if other is not None and os.path.realpath(other) == os.path.realpath(path):
            parser.error(f"writing {path} would overwrite {what}")
    try:
        open(path, "a").close()
    except OSError as error:
        raise RotaError(f"cannot write {path}: {error.strerror}") from None


def _from_file(path: str) -> Policy:
    return path, read_config_file(path)[1]


def _preset(name: str) -> Policy:
    if name not in (known := [*PRESETS, "default", _CURRENT]):
        raise Invalid(f'there is no policy "{name}"{did_you_mean(name, known)}')
    if name == _CURRENT:
        return name, msgspec.convert(Cluster().gateway.query("settings")["values"], Settings)
    if name == "default":
        return name, Settings()
    return name, read_settings(f"preset: {name}".encode(), name)


def _describe_workload(workload: Workload, source: str) -> None:
    note(*workload.notes)
    dropped = f"dropped {plural(workload.dropped.total(), 'record')}"
    if workload.dropped:
        dropped += f" ({_reasons(workload.dropped)})"
    if not workload.jobs:
        problem = f"{source} has no jobs to replay"
        raise RotaError(f"{problem}; {dropped}" if workload.dropped else problem)
    machine = plural(workload.cpus, "CPU")
    if workload.gpus:
        machine += f" and {plural(workload.gpus, 'GPU')}"
    if workload.has_real_hosts:
        machine = f"{plural(len(workload.hosts), 'host')} with {machine}"
    note(f"{plural(len(workload.jobs), 'job')} on {machine}; {dropped}")


def _reasons(counts: Counter[str]) -> str:
    text = "; ".join(f"{count:,} {reason}" for reason, count in counts.most_common(_MAX_REASONS))
    return f"{text}; ..." if len(counts) > _MAX_REASONS else text


def _replay(workload: Workload, name: str, settings: Settings) -> Schedule:
    if not sys.stderr.isatty():
        return replay(workload, settings)
    from rota.cli.output.progress import counter_bar

    with counter_bar(name, len(workload.jobs)) as update:
        return replay(workload, settings, update)
