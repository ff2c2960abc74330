"""A Ray head, as children of this process.

This uses Ray's private `Node`, since `ray start` leaves daemons that only `ray stop` ends, and
that kills every Ray on the machine by name.
"""

import logging
import os
import socket
from pathlib import Path

import psutil
import ray
from ray._common.utils import get_system_memory
from ray._private.node import Node
from ray._private.parameter import RayParams

from rota.launch.environment import decoy_home
from rota.model.units import Bytes

_VITAL = ("gcs_server", "raylet")


class RayHead:
    def __init__(
        self,
        runtime: Path,
        cpus: int | None = None,
        gpus: int | None = None,
        memory: Bytes | None = None,
    ) -> None:
        if gpus is not None and len(os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")) < gpus:
            os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # the option says that there are more

        real_home = str(Path.home())
        parameters = RayParams(
            node_ip_address="127.0.0.1",
            num_cpus=cpus,
            num_gpus=gpus,
            memory=memory or get_system_memory(),
            temp_dir=str(runtime / "ray"),
            # Ray's usual ports are left to another Ray on this machine.
            include_dashboard=True,
            dashboard_host="127.0.0.1",
            dashboard_port=_free_port(),  # type: ignore[arg-type]
            dashboard_agent_listen_port=0,
            no_monitor=True,
            include_log_monitor=False,  # type: ignore[arg-type]
            env_vars={"HOME": real_home},
        )
        os.environ.setdefault("PYTHONUSERBASE", os.path.join(real_home, ".local"))
        os.environ["HOME"] = decoy_home(str(runtime / "home"))
        try:
            # With a reaper, the kernel kills the daemons if this process dies.
            self._node = Node(parameters, head=True, shutdown_at_exit=False, spawn_reaper=True)
        finally:
            os.environ["HOME"] = real_home

    def connect(self, namespace: str) -> None:
        ray.init(
            self._node.gcs_address,
            namespace=namespace,
            log_to_driver=False,
            logging_level=logging.WARNING,
            _temp_dir=self._node.get_temp_dir_path(),  # type: ignore[no-untyped-call]
        )

    @property
    def is_alive(self) -> bool:
        processes = self._node.all_processes
        return all(each.process.poll() is None for kind in _VITAL for each in processes[kind])

    def facts(self) -> dict[str, object]:
        node = self._node
        daemons = [each.process.pid for kind in node.all_processes.values() for each in kind]
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        daemons += [child.pid for child in raylet.children() if _is_agent(child)]
        return {
            "address": node.gcs_address,
            "dashboard_url": f"http://{node.webui_url}",
            "metrics_url": f"http://127.0.0.1:{node.metrics_export_port}/metrics",
            "daemons": daemons,
        }


def _is_agent(process: psutil.Process) -> bool:
    try:
        return "agent" in " ".join(process.cmdline()[:3]).lower()
    except psutil.Error:
        return False


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
