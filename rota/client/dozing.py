"""The program that a gateway runs to stop its idle cluster: `python -m rota.client.dozing HOME`."""

import os
import sys

from rota.client import lifecycle
from rota.protocol.home import Home

if __name__ == "__main__" and not os.fork():
    os.setsid()  # it is about to end the session that it came from
    lifecycle.doze(Home(sys.argv[1]))
