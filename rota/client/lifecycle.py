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
        if home.is_running and not _await_hosts(home)["stopping"]:
            return False
        daemon.terminate(home)  # what an interrupted stop has left, if anything
        _launch(home, settings, sizes or {}, closed=False)
        return True


def _launch(
    home: Home, settings: Settings | None, sizes: Mapping[str, int | None], *, closed: bool
) -> None:
    try:
        with home.claim() as lock:
            prepare(home, settings)
            daemon.spawn(home, lock.fileno(), {"sizes": sizes, "closed": closed})
        _await_hosts(home)
    except BaseException:
        _shut_down(home)
        raise


def stop(home: Home, *, kill: bool = False) -> int | None:
    """Gives the number of tasks that run on, or None if the scheduler could not say."""
    with _turn(home):
        if kill and not home.is_running and has_tasks(home):
            _launch(home, None, {}, closed=True)  # only a scheduler can put their ends on record
        try:
            return (
                _close(Gateway(home, patience=10.0, timeout=45.0), kill)
                if home.is_running
                else None
            )
        except Unreachable:
            return None
        finally:
            _shut_down(home)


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


def _await_hosts(home: Home) -> dict[str, Any]:
    """Gives the status."""
    status: dict[str, Any] = {}
    gateway = Gateway(home, patience=0.0, timeout=15.0)

    def is_up() -> bool:
        if not home.is_running:
            last_lines = daemon.log_path(home).read_text(errors="replace").splitlines()[-1:]
            raise RotaError(f"Ray did not start: {''.join(last_lines)} (more in {home.logs})")
        with suppress(Unreachable):
            status.update(gateway.ask("status"))
            roles = {process["role"] for process in status["processes"]}
            return {"keeper", "share_tree"} <= roles
        return False

    if not _within(_START_TIMEOUT, is_up):
        raise RotaError(f"the cluster did not come up in {_START_TIMEOUT:g}s; see {home.logs}")
    return status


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
