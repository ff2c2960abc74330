"""Starts a Ray node, either a head or a member, as children of this process.

This uses Ray's private `Node`, since `ray start` leaves daemons that only `ray stop` ends, and
that kills every Ray on the machine by name.
"""

import os
import shutil
from pathlib import Path
from typing import Any

import psutil

from rota.capacity import private_ray_api
from rota.capacity.ray_nodes import JOINED_LABEL
from rota.launch.host_address import LOOPBACK, free_ports
from rota.launch.job_ray import private_node
from rota.launch.ray_environment import decoy_home
from rota.launch.ray_gpus import prepare_gpus
from rota.launch.start_options import StartOptions
from rota.node.confine import cgroups

_ESSENTIAL_PROCESSES = ("gcs_server", "raylet")
_EARLIER_SESSIONS_KEPT = 2


class RayNode:
    @private_ray_api.needed_to("start a Ray node")
    def __init__(self, runtime: Path, plan: StartOptions) -> None:
        # Ray opens its own folder to everybody, so it goes inside a private one.
        (runtime / "ray").mkdir(0o700, exist_ok=True)
        folder = runtime / "ray" / "t"
        remove_old_sessions(folder)
        real_home, is_head = str(Path.home()), plan.mode != "join"
        dashboard_port, *agent_ports = free_ports(5)
        parameters = private_node.parameters(
            node_ip_address=plan.ip or LOOPBACK,
            num_cpus=plan.cpus,
            num_gpus=prepare_gpus(plan.gpus),
            memory=plan.memory or min([private_ray_api.system_memory(), *cgroups.memory_limits()]),
            temp_dir=str(folder),
            dashboard_agent_listen_port=agent_ports[0],
            metrics_agent_port=agent_ports[1],
            metrics_export_port=agent_ports[2],
            runtime_env_agent_port=agent_ports[3],
            include_log_monitor=False,
            env_vars={"HOME": real_home},
            **(_head_parameters(plan, dashboard_port) if is_head else _member_parameters(plan)),
        )
        if not plan.is_on_loopback:  # On this machine, rota serves Ray's metrics to anyone anyway.
            private_node.close_unprotected_metrics_ports()
        os.environ.setdefault("PYTHONUSERBASE", os.path.join(real_home, ".local"))
        os.environ["HOME"] = decoy_home(str(runtime / "home"))
        try:
            # With a reaper, the kernel kills the daemons if this process dies.
            self._node = private_node.start(parameters, head=is_head, spawn_reaper=True)
        finally:
            os.environ["HOME"] = real_home
        if plan.autoscaling_config is not None:  # The autoscaler's keys are in the real HOME.
            self._node.start_monitor()
        self.address: str = self._node.gcs_address
        self.folder: str = self._node.get_temp_dir_path()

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
