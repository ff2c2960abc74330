"""What should not be there: first in a cluster that has settled, then after `rota stop`."""

import json
import os
import time
from collections import Counter
from contextlib import suppress

import psutil

from rota.command_server.client import SERVERS_PER_USER
from tests.chaos.site import ON_HEAD, SLOTS, SOLE_ROLES, role_of

_TIMEOUT = 45.0


def lasting(look, site):
    """Tidying up takes a moment, so only what stays counts."""
    deadline = time.monotonic() + _TIMEOUT
    while (found := list(look(site))) and time.monotonic() < deadline:
        time.sleep(1)
    return found


def at_rest(site):
    for host in site.head.json("rota hosts"):
        if host["state"] != "up" or host["running"] or host["cpus_used"]:
            yield f"{host['name']} is {host['state']}, with {host['cpus_used']} slots in use"
    yield from _in_ray(site)
    for machine in site.machines.values():
        yield from _processes_at_rest(site, machine)
    for path in (site.folder / "scratch").iterdir():
        if path.suffix != ".spare":  # an empty one, which a shepherd keeps for its next task
            yield f"the scratch folder {path.name} is left"


def _in_ray(site):
    held = json.loads(site.run(site.head, "python -m tests.chaos.holdings"))
    if held["leased"] != dict.fromkeys(site.machines, SLOTS):
        yield f"the leases are {held['leased']}"
    actors = [f"{role}:{host}" for role in ("gateway", "host") for host in site.machines]
    if held["actors"] != [*actors, "scheduler", "share_tree"]:
        yield f"the actors are {held['actors']}"


def _processes_at_rest(site, machine):
    processes = machine.processes()
    roles = Counter(map(role_of, processes))
    for role in SOLE_ROLES:
        if roles[role] != int(machine is site.head or role not in ON_HEAD):
            yield f"{machine.name} has {roles[role]} processes as its {role}"
    if roles["command server"] > SERVERS_PER_USER:
        yield f"{machine.name} has {roles['command server']} command servers"

    sessions = {each.pid for each in processes if role_of(each) == "supervisor"}
    keepers = {each.pid for each in processes if role_of(each) == "keeper"}
    for process in processes:
        if role_of(process) == "command server":  # These stay until the cluster stops.
            continue
        with suppress(psutil.Error, ProcessLookupError):
            is_kept = role_of(process) == "shepherd" and process.ppid() in keepers
            if not (is_kept or process.pid in keepers or os.getsid(process.pid) in sessions):
                yield _described(process, machine)


def after_stop(site):
    for machine in site.machines.values():
        for process in machine.processes():
            with suppress(psutil.Error):
                yield _described(process, machine)
        spool = site.folder / machine.name / "hosts" / machine.name
        for path in (*spool.glob("shepherds/*"), *spool.glob("run")):
            yield f"{path} is left after the stop"
    for path in (site.folder / "scratch").iterdir():
        yield f"the scratch folder {path.name} is left after the stop"


def _described(process, machine):
    return f"process {process.pid} is left on {machine.name}: {' '.join(process.cmdline())[:200]}"
