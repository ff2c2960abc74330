"""Reads and writes the cluster's token, which is all that a machine needs in order to join."""

import codecs
import os
import secrets
from pathlib import Path

from rota.model.errors import RotaError
from rota.protocol.cluster_folder import ClusterFolder, open_private, replace_durably

_LONGEST_FILE = 4096


def read_token(home: ClusterFolder) -> bytes | None:
    return _content(Path(home.token).read_bytes()) if os.path.exists(home.token) else None


def write_token(home: ClusterFolder, token: bytes) -> None:
    with open(f"{home.token}.new", "wb", opener=open_private) as file:
        file.write(token)
    replace_durably(file.name, home.token)


def make_token(home: ClusterFolder) -> bytes:
    write_token(home, token := secrets.token_hex(32).encode())
    return token


def read_token_file(path: str) -> bytes:
    """Reads the file that a user has named with `--token-file`."""
    try:
        with open(path, "rb") as file:
            token = _content(file.read(_LONGEST_FILE))
    except OSError as error:
        raise RotaError(f"cannot read {path}: {error.strerror}") from None
    if not token.isascii() or len(token.split()) != 1 or not token.decode().isprintable():
        raise RotaError(f"{path} does not hold a token, which is one word")
    return token


def _content(saved: bytes) -> bytes:
    """Leaves out what an editor or a shell may have added to a copy of the token."""
    is_utf16 = saved.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return saved.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace").strip().encode()
