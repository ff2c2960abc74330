"""Makes a snapshot of a folder on the cluster, and uploads only the contents that it lacks."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any

from rota.client.remote.folder_contents import FolderContents
from rota.model import size_limits
from rota.model.errors import Invalid
from rota.model.units import first_few
from rota.protocol.connection import GatewayClient

_MOST_PARTS = 500  # in one request, since the cluster syncs each file
_MOST_NAMED = 3
_TRIES = 3


def upload(gateway: GatewayClient, contents: FolderContents) -> str:
    """Returns the id of the snapshot. A file that changes while it is sent is sent again."""
    try:
        for _ in range(_TRIES):
            files = [_describe(name, path) for name, path in contents.files.items()]
            paths = {file["digest"]: contents.files[file["name"]] for file in files}
            reply = gateway.query("snapshot", files=files, folders=contents.folders)
            if reply["id"] is None:
                _send_contents(gateway, {each: paths[each] for each in reply["missing"]})
                reply = gateway.query("snapshot", files=files, folders=contents.folders)
            if reply["id"] is not None:
                return str(reply["id"])
    except OSError as error:
        advice = "put it in .gitignore if the job does not need it"
        raise Invalid(f"cannot send {error.filename}: {error.strerror}; {advice}") from None
    changing = first_few([paths[each] for each in reply["missing"]], _MOST_NAMED)
    raise Invalid(f"{changing} changed each time that it was sent; put it in .gitignore")


def _describe(name: str, path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    modified = max(status.st_mtime_ns, 0)
    return {"name": name, "digest": digest, "mode": status.st_mode & 0o777, "modified_ns": modified}


def _send_contents(gateway: GatewayClient, paths: dict[str, str]) -> None:
    """Sends many small files in one request, and a large one in several."""
    parts: list[dict[str, Any]] = []
    payload = bytearray()
    for digest, path in paths.items():
        for offset, content, is_last in _parts_of(path):
            if (
                len(payload) + len(content) > size_limits.UPLOAD.maximum
                or len(parts) == _MOST_PARTS
            ):
                gateway.exchange({"op": "upload", "parts": parts}, bytes(payload))
                parts, payload = [], bytearray()
            part = {"digest": digest, "offset": offset, "size": len(content), "is_last": is_last}
            parts.append(part)
            payload += content
    gateway.exchange({"op": "upload", "parts": parts}, bytes(payload))


def _parts_of(path: str) -> Iterator[tuple[int, bytes, bool]]:
    with open(path, "rb") as file:
        size, most = os.fstat(file.fileno()).st_size, size_limits.UPLOAD.maximum
        for offset in range(0, size or 1, most):
            yield offset, file.read(most), offset + most >= size
