"""Run benchmarks by name. Exits 1 if a figure misses its target."""

import argparse
import os
import platform

from benchmarks import (
    array,
    executor,
    latency,
    million,
    order,
    scale,
    shares,
    steering,
    views,
    watching,
)

BENCHMARKS = {
    module.__name__.split(".")[1]: module
    for module in (
        array,
        latency,
        million,
        executor,
        steering,
        watching,
        order,
        shares,
        scale,
        views,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or list(BENCHMARKS)
    for name in set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {name}")

    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    print(f"{cores} cores, load {load:.1f}, Python {platform.python_version()}")
    all_met = True
    for name in names:
        for figure in BENCHMARKS[name].measure():
            bounds = {"at least": figure.at_least, "at most": figure.at_most}
            target = ", ".join(f"{word} {at:g}" for word, at in bounds.items() if at is not None)
            verdict = f"{'met' if figure.is_met else 'MISSED'}: {target}" if target else ""
            print(
                f"{figure.name:<46}{figure.value:>8.2f}  {verdict:<34}{figure.detail}", flush=True
            )
            all_met &= figure.is_met
    return 0 if all_met else 1


if __name__ == "__main__":
    raise SystemExit(main())
