"""Keeps the address and token of `rota login`, and says when commands use a remote cluster."""

from __future__ import annotations

import json
import os

from rota.model.errors import Invalid
from rota.protocol.cluster_folder import open_private, state_folder


def path() -> str:
    return os.path.join(state_folder(), "login.json")


def read() -> tuple[str, str] | None:
    """Returns the address and the token."""
    try:
        with open(path(), encoding="utf-8") as file:
            saved = json.load(file)
        return str(saved["address"]), str(saved["token"])
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    except (ValueError, KeyError, TypeError):
        raise Invalid(f"{path()} is damaged; `rota logout` removes it") from None


def save(address: str, token: str) -> None:
    os.makedirs(os.path.dirname(path()), 0o700, exist_ok=True)
    with open(f"{path()}.{os.getpid()}", "w", encoding="utf-8", opener=open_private) as file:
        json.dump({"address": address, "token": token}, file)
    os.replace(file.name, path())


def forget() -> bool:
    """Returns whether there was a login."""
    try:
        os.unlink(path())
    except FileNotFoundError:
        return False
    return True


def remote_address() -> str | None:
    """Returns ROTA_ADDRESS, or else the address of the login unless ROTA_HOME has a cluster.

    A job has ROTA_HOME, so it uses its own cluster even if the user's home folder has a login.
    """
    if address := os.environ.get("ROTA_ADDRESS"):
        return address
    if (home := os.environ.get("ROTA_HOME")) and os.path.isdir(os.path.join(home, "hosts")):
        return None
    login = read()
    return None if login is None else login[0]
