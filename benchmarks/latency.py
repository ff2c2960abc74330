"""The time from submitting to an idle cluster until the job runs, beside a waiting `xargs`."""

import os
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from benchmarks.rig import Figure, marks_of, new_script, throw_away_cluster

SAMPLES = 25


def measure() -> Iterator[Figure]:
    reader, pipe = os.pipe()
    xargs = subprocess.Popen(["xargs", "-P2", "-L1", "sh"], stdin=reader)
    with throw_away_cluster(slots=2) as cluster:
        ways: list[Callable[[Path], object]] = [
            cluster.submit,
            lambda script: subprocess.run(["echo", script], stdout=pipe, check=True),
            lambda script: os.write(pipe, f"{script}\n".encode()),
        ]
        samples = [[_latency(submit) for submit in ways] for _ in range(SAMPLES)]
    os.close(pipe)
    xargs.wait()

    ours, by_echo, by_write = (1000 * median(way) for way in zip(*samples, strict=True))
    detail = f"{ours:.1f} ms against {{:.1f}} ms".format
    yield Figure("submit to start / echo to xargs", ours / by_echo, detail(by_echo), at_most=4)
    yield Figure("submit to start / write to xargs", ours / by_write, detail(by_write))


def _latency(submit: Callable[[Path], object]) -> float:
    script = new_script('date +%s.%N >"MARKS"')
    time.sleep(random.uniform(0.2, 0.5))  # so that it is really idle
    start = time.time()
    submit(script)
    while not (marks_of(script).exists() and (mark := marks_of(script).read_text())):
        time.sleep(0.05)
    return float(mark) - start
