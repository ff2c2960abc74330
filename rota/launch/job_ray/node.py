"""Runs one node of a job's Ray.

With RAY_ADDRESS it joins a head. Otherwise it is the head, and reports on stdout in lines of JSON.
The head of a second Ray (see `ray_init`) reads the program's arguments to `ray.init` from stdin.
The command's argument, `share`, describes the job's allocation on this host.
"""

from __future__ import annotations

import json
import os
import pickle
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

from . import command, infeasible, private_node

_POLL_INTERVAL = 0.5
_MAX_FOLDER_LENGTH = 38  # Ray adds nearly 70 bytes to the paths of its sockets
_OBJECT_STORE_FRACTION, _MIN_OBJECT_STORE = 0.3, 80 << 20
_AGENT_PORTS = (
    "dashboard_agent_listen_port",
    "metrics_agent_port",
    "metrics_export_port",
    "runtime_env_agent_port",
)


def main() -> None:
    share, address = json.loads(sys.argv[1]), os.environ.pop("RAY_ADDRESS", None)
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    _set_ray_variables(share)
    is_second = share.get("is_second", False)
    try:
        private_node.require_token_support()
        private_node.close_unprotected_metrics_ports()
        command_variables = dict(os.environ)
        node = _start_node(share, address, pickle.load(sys.stdin.buffer) if is_second else {})
        if address is None:
            print(json.dumps({"address": node.gcs_address}), file=reports)
        if address is None and not is_second:
            ready = command.prepare(node.gcs_address, share, command_variables)
            print(json.dumps(ready), file=reports)
    except Exception as error:
        why = f"{sys.executable} could not start the job's Ray: {_error_summary(error)}"
        print(f"rota: on {os.environ['ROTA_HOST']}, {why}\n{error}", file=sys.stderr, flush=True)
        if address is None:
            print(json.dumps({"failure": why}), file=reports)
        os._exit(1)

    is_over = threading.Event()
    if is_second:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Ray logs errors when it is shut down.
        signal.signal(signal.SIGTERM, lambda *_: is_over.set())
        threading.Thread(target=_await_end_of_input, args=[is_over], daemon=True).start()
    else:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if address is None:
        threading.Thread(target=infeasible.watch, args=[node], daemon=True).start()

    raylet = node.all_processes["raylet"][0].process
    while raylet.poll() is None and not is_over.is_set():
        time.sleep(_POLL_INTERVAL)
    if is_second:
        node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)
    os._exit(1)


def _await_end_of_input(is_over: threading.Event) -> None:
    sys.stdin.buffer.read()
    is_over.set()


def _error_summary(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    errors = [line for line in lines if "ERROR" in line]
    return (errors or lines or [repr(error)])[-1][:500]


def _set_ray_variables(share: dict[str, Any]) -> None:
    os.environ.pop("RAY_AUTH_TOKEN_PATH", None)
    os.environ.pop("RAY_JOB_CONFIG_JSON_ENV_VAR", None)
    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = str(int(not share["head"].startswith("127.")))
    for name, value in {
        **private_node.START_TIMEOUTS,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_memory_monitor_refresh_ms": "0",  # It would kill workers for what other jobs use.
        # Events would be posted, with the token, to a dashboard's port that anybody can listen on.
        "RAY_event_log_reporter_enabled": "false",
        "RAY_worker_niceness": "0",
        "RAY_enable_infeasible_task_early_exit": "true",
    }.items():
        os.environ.setdefault(name, value)


def _start_node(share: dict[str, Any], address: str | None, arguments: dict[str, Any]) -> Any:
    folder = os.path.join(share["scratch"], "ray")
    os.mkdir(folder)
    if len(os.fsencode(folder)) > _MAX_FOLDER_LENGTH or not folder.isascii():
        folder = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}"

    given: dict[str, Any] = {"include_log_monitor": True}
    given |= {name: _reserve_port() for name in _AGENT_PORTS}
    given |= {"num_cpus": share["cpus"], "num_gpus": share["gpus"]}
    if memory := share["memory"]:
        default = max(int(memory * _OBJECT_STORE_FRACTION), _MIN_OBJECT_STORE)
        store = arguments.get("object_store_memory") or default
        given |= {"object_store_memory": store, "memory": max(memory - store, 1)}
    for name, value in arguments.items():  # Only _system_config keeps its underscore.
        given[name if name == "_system_config" else name.lstrip("_")] = value
    if address is None:
        given |= {"node_ip_address": share["head"], "include_dashboard": False, "no_monitor": True}
    else:
        given |= {"node_ip_address": _own_address(share["head"]), "gcs_address": address}

    # Ray probes the cloud providers' metadata addresses, unless this file names a provider.
    home = str(Path.home())
    Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ.setdefault("PYTHONUSERBASE", os.path.join(home, ".local"))
    os.environ["HOME"] = folder
    parameters = private_node.parameters(temp_dir=folder, env_vars={"HOME": home}, **given)
    try:
        return private_node.start(parameters, head=address is None, spawn_reaper=False)
    finally:
        os.environ["HOME"] = home


def _reserve_port() -> int:
    """Returns a port that Linux gives to no other job for as long as this process lives.

    A server can still listen on it, since both sockets have SO_REUSEADDR and this one only binds.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("", 0))
    port: int = holder.getsockname()[1]
    holder.detach()
    return port


def _own_address(head: str) -> str:
    family = socket.AF_INET6 if ":" in head else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((head, 9))  # This sends nothing.
        return str(probe.getsockname()[0])
