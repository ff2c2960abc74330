"""Keeps the store on a local disk, even if the user's home folder is on a file server.

The scheduler and its readers share the index of SQLite's log as mapped memory, under locks. A
network file system guarantees neither, and so would damage the store.
"""

import os
import shutil
import stat
from contextlib import suppress

from rota.model.errors import Refused
from rota.node.file_systems import file_system_type
from rota.protocol.cluster_folder import ClusterFolder, this_host
from rota.store.maintenance import mirror

LOCAL_FOLDER = "/var/tmp"  # Anybody may write there, and it survives a reboot.

_MIRROR = "mirror.db"
_NETWORK_FILE_SYSTEMS = {
    "afs", "beegfs", "ceph", "ceph-fuse", "cifs", "gcsfuse", "glusterfs", "gpfs", "juicefs",
    "lustre", "nfs", "nfs4", "panfs", "rclone", "s3fs", "smb3", "smbfs", "sshfs", "wekafs",
}  # fmt: skip


def network_file_system(path: str) -> str | None:
    """Returns the type of the network file system under a path, if any. The path need not exist."""
    kind = file_system_type(path)
    return kind if kind in _NETWORK_FILE_SYSTEMS else None


def require_local(home: ClusterFolder) -> None:
    if (kind := network_file_system(home.store)) is None:
        return
    advice = "set ROTA_HOME to a folder on a local disk"
    if os.path.exists(home.store):
        advice = f"with the cluster stopped, move {home.path} to a local disk, and leave a link"
    raise Refused(f"{home.path} is on {kind}, where the store would not be safe; {advice}")


def link_to_local_disk(home: ClusterFolder) -> str | None:
    """Makes a personal cluster's folder on a file server a link to a local folder.

    The system may clear that folder, so all that must last is saved beside the link as well.
    Returns a message for the user if the link is new.
    """
    local = _local_folder()
    if is_linked := is_mirrored(home):
        can_be_made = os.path.exists(_saved_path(home, _MIRROR))
    else:
        is_new = home.is_personal and not os.path.lexists(home.path)
        is_remote = is_new and network_file_system(home.path) is not None
        can_be_made = is_remote and network_file_system(local) is None
    if os.path.islink(home.path) and not os.path.exists(home.path) and not can_be_made:
        raise Refused(
            f"{home.path} leads to {os.readlink(home.path)}, which is gone; "
            "bring that back, or remove the link to start afresh"
        )
    if not is_linked and not can_be_made:
        return None

    try:
        os.makedirs(_saved_path(home), 0o700, exist_ok=True)
        with suppress(FileExistsError):
            os.mkdir(local, 0o700)
        _require_own(local)
        with suppress(FileExistsError):  # The link is there, or another start was quicker.
            os.symlink(local, home.path)
    except OSError as error:
        raise Refused(
            f"{home.path} is on a file server, and {error.filename} cannot be used "
            f"({error.strerror}); set ROTA_HOME to a folder on a local disk"
        ) from None
    if is_linked:
        return None
    return (
        f"your home folder is on {network_file_system(_saved_path(home))}, so your cluster runs in "
        f"{local}, and saves each change to {_saved_path(home)} as well"
    )


def is_mirrored(home: ClusterFolder) -> bool:
    is_link = home.is_personal and os.path.islink(home.path)
    return is_link and os.readlink(home.path) == _local_folder()


def recover(home: ClusterFolder) -> str | None:
    """Restores what the system cleared from a stopped cluster. Returns a message if it did."""
    os.makedirs(_saved_path(home, "kept"), 0o700, exist_ok=True)
    links = {mirror.link_of(home.store): _MIRROR, os.path.join(home.host_folder, "kept"): "kept"}
    for path, name in links.items():
        with suppress(FileExistsError):
            os.symlink(_saved_path(home, name), path)
    if not os.path.exists(home.plan_file) and os.path.exists(_saved_path(home, "plan.json")):
        shutil.copy(_saved_path(home, "plan.json"), home.plan_file)
    if mirror.recover(home.store):
        return f"{_local_folder()} had lost its store, which is now back from {_saved_path(home)}"
    return None


def save_plan(home: ClusterFolder) -> None:
    if is_mirrored(home):
        shutil.copy(home.plan_file, _saved_path(home, "plan.json"))


def _local_folder() -> str:
    return os.path.join(LOCAL_FOLDER, f"rota-{os.getuid()}-{this_host()}")


def _saved_path(home: ClusterFolder, *names: str) -> str:
    return os.path.join(f"{home.path}.saved", *names)


def _require_own(folder: str) -> None:
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
        raise Refused(f"{folder} is not a folder of yours; set ROTA_HOME to one on a local disk")
