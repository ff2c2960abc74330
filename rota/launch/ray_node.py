"""Starts a Ray node, either a head or a member, as children of this process.

This uses Ray's private `Node`, since `ray start` leaves daemons that only `ray stop` ends, and
that kills every Ray on the machine by name.
"""

import os
import resource
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NoReturn

import psutil

from rota.capacity import private_ray_api
from rota.capacity.ray_nodes import JOINED_LABEL
from rota.launch import runtime_env_agent
from rota.launch.host_address import LOOPBACK, free_ports
from rota.launch.job_ray import private_node
from rota.launch.ray_environment import decoy_home
from rota.launch.ray_gpus import prepare_gpus
from rota.launch.start_options import StartOptions
from rota.node.confine import cgroups

_ESSENTIAL_PROCESSES = ("gcs_server", "raylet")
_EARLIER_SESSIONS_KEPT = 2
_OPEN_FILES = 65536  # as in the shipped systemd unit
_NO_PORTS = [-1, -2, -3]  # Ray takes a negative port for none, but no two may be equal.
_WAIT_FOR_DAEMONS = """# rota.launch.run_ray_and_actors waits for Ray's daemons.
import os, sys
os.closerange(3, 1 << 20)
while str(os.wait()[0]) not in sys.argv[1:]:
    pass
"""


class RayNode:
    @private_ray_api.needed_to("start a Ray node")
    def __init__(self, runtime: Path, plan: StartOptions) -> None:
        # Ray opens its own folder to everybody, so it goes inside a private one.
        (runtime / "ray").mkdir(0o700, exist_ok=True)
        folder = runtime / "ray" / "t"
        remove_old_sessions(folder)
        _raise_open_file_limit()
        real_home, is_head = str(Path.home()), plan.mode != "join"
        dashboard_port, runtime_env_port, *agent_ports = free_ports(5)
        if not plan.runs_dashboard:
            agent_ports = _NO_PORTS
        parameters = private_node.parameters(
            node_ip_address=plan.ip or LOOPBACK,
            num_cpus=plan.cpus,
            num_gpus=prepare_gpus(plan.gpus),
            memory=plan.memory or min([private_ray_api.system_memory(), *cgroups.memory_limits()]),
            temp_dir=str(folder),
            dashboard_agent_listen_port=agent_ports[0],
            metrics_agent_port=agent_ports[1],
            metrics_export_port=agent_ports[2],
            runtime_env_agent_port=runtime_env_port,
            include_log_monitor=False,
            env_vars={"HOME": real_home},
            **(_head_parameters(plan, dashboard_port) if is_head else _member_parameters(plan)),
        )
        if not plan.is_on_loopback:  # On this machine, rota serves Ray's metrics to anyone anyway.
            private_node.close_unprotected_metrics_ports()
        os.environ.setdefault("PYTHONUSERBASE", os.path.join(real_home, ".local"))
        os.environ["HOME"] = decoy_home(str(runtime / "home"))
        without_dashboard = private_node.without_dashboard(_without_agents)
        try:
            with nullcontext() if plan.runs_dashboard else without_dashboard:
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
        return all(each.poll() is None for each in self._essential_processes())

    def wait_for_daemons_and_exit(self) -> NoReturn:
        """Turns this process into one that only waits, and so frees the memory that Ray takes."""
        pids = [str(each.pid) for each in self._essential_processes()]
        if not self.is_alive:
            os._exit(0)
        os.execv(sys.executable, [sys.executable, "-IS", "-c", _WAIT_FOR_DAEMONS, *pids])

    def _essential_processes(self) -> list[subprocess.Popen[bytes]]:
        processes = self._node.all_processes
        return [each.process for kind in _ESSENTIAL_PROCESSES for each in processes.get(kind, ())]

    def facts(self) -> dict[str, object]:
        node = self._node
        daemons = [each.process.pid for kind in node.all_processes.values() for each in kind]
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        daemons += [child.pid for child in raylet.children() if _is_agent(child)]
        return {
            "node": node.node_id,
            "address": node.gcs_address,
            "dashboard_url": f"http://{node.webui_url}" if node.webui_url else None,
            "daemons": daemons,
        }


def remove_old_sessions(folder: Path) -> None:
    """Deletes old logs. Each run of Ray has a folder on every node, named after its start time."""
    for session in sorted(folder.glob("session_[0-9]*"))[:-_EARLIER_SESSIONS_KEPT]:
        shutil.rmtree(session, ignore_errors=True)


def _raise_open_file_limit() -> None:
    """Ray's control store opens some 20 files for each node, and a shell often allows only 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


def _head_parameters(plan: StartOptions, dashboard_port: int) -> dict[str, Any]:
    """Leaves Ray's usual ports to any other Ray, except the one that other machines must know."""
    return {
        "gcs_server_port": plan.port if plan.mode == "head" else None,
        "include_dashboard": plan.runs_dashboard,
        "dashboard_host": LOOPBACK,
        "dashboard_port": dashboard_port,
        "no_monitor": True,
        "autoscaling_config": plan.autoscaling_config,
    }


def _member_parameters(plan: StartOptions) -> dict[str, Any]:
    return {"gcs_address": plan.address, "node_name": plan.name, "labels": {JOINED_LABEL: "true"}}


def _without_agents(raylet_option: str) -> str:
    """Leaves out the dashboard's agent, and starts the runtime environment agent on demand."""
    name, _, command = raylet_option.partition("=")
    if name == "--dashboard_agent_command":
        return f'{name}=/bin/sh -c "exec sleep 2147483647"'  # A raylet ends without this child.
    if name == "--runtime_env_agent_command":
        on_demand = subprocess.list2cmdline([sys.executable, "-IS", runtime_env_agent.__file__])
        return f"{name}={on_demand} {command}"
    return raylet_option


def _is_agent(process: psutil.Process) -> bool:
    try:
        return "agent" in " ".join(process.cmdline()[:3]).lower()
    except psutil.Error:
        return False
