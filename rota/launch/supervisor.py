"""Runs the daemon behind `rota start`, which restarts this machine's Ray whenever it has gone.

It leads a session that holds all of its Ray and nothing else, so `rota stop` has no need to find
anything by name. Keepers and jobs have sessions of their own. Each run of Ray is a child process,
since a Ray client cannot be used again once its Ray has gone.
"""

import logging
import os
import subprocess
import sys
import time

from rota.launch import supervisor_control
from rota.protocol.cluster_folder import ClusterFolder

_PAUSE, _PAUSE_IF_REFUSED = 1.0, 5.0

log = logging.getLogger(__name__)


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    home, has_been_up = ClusterFolder(sys.argv[1]), False
    while True:
        # Some of the dashboard's processes would outlive a supervisor that is killed. This shell's
        # input ends when the supervisor does, and it then kills the whole process group.
        watchdog = subprocess.Popen(["/bin/sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE)
        session = [sys.executable, "-P", "-m", "rota.launch.run_ray_and_actors"]
        ray = subprocess.run([*session, *sys.argv[1:]])
        supervisor_control.kill_session(os.getpid())
        watchdog.wait()
        has_been_up = has_been_up or os.path.exists(home.ray_info_file)
        if not has_been_up:  # `rota start` is waiting, and shows the last line of the log.
            sys.exit(1)
        log.error("Ray has gone; starting over")
        time.sleep(_PAUSE_IF_REFUSED if ray.returncode > 0 else _PAUSE)


if __name__ == "__main__":
    main()
