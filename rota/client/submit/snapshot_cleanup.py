"""Keeps a manifest of each snapshot, and removes the copied files long after the job has ended.

Whatever a job has written or changed in its snapshot is a result, and stays where it is.
"""

import filecmp
import json
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from rota.client.record import Fields
from rota.model.errors import NotFound
from rota.model.files.output_names import PRUNED_MARK
from rota.protocol.connection import GatewayClient


def fingerprint(snapshot: str, name: str) -> list[int]:
    """Returns a value that changes whenever the file does."""
    found = os.lstat(os.path.join(snapshot, name))
    return [found.st_size, found.st_ctime_ns]


def write_manifest(snapshot: str, home: str, job: str, copies: dict[str, list[int]]) -> None:
    Path(f"{snapshot}.json").write_text(json.dumps({"cluster": home, "job": job, "files": copies}))


def edited_since(snapshot: str) -> list[str]:
    """Lists the original files that have changed since they were copied."""
    folder, edited = Path(snapshot).parents[1], []
    try:
        copies = json.loads(Path(f"{snapshot}.json").read_text())["files"]
    except FileNotFoundError:  # The snapshot has been pruned, or is on another machine.
        return []
    for name, as_copied in copies.items():
        original, copy = folder / name, Path(snapshot, name)
        with suppress(FileNotFoundError):
            is_untouched = copy.is_file() and fingerprint(snapshot, name) == as_copied
            if is_untouched and not filecmp.cmp(original, copy):
                edited.append(str(original))
    return edited


def prune(folder: str, gateway: GatewayClient) -> None:
    """Prunes only this cluster's snapshots, since it cannot say whether other jobs have ended."""
    horizon = time.time() - gateway.query("settings")["values"]["retention"]["snapshots"]
    for path in Path(folder).glob("*.json"):
        with suppress(OSError, ValueError):
            if path.stat().st_mtime < horizon:
                manifest, snapshot = json.loads(path.read_text()), str(path.with_suffix(""))
                if _has_ended(manifest, snapshot, gateway, horizon):
                    _remove_copies(snapshot, manifest["files"])
                    path.unlink()


def _has_ended(manifest: Fields, snapshot: str, gateway: GatewayClient, before: float) -> bool:
    if manifest["cluster"] != gateway.home.path:
        return False
    try:
        job = gateway.query("show", id=manifest["job"])
    except NotFound:  # The job has been removed from the history.
        return True
    return bool(job["snapshot"] == snapshot and (job["ended_at"] or before) < before)


def _remove_copies(snapshot: str, copies: dict[str, list[int]]) -> None:
    """Marks the snapshot as pruned first, so that no requeued job runs in half of it."""
    if not os.path.isdir(snapshot):
        return
    Path(snapshot, PRUNED_MARK).touch()
    for name, as_copied in copies.items():
        with suppress(FileNotFoundError, NotADirectoryError):
            if fingerprint(snapshot, name) == as_copied:
                os.unlink(os.path.join(snapshot, name))
    for above, _, _ in os.walk(snapshot, topdown=False):
        if os.path.basename(above) == "__pycache__":
            shutil.rmtree(above)
        elif not os.listdir(above):
            os.rmdir(above)
    if os.listdir(snapshot) == [PRUNED_MARK]:
        shutil.rmtree(snapshot)
