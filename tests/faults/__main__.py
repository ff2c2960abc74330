"""Runs seeds of the fault simulation, or replays one and tells its story."""

import argparse
import sys
import traceback
from collections import Counter
from contextlib import nullcontext

from tests.faults.mutations import MUTATIONS
from tests.faults.seeds import play


def main():
    parser = argparse.ArgumentParser("scripts/faults", description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000, help="how many to run (10000)")
    parser.add_argument("--first", type=int, default=0, help="the first of them (0)")
    parser.add_argument("--replay", type=int, metavar="SEED", help="tell the story of this one")
    parser.add_argument("--without", choices=MUTATIONS, help="take this rule out of rota")
    options = parser.parse_args()
    with MUTATIONS[options.without]() if options.without else nullcontext():
        if options.replay is not None:
            return replay(options.replay)
        return survey(range(options.first, options.first + options.seeds))


def replay(seed):
    world = play(seed)
    for moment, *words in world.story:
        print(f"{moment:9.4f}", *words)
    for error in filter(None, world.errors):
        traceback.print_exception(error)
    print(*world.broken or ["no promise is broken"], sep="\n")
    return bool(world.broken)


def survey(seeds):
    counts, failures = Counter(), 0
    for seed in seeds:
        world = play(seed)
        counts += world.counts
        if world.broken:
            failures += 1
            print(f"seed {seed}: {world.broken[0]}", flush=True)
    for what, count in sorted(counts.items()):
        print(f"{count:>9,}  {what}")
    print(f"{failures:,} of {len(seeds):,} seeds broke a promise")
    return bool(failures)


sys.exit(main())
