"""A further Ray node on loopback, which `ray start` will not make: ADDRESS NAME CPUS FOLDER.

A last word may have more of its parameters, as JSON.
"""

import json
import os
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

address, name, cpus, folder, *more = sys.argv[1:]
parameters = RayParams(
    gcs_address=address,
    node_ip_address="127.0.0.1",
    node_name=name,
    num_cpus=int(cpus),
    object_store_memory=100 << 20,
    dashboard_agent_listen_port=0,
    # Nodes that start together would pick the same names.
    plasma_store_socket_name=f"{folder}/plasma-{os.getpid()}",
    raylet_socket_name=f"{folder}/raylet-{os.getpid()}",
    include_log_monitor=False,
    **json.loads(more[0] if more else "{}"),
)
node = Node(parameters, shutdown_at_exit=False)
signal.pause()
