"""Stops an idle cluster. A gateway runs this module, with the cluster's folder as the argument."""

import os
import sys

from rota.client.admin import start_stop
from rota.protocol.cluster_folder import ClusterFolder

if __name__ == "__main__" and not os.fork():
    os.setsid()  # This process is about to end the session in which it was started.
    start_stop.stop_when_idle(ClusterFolder(sys.argv[1]))
