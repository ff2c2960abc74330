"""Waiting for conditions, and jobs that wait for the test."""

import time
from pathlib import Path

import psutil

_LONGEST_PAUSE = 2.0


def until(condition, timeout=120, pause=0.02):
    """Wait for a condition to give something true, and return that.

    The pause grows with the wait, since a condition that runs a command would keep a core busy.
    """
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, "the condition did not come true in time"
        time.sleep(max(pause, min(waited / 8, _LONGEST_PAUSE)))
    return result


def lines(name):
    path = Path(name)
    return path.read_text().splitlines() if path.exists() else []


def pid_in(name):
    return int(until(lambda: lines(name))[0])


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def gated(name, then="true"):
    """A shell line that adds its pid to `NAME.started`, then waits for `open_gate(NAME)`."""
    return f"echo $$ >>{name}.started; until [ -e {name}.open ]; do sleep 0.05; done; {then}"


def open_gate(name):
    Path(f"{name}.open").touch()
