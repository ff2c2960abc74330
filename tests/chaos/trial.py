"""One run: load and faults in step, then quiet, and then the evidence."""

import math
import time
from contextlib import ExitStack, closing
from random import Random

from msgspec import json

from tests.chaos import faults, leftovers, stories
from tests.chaos.evidence import DIARY, LEFTOVERS, MARKS, STRIKES, Evidence
from tests.chaos.site import SLOTS, Site

_WAIT_FOR_USERS = 400.0


def run(folder, seed, fault_count, tasks, tell):
    """The seed fixes the faults and the load. What each fault meets is up to the machine."""
    for name in (DIARY, MARKS, STRIKES):
        (folder / name).touch()
    with closing(Site(folder)) as site:
        site.start()
        _torment(site, Random(seed), fault_count, tasks, tell)
        tell("settling")
        site.run(site.head, "python -m tests.chaos.auditor")
        found = leftovers.lasting(leftovers.at_rest, site)
        site.stop()
        found += leftovers.lasting(leftovers.after_stop, site)
    (folder / LEFTOVERS).write_bytes(json.encode(found))
    return Evidence.read(folder, SLOTS)


def _torment(site, random, fault_count, tasks, tell):
    saboteur = faults.Saboteur(site)
    users = [site.start_user(machine) for machine in site.machines.values()]
    with ExitStack() as stack:
        for user in users:
            stack.callback(user.wait)
            stack.callback(user.kill)
        stack.callback(saboteur.await_cures)
        for number, fault in enumerate(faults.plan(random, fault_count, list(site.machines))):
            for story, size in stories.of_round(number, math.ceil(tasks / fault_count)):
                print(story, number, size, file=random.choice(users).stdin)
            saboteur.strike(fault)
            tell(f"{number + 1}: {fault.kind} on {fault.host}")
            time.sleep(random.uniform(0, 3))
        saboteur.await_cures()
        for user in users:
            user.communicate(timeout=_WAIT_FOR_USERS)
