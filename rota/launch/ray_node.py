"""Starts a Ray node, either a head or a member, as children of this process.

This uses Ray's private `Node`, since `ray start` leaves daemons that only `ray stop` ends, and
that kills every Ray on the machine by name.
"""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from ray._common.utils import get_system_memory
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.services import get_node
from ray._raylet import DASHBOARD_AGENT_LISTEN_PORT_NAME, persist_port  # type: ignore[attr-defined]

from rota.capacity.ray_nodes import JOINED_LABEL
from rota.launch.host_address import LOOPBACK, free_ports
from rota.launch.ray_environment import decoy_home
from rota.launch.ray_gpus import prepare_gpus
from rota.launch.start_options import StartOptions

_ESSENTIAL_PROCESSES = ("gcs_server", "raylet")
_EARLIER_SESSIONS_KEPT = 2


class _NodeWithoutStartTimeouts(Node):
    """A Ray node that starts however slow the machine is.

    A raylet aborts if its agent has not written its ports to files within 15 s. The one that cannot
    be given as an option is therefore written here. Ray then gives the raylet a fixed 30 s to
    register, so this first waits for as long as the raylet lives.
    """

    def start_ray_processes(self) -> None:
        port = self._ray_params.dashboard_agent_listen_port
        persist_port(self._session_dir, self.node_id, DASHBOARD_AGENT_LISTEN_PORT_NAME, port)
        super().start_ray_processes()  # type: ignore[no-untyped-call]
        while self.all_processes["raylet"][0].process.poll() is None:
            with suppress(RuntimeError):  # The raylet has not registered yet.
                get_node(self.gcs_address, self.node_id)  # type: ignore[no-untyped-call]
                return
            time.sleep(0.05)


class RayNode:
    def __init__(self, runtime: Path, plan: StartOptions) -> None:
        # Ray opens its own folder to everybody, so it goes inside a private one.
        (runtime / "ray").mkdir(0o700, exist_ok=True)
        folder = runtime / "ray" / "t"
        remove_old_sessions(folder)
        real_home, is_head = str(Path.home()), plan.mode != "join"
        dashboard_port, *agent_ports = free_ports(5)
        parameters = RayParams(
            node_ip_address=plan.ip or LOOPBACK,
            num_cpus=plan.cpus,
            num_gpus=prepare_gpus(plan.gpus),
            memory=plan.memory or get_system_memory(),
            temp_dir=str(folder),
            dashboard_agent_listen_port=agent_ports[0],
            metrics_agent_port=agent_ports[1],
            metrics_export_port=agent_ports[2],
            runtime_env_agent_port=agent_ports[3],
            include_log_monitor=False,  # type: ignore[arg-type]
            env_vars={"HOME": real_home},
            **(_head_parameters(plan, dashboard_port) if is_head else _member_parameters(plan)),
        )
        os.environ.setdefault("PYTHONUSERBASE", os.path.join(real_home, ".local"))
        os.environ["HOME"] = decoy_home(str(runtime / "home"))
        try:
            # With a reaper, the kernel kills the daemons if this process dies.
            self._node = _NodeWithoutStartTimeouts(
                parameters, head=is_head, shutdown_at_exit=False, spawn_reaper=True
            )
        finally:
            os.environ["HOME"] = real_home
        if plan.autoscaling_config is not None:  # The autoscaler's keys are in the real HOME.
            self._node.start_monitor()  # type: ignore[no-untyped-call]
        self.address: str = self._node.gcs_address
        self.folder: str = self._node.get_temp_dir_path()  # type: ignore[no-untyped-call]

    @property
    def is_alive(self) -> bool:
        processes = self._node.all_processes
        essential = (each for kind in _ESSENTIAL_PROCESSES for each in processes.get(kind, ()))
        return all(each.process.poll() is None for each in essential)

    def facts(self) -> dict[str, object]:
        node = self._node
        daemons = [each.process.pid for kind in node.all_processes.values() for each in kind]
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        daemons += [child.pid for child in raylet.children() if _is_agent(child)]
        return {
            "node": node.node_id,
            "address": node.gcs_address,
            "dashboard_url": f"http://{node.webui_url}",
            "daemons": daemons,
        }


def remove_old_sessions(folder: Path) -> None:
    """Deletes old logs. Each run of Ray has a folder on every node, named after its start time."""
    for session in sorted(folder.glob("session_[0-9]*"))[:-_EARLIER_SESSIONS_KEPT]:
        shutil.rmtree(session, ignore_errors=True)


def _head_parameters(plan: StartOptions, dashboard_port: int) -> dict[str, Any]:
    """Leaves Ray's usual ports to any other Ray, except the one that other machines must know."""
    return {
        "gcs_server_port": plan.port if plan.mode == "head" else None,
        "include_dashboard": True,
        "dashboard_host": LOOPBACK,
        "dashboard_port": dashboard_port,
        "no_monitor": True,
        "autoscaling_config": plan.autoscaling_config,
    }


def _member_parameters(plan: StartOptions) -> dict[str, Any]:
    return {"gcs_address": plan.address, "node_name": plan.name, "labels": {JOINED_LABEL: "true"}}


def _is_agent(process: psutil.Process) -> bool:
    try:
        return "agent" in " ".join(process.cmdline()[:3]).lower()
    except psutil.Error:
        return False
