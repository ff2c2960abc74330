"""Runs inside the VM. Starts a keeper and a task, leaves both running, and prints what they got."""

import json
import os
import sys
from pathlib import Path

from rota.model.jobs.request import Resources
from tests.support.keeper import KeeperRig
from tests.support.waiting import pid_in

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    os.chdir(folder)
    keeper = KeeperRig(folder / "cluster")
    keeper.start("echo $$ >pid; exec sleep 100000", resources=Resources(memory=64 << 20))
    enforcement, pid = keeper.arrange().enforcement, pid_in("pid")
    found = {"pid": pid, "cgroup": Path(f"/proc/{pid}/cgroup").read_text().strip()[len("0::") :]}
    print(json.dumps(found | {"enforced": enforcement.enforced, "remedies": enforcement.remedies}))
