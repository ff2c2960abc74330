"""`rota simulate` replays a log under one or more policies, and compares the results."""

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
from rota.cli.output.simulation import comparison
from rota.client.cluster import Cluster
from rota.config.presets import PRESETS
from rota.config.site_file import read_settings
from rota.model.errors import Invalid, RotaError, did_you_mean
from rota.model.settings.site import Settings
from rota.model.units import plural
from rota.protocol.options.value_types import duration, whole_number
from rota.simulator import schedule_metrics, trace_files, workload_tables
from rota.simulator.replay import Schedule, replay
from rota.simulator.schedule_file import write_schedule
from rota.simulator.unsupported_settings import caveats
from rota.simulator.workload import Workload, from_history

_MAX_REASONS = 4
_CURRENT = "current"

Policy = tuple[str, Settings]


def simulate(parser: Parser) -> int:
    arguments = _parse_arguments(parser)
    policies: list[Policy] = arguments.policies
    if arguments.history is not None:
        cluster = Cluster()
        workload = from_history(cluster.hosts(), cluster.history(arguments.history), arguments.cpus)
        policies = policies or [_preset(_CURRENT)]
    elif arguments.hosts is not None:
        hosts = workload_tables.read_hosts(arguments.hosts)
        workload = workload_tables.read_jobs(arguments.trace, hosts)
    else:
        example = str(files("rota.simulator") / "example.swf")
        workload = trace_files.read_log(arguments.trace or example, arguments.cpus)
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
            **schedule_metrics.measure(schedule.placed, workload.cpus),
            "left_out": schedule.unplaced.total(),
            "cut_short": schedule.cut_short,
            "cpus": workload.cpus,
            "dropped": workload.dropped + schedule.unplaced,
        }
        if arguments.by is not None:
            rows = schedule_metrics.measure_each(schedule.placed, workload.cpus, arguments.by)
            result[f"{arguments.by}s"] = rows
        if arguments.schedule is not None:
            write_schedule(arguments.schedule, schedule, workload)
        results.append(result)
        if arguments.report is not None:
            charted.append(result | schedule_metrics.charts(schedule.placed))

    if arguments.report is not None:
        title = f"rota: policies on {os.path.basename(source)}"
        write_page(arguments.report, "comparison", {"title": title, "policies": charted})
    if arguments.json:
        print_json(results[0] if len(results) == 1 else results)
    else:
        print_text(comparison(results, arguments.by))
    return 0 if all(result["jobs"] for result in results) else 1


def _parse_arguments(parser: Parser) -> argparse.Namespace:
    help = "an SWF log, a Grid Engine accounting file, or the output of Slurm's sacct -P"
    parser.add_argument("trace", nargs="?", metavar="TRACE", help=help)
    parser.add_argument("--hosts", metavar="FILE", help="a CSV table of the hosts")
    parser.value("--history", duration, "TIME", "replay this cluster's jobs of the last TIME")
    parser.switch("--example", help="replay a small made-up log")
    collected = {"dest": "policies", "action": "append", "default": []}
    names = f"{', '.join(PRESETS)}, default, or current (the cluster's); repeat it to compare"
    parser.value("--policy", _preset, "NAME", names, **collected)
    parser.value("--config", _from_file, "FILE", "a rota.yaml; repeat it to compare", **collected)
    parser.value("--cpus", whole_number(1), "N", "the machine's CPUs (default: as the log says)")
    parser.add_argument("--by", choices=("user", "project"), help="also show results for each one")
    parser.add_argument("--schedule", metavar="FILE", help="write each job's start and end as CSV")
    parser.add_argument("--report", metavar="FILE", help="write charts of each policy as HTML")
    parser.add_json_switch()
    arguments = parser.read(
        "rota simulate --example --policy easy --policy predictive",
        "rota simulate --history 30d --config rota.yaml --config new.yaml --by project",
        usage="(TRACE | --history TIME | --example) [OPTION...]",
    )
    if (arguments.trace is not None) + (arguments.history is not None) + arguments.example != 1:
        parser.error("give one of a log, --history and --example")
    if arguments.schedule is not None and len(arguments.policies) > 1:
        parser.error("--schedule writes one schedule, so it needs one --policy or --config")
    for path in filter(None, (arguments.schedule, arguments.report)):
        _check_writable(parser, path, arguments.trace)
    return arguments


def _check_writable(parser: Parser, path: str, trace: str | None) -> None:
    """Checks that an output file can be written before the replay, which can take minutes."""
    if trace is not None and os.path.realpath(trace) == os.path.realpath(path):
        parser.error(f"writing {path} would overwrite the log")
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
    note(f"{plural(len(workload.jobs), 'job')} on {plural(workload.cpus, 'CPU')}; {dropped}")


def _reasons(counts: Counter[str]) -> str:
    text = "; ".join(f"{count:,} {reason}" for reason, count in counts.most_common(_MAX_REASONS))
    return f"{text}; ..." if len(counts) > _MAX_REASONS else text


def _replay(workload: Workload, name: str, settings: Settings) -> Schedule:
    if not sys.stderr.isatty():
        return replay(workload, settings)
    from rota.cli.output.progress import counter_bar

    with counter_bar(name, len(workload.jobs)) as update:
        return replay(workload, settings, update)
