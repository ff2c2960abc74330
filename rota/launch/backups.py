"""Makes and restores backups: zip files with the store, the web server's file and the token."""

import os
import shutil
import sqlite3
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from msgspec import DecodeError, Struct, json

import rota
from rota.launch import ray_credentials, store_location
from rota.model.errors import Refused, RotaError
from rota.model.units import Moment
from rota.protocol.cluster_folder import ClusterFolder, replace_durably, this_host
from rota.store import schema, writer
from rota.store.errors import Damaged, StoreError, translate_errors
from rota.store.maintenance import compact_copy, integrity_check, mirror
from rota.store.maintenance.after_restore import make_safe, used_ids
from rota.store.reader import read_transaction

_MANIFEST = "rota-backup.json"
_RESTORED_IDS = "restored-ids.json"
_STORE_SUFFIXES = ("", "-wal", "-shm", "-journal", ".ledger", ".fault")


class _Manifest(Struct):
    rota: str
    made_at: Moment
    head: str
    is_shared: bool
    is_token_secret: bool = False  # False if it may have crossed a network unencrypted


def make(home: ClusterFolder, path: str, *, accept_changes: bool = False) -> dict[str, Any]:
    """Copies the store as of one commit, so the scheduler can run on and need not be told.

    With `accept_changes`, a row that fails its checksum is accepted as it is.
    """
    if home.is_member:
        raise Refused("this machine is not the head; run `rota backup` there")
    store_location.require_local(home)
    if os.path.lexists(path) and not _is_backup(path):
        raise Refused(f"{path} exists and is not a rota backup, so it is not overwritten")

    is_shared = home.plan.get("is_shared", False)
    is_token_secret = not ray_credentials.has_exposed_token(home)
    manifest = _Manifest(rota.__version__, time.time(), this_host(), is_shared, is_token_secret)
    folder = os.path.dirname(os.path.abspath(path))
    with _temporary_folder(folder, f"cannot write {path}") as copy:
        _copy_stores(home, copy, path, accept_changes)
        with read_transaction(copy.store) as database:
            query = "SELECT count(*), count(nullif(ended, 1)) FROM jobs"
            jobs, unfinished = database.execute(query).fetchone()
        if os.path.exists(home.token):
            shutil.copyfile(home.token, copy.token)
        draft = os.path.join(copy.path, "draft")
        Path(draft).touch(0o600)
        with ZipFile(draft, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
            archive.writestr(_MANIFEST, json.encode(manifest))
            for part in filter(os.path.exists, _backed_up_files(copy)):
                os.chmod(part, 0o600)
                archive.write(part, os.path.basename(part))
        replace_durably(draft, path)
    return {
        "file": os.path.abspath(path),
        "bytes": os.path.getsize(path),
        "made_at": manifest.made_at,
        "jobs": jobs,
        "unfinished": unfinished,
    }


def _copy_stores(home: ClusterFolder, copy: ClusterFolder, path: str, accept_changes: bool) -> None:
    """Copies the web server's file first, so that every job that it names is in the store."""
    if os.path.exists(home.web_store):
        with closing(sqlite3.connect(home.web_store)) as database:
            _copy(database, home.web_store, copy.web_store, path)
    with closing(schema.connect(home.store, writable=False)) as database:
        _copy(database, home.store, copy.store, path)
    try:
        if accept_changes:
            integrity_check.accept_changes(copy.store)
        integrity_check.check(copy.store)  # A damaged copy could replace the last good backup.
    except Damaged as damage:
        raise Damaged(home.store, damage.args[1]) from None


def _copy(database: sqlite3.Connection, source: str, target: str, path: str) -> None:
    try:
        with translate_errors(source, "read"):
            compact_copy.write(database, target)
    except Damaged:
        raise
    except StoreError as error:
        raise RotaError(f"cannot copy {source} to {path}: {error.__cause__}") from None


def restore(home: ClusterFolder, path: str, *, replace: bool) -> dict[str, Any]:
    """Prepares everything in a temporary folder, and moves the store in last. Old files stay."""
    store_location.require_local(home)
    if os.path.lexists(home.store) and not replace:
        raise Refused(f"{home.path} has a store already; with --replace it is set aside")

    with _temporary_folder(home.path, f"cannot restore into {home.path}") as copy:
        manifest = _unpack(path, copy)
        _choose_token(home, copy, manifest)
        old_head = None if manifest.head == this_host() else manifest.head
        used = used_ids(home.store, _ids_of_earlier_restore(home))
        summary = make_safe(copy.store, manifest.made_at, time.time(), used=used, old_head=old_head)
        with open(writer.lock(home.store)):
            if manifest.is_shared:  # Other users' jobs must not run as the user who starts it.
                home.save_plan(home.plan | {"is_shared": True})
            (draft := Path(copy.path, _RESTORED_IDS)).write_bytes(json.encode(summary.last_ids))
            replace_durably(str(draft), os.path.join(home.path, _RESTORED_IDS))
            aside = _set_aside(home)
            for source, target in zip(_backed_up_files(copy), _backed_up_files(home), strict=True):
                if os.path.exists(source):
                    replace_durably(source, target)
    return {
        "home": home.path,
        "made_at": manifest.made_at,
        "head": manifest.head,
        "held": list(map(str, summary.held)),
        "running": list(map(str, summary.running)),
        "next_id": str(summary.last_ids["last_job"] + 1),
        "set_aside": aside,
    }


def _choose_token(home: ClusterFolder, copy: ClusterFolder, manifest: _Manifest) -> None:
    """A restore must not undo a change of the token, nor make keys from one that is not secret."""
    if ray_credentials.keys_folder(home).exists() and os.path.exists(home.token):
        shutil.copy(home.token, copy.token)
    elif not manifest.is_token_secret:
        Path(copy.token).unlink(missing_ok=True)


def _ids_of_earlier_restore(home: ClusterFolder) -> dict[str, int]:
    with suppress(FileNotFoundError, DecodeError):  # A damaged folder must not prevent a restore.
        return json.decode(Path(home.path, _RESTORED_IDS).read_bytes(), type=dict[str, int])
    return {}


def _unpack(path: str, copy: ClusterFolder) -> _Manifest:
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise RotaError(f"cannot read {path}: {error.strerror}") from None
    try:
        with file, ZipFile(file) as archive:
            manifest = json.decode(archive.read(_MANIFEST), type=_Manifest)
            for part in _backed_up_files(copy):
                if (name := os.path.basename(part)) in archive.namelist() or part == copy.store:
                    os.chmod(archive.extract(name, copy.path), 0o600)
        integrity_check.check(copy.store)
    except Damaged as damage:
        problem = damage.args[1].partition(";")[0]  # The advice after that is for a live store.
        raise Refused(f"{path} is damaged: {problem}") from None
    except (BadZipFile, KeyError, DecodeError, EOFError, zlib.error, RuntimeError):
        raise Refused(f"{path} is not a rota backup, or it is damaged") from None
    except StoreError as error:
        raise Refused(str(error).replace(copy.store, f"in {path}")) from None
    return manifest


def _set_aside(home: ClusterFolder) -> str | None:
    paths = [f"{home.store}{suffix}" for suffix in _STORE_SUFFIXES]
    paths += [home.web_store, f"{home.web_store}-journal", home.token, *mirror.files_of(home.store)]
    if not (paths := list(filter(os.path.lexists, paths))):
        return None
    folder = tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-"), dir=home.path)
    for path in paths:
        shutil.move(path, os.path.join(folder, os.path.basename(path)))
    return folder


def _backed_up_files(home: ClusterFolder) -> list[str]:
    return [home.token, home.web_store, home.store]


def _is_backup(path: str) -> bool:
    with suppress(OSError, BadZipFile):
        if Path(path).is_file():
            with ZipFile(path) as archive:
                return _MANIFEST in archive.namelist()
    return False


@contextmanager
def _temporary_folder(folder: str, failure: str) -> Iterator[ClusterFolder]:
    """Yields a private folder inside `folder`, so that its files can be renamed into that."""
    try:
        with tempfile.TemporaryDirectory(prefix=".rota-draft-", dir=folder) as path:
            yield ClusterFolder(path)
    except OSError as error:
        raise RotaError(f"{failure}: {error.strerror}") from None
