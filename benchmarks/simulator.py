"""The CPU time of `rota simulate --policy easy`, against another simulator's on the same log.

Each is timed as a whole command, so starting up and reading the log count too.
"""

import resource
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.rig import Figure
from rota.model.errors import RotaError
from rota.model.units import Seconds

ROUNDS = 3


def measure(log: Path, reference: list[str]) -> Iterator[Figure]:
    """`reference` is a command that replays its last argument under EASY backfill."""
    own_command = [sys.executable, "-m", "rota", "simulate", str(log), "--policy", "easy"]
    # They take turns, so that noise affects both alike.
    rounds = [(_cpu_time(own_command), _cpu_time([*reference, str(log)])) for _ in range(ROUNDS)]
    rounds.sort(key=lambda times: times[0] / times[1])
    own, other = rounds[ROUNDS // 2]
    detail = f"{own:.2f} s against {other:.2f} s on {log.name}"
    yield Figure("simulating EASY, rota : the reference", own / other, detail, at_most=8)


def _cpu_time(command: list[str]) -> Seconds:
    before = _cpu_time_of_children()
    try:
        subprocess.run(command, capture_output=True, text=True, check=True)
    except OSError as error:
        raise RotaError(f"cannot run {command[0]}: {error.strerror}") from None
    except subprocess.CalledProcessError as error:
        failed = f"{shlex.join(command)} exited with status {error.returncode}"
        raise RotaError(f"{failed}\n{error.stderr}".strip()) from None
    return _cpu_time_of_children() - before


def _cpu_time_of_children() -> Seconds:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
