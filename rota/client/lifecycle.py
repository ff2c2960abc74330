"""Starting and stopping the cluster in a folder of this machine."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rota.client.connection import Gateway
from rota.launch import daemon
from rota.launch.preparation import prepare
from rota.model.errors import RotaError, Unreachable
from rota.model.settings import Settings
from rota.node.spool import Spool
from rota.protocol.home import Home

_START_TIMEOUT = 180.0
_KEEPER_EXIT_TIMEOUT = 5.0
_KILL_TIMEOUT = 30.0  # on top of the jobs' grace time


def start(
    home: Home, settings: Settings | None = None, sizes: Mapping[str, int | None] | None = None
) -> bool:
    """Return once the cluster takes jobs. False if it was running already."""
    with _turn(home):
        lock = home.claim()
        if lock is None:
            _await_health(home)
            return False
        try:
            prepare(home, settings)
            daemon.spawn(home, lock, {"cpus": None, "gpus": None, "memory": None, **(sizes or {})})
        finally:
            os.close(lock)

        try:
            _await_health(home)
        except BaseException:
            _shut_down(home)
            raise
        return True


def stop(home: Home, *, kill: bool = False) -> int | None:
    """Gives the number of tasks that run on, or None if the scheduler could not say."""
    if kill and not home.is_running and has_tasks(home):
        start(home)  # only a scheduler can put their ends on record

    with _turn(home):
        running = None
        with suppress(Unreachable):
            running = _close(Gateway(home, patience=10.0, timeout=45.0), kill)
        _shut_down(home)
        return running


def has_tasks(home: Home) -> bool:
    """Whether tasks run on this machine for a cluster that is stopped."""
    return any(spool.is_busy for spool in _spools(home))


@contextmanager
def _turn(home: Home) -> Iterator[None]:
    """Starts and stops of one cluster take turns."""
    try:
        os.makedirs(home.path, 0o700, exist_ok=True)
        with open(os.path.join(home.path, "start.lock"), "w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise RotaError(f"cannot use {error.filename or home.path}: {error.strerror}") from None


def _await_health(home: Home) -> None:
    gateway = Gateway(home, patience=0.0, timeout=15.0)

    def is_healthy() -> bool:
        if not home.is_running:
            last_lines = daemon.log_path(home).read_text(errors="replace").splitlines()[-1:]
            raise RotaError(f"Ray did not start: {''.join(last_lines)} (more in {home.logs})")
        with suppress(Unreachable):
            status: dict[str, Any] = gateway.ask("status")
            roles = {process["role"] for process in status["processes"]}
            return bool(status["healthy"]) and "share_tree" in roles
        return False

    if not _within(_START_TIMEOUT, is_healthy):
        raise RotaError(f"the cluster did not come up in {_START_TIMEOUT:g}s; see {home.logs}")


def _close(gateway: Gateway, kill: bool) -> int:
    def running() -> int:
        return sum(host["running"] for host in gateway.ask("hosts"))

    gateway.tell("close", kill=kill)
    if kill:
        grace = gateway.ask("settings")["values"]["jobs"]["kill_grace"]
        _within(grace + _KILL_TIMEOUT, lambda: not running())
    return running()


def _shut_down(home: Home) -> None:
    daemon.terminate(home)
    Path(home.ray_facts).unlink(missing_ok=True)
    for spool in _spools(home):
        _tidy(spool)


def _tidy(spool: Spool) -> None:
    """A keeper with no task leaves as soon as its host actor has gone."""
    _within(_KEEPER_EXIT_TIMEOUT, lambda: spool.is_busy or not spool.has_keeper)
    spool.tidy()


def _spools(home: Home) -> list[Spool]:
    return [Spool(home, path.name) for path in Path(home.path).glob("hosts/*")]


def _within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
