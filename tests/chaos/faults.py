"""The faults: a seeded plan of them, and how each is dealt and healed."""

import signal
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from tests.chaos.evidence import DIARY, MARKS, STRIKES, Strike, append, await_line
from tests.chaos.site import GRACE, ON_HEAD
from tests.support.waiting import until

_RAY_GIVES_UP = 20  # seconds of silence, after which Ray takes a node for dead
_BRIEF, _LONG = (1, 6), (_RAY_GIVES_UP + GRACE + 5, _RAY_GIVES_UP + GRACE + 10)
_ACTORS = ("scheduler", "share tree", "gateway", "host actor")
_OF_A_HOST = ("keeper", "shepherd")
_WAIT_FOR_CUE, _WAIT_FOR_VICTIM = 8.0, 400.0


class Kind(NamedTuple):
    verb: str
    role: str | None  # of the victim; None for a machine's link
    seconds: tuple[float, float] = (0, 0)
    note: str = ""

    def __str__(self):
        return " ".join(filter(None, (self.verb, self.role, self.note)))


_AT_A_SUBMIT = Kind("kill", "scheduler", note="as an id is printed")

# The cluster is whole again within seconds of a light fault. A heavy one takes a machine out.
LIGHT = [
    *(Kind("kill", role) for role in (*_ACTORS, *_OF_A_HOST)),
    *(Kind("kill", role) for role in ("host actor", *_OF_A_HOST)),
    _AT_A_SUBMIT,
    *(Kind("freeze", role, _BRIEF) for role in (*_ACTORS, *_OF_A_HOST, "raylet", "GCS")),
    Kind("cut", None, _BRIEF, "briefly"),
]
HEAVY = [
    *(Kind("kill", role) for role in ("raylet", "GCS", "supervisor", "Ray session", "Ray's agent")),
    *(Kind("freeze", role, _LONG, "for long") for role in ("scheduler", "keeper", "raylet")),
    Kind("cut", None, (_RAY_GIVES_UP, _RAY_GIVES_UP + 3), "until Ray gives up"),
    Kind("cut", None, _LONG, "past the grace time"),
]
_HEAVY_EVERY = 5


class Fault(NamedTuple):
    kind: Kind
    host: str
    seconds: float
    choice: float  # among several victims
    delay: float  # after short tasks are seen on the host


def plan(random, count, hosts):
    """Kinds are dealt like cards, so that none is left out of a long run. The head comes first."""
    light, heavy = _dealt(random, LIGHT), _dealt(random, HEAVY)
    faults = []
    for number in range(1, count + 1):
        kind = next(light if number % _HEAVY_EVERY else heavy)
        host = hosts[0] if kind.role in ON_HEAD else random.choice(hosts)
        seconds = random.uniform(*kind.seconds)
        faults.append(Fault(kind, host, seconds, random.random(), random.uniform(0, 0.3)))
    return faults


def _dealt(random, kinds):
    while True:
        yield from random.sample(kinds, len(kinds))


class Saboteur:
    """It signals only processes inside the site's machines, and heals in the background."""

    def __init__(self, site):
        self._site = site
        self._cures = {}  # by victim: a process, or the name of a machine

    def strike(self, fault):
        machine = self._site.machines[fault.host]
        if fault.kind.verb == "cut":
            self._await_cure(machine.name)
            self._await_cue(fault)
            self._site.network.cut(machine)
            self._cure_later(machine.name, fault.seconds, self._site.network.mend, machine)
        else:
            until(lambda: self._hit(machine, fault), timeout=_WAIT_FOR_VICTIM, pause=0.2)
        strike = Strike(str(fault.kind), fault.host, time.time(), fault.seconds)
        append(self._site.folder / STRIKES, strike)

    def await_cures(self):
        for victim in list(self._cures):
            self._await_cure(victim)

    def _hit(self, machine, fault):
        """Says whether there was a victim."""
        is_kill = fault.kind.verb == "kill"
        with suppress(psutil.NoSuchProcess):
            found = self._site.holders(machine, fault.kind.role)
            if not is_kill:
                found = [each for each in found if each.status() != psutil.STATUS_STOPPED]
            if found:
                victim = found[int(fault.choice * len(found))]
                self._await_cue(fault)
                victim.send_signal(signal.SIGKILL if is_kill else signal.SIGSTOP)
                if not is_kill:
                    self._cure_later(victim, fault.seconds, _thaw, victim)
                return True
        return False

    def _await_cue(self, fault):
        """A fault should meet work in flight, unless earlier ones have stopped all of it."""
        if fault.kind is _AT_A_SUBMIT:
            await_line(self._site.folder / DIARY, '"Printed"', _WAIT_FOR_CUE)
        elif await_line(self._site.folder / MARKS, f"^array.* {fault.host} ", _WAIT_FOR_CUE):
            time.sleep(fault.delay)

    def _cure_later(self, victim, seconds, cure, subject):
        self._cures[victim] = threading.Timer(seconds, cure, [subject])
        self._cures[victim].start()

    def _await_cure(self, victim):
        if victim in self._cures:
            self._cures.pop(victim).join()


def _thaw(process):
    with suppress(psutil.NoSuchProcess):
        process.resume()
