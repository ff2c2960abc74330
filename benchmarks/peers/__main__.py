"""Runs some trials on one scheduler, and prints their figures as JSON. It needs root.

The run has network and pid namespaces of its own, so no daemon reaches out or outlives it.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.peers.schedulers import PEERS
from benchmarks.peers.trials import TRIALS
from benchmarks.peers.work import Work

_HERE = Path(__file__).parent
_ISOLATE = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc"]
_ISOLATE += ["bash", "-c", 'ip link set lo up && "$@"; exit', "-"]  # bash stays, to reap orphans
_RAY_STAYS_HERE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.peers", description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("trials", nargs="+", choices=TRIALS)
    parser.add_argument("--slots", type=int, default=2, help="tasks that may run at once (2)")
    parser.add_argument("--launched", type=float, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("it needs root, to make namespaces")
    if given.launched is None:
        return _launch(given.peer, given.slots)

    with os.fdopen(os.dup(1), "w") as report:
        os.dup2(2, 1)  # for the peers' own chatter
        peer, first = PEERS[given.peer](given.slots), Work()
        peer.submit(first.script, 1)
        figures = {"start": first.await_marks(1) - given.launched}
        peer.settle()
        for name in given.trials:
            figures |= TRIALS[name](peer)
        print(json.dumps(figures), file=report)
    return 0


def _launch(name: str, slots: int) -> int:
    """Run this program again, under the peer's launcher, in a scratch folder."""
    launcher = list(PEERS[name].launcher)
    if launcher:
        launcher = [str(_HERE / launcher[0]), *launcher[1:], "--slots", str(slots)]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.chmod(scratch, 0o755)
        # Ray probes cloud metadata addresses unless this file in HOME names a provider.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        # Slurm stores the whole environment with each job, so all get the same small one.
        environment = _RAY_STAYS_HERE | {
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]),
            "PYTHONPATH": str(_HERE.parents[1]),
            "HOME": scratch,
            "TMPDIR": scratch,
            "LANG": "C.UTF-8",
        }
        if name.startswith("ray"):  # as rota runs its own
            environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        again = [sys.executable, "-m", "benchmarks.peers", *sys.argv[1:]]
        again += ["--launched", str(time.time())]
        return subprocess.call([*_ISOLATE, *launcher, *again], cwd=scratch, env=environment)


if __name__ == "__main__":
    sys.exit(main())
