"""Brings back the files that a remote job has written in its folder."""

import filecmp
import os
from collections.abc import Iterator
from pathlib import Path, PurePath

from rota.client.record import Fields
from rota.model.errors import Refused, RotaError
from rota.node.shepherd.numbered_backup import move_aside
from rota.protocol.connection import GatewayClient

_TIME_SLACK = 1000  # nanoseconds, since some file systems round


def fetch(gateway: GatewayClient, job: str, folder: Path) -> Iterator[Fields]:
    """Yields each file once it is here, with its `path`, `size`, `is_new` and `backup`.

    A file with other content is never lost, but renamed to the path in `backup`.
    """
    files, owner = gateway.query("job_files", id=job), gateway.query("show", id=job)["user"]
    if owner != gateway.user and folder.is_dir() and any(folder.iterdir()):
        # Otherwise that user could plant a file such as .bashrc on an operator.
        raise Refused(f"job {job} is {owner}'s, so fetch it to a new folder with --to")
    # The job's own backups come first, so that a backup which is made here gets a free name.
    files.sort(key=lambda file: not file["name"].endswith("~"))
    paths = [_checked_path(folder, file["name"]) for file in files]  # Any refusal comes first.
    for file, path in zip(files, paths, strict=True):
        is_new, backup = not _is_here(path, file), None
        if is_new:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".rota-draft-{os.urandom(4).hex()}")
            try:
                _download(gateway, job, file, draft)
                is_new = not (path.is_file() and filecmp.cmp(draft, path, shallow=False))
                if is_new:
                    backup = move_aside(path)
                    draft.rename(path)
            finally:
                draft.unlink(missing_ok=True)
        yield {"path": str(path), "size": file["size"], "is_new": is_new, "backup": backup}


def _checked_path(folder: Path, name: str) -> Path:
    """What runs on the cluster chooses the names, so none may reach out of the folder."""
    path, parts = folder / name, PurePath(name).parts
    if PurePath(name).anchor or ".." in parts or not parts:
        raise Refused(f"the name {name} leads out of {folder}, so nothing was fetched")
    if not path.parent.resolve().is_relative_to(folder.resolve()):
        problem = f"{path} would go through a link that leads out of {folder}"
        raise Refused(f"{problem}; fetch to another folder with --to")
    for depth, part in enumerate(parts, 1):
        if part.lower() == ".git" and os.path.lexists(
            repository := folder.joinpath(*parts[:depth])
        ):
            raise Refused(f"{name} would change {repository}; fetch to another folder with --to")
    in_the_way = (each for each in path.parents if os.path.lexists(each) and not each.is_dir())
    if (obstacle := next(in_the_way, path if path.is_dir() else None)) is not None:
        raise Refused(f"{obstacle} is in the way of {name}; fetch to another folder with --to")
    return path


def _is_here(path: Path, file: Fields) -> bool:
    if not path.is_file():
        return False
    found = path.stat()
    is_as_old: bool = abs(found.st_mtime_ns - file["modified_ns"]) < _TIME_SLACK
    return is_as_old and found.st_size == file["size"]


def _download(gateway: GatewayClient, job: str, file: Fields, draft: Path) -> None:
    request = {"op": "job_file", "id": job, "name": file["name"], "inode": file["inode"]}
    mode = file["mode"] & 0o777 | 0o600
    with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as output:
        while (left := file["size"] - output.tell()) > 0:
            _, content = gateway.exchange(request | {"offset": output.tell()})
            if not content:
                raise RotaError(f"{file['name']} became shorter while it was fetched; try again")
            output.write(content[:left])  # A log may have grown since it was listed.
    os.utime(draft, ns=(file["modified_ns"], file["modified_ns"]))
