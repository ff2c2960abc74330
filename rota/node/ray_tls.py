"""Names the variables and files that turn on Ray's TLS. `ray_certificates.py` makes the files."""

from collections.abc import Mapping
from pathlib import Path

SWITCH = "RAY_USE_TLS"
AUTHORITY, CERTIFICATE, KEY = "RAY_TLS_CA_CERT", "RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY"
FILE_NAMES = {AUTHORITY: "authority.crt", CERTIFICATE: "host.crt", KEY: "host.key"}
VARIABLES = (SWITCH, *FILE_NAMES)
FOLDER_NAME = "ray-keys"


def paths(folder: Path) -> dict[str, str]:
    """Returns the path of each file, by the variable that names it."""
    return {variable: str(folder / name) for variable, name in FILE_NAMES.items()}


def has_rotas_keys(variables: Mapping[str, str]) -> bool:
    """Tells the files that rota has made from a site's own."""
    return Path(variables.get(KEY, "")).parent.name == FOLDER_NAME


def is_on(switch: str) -> bool:
    """Reads the value of `SWITCH` as Ray does."""
    return switch.lower() in ("1", "true")


def is_turned_off(switch: str) -> bool:
    return switch.lower() in ("0", "false")
