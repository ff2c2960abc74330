"""The daemon behind `rota start`: it runs Ray, puts the actors on it, and starts over if Ray dies.

It leads a session that holds all of its Ray and nothing else, so `rota stop` has no need to find
anything by name. Keepers and jobs have sessions of their own.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import time
from typing import Any

from rota.actors import directory
from rota.actors.fleet import staff
from rota.actors.scheduler import Scheduler
from rota.actors.share_tree import ShareTree
from rota.capacity.nodes import live_nodes, this_node
from rota.launch import daemon
from rota.launch.ray_head import RayHead
from rota.node.spool import Spool
from rota.protocol.home import Home, this_host

_PAUSE_BEFORE_RESTART = 1.0

log = logging.getLogger(__name__)


def supervise(home: Home, sizes: dict[str, Any], closed: bool) -> None:
    """Returns when Ray has died."""
    spool = Spool(home, this_host())
    spool.prepare()
    head = RayHead(spool.runtime, **sizes)
    head.connect(directory.NAMESPACE)
    with open(f"{home.ray_facts}.new", "w") as file:
        json.dump(head.facts() | {"supervisor": os.getpid()}, file)
    os.replace(file.name, home.ray_facts)

    (node,) = (each for each in live_nodes() if each.id == this_node())
    directory.create(ShareTree, directory.SHARE_TREE, node.id, home.path)
    directory.create(Scheduler, directory.SCHEDULER, node.id, home.path, spool.host, closed)
    staff(home.path, spool.host, node, spool.host)
    log.info("Ray is up")

    while head.is_alive:
        signal.sigtimedwait([signal.SIGCHLD], 1.0)


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # Some of the dashboard's processes would outlive a supervisor that is killed. This shell's
    # input ends when we do, and then it kills our process group.
    undertaker = subprocess.Popen(["/bin/sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE)
    try:
        supervise(Home(sys.argv[1]), **json.loads(sys.argv[2]))
    finally:
        daemon.kill_session(os.getpid())
        undertaker.wait()

    log.error("Ray has died; starting it again")
    time.sleep(_PAUSE_BEFORE_RESTART)
    os.execv(sys.executable, sys.orig_argv)  # the lock stays open, and Ray's client starts clean


if __name__ == "__main__":
    main()
