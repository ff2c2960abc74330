"""Starting and stopping the cluster in a folder of this machine."""

import fcntl
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rota.launch import backups, host_address, prepare_folder, store_location, supervisor_control
from rota.launch.ray_environment import token_of
from rota.launch.start_options import Plan
from rota.launch.start_progress import STALL_TIMEOUT, StartProgress, describe_load
from rota.model.errors import Refused, RotaError, Unreachable
from rota.model.settings.site import Settings
from rota.node import processes
from rota.node.spool import Spool
from rota.protocol.cluster_folder import Home, private, this_host
from rota.protocol.connection import Gateway

_SLOW_START = 30.0
_KEEPER_EXIT_TIMEOUT = 5.0
_KILL_TIMEOUT = 30.0  # on top of the jobs' grace time
_LEAVE_TIMEOUT = 60.0
_PRIVATE = Plan("local")
_SIZES = ("cpus", "gpus", "memory", "visible_gpus")
ALL = object()


def usual_mode(home: Home) -> str:
    """How it was last started here, which holds until it is told otherwise."""
    mode: str = home.plan["mode"]
    return "local" if mode == "node" else mode


def plan_for(home: Home, mode: str, **given: Any) -> Plan:
    """With its addresses worked out. What is not given is as at the last start.

    A size that is given as `ALL` is the machine's again. A shared cluster stays so, since it has
    others' jobs.
    """
    earlier = home.plan
    given = {key: value for key, value in given.items() if value is not None}
    if "ip" in given:
        host_address.checked(given["ip"])
    if "address" in given and (mode == "join" or given["address"] != "auto"):
        given["address"] = host_address.resolved(given["address"])

    kept = {key: earlier[key] for key in _SIZES if key in earlier and earlier.get("cpus") != 0}
    if mode == earlier["mode"] and given.get("address") in (None, earlier.get("address")):
        kept = {key: value for key, value in earlier.items() if key != "is_unasked"}
        if "ip" in kept and kept["ip"] not in host_address.own_addresses():
            del kept["ip"]
    if given.get("gpus") is ALL:
        kept.pop("visible_gpus", None)
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        kept["visible_gpus"] = visible

    fields = {key: value for key, value in (kept | given).items() if value is not ALL}
    if mode == "address":  # the sizes are those of that Ray's nodes
        fields = {key: value for key, value in fields.items() if key not in _SIZES}
    joins_anew = mode == "join" and "address" in given
    stays_shared = earlier.get("is_shared", False) and not joins_anew
    fields["is_shared"] = given.get("is_shared") or stays_shared
    if "ip" not in fields and mode == "head":
        fields["ip"] = host_address.address_for_others()
    elif "ip" not in fields and mode == "join":
        fields["ip"] = host_address.address_towards(fields["address"])
    return Plan.of(fields | {"mode": mode})


def check_starter(home: Home, verb: str) -> None:
    if os.path.isdir(home.path) and not os.access(home.path, os.W_OK):
        raise Refused(
            f"only {Path(home.path).owner()} may {verb} the cluster in {home.path}"
            + "; for one of your own, set ROTA_HOME" * (verb == "start")
        )
    if home.plan["mode"] == "node":
        with suppress(Unreachable):
            head = Gateway(home, patience=0.0, timeout=15.0).ask("status")["head"]
            raise Refused(
                f"this machine is a node of a cluster that is started and stopped on {head}"
            )


def start(
    home: Home,
    settings: Settings | None = None,
    plan: Plan = _PRIVATE,
    token: bytes | None = None,
) -> bool:
    """Return once the cluster takes jobs. False if it was running already."""
    if home.is_running and not os.access(home.path, os.W_OK):
        return False
    check_starter(home, "start")
    settle(home)
    with _turn(home):
        if home.is_running and token not in (None, token_of(home)):
            raise Refused(
                f"the cluster in {home.path} is running with another token; stop it first"
            )
        # On a file server, the folder may be that of a head on another machine too.
        is_elsewhere = plan.mode == "join" and not (
            home.is_member or os.path.exists(home.ray_facts)
        )
        if not is_elsewhere:
            if home.is_running and not _await_hosts(home)["stopping"]:
                Path(home.dozing).unlink(missing_ok=True)
                if home.plan.get("is_unasked") and not plan.is_unasked:
                    home.record({k: v for k, v in home.plan.items() if k != "is_unasked"})
                return False
            _end_supervisor(home)  # what an interrupted stop has left, if anything
        if home.is_member != (plan.mode == "join") and has_tasks(home):
            raise Refused(
                f"another cluster's jobs still run in {home.path}; set ROTA_HOME elsewhere"
            )
        plan.check_gpus()
        prepare_folder.check_folder(home, plan)
        if plan.mode != "join":
            prepare_folder.check_store(home)
        with prepare_folder.using_token(home, plan, token):
            _launch(home, settings, plan, closed=False)
        return True


def _launch(home: Home, settings: Settings | None, plan: Plan, *, closed: bool) -> None:
    earlier = home.plan
    home.record(plan.fields())
    try:
        with home.claim() as lock:
            prepare_folder.prepare(home, plan, settings)
            supervisor_control.spawn(home, lock.fileno(), plan, closed=closed)
        _await_hosts(home, is_new=True)
        store_location.save_plan(home)
        Path(home.dozing).unlink(missing_ok=True)
    except BaseException:
        with suppress(RotaError):
            _shut_down(home)
        with suppress(OSError):
            home.record(earlier)
        raise


