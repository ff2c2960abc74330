"""Sets the variables that make a cluster's own Ray secure, and keep it from calling outside."""

import os
from collections.abc import Mapping
from pathlib import Path

from rota.launch import ray_credentials
from rota.launch.job_ray.private_node import START_TIMEOUTS
from rota.launch.start_options import StartOptions
from rota.protocol.cluster_folder import NODE_HOME, ClusterFolder

# These would point Ray at another cluster, or its secrets.
_NOT_INHERITED = (
    "RAY_ADDRESS", "RAY_REDIS_ADDRESS", "RAY_AUTH_TOKEN", "RAY_TMPDIR", "RAY_JOB_ID", NODE_HOME,
)  # fmt: skip

# Each of Ray's processes logs its statistics every minute, and would keep 3 GB of them.
_LOG_ROTATION = {"RAY_ROTATION_MAX_BYTES": str(10 << 20), "RAY_ROTATION_BACKUP_COUNT": "1"}

_WITHOUT_DASHBOARD = {
    "RAY_enable_metrics_collection": "0",  # No agent would receive them.
    "RAY_event_log_reporter_enabled": "false",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_worker_niceness": "0",  # See `registry.create`.
}


def ray_environment(
    home: ClusterFolder, plan: StartOptions, inherited: Mapping[str, str]
) -> dict[str, str]:
    """Returns the variables of a process that starts or joins Ray. An existing Ray needs none."""
    if plan.mode == "address":
        return dict(inherited)

    site = ray_credentials.without_rotas_keys(inherited)
    environment = {key: value for key, value in site.items() if key not in _NOT_INHERITED}
    environment = START_TIMEOUTS | _LOG_ROTATION | environment
    environment |= ray_credentials.for_plan(home, plan, site)
    if plan.visible_gpus is not None:
        environment["CUDA_VISIBLE_DEVICES"] = plan.visible_gpus
    if not plan.runs_dashboard:
        environment |= _WITHOUT_DASHBOARD
    if plan.mode == "join":
        environment[NODE_HOME] = home.path
        environment |= ray_credentials.NO_EVENT_REPORTS
    return environment | {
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
