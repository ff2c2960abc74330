"""Checks and prepares a cluster's folder, in the process that starts the cluster."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec.structs import replace

from rota.launch import store_location
from rota.launch.cluster_token import read_token, write_token
from rota.launch.start_options import StartOptions
from rota.model.audit import settings_records
from rota.model.errors import Refused
from rota.model.messages.store_changes import Changes
from rota.model.settings.site import Settings
from rota.model.settings.webhooks import with_urls_restored
from rota.model.units import Moment
from rota.node.spool import Spool
from rota.protocol.cluster_folder import ClusterFolder, this_host, this_user
from rota.store import schema
from rota.store.errors import FaultFile, StoreError
from rota.store.maintenance import integrity_check
from rota.store.maintenance.reserved_space import ReservedSpace
from rota.store.writer import Store


def check_folder(home: ClusterFolder, plan: StartOptions) -> None:
    if not plan.is_shared:
        return
    for above in Path(home.path).resolve().parents:
        if not above.stat().st_mode & stat.S_IXOTH:
            raise Refused(f"other users cannot enter {above}; set ROTA_HOME to a folder outside it")
    found = os.stat(home.path)
    if found.st_uid != os.getuid() or found.st_mode & 0o022:
        danger = "a shared cluster would not be safe there"
        raise Refused(f"others can write to {home.path}, so {danger}")


@contextmanager
def using_token(home: ClusterFolder, plan: StartOptions, token: bytes | None) -> Iterator[None]:
    """Writes the cluster's token, and puts the earlier one back if the start fails."""
    before = read_token(home)
    if plan.mode == "join" and not (token or before):
        raise Refused(
            "joining needs the cluster's token: copy ray-token from the head's ROTA_HOME, "
            "and name the copy with --token-file"
        )
    if token is None or token == before:
        yield
        return
    write_token(home, token)
    try:
        yield
    except BaseException:
        os.unlink(home.token)
        if before is not None:
            write_token(home, before)
        raise


def check_store(home: ClusterFolder, *, with_history: bool = False) -> None:
    """Call this before anything is changed, so that a store that is refused stays as it was."""
    store_location.require_local(home)
    if os.path.lexists(home.store):
        integrity_check.check(home.store, with_history=with_history)
        integrity_check.check_web(home.web_store)
    elif any(map(os.path.exists, (f"{home.store}.lock", f"{home.store}-wal", home.web_store))):
        raise StoreError(
            f"the store {home.store} is missing, though this cluster has had one; `rota restore "
            f"FILE` puts a backup there, or move {home.path} away to start afresh"
        )


def prepare(home: ClusterFolder, plan: StartOptions, settings: Settings | None) -> None:
    """Opens the store once, so that its errors reach the user and not only a daemon's log."""
    Spool(home, this_host()).prepare()
    if plan.mode != "join":
        schema.create(home.store)
        with closing(Store(home.store, ReservedSpace(home.store))) as store:
            now = time.time()
            changes = Changes() if settings is None else _apply(settings, store.settings(), now)
            store.commit(changes, {}, now)
        FaultFile(home.store).clear()


def _apply(new: Settings, stored: Settings, now: Moment) -> Changes:
    """Returns the changes for `rota start --config`, which sends no command to the scheduler."""
    new = replace(new, webhooks=with_urls_restored(new.webhooks, stored.webhooks))
    return Changes(settings=new, audit=settings_records(now, this_user(), stored, new))
