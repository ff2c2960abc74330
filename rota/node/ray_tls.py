"""Names the variables and files that turn on Ray's TLS. `ray_certificates.py` makes the files."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

SWITCH = "RAY_USE_TLS"
AUTHORITY, CERTIFICATE, KEY = "RAY_TLS_CA_CERT", "RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY"
FILE_NAMES = {AUTHORITY: "authority.crt", CERTIFICATE: "host.crt", KEY: "host.key"}
VARIABLES = (SWITCH, *FILE_NAMES)
FOLDER_NAME = "ray-keys"
_HOSTS_FILE = re.compile(rb".*/hosts/[^/]+(/ray-keys/[^/]+)")
_PATH_VARIABLES = (b"RAY_AUTH_TOKEN_PATH", *(name.encode() for name in FILE_NAMES))


def paths(folder: Path) -> dict[str, str]:
    """Returns the path of each file, by the variable that names it."""
    return {variable: str(folder / name) for variable, name in FILE_NAMES.items()}


def has_rotas_keys(variables: Mapping[str, str]) -> bool:
    """Tells the files that rota has made from a site's own."""
    return Path(variables.get(KEY, "")).parent.name == FOLDER_NAME


def on_this_host(environment: Mapping[bytes, bytes], host_folder: str) -> dict[bytes, bytes]:
    """Returns new values for a job's variables that name the keys of the submitter's host."""
    found = {name: _HOSTS_FILE.fullmatch(environment.get(name, b"")) for name in _PATH_VARIABLES}
    return {name: os.fsencode(host_folder) + path[1] for name, path in found.items() if path}


def is_on(switch: str) -> bool:
    """Reads the value of `SWITCH` as Ray does."""
    return switch.lower() in ("1", "true")


def is_turned_off(switch: str) -> bool:
    return switch.lower() in ("0", "false")
