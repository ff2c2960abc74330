"""A cluster, its users and its faults, all drawn from one seed."""

import logging
import random
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from rota.engine import clock
from rota.model.messages.events import DecayedUsage
from rota.model.messages.store_changes import Changes
from rota.model.settings.ordering import ShareSettings
from rota.model.settings.site import SchedulerSettings, Settings
from rota.store import schema
from rota.store.decayed_usage_cache import UsageLedger
from rota.store.writer import Store
from tests.faults import promises
from tests.faults.agenda import Agenda
from tests.faults.head import Killed, Scheduler
from tests.faults.host import Host
from tests.faults.network import Network
from tests.faults.users import Users

_YEAR = 365 * 86400
_BURSTS = 4
_LONGEST_CALM = 3600


class World:
    EPOCH = 1.8e9
    SETTINGS = Settings(scheduler=SchedulerSettings(host_grace=60), shares=ShareSettings(86400))

    def __init__(self, seed, folder):
        self.chance = random.Random(seed)
        self.agenda = Agenda()
        self.network = Network(self.agenda, self.chance, self.note)
        self.hosts = {name: Host(self, name, cpus) for name, cpus in (("a", 2), ("b", 2), ("c", 1))}
        self.users = Users(self)
        self.store = str(Path(folder, "rota.db"))
        self.skew = 0.0  # of the head's clock
        self.mortality = self.write_failures = 0.0  # the chances at each commit
        self.runs = []
        self.ended_for_leases = set()  # attempts
        self.story = []
        self.counts = Counter()
        self.broken = []
        self.errors = []
        self.scheduler = self.ledger = None

    def run(self):
        """Gives the promises that were broken."""
        schema.create(self.store)
        store = Store(self.store)
        store.commit(Changes(settings=self.SETTINGS), {}, self.EPOCH)
        store.close()
        with self._in_place_of_the_machine():
            self.restart()
            self._restart_share_tree()
            self.ledger.usage(self.SETTINGS.shares, {}, *clock.read())  # as at every start
            self._storm()
            self._calm()
            self.broken += promises.check(self)
            self.scheduler.bury()
        return self.broken

    def _storm(self):
        chance, agenda = self.chance, self.agenda
        self.network.trouble = chance.choice([0, 0.01, 0.04])
        self.mortality = chance.choice([0, 0.005, 0.03])
        self.write_failures = chance.choice([0, 0, 0.03])
        for _ in range(_BURSTS):  # things go wrong where much happens at once
            deeds = [self.users.submit] * 2 + [self.users.control, self._ask_share_tree]
            deeds += [self._strike] * chance.randint(0, 3)
            for deed in deeds:
                agenda.after(chance.choice([0.02, 0.3, 20]) * chance.random(), deed)
            agenda.run(chance.choice([0.3, 20, 130]))

    def _calm(self):
        self.network.trouble = self.mortality = self.write_failures = 0.0
        for wish in self.users.wishes.values():
            wish.failure_rate = 0.0
        calm_since, quiet = self.agenda.now, 0
        while quiet < 3 and self.agenda.now < calm_since + _LONGEST_CALM and not self.broken:
            self.agenda.run(30)
            self._ask_share_tree()
            is_at_rest = self.scheduler.is_alive and not self.network.cut_off
            if is_at_rest and not self.users.unanswered and self._clear_the_way():
                quiet += not any(host.running or host.journal for host in self.hosts.values())
            else:
                quiet = 0
        self.agenda.run(1)

    def _clear_the_way(self):
        """Release and resume what waits for a person. Says whether all jobs have ended."""
        engine = self.scheduler.engine
        jobs = [job for job in engine.state.tables.jobs if not job.ended] if engine else []
        for job in jobs:
            self.users.help_along(job)
        return engine is not None and not jobs

    def _strike(self):
        chance = self.chance
        host = chance.choice(list(self.hosts.values()))
        faults = {
            "scheduler": self.scheduler.kill,
            "share tree killed": self._restart_share_tree,
            "host actor killed": host.kill_actor,
            "keeper killed": host.kill_keeper,
            "shepherd killed": host.kill_shepherd,
            "host rebooted": host.reboot,
            "host's disk filled": host.fill_disk,
            "short partition": lambda: self._cut_off(host.name, 50 * chance.random()),
            "long partition": lambda: self._cut_off(host.name, 100 + 50 * chance.random()),
            "clock set": lambda: self._set_clock(chance.choice([self, host])),
        }
        name = chance.choice([*faults, "long partition"])
        if name != "scheduler":
            self.note(name, host.name)
        faults[name]()

    def _cut_off(self, name, seconds):
        self.network.cut_off.add(name)
        self.agenda.after(seconds, self.network.cut_off.discard, name)

    def _set_clock(self, machine):
        machine.skew += self.chance.choice([-_YEAR, -600, 600, _YEAR])

    def restart(self):
        self.scheduler = Scheduler(self)

    def _restart_share_tree(self):
        self.ledger = UsageLedger(self.store)

    def _ask_share_tree(self):
        self.scheduler.ask_share_tree()

    def ask_share_tree(self, reply, number, settings, samples):
        reply(DecayedUsage(number, self.ledger.usage(settings, samples, *clock.read())))

    def note(self, what, *details):
        self.counts[what] += 1
        self.story.append((self.agenda.now, what, *details))

    def note_run(self, run, host):
        self.runs.append(run)
        order = run.order
        self.note("task started", f"{order.job}.{order.task} as attempt {order.attempt}", host.name)
        if sum(each.order.resources.cpus for each in host.running.values()) > host.info.cpus:
            self.broken.append(f"host {host.name} ran more than it has slots for")

    def _exit(self, _):
        """No fault is a reason for the scheduler to give up."""
        if self.scheduler.is_alive:
            self.broken.append(f"the scheduler gave up after {sys.exception()!r}")
            self.errors.append(sys.exception())
        self.scheduler.kill("by itself")
        raise Killed

    @contextmanager
    def _in_place_of_the_machine(self):
        def uptime(*_):
            return self.agenda.now

        def wall():
            return self.EPOCH + self.agenda.now + self.skew

        logging.disable()
        try:
            with (
                mock.patch.multiple("time", time=wall, monotonic=uptime, clock_gettime=uptime),
                mock.patch("os._exit", self._exit),
            ):
                yield
        finally:
            logging.disable(logging.NOTSET)
