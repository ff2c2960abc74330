"""Run benchmarks by name. Exits 1 if a figure misses its target."""

import argparse
import os
import platform
import shlex
from functools import partial
from pathlib import Path

from benchmarks import (
    array,
    cpu_weights,
    executor,
    latency,
    million,
    nodes,
    order,
    packing,
    ray_backlog,
    remote,
    scale,
    shares,
    simulator,
    soak,
    staging,
    views,
    watching,
)
from benchmarks.peers import comparison
from rota.model.errors import RotaError

BENCHMARKS = {
    module.__name__.split(".")[1]: module.measure
    for module in (
        array,
        latency,
        million,
        executor,
        cpu_weights,
        watching,
        order,
        shares,
        scale,
        packing,
        views,
        ray_backlog,
        remote,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    only_if_named = "peers, bulk_peers, staging, nodes, simulator and soak"
    known = f"{', '.join(BENCHMARKS)}; and {only_if_named}, which run only if named"
    parser.add_argument("names", nargs="*", metavar="NAME", help=known)
    parser.add_argument("--tasks", type=int, help=f"of the soak ({soak.TASKS})")
    parser.add_argument("--nodes", type=int, help=f"of the benchmark nodes ({nodes.NODES})")
    logs = f"makes order judge the predictive order on {', '.join(order.HELD_OUT_LOGS)}"
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help=logs)
    seeds = f"one for each resampled copy of a log ({' '.join(map(str, order.SEEDS))})"
    parser.add_argument("--seeds", type=int, nargs="+", metavar="N", help=seeds)
    parser.add_argument("--log", type=Path, metavar="FILE", help="the log that simulator replays")
    reference = "the simulator to compare with; it gets the log as its last argument"
    parser.add_argument("--reference", type=shlex.split, metavar="COMMAND", help=reference)
    given = parser.parse_args()
    names = given.names or list(BENCHMARKS)
    benchmarks = BENCHMARKS | {
        "peers": comparison.measure,
        "bulk_peers": comparison.measure_bulk,
        "staging": staging.measure,
        "nodes": partial(nodes.measure, given.nodes or nodes.NODES),
        "simulator": partial(simulator.measure, given.log, given.reference),
        "soak": partial(soak.measure, given.tasks or soak.TASKS),
    }
    for name in set(names) - set(benchmarks):
        parser.error(f"there is no benchmark {name}")
    if given.tasks is not None and ("soak" not in names or given.tasks < 1000):
        parser.error("--tasks is for the soak, and must be at least 1000")
    if given.nodes is not None and ("nodes" not in names or given.nodes < 2):
        parser.error("--nodes is for the benchmark nodes, and must be at least 2")
    if given.logs is not None:
        if "order" not in names:
            parser.error("--logs is for the benchmark order")
        benchmarks["order"] = partial(order.measure_on_logs, given.logs, given.seeds or order.SEEDS)
    elif given.seeds is not None:
        parser.error("--seeds needs --logs")
    if "simulator" in names and not (given.log and given.reference):
        parser.error("the benchmark simulator needs --log and --reference")
    if "simulator" not in names and (given.log or given.reference):
        parser.error("--log and --reference are for the benchmark simulator")

    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    print(f"{cores} cores, load {load:.1f}, Python {platform.python_version()}")
    all_met = True
    for name in names:
        for figure in benchmarks[name]():
            bounds = {"at least": figure.at_least, "at most": figure.at_most}
            target = ", ".join(f"{word} {at:g}" for word, at in bounds.items() if at is not None)
            verdict = f"{'met' if figure.is_met else 'MISSED'}: {target}" if target else ""
            print(
                f"{figure.name:<46}{figure.value:>8.2f}  {verdict:<34}{figure.detail}", flush=True
            )
            all_met &= figure.is_met
    return 0 if all_met else 1


if __name__ == "__main__":
    try:
        raise SystemExit(main())
    except RotaError as error:
        raise SystemExit(f"scripts/bench: {error}") from None
