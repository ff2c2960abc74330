"""The program that a gateway runs to stop its idle cluster: `python -m rota.client.admin.idle_shutdown HOME`."""

import os
import sys

from rota.client.admin import start_stop
from rota.protocol.cluster_folder import Home

if __name__ == "__main__" and not os.fork():
    os.setsid()  # it is about to end the session that it came from
    start_stop.doze(Home(sys.argv[1]))
