"""Keeping the store on a local disk.

The scheduler and its readers share the index of SQLite's log as mapped memory, under locks. A
network file system vouches for neither, and the price would be a damaged store.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

import psutil

from rota.model.errors import Refused
from rota.protocol.home import Home, this_host

LOCAL_FOLDER = "/var/tmp"  # anybody may write there, and it outlasts a reboot

_OF_NETWORKS = {
    "afs", "beegfs", "ceph", "ceph-fuse", "cifs", "gcsfuse", "glusterfs", "gpfs", "juicefs",
    "lustre", "nfs", "nfs4", "panfs", "rclone", "s3fs", "smb3", "smbfs", "sshfs", "wekafs",
}  # fmt: skip


def network_file_system(path: str) -> str | None:
    """The type of the one that this path leads to, if any. The path need not exist."""
    real = Path(os.path.realpath(path))
    above = [
        each for each in psutil.disk_partitions(all=True) if real.is_relative_to(each.mountpoint)
    ]
    # Of two mounts in one place, as with autofs, the later covers the earlier.
    mount = max(reversed(above), key=lambda each: len(each.mountpoint), default=None)
    kind = "" if mount is None else mount.fstype.removeprefix("fuse.")
    return kind if kind in _OF_NETWORKS else None


def require_local(home: Home) -> None:
    if (kind := network_file_system(home.store)) is None:
        return
    advice = "set ROTA_HOME to a folder on a local disk"
    if os.path.exists(home.store):
        advice = f"with the cluster stopped, move {home.path} to a local disk, and leave a link"
    raise Refused(f"{home.path} is on {kind}, where the store would not be safe; {advice}")


def settle(home: Home) -> str | None:
    """Make a new personal cluster on a file server a link to a local folder. Says so, if it did."""
    if os.path.islink(home.path) and not os.path.exists(home.path):
        raise Refused(
            f"{home.path} leads to {os.readlink(home.path)}, which is gone; "
            "bring that back, or remove the link to start afresh"
        )
    if not home.is_personal:
        return None
    local = os.path.join(LOCAL_FOLDER, f"rota-{os.getuid()}-{this_host()}")
    if os.path.lexists(home.path):
        if os.path.islink(home.path) and os.readlink(home.path) == local:
            _require_own(local)
        return None
    if (kind := network_file_system(home.path)) is None or network_file_system(local):
        return None

    try:
        os.makedirs(os.path.dirname(home.path), exist_ok=True)
        with suppress(FileExistsError):
            os.mkdir(local, 0o700)
        _require_own(local)
        with suppress(FileExistsError):  # another start was quicker
            os.symlink(local, home.path)
    except OSError as error:
        raise Refused(
            f"{home.path} is on {kind}, and {error.filename} cannot be used ({error.strerror}); "
            "set ROTA_HOME to a folder on a local disk"
        ) from None
    return (
        f"your home folder is on {kind}, so your cluster's files are kept in {local}; "
        "the system may clear that after weeks of no use, and `rota backup` keeps a copy"
    )


def _require_own(folder: str) -> None:
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
        raise Refused(f"{folder} is not a folder of yours; set ROTA_HOME to one on a local disk")
