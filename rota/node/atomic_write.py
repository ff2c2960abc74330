"""Replaces a file in one step, so that no reader ever sees it half written."""

import os
from collections.abc import Iterable
from pathlib import Path

from rota.node.user_identity import Identity
from rota.protocol.cluster_folder import open_private


def write_atomically(
    path: str | Path,
    chunks: Iterable[bytes],
    *,
    mode: int | None = None,
    owner: Identity | None = None,
    sync: bool = False,
) -> None:
    """The file is private unless `mode` is given. Only one process may write it at a time."""
    temporary = Path(f"{path}.new")
    try:
        with open(temporary, "wb", opener=open_private) as file:
            file.writelines(chunks)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        if mode is not None:
            temporary.chmod(mode)
        if owner is not None:
            os.chown(temporary, *owner[:2])
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
