"""Sets the variables that make a cluster's own Ray require a token and contact nobody outside."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from rota.launch.job_ray.private_node import START_TIMEOUTS
from rota.launch.start_options import StartOptions
from rota.protocol.cluster_folder import NODE_HOME, ClusterFolder, open_private, replace_durably

# These would point Ray at another cluster, or its secrets.
_NOT_INHERITED = (
    "RAY_ADDRESS", "RAY_REDIS_ADDRESS", "RAY_AUTH_TOKEN", "RAY_TMPDIR", "RAY_JOB_ID", NODE_HOME,
)  # fmt: skip

# Each of Ray's processes logs its statistics every minute, and would keep 3 GB of them.
_LOG_ROTATION = {"RAY_ROTATION_MAX_BYTES": str(10 << 20), "RAY_ROTATION_BACKUP_COUNT": "1"}


def read_token(home: ClusterFolder) -> bytes | None:
    return Path(home.token).read_bytes().strip() if os.path.exists(home.token) else None


def write_token(home: ClusterFolder, token: bytes) -> None:
    with open(f"{home.token}.new", "wb", opener=open_private) as file:
        file.write(token)
    replace_durably(file.name, home.token)


def ray_environment(
    home: ClusterFolder, plan: StartOptions, inherited: Mapping[str, str]
) -> dict[str, str]:
    """Returns the variables of a process that starts or joins Ray. An existing Ray needs none."""
    if plan.mode == "address":
        return dict(inherited)
    if not read_token(home):
        write_token(home, secrets.token_hex(32).encode())

    environment = {key: value for key, value in inherited.items() if key not in _NOT_INHERITED}
    environment = START_TIMEOUTS | _LOG_ROTATION | environment
    if plan.visible_gpus is not None:
        environment["CUDA_VISIBLE_DEVICES"] = plan.visible_gpus
    if plan.mode == "join":
        environment[NODE_HOME] = home.path
    return environment | {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": home.token,
        # Despite its name, 0 binds every port to loopback on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if plan.is_on_loopback else "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # Ray reports once even if disabled.
        "RAY_enable_worker_prestart": "0",  # Otherwise there is an idle Python for every CPU.
        "RAY_prestart_worker_first_driver": "0",
        "RAY_memory_monitor_refresh_ms": "0",  # It would kill rota's actors for what jobs use.
        "RAY_raylet_liveness_self_check_interval_ms": "5000",  # so that a new head is soon noticed
    }


def decoy_home(folder: str) -> str:
    """Makes a HOME folder that keeps Ray's head from probing cloud providers' metadata addresses.

    Ray has no switch for that probe, but skips it when this file names a provider.
    """
    os.makedirs(folder, exist_ok=True)
    Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return folder
