"""Starts a node with Ray's private `Node`, for a job's Ray and for the cluster's own.

Ray is imported late, because it reads some of its variables when it is imported.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# Ray gives each of its processes a minute or less to start, which a busy machine cannot meet.
START_TIMEOUTS = {
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "900",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "900",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
    # A raylet's first try to reach its own object store fails, and it would then wait a second.
    "RAY_raylet_client_connect_timeout_milliseconds": "100",
    "RAY_raylet_client_num_connect_attempts": "3000",
}

_FIRST_WITH_TOKENS = (2, 52)
_FIRST_WITH_TOKENS_FOR_METRICS = (2, 61)
_NO_METRICS_PORTS = {
    "RAY_enable_metrics_collection": "0",
    # These two have no switch. Each logs that it cannot listen on this port, and goes on.
    "DASHBOARD_METRIC_PORT": "-1",
    "AUTOSCALER_METRIC_PORT": "-1",
}


def require_token_support() -> None:
    """A job brings its own Ray, and an old one would ignore its token without a word."""
    import ray

    if _minor_version() < _FIRST_WITH_TOKENS:
        oldest = ".".join(map(str, _FIRST_WITH_TOKENS))
        raise RuntimeError(
            f"Ray {ray.__version__} has no token authentication, so other users could run code "
            f"as you; install Ray {oldest} or later"
        )


def close_unprotected_metrics_ports() -> None:
    """Turns off the metrics of a Ray that would serve them without asking for its token."""
    if _minor_version() < _FIRST_WITH_TOKENS_FOR_METRICS:
        for name, value in _NO_METRICS_PORTS.items():
            os.environ.setdefault(name, value)


def _minor_version() -> tuple[int, ...]:
    import ray

    return tuple(map(int, ray.__version__.split(".")[:2]))


def parameters(**given: Any) -> Any:
    from ray._private.parameter import RayParams

    return RayParams(**given)


@contextmanager
def without_dashboard(rewrite_raylet_option: Callable[[str], str]) -> Iterator[None]:
    """Keeps a node that starts meanwhile from running a dashboard, and edits its raylet's options.

    With `include_dashboard=False`, Ray would still run one for its usage statistics.
    """
    from ray._private import services

    patched: Any = services
    originals = patched.start_api_server, patched.start_ray_process

    def start_process(command: list[str], kind: str, *arguments: Any, **keywords: Any) -> Any:
        command = list(map(rewrite_raylet_option, command)) if kind == "raylet" else command
        return originals[1](command, kind, *arguments, **keywords)

    patched.start_api_server = lambda *_, **__: (None, None)
    patched.start_ray_process = start_process
    try:
        yield
    finally:
        patched.start_api_server, patched.start_ray_process = originals


def start(parameters: Any, *, head: bool, spawn_reaper: bool) -> Any:
    """Returns a running node, however slow the machine is. Its agents must have been given ports.

    A raylet aborts if its agent has not written its ports to files within 15 s. The one that cannot
    be given as an option is therefore written here. Ray then gives the raylet a fixed 30 s to
    register, so this first waits for as long as the raylet lives.
    """
    from ray._private.node import Node

    options = {"head": head, "shutdown_at_exit": False, "spawn_reaper": spawn_reaper}
    try:
        from ray._raylet import (  # type: ignore[attr-defined]
            DASHBOARD_AGENT_LISTEN_PORT_NAME,
            persist_port,
        )
    except ImportError:  # This version of Ray keeps its own time limits.
        return Node(parameters, **options)

    class NodeWithoutStartTimeouts(Node):
        def start_ray_processes(self) -> None:
            port = parameters.dashboard_agent_listen_port
            persist_port(self._session_dir, self.node_id, DASHBOARD_AGENT_LISTEN_PORT_NAME, port)
            super().start_ray_processes()  # type: ignore[no-untyped-call]
            while self.all_processes["raylet"][0].process.poll() is None:
                # Ray's own wait for this looks only once a second.
                nodes = self.get_gcs_client().get_all_node_info()  # type: ignore[no-untyped-call]
                if any(each.hex() == self.node_id for each in nodes):
                    return
                time.sleep(0.05)

    return NodeWithoutStartTimeouts(parameters, **options)
