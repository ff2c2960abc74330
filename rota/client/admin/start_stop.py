"""Starts and stops the cluster in a folder of this machine, and backs it up or restores it."""

import fcntl
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rota.client.admin.start_plan import plan_for
from rota.launch import backups, host_address, prepare_folder, store_location, supervisor_control
from rota.launch.cluster_token import read_token, read_token_file
from rota.launch.ray_credentials import replace_exposed_token
from rota.launch.stall_detection import STALL_TIMEOUT, StartProgress, describe_load
from rota.launch.start_options import StartOptions
from rota.model.errors import Refused, RotaError, Unreachable
from rota.model.settings.site import Settings
from rota.node import processes
from rota.node.spool import Spool
from rota.protocol.cluster_folder import ClusterFolder, open_private, this_host
from rota.protocol.connection import GatewayClient

_SLOW_START = 30.0
_KEEPER_EXIT_TIMEOUT = 5.0
_KILL_TIMEOUT = 30.0  # on top of the jobs' grace time
_LEAVE_TIMEOUT = 60.0
_LOCAL = StartOptions("local")


def check_owner(home: ClusterFolder, verb: str) -> None:
    """Refuses a user who does not own the cluster, and a machine that does not control it."""
    if os.path.isdir(home.path) and not os.access(home.path, os.W_OK):
        owner = Path(home.path).owner()
        hint = "; for one of your own, set ROTA_HOME" if verb == "start" else ""
        raise Refused(f"only {owner} may {verb} the cluster in {home.path}{hint}")
    if home.plan["mode"] == "node":
        with suppress(Unreachable):
            head = GatewayClient(home).without_retries().query("status")["head"]
            cluster = f"a cluster that is started and stopped on {head}"
            raise Refused(f"this machine is a node of {cluster}")


def start(
    home: ClusterFolder,
    settings: Settings | None = None,
    plan: StartOptions = _LOCAL,
    token_file: str | None = None,
) -> bool:
    """Returns once the cluster accepts jobs. The result is False if it was already running."""
    token = None if token_file is None else read_token_file(token_file)
    if home.is_running and not os.access(home.path, os.W_OK):
        return False
    check_owner(home, "start")
    localize_folder(home)
    with start_lock(home):
        if home.is_running and token not in (None, read_token(home)):
            problem = "is running with another token; stop it first"
            raise Refused(f"the cluster in {home.path} {problem}")
        # On a file server, the folder may also belong to a head that runs on another machine.
        has_run_here = home.is_member or os.path.exists(home.ray_info_file)
        if plan.mode != "join" or has_run_here:
            if home.is_running and not _await_hosts(home)["stopping"]:
                Path(home.idle_marker).unlink(missing_ok=True)
                if home.plan.get("is_unasked") and not plan.is_unasked:
                    home.save_plan({k: v for k, v in home.plan.items() if k != "is_unasked"})
                return False
            _end_supervisor(home)  # An interrupted stop may have left it behind.
        if home.is_member != (plan.mode == "join") and has_tasks(home):
            advice = "set ROTA_HOME elsewhere"
            raise Refused(f"another cluster's jobs still run in {home.path}; {advice}")
        plan.check_gpus()
        prepare_folder.check_folder(home, plan)
        if plan.mode != "join":
            prepare_folder.check_store(home)
            replace_exposed_token(home, token)
        with prepare_folder.using_token(home, plan, token):
            _launch(home, settings, plan, closed=False)
        return True


def _launch(
    home: ClusterFolder, settings: Settings | None, plan: StartOptions, *, closed: bool
) -> None:
    earlier = home.plan
    home.save_plan(plan.fields())
    try:
        with home.lock_as_running() as lock:
            prepare_folder.prepare(home, plan, settings)
            supervisor_control.spawn(home, lock.fileno(), plan, closed=closed)
        _await_hosts(home, is_new=True)
        store_location.save_plan(home)
        Path(home.idle_marker).unlink(missing_ok=True)
    except BaseException:
        with suppress(RotaError):
            _shut_down(home)
        with suppress(OSError):
            home.save_plan(earlier)
        raise


def stop(home: ClusterFolder, *, kill: bool = False) -> int | None:
    """Returns the number of tasks that keep running, or None if the scheduler did not answer."""
    with start_lock(home):
        Path(home.idle_marker).unlink(missing_ok=True)
        if kill and not home.is_running and has_tasks(home):
            # Only a scheduler can record that the tasks have ended, so one is started.
            if not home.is_member:
                prepare_folder.check_store(home)
                replace_exposed_token(home, None)
            _launch(home, None, StartOptions.of(home.plan), closed=True)
        try:
            gateway = GatewayClient(home, retry_for=10.0, timeout=45.0)
            return _stop_scheduling(gateway, kill) if home.is_running else None
        except Unreachable:
            return None
        finally:
            _shut_down(home)


def auto_start(home: ClusterFolder) -> None:
    """Starts a personal cluster because a command needs it. It stops again when it is idle."""
    localize_folder(home)
    start(home, plan=plan_for(home, "local", is_unasked=True))


def stop_when_idle(home: ClusterFolder) -> None:
    """Stops an idle cluster in such a way that the next command to need it starts it again."""
    with start_lock(home):
        if home.is_running and home.plan.get("is_unasked"):
            Path(home.idle_marker).touch()
            _shut_down(home)


