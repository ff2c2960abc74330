"""Kill, freeze and cut off the parts of a busy three-host cluster, and check rota's promises.

Exits 1 if one is broken, and then keeps the logs. It needs root, for the network namespaces.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos import promises, trial
from tests.support.machines import Network

_MOST_SHOWN = 5


def positive(text):
    if int(text) < 1:
        raise ValueError
    return int(text)


def summary(evidence, breaches):
    tasks = [task for job in evidence.account.jobs.values() for task in job.tasks.values()]
    records = evidence.account.records
    for title, names in {
        "faults": [strike.kind for strike in evidence.strikes],
        f"tasks of {len(evidence.account.jobs)} jobs": [task.state for task in tasks],
        "attempts": [record.reason or record.state for record in records],
    }.items():
        counts = ", ".join(f"{name} {count}" for name, count in sorted(Counter(names).items()))
        yield f"{len(names)} {title}: {counts}"
    for promise, found in breaches.items():
        yield f"BROKEN  {promise}, {len(found)} times" if found else f"kept    {promise}"
        yield from (f"            {each}" for each in found[:_MOST_SHOWN])


def main():
    parser = argparse.ArgumentParser("scripts/chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="of the faults and the load (1)")
    parser.add_argument("--faults", type=positive, default=100, help="how many (100)")
    parser.add_argument("--tasks", type=positive, default=10_000, help="at least (10000)")
    parser.add_argument("--keep", action="store_true", help="keep the logs in any case")
    given = parser.parse_args()
    if reason := Network.obstacle():
        parser.error(f"it {reason}")

    def tell(text):
        print(f"{time.monotonic() - began:4.0f}s  {text}", file=sys.stderr, flush=True)

    began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="rota-chaos-"))
    tell(f"seed {given.seed}, in {folder}")
    evidence = trial.run(folder, given.seed, given.faults, given.tasks, tell)
    breaches = promises.breaches(evidence)
    tell("done")
    print(*summary(evidence, breaches), sep="\n")
    is_broken = any(breaches.values())
    if is_broken or given.keep:
        print(f"The marks and the logs are in {folder}")
    else:
        shutil.rmtree(folder)
    return int(is_broken)


if __name__ == "__main__":
    raise SystemExit(main())
