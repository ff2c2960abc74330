"""What the benchmarks share: a throw-away cluster, and the form of a result."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import NamedTuple

import rota
from rota.client.admin import start_stop
from rota.config.site_file import read_settings
from rota.launch.start_options import StartOptions
from rota.protocol.cluster_folder import ClusterFolder


class Figure(NamedTuple):
    name: str
    value: float
    detail: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def is_met(self) -> bool:
        high_enough = self.at_least is None or self.value >= self.at_least
        return high_enough and (self.at_most is None or self.value <= self.at_most)


@contextmanager
def throw_away_cluster(slots: int, config: str = "") -> Iterator[rota.Cluster]:
    """The current folder is an empty one meanwhile."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        home = ClusterFolder(Path(folder, "cluster"))
        start_stop.start(
            home, read_settings(config.encode(), "config"), StartOptions("local", cpus=slots)
        )
        try:
            yield rota.connect(home.path)
        finally:
            start_stop.stop(home, kill=True)


def new_script(line: str) -> Path:
    """A shell script of one line, in a new folder. `MARKS` in it names a file beside it."""
    script = Path(tempfile.mkdtemp(dir=os.getcwd()), "job.sh")
    script.write_text(f"#!/bin/sh\n{line.replace('MARKS', str(marks_of(script)))}\n")
    script.chmod(0o755)
    return script


def marks_of(script: Path) -> Path:
    return script.with_name("marks")


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
