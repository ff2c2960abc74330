"""Starts and kills a cluster's supervisor. This module imports no Ray."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from rota.launch.ray_environment import ray_environment
from rota.launch.start_options import StartOptions
from rota.model.errors import Refused
from rota.node import processes
from rota.protocol.cluster_folder import ClusterFolder, this_host

REFUSAL = "refused: "  # `rota start` shows a log line with this prefix as its error.

# The middle process exits at once, so that the supervisor is nobody's child to wait for.
_DETACH = """
import os, sys
if os.fork():
    os._exit(0)
os.setsid()
lock, command = int(sys.argv[1]), sys.argv[2:]
with open("/proc/self/stat", "rb") as stat:
    os.ftruncate(lock, 0)
    os.write(lock, stat.read())
os.execv(command[0], command)
"""


def log_path(home: ClusterFolder) -> Path:
    return Path(home.logs, f"supervisor-{this_host()}.log" if home.is_member else "supervisor.log")


def spawn(home: ClusterFolder, lock: int, plan: StartOptions, *, closed: bool) -> None:
    """Starts the supervisor, which holds `lock` while it lives and writes its pid there."""
    supervisor = [sys.executable, "-P", "-m", "rota.launch.supervisor", home.path]
    if closed:
        supervisor.append("closed")
    with open(log_path(home), "ab") as log:  # It appends, so that it can be truncated while open.
        log.truncate(0)
        subprocess.run(
            [sys.executable, "-I", "-S", "-c", _DETACH, str(lock), *supervisor],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=ray_environment(home, plan, os.environ),
            pass_fds=[lock],
            umask=0o077,
            check=True,
        )


def terminate(home: ClusterFolder) -> None:
    """Kills the supervisor and its Ray. That is safe, since all that matters is on disk."""
    while home.is_running:
        if stat := Path(home.lock).read_bytes():
            supervisor = processes.Process(int(stat.split()[0]), stat)
            if supervisor.is_still_there():
                supervisor.signal(signal.SIGKILL)
                kill_session(supervisor.pid)
            elif home.is_running:
                raise Refused(f"the cluster in {home.path} runs on another machine; stop it there")
        time.sleep(0.01)


def kill_session(session: int) -> None:
    while members := [
        process
        for process in processes.all_processes()
        if process.session == session and process.pid != os.getpid() and process.state != b"Z"
    ]:
        for process in members:
            process.signal(signal.SIGKILL)
        time.sleep(0.01)
