"""Finds the variables that a plain Ray program or node needs in order to use the cluster's Ray."""

import json
import os
from pathlib import Path

import psutil

from rota.client.admin import start_stop
from rota.launch import ray_credentials
from rota.launch.cluster_token import read_token, read_token_file
from rota.model.errors import Refused
from rota.node import ray_tls
from rota.protocol.cluster_folder import ClusterFolder

_FOR_DRIVERS = (
    "RAY_AUTH_MODE", ray_credentials.TOKEN_PATH, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER",
    *ray_tls.VARIABLES,
)  # fmt: skip


def of_running_cluster(home: ClusterFolder) -> dict[str, str]:
    """Returns the variables with which this machine's supervisor runs Ray, and Ray's address."""
    start_stop.check_owner(home, "use the Ray of")
    try:
        facts = json.loads(Path(home.ray_info_file).read_text())
        variables = psutil.Process(facts["supervisor"]).environ() if home.is_running else None
    except (OSError, ValueError, psutil.Error):
        variables = None
    if variables is None:
        raise Refused(
            f"the cluster in {home.path} is not running on this machine; start it, or give "
            "--token-file to make keys for a node that joins with `ray start`"
        )
    own = {name: variables[name] for name in _FOR_DRIVERS if name in variables}
    return {"RAY_ADDRESS": facts["address"], **own}


def for_new_node(home: ClusterFolder, token_file: str) -> dict[str, str]:
    """Makes this machine's keys from the cluster's token, and returns the variables for them."""
    token = read_token_file(token_file)
    start_stop.check_owner(home, "make keys for")
    start_stop.localize_folder(home)
    with start_stop.start_lock(home):
        if home.is_running and token != read_token(home):
            problem = "is running with another token; set ROTA_HOME to another folder"
            raise Refused(f"the cluster in {home.path} {problem}")
        site = ray_credentials.without_rotas_keys(os.environ)
        return ray_credentials.for_network(home, token, site) | ray_credentials.NO_EVENT_REPORTS


def is_encrypted(variables: dict[str, str]) -> bool:
    return ray_tls.is_on(variables.get(ray_tls.SWITCH, ""))
