"""Sets up the job's runtime environment, and finds out how its command must be run."""

from __future__ import annotations

import json
import logging
import os
import sys
import time
from pathlib import Path
from typing import Any

from .packages import unpacked
from .ray_init import JOB_CONFIG, SHARE

_JOIN_TIMEOUT = 300.0
_ACTIVATION_VARIABLES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX")
_STARTUP = str(Path(__file__).with_name("startup"))


def prepare(address: str, share: dict[str, Any], variables: dict[str, str]) -> dict[str, Any]:
    """Waits for the other nodes, and returns the command's variables, folder and Python."""
    variables = variables | {"RAY_ADDRESS": address}
    variables[SHARE] = json.dumps(share | {"address": address, "job": variables["ROTA_JOB_ID"]})
    path = variables.get("ROTA_FILE_RUNTIME_ENV")
    runtime_env = unpacked(json.loads(Path(path).read_text()), share["scratch"]) if path else {}
    cwd, python = os.getcwd(), None
    if share["hosts"] > 1 or runtime_env:
        _connect(address, share, runtime_env)
    if runtime_env:
        seen, cwd, python = _inspect_workers()
        names = (*_ACTIVATION_VARIABLES, *runtime_env.get("env_vars", ()))
        variables |= {name: seen[name] for name in names if name in seen}
        variables |= {JOB_CONFIG: _job_config(), "PWD": cwd}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, variables.get("PYTHONPATH")]))
    return {"variables": variables, "cwd": cwd, "python": python}


def _connect(address: str, share: dict[str, Any], runtime_env: dict[str, Any]) -> None:
    """This driver stays connected, so that Ray keeps the files of the runtime environment."""
    import ray

    # The submitter has already chosen the files, so Ray must not leave any out.
    os.environ["RAY_RUNTIME_ENV_IGNORE_GITIGNORE"] = "1"
    os.environ["RAY_OVERRIDE_RUNTIME_ENV_DEFAULT_EXCLUDES"] = ""
    ray.init(
        address,
        runtime_env=runtime_env,
        logging_level=logging.WARNING,
        log_to_driver=False,
        _node_ip_address=share["head"],
    )
    deadline = time.monotonic() + _JOIN_TIMEOUT
    while (count := len(ray.nodes())) < share["hosts"]:  # type: ignore[no-untyped-call]
        if time.monotonic() > deadline:
            raise TimeoutError(f"only {count} of its {share['hosts']} hosts joined")
        time.sleep(0.1)


def _inspect_workers() -> tuple[dict[str, str], str, str]:
    """Returns the variables, folder and Python of a worker on the head, for the command to use."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def inspect() -> tuple[dict[str, str], str, str]:
        folder = Path.cwd()
        if folder.parent.name == "working_dir_files":  # Any file newer than this is the job's.
            Path(f"{folder}.unpacked").touch()
        return dict(os.environ), str(folder), sys.executable

    task = ray.remote(num_cpus=0, max_calls=1)(inspect)
    views = {
        node["NodeID"]: task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote()
        for node in ray.nodes()  # type: ignore[no-untyped-call]
    }
    ray.get(list(views.values()))
    return ray.get(views[ray.get_runtime_context().get_node_id()])


def _job_config() -> str:
    import ray

    return json.dumps({"runtime_env": dict(ray.get_runtime_context().runtime_env)})