def back_up(home: ClusterFolder, path: str, *, accept_changes: bool = False) -> dict[str, Any]:
    check_owner(home, "back up")
    return backups.make(home, path, accept_changes=accept_changes)


def restore(home: ClusterFolder, path: str, *, replace: bool) -> dict[str, Any]:
    check_owner(home, "restore")
    localize_folder(home)
    with start_lock(home):
        if home.is_running:
            raise Refused(f"the cluster in {home.path} is running; `rota stop` it first")
        _end_supervisor(home)
        return backups.restore(home, path, replace=replace)


def localize_folder(home: ClusterFolder) -> None:
    """Moves a personal cluster's folder to a local disk, if the user's home is on a file server."""
    notes = [store_location.link_to_local_disk(home)]
    if store_location.is_mirrored(home):
        with start_lock(home):
            notes.append(None if home.is_running else store_location.recover(home))
    for told in filter(None, notes):
        print(f"rota: {told}", file=sys.stderr)


def has_tasks(home: ClusterFolder) -> bool:
    """Whether any of the cluster's tasks are running on this machine, even if it is stopped."""
    return any(spool.is_busy for spool in _local_spools(home))


@contextmanager
def start_lock(home: ClusterFolder) -> Iterator[None]:
    """Lets only one start or stop of a cluster run at a time."""
    try:
        os.makedirs(os.path.dirname(home.path), exist_ok=True)
        for folder in (home.path, os.path.dirname(home.host_folder), home.host_folder):
            os.makedirs(folder, 0o700, exist_ok=True)
        path = os.path.join(home.host_folder, "start.lock")
        with open(path, "w", opener=open_private) as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise RotaError(f"cannot use {error.filename or home.path}: {error.strerror}") from None


def _await_hosts(home: ClusterFolder, *, is_new: bool = False) -> dict[str, Any]:
    """Waits until this machine's host has joined, and returns the cluster's status."""
    status: dict[str, Any] = {}
    gateway = GatewayClient(home).without_retries()

    def is_up() -> bool:
        is_running, lines = home.is_running, []
        if is_new or not is_running:
            lines = supervisor_control.log_path(home).read_text(errors="replace").splitlines()
        for line in lines:
            if line.startswith(supervisor_control.REFUSAL):
                raise Refused(line.removeprefix(supervisor_control.REFUSAL))
        if not is_running:
            cause = "".join(lines[-1:])
            raise RotaError(f"Ray did not start: {cause} ({describe_load()}; more in {home.logs})")
        with suppress(Unreachable):
            status.update(gateway.query("status"))
            return bool(status["has_joined"])
        return False

    progress, has_told = StartProgress(home), False
    while not is_up():
        if progress.has_stalled():
            raise RotaError(
                f"the cluster did not come up, and has made no progress for {STALL_TIMEOUT:g}s "
                f"({describe_load()}; more in {home.logs})"
            )
        if progress.elapsed > _SLOW_START and not has_told:
            print(f"rota: the cluster is still starting; {describe_load()}", file=sys.stderr)
            has_told = True
        time.sleep(0.02)
    return status


def _stop_scheduling(gateway: GatewayClient, kill: bool) -> int:
    """Has the scheduler start no more tasks, and returns the number that still run."""
    only = gateway.query("status")["host"] if gateway.home.is_member else None

    def running() -> int:
        hosts = gateway.query("hosts")
        return sum(host["running"] for host in hosts if only in (None, host["name"]))

    try:
        gateway.change("close", kill=kill, only_here=only is not None)
    except RotaError as error:
        if isinstance(error, Unreachable) or not gateway.query("status").get("refusal"):
            raise
        return running()  # A scheduler that cannot write its store starts and cancels nothing.
    if kill:
        grace = gateway.query("settings")["values"]["jobs"]["kill_grace"]
        _wait_until(grace + _KILL_TIMEOUT, lambda: not running())
    return running()


def _end_supervisor(home: ClusterFolder) -> None:
    """On an existing Ray, it waits for the actors to leave. They remove the Ray info file last."""
    supervisor_control.terminate(home)
    ray_info_file = Path(home.ray_info_file)
    address = None
    with suppress(FileNotFoundError, ValueError):  # A power cut may have left the file empty.
        known = json.loads(ray_info_file.read_text())
        if known.get("boot") in (None, processes.boot_id()):  # No actor outlives a reboot.
            address = known["address"]
    may_linger = address and home.plan["mode"] == "address" and host_address.is_listening(address)
    has_left = not may_linger or _wait_until(_LEAVE_TIMEOUT, lambda: not ray_info_file.exists())
    ray_info_file.unlink(missing_ok=True)
    if not has_left:
        raise RotaError(f"rota may still hold leases of the Ray at {address}; see {home.logs}")


def _shut_down(home: ClusterFolder) -> None:
    _end_supervisor(home)
    for spool in _local_spools(home):
        _tidy(spool)


def _tidy(spool: Spool) -> None:
    """Waits first for a keeper with no tasks, which exits as soon as its host actor has gone."""
    _wait_until(_KEEPER_EXIT_TIMEOUT, lambda: spool.is_busy or not spool.has_keeper)
    spool.clean_up()


def _local_spools(home: ClusterFolder) -> list[Spool]:
    spools = (Spool(home, path.name) for path in Path(home.path).glob("hosts/*"))
    return [spool for spool in spools if spool.host == this_host() or spool.has_runtime()]


def _wait_until(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
