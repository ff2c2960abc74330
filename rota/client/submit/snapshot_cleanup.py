"""Removing the copied files from the snapshots of jobs that ended long ago.

Whatever a job has written or changed in its snapshot is a result, and stays where it is.
"""

import filecmp
import json
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rota.model.errors import NotFound
from rota.model.files.output_names import PRUNED_MARK

if TYPE_CHECKING:
    from rota.client.cluster import Cluster


def mark_of(snapshot: str, name: str) -> list[int]:
    """It changes whenever the file does."""
    found = os.lstat(os.path.join(snapshot, name))
    return [found.st_size, found.st_ctime_ns]


def write_manifest(
    snapshot: str, cluster: "Cluster", job: str, marks: dict[str, list[int]]
) -> None:
    manifest = {"cluster": cluster.home, "job": job, "files": marks}
    Path(f"{snapshot}.json").write_text(json.dumps(manifest))


def edited_since(snapshot: str) -> list[str]:
    """The paths of the originals that are no longer as they were copied."""
    folder, edited = Path(snapshot).parents[1], []
    try:
        marks = json.loads(Path(f"{snapshot}.json").read_text())["files"]
    except FileNotFoundError:  # it has been pruned, or is on another machine
        return []
    for name, mark in marks.items():
        original, copy = folder / name, Path(snapshot, name)
        with suppress(FileNotFoundError):
            is_as_copied = copy.is_file() and mark_of(snapshot, name) == mark
            if is_as_copied and not filecmp.cmp(original, copy):
                edited.append(str(original))
    return edited


def prune(folder: str, cluster: "Cluster") -> None:
    """Only this cluster's snapshots, since only it can say whether their jobs have ended."""
    horizon = time.time() - cluster.gateway.ask("settings")["values"]["retention"]["snapshots"]
    for path in Path(folder).glob("*.json"):
        with suppress(OSError, ValueError):
            if path.stat().st_mtime < horizon:
                manifest, snapshot = json.loads(path.read_text()), str(path.with_suffix(""))
                if _has_ended(manifest, snapshot, cluster, horizon):
                    _remove_copies(snapshot, manifest["files"])
                    path.unlink()


def _has_ended(manifest: dict[str, Any], snapshot: str, cluster: "Cluster", before: float) -> bool:
    if manifest["cluster"] != cluster.home:
        return False
    try:
        record = cluster.job(manifest["job"]).record()
    except NotFound:  # it has left the history
        return True
    return record.snapshot == snapshot and (record.ended_at or before) < before


def _remove_copies(snapshot: str, marks: dict[str, list[int]]) -> None:
    """The mark comes first, so that no requeued job runs in half a snapshot."""
    if not os.path.isdir(snapshot):
        return
    Path(snapshot, PRUNED_MARK).touch()
    for name, mark in marks.items():
        with suppress(FileNotFoundError, NotADirectoryError):
            if mark_of(snapshot, name) == mark:
                os.unlink(os.path.join(snapshot, name))
    for above, _, _ in os.walk(snapshot, topdown=False):
        if os.path.basename(above) == "__pycache__":
            shutil.rmtree(above)
        elif not os.listdir(above):
            os.rmdir(above)
    if os.listdir(snapshot) == [PRUNED_MARK]:
        shutil.rmtree(snapshot)
