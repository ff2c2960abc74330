"""Removes a host's old logs, old uploads and unwanted outputs, and rotates its large logs."""

import asyncio
import logging
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from rota.api.http.ray_jobs import uploads
from rota.api.queries.store_reader import StoreReader
from rota.model.errors import RotaError
from rota.model.units import Bytes, Moment, Seconds
from rota.node.spool import Spool
from rota.node.staging.undelivered_outputs import files_in
from rota.protocol.cluster_folder import open_private
from rota.store.queries import cluster_state, undelivered_outputs

LARGEST_LOG: Bytes = 10 << 20

_CLEAN_EVERY: Seconds = 600.0

log = logging.getLogger(__name__)


async def watch(spool: Spool, store_reader: StoreReader) -> None:
    while True:
        try:
            retention = (await store_reader.read(cluster_state.settings)).retention
            await asyncio.to_thread(remove_old_files, spool, retention.logs, time.time())
            await remove_unwanted_outputs(spool, store_reader)
        except (RotaError, OSError) as error:
            log.warning("old files are not removed this time: %s", error)
        await asyncio.sleep(_CLEAN_EVERY)


async def remove_unwanted_outputs(spool: Spool, store_reader: StoreReader) -> None:
    """Undelivered outputs stay, however old, until their task is cancelled or has run again."""
    if files := await asyncio.to_thread(files_in, spool.undelivered):
        unwanted = await store_reader.read(undelivered_outputs.settled, set(files.values()))
        for path in (path for path, task in files.items() if task in unwanted):
            path.unlink(missing_ok=True)


def remove_old_files(spool: Spool, kept: Seconds, now: Moment) -> None:
    logs = Path(spool.home.logs)
    _remove_older(logs.glob("*.log.[0-9]"), now - kept)
    _remove_older(Path(spool.home.path).glob("uploads/*"), now - uploads.KEPT)

    # Ray leaves files for every worker that it has had.
    in_use = _open_in_this_session()
    of_ray = {path.resolve() for path in spool.runtime.glob("ray/t/session_2*/logs/**/*")}
    _remove_older(of_ray - in_use, now - kept)

    # The actors rotate their own logs. These files are the standard error of whole processes.
    supervisor = f"supervisor-{spool.host}" if spool.home.is_member else "supervisor"
    for name in (f"keeper-{spool.host}", supervisor):
        _rotate(logs / f"{name}.log")


def _remove_older(paths: Iterable[Path], moment: Moment) -> None:
    for path in paths:
        with suppress(FileNotFoundError, IsADirectoryError):
            if path.stat().st_mtime < moment:
                path.unlink()


def _rotate(path: Path) -> None:
    """Copies the end of a large log and empties the file, because its writer keeps it open."""
    with suppress(FileNotFoundError), open(path, "r+b") as file:
        if file.seek(0, os.SEEK_END) > LARGEST_LOG:
            file.seek(-LARGEST_LOG, os.SEEK_END)
            with suppress(OSError), open(f"{path}.1", "wb", opener=open_private) as copy:
                shutil.copyfileobj(file, copy)  # On a full disk, free space matters more.
            file.truncate(0)


def _open_in_this_session() -> set[Path]:
    """Returns the open files of this Unix session, which has all of a cluster's own Ray."""
    paths = set[Path]()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if os.getsid(pid) == os.getsid(0):
                paths.update(Path(each.path) for each in psutil.Process(pid).open_files())
    return paths