def stop(home: Home, *, kill: bool = False) -> int | None:
    """Gives the number of tasks that run on, or None if the scheduler could not say."""
    with _turn(home):
        Path(home.dozing).unlink(missing_ok=True)
        if kill and not home.is_running and has_tasks(home):
            # Only a scheduler can put their ends on record.
            if not home.is_member:
                prepare_folder.check_store(home)
            _launch(home, None, Plan.of(home.plan), closed=True)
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


def start_unasked(home: Home) -> None:
    settle(home)
    start(home, plan=plan_for(home, "local", is_unasked=True))


def doze(home: Home) -> None:
    """Stop an idle cluster, so that the next command to need it starts it again."""
    with _turn(home):
        if home.is_running and home.plan.get("is_unasked"):
            Path(home.dozing).touch()
            _shut_down(home)


def back_up(home: Home, path: str, *, accept_changes: bool = False) -> dict[str, Any]:
    check_starter(home, "back up")
    return backups.make(home, path, accept_changes=accept_changes)


def restore(home: Home, path: str, *, replace: bool) -> dict[str, Any]:
    check_starter(home, "restore")
    settle(home)
    with _turn(home):
        if home.is_running:
            raise Refused(f"the cluster in {home.path} is running; `rota stop` it first")
        _end_supervisor(home)
        return backups.restore(home, path, replace=replace)


def store_fault(home: Home) -> str | None:
    """What is wrong with this machine's store, its history included."""
    if not home.is_member and os.access(home.path, os.W_OK):
        try:
            prepare_folder.check_store(home, with_history=True)
        except RotaError as fault:
            return str(fault)
    return None


def file_server_of(path: Path) -> str | None:
    return store_location.network_file_system(str(path))


def settle(home: Home) -> None:
    """Get the folder of a personal cluster ready, if its owner's home is on a file server."""
    notes = [store_location.settle(home)]
    if store_location.is_mirrored(home):
        with _turn(home):
            notes.append(None if home.is_running else store_location.recover(home))
    for told in filter(None, notes):
        print(f"rota: {told}", file=sys.stderr)


def has_tasks(home: Home) -> bool:
    """Whether tasks run on this machine for a cluster that is stopped."""
    return any(spool.is_busy for spool in _spools(home))


@contextmanager
def _turn(home: Home) -> Iterator[None]:
    """Starts and stops of one cluster take turns."""
    try:
        os.makedirs(os.path.dirname(home.path), exist_ok=True)
        for folder in (home.path, os.path.dirname(home.own), home.own):
            os.makedirs(folder, 0o700, exist_ok=True)
        with open(os.path.join(home.own, "start.lock"), "w", opener=private) as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise RotaError(f"cannot use {error.filename or home.path}: {error.strerror}") from None


def _await_hosts(home: Home, *, is_new: bool = False) -> dict[str, Any]:
    """Gives the status."""
    status: dict[str, Any] = {}
    gateway = Gateway(home, patience=0.0, timeout=15.0)

    def is_up() -> bool:
        is_running, lines = home.is_running, []
        if is_new or not is_running:
            lines = supervisor_control.log_path(home).read_text(errors="replace").splitlines()
        for line in (each for each in lines if each.startswith(supervisor_control.REFUSAL)):
            raise Refused(line.removeprefix(supervisor_control.REFUSAL))
        if not is_running:
            cause = "".join(lines[-1:])
            raise RotaError(f"Ray did not start: {cause} ({describe_load()}; more in {home.logs})")
        with suppress(Unreachable):
            status.update(gateway.ask("status"))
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


def _close(gateway: Gateway, kill: bool) -> int:
    only = gateway.ask("status")["host"] if gateway.home.is_member else None

    def running() -> int:
        return sum(host["running"] for host in gateway.ask("hosts") if only in (None, host["name"]))

    try:
        gateway.tell("close", kill=kill, only_here=only is not None)
    except RotaError as error:
        if isinstance(error, Unreachable) or not gateway.ask("status").get("refusal"):
            raise
        return running()  # a scheduler that cannot write starts nothing, and cancels nothing
    if kill:
        grace = gateway.ask("settings")["values"]["jobs"]["kill_grace"]
        _within(grace + _KILL_TIMEOUT, lambda: not running())
    return running()


def _end_supervisor(home: Home) -> None:
    """On another's Ray the actors then leave by themselves, and remove the facts last."""
    supervisor_control.terminate(home)
    facts = Path(home.ray_facts)
    address = None
    with suppress(FileNotFoundError, ValueError):  # a power cut may have left it empty
        known = json.loads(facts.read_text())
        if known.get("boot") in (None, processes.boot_id()):  # no actor outlives a reboot
            address = known["address"]
    may_linger = address and home.plan["mode"] == "address" and host_address.is_listening(address)
    has_left = not may_linger or _within(_LEAVE_TIMEOUT, lambda: not facts.exists())
    facts.unlink(missing_ok=True)
    if not has_left:
        raise RotaError(f"rota may still hold leases of the Ray at {address}; see {home.logs}")


def _shut_down(home: Home) -> None:
    _end_supervisor(home)
    for spool in _spools(home):
        _tidy(spool)


def _tidy(spool: Spool) -> None:
    """A keeper with no task leaves as soon as its host actor has gone."""
    _within(_KEEPER_EXIT_TIMEOUT, lambda: spool.is_busy or not spool.has_keeper)
    spool.tidy()


def _spools(home: Home) -> list[Spool]:
    """Those of this machine."""
    spools = (Spool(home, path.name) for path in Path(home.path).glob("hosts/*"))
    return [spool for spool in spools if spool.host == this_host() or spool.has_runtime()]


def _within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
