"""With RAY_ADDRESS it joins a head. Else it is the head, and reports on stdout in lines of JSON."""

from __future__ import annotations

import json
import logging
import os
import signal
import socket
import sys
import time
import zipfile
from pathlib import Path
from typing import Any

_JOIN_TIMEOUT = 300.0
_LONGEST_FOLDER = 38  # Ray adds nearly 70 bytes to the paths of its sockets
_STORE, _SMALLEST_STORE = 0.3, 80 << 20
_ACTIVATION = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX")


def main() -> None:
    share, address = json.loads(sys.argv[1]), os.environ.pop("RAY_ADDRESS", None)
    news = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    _keep_private(share)
    command_variables = dict(os.environ)
    try:
        node = _start_node(share, address)
        if address is None:
            print(json.dumps({"address": node.gcs_address}), file=news)
            print(json.dumps(_prepare(node, share, command_variables)), file=news)
    except Exception as error:
        why = f"{sys.executable} could not start the job's Ray: {_last_words(error)}"
        print(f"rota: on {os.environ['ROTA_HOST']}, {why}\n{error}", file=sys.stderr, flush=True)
        if address is None:
            print(json.dumps({"failure": why}), file=news)
        os._exit(1)

    raylet = node.all_processes["raylet"][0].process
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    while raylet.poll() is None:
        time.sleep(0.5)
    os._exit(1)


def _last_words(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    telling = [line for line in lines if "ERROR" in line]
    return (telling or lines or [repr(error)])[-1][:500]


def _keep_private(share: dict[str, Any]) -> None:
    os.environ.pop("RAY_AUTH_TOKEN_PATH", None)
    os.environ.pop("RAY_JOB_CONFIG_JSON_ENV_VAR", None)
    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = str(int(not share["head"].startswith("127.")))
    for name, value in {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_memory_monitor_refresh_ms": "0",  # it would kill workers for what other jobs use
        "RAY_worker_niceness": "0",
    }.items():
        os.environ.setdefault(name, value)


def _start_node(share: dict[str, Any], address: str | None) -> Any:
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    folder = os.path.join(share["scratch"], "ray")
    os.mkdir(folder)
    if len(os.fsencode(folder)) > _LONGEST_FOLDER or not folder.isascii():
        folder = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}"

    given: dict[str, Any] = {"include_log_monitor": True, "dashboard_agent_listen_port": 0}
    if memory := share["memory"]:
        store = max(int(memory * _STORE), _SMALLEST_STORE)
        given |= {"object_store_memory": store, "memory": max(memory - store, 1)}
    if address is None:
        given |= {"node_ip_address": share["head"], "include_dashboard": False, "no_monitor": True}
    else:
        given |= {"node_ip_address": _own_address(share["head"]), "gcs_address": address}

    # Ray asks the clouds' metadata addresses who it is, unless this file names a provider.
    home = str(Path.home())
    Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ.setdefault("PYTHONUSERBASE", os.path.join(home, ".local"))
    os.environ["HOME"] = folder
    parameters = RayParams(
        num_cpus=share["cpus"],
        num_gpus=share["gpus"],
        temp_dir=folder,
        env_vars={"HOME": home},
        **given,
    )
    try:
        return Node(parameters, head=address is None, shutdown_at_exit=False, spawn_reaper=False)
    finally:
        os.environ["HOME"] = home


def _own_address(head: str) -> str:
    with socket.socket(
        socket.AF_INET6 if ":" in head else socket.AF_INET, socket.SOCK_DGRAM
    ) as probe:
        probe.connect((head, 9))  # which sends nothing
        return str(probe.getsockname()[0])


def _prepare(node: Any, share: dict[str, Any], variables: dict[str, str]) -> dict[str, Any]:
    """Wait for the other nodes, and set the runtime environment up. Says how to run the command."""
    variables = variables | {"RAY_ADDRESS": node.gcs_address}
    variables.setdefault("PYTHONUNBUFFERED", "1")
    path = variables.get("ROTA_FILE_RUNTIME_ENV")
    runtime_env = _unpacked(json.loads(Path(path).read_text()), share["scratch"]) if path else {}
    plain = {"variables": variables, "cwd": os.getcwd(), "python": None}
    if share["hosts"] == 1 and not runtime_env:
        return plain

    import ray

    os.environ["RAY_RUNTIME_ENV_IGNORE_GITIGNORE"] = "1"  # the submitter has chosen the files
    ray.init(
        node.gcs_address,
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
    if not runtime_env:
        return plain

    # The command gets what a worker would. This driver stays, so that Ray keeps those files.
    def look() -> tuple[dict[str, str], str, str]:
        return dict(os.environ), os.getcwd(), sys.executable

    here = {"node:__internal_head__": 0.001}
    task = ray.remote(num_cpus=0, max_calls=1, resources=here)(look)
    seen, cwd, python = ray.get(task.remote())
    variables |= {
        name: seen[name]
        for name in (*_ACTIVATION, *runtime_env.get("env_vars", ()))
        if name in seen
    }
    config = {"runtime_env": dict(ray.get_runtime_context().runtime_env)}
    variables |= {"RAY_JOB_CONFIG_JSON_ENV_VAR": json.dumps(config), "PWD": cwd}
    return {"variables": variables, "cwd": cwd, "python": python}


def _unpacked(runtime_env: dict[str, Any], scratch: str) -> dict[str, Any]:
    """With local paths in place of the job's attachments."""

    def paths(place: str, is_module: bool) -> list[str]:
        if not place.startswith("rota://"):
            return [place]
        attachment, name = place.removeprefix("rota://").split("/")
        source, folder = os.environ[f"ROTA_FILE_{attachment.upper()}"], Path(scratch, attachment)
        folder.mkdir()
        if name.endswith(".whl"):
            (folder / name).write_bytes(Path(source).read_bytes())
        else:
            with zipfile.ZipFile(source) as archive:
                for member in archive.infolist():
                    path = archive.extract(member, folder)
                    os.chmod(path, os.stat(path).st_mode | member.external_attr >> 16 & 0o111)
        return list(map(str, folder.iterdir())) if is_module else [str(folder)]

    if runtime_env.get("working_dir"):
        (runtime_env["working_dir"],) = paths(runtime_env["working_dir"], False)
    if modules := runtime_env.get("py_modules"):
        runtime_env["py_modules"] = [path for each in modules for path in paths(each, True)]
    return runtime_env


if __name__ == "__main__":
    main()
