"""Random users, late and lost messages, and restarts. A failing seed replays."""

import math
import random
from collections import Counter
from contextlib import suppress

from rota.model.errors import Refused
from rota.model.jobs.job import Target
from rota.model.jobs.states import State
from tests.support import soak

CONFIGS = [
    "",
    "{caps: {running_per_user: 4}, order: {max_starve: 0.2s}}",
    "{order: {weights: {}}, shares: {rule: gridengine}, users: {u: {override_tickets: 9}}}",
    "{order: {policy: strict_fifo}, execution: {reprioritize: true}}",
]


class Storm:
    def __init__(self, scenario, seed):
        self.scenario = scenario
        self.chance = random.Random(seed)
        self.may_repeat = set()  # the jobs that were allowed more than one run
        self.jobs = []
        scenario.prompt = False
        scenario.configure(CONFIGS[seed % len(CONFIGS)])
        scenario.add_host("a", cpus=3, memory=4, gpus="01")
        scenario.add_host("b", cpus=2, memory=2)

    def step(self):
        moves = {self.work: 60, self.submit: 6, self.control: 6, self.alter: 1, self.fault: 2}
        with suppress(Refused):
            self.chance.choices(list(moves), list(moves.values()))[0]()
        self.scenario.now += self.chance.random() * 0.002

    def submit(self):
        pick = self.chance.choice
        options = {"user": pick("uv"), "priority": pick([0, 0, 1]), "retries": pick([0, 0, 1])}
        options |= pick(
            [{}, {}, {}, {"cpus": 2}, {"memory": 2}, {"gpus": 1}, {"gpus": 0.5}, {"hold": True}]
        )
        options |= pick([{}, {"array": "0-11"}, {"array": "0-11", "max_running": 3}])
        options |= pick([{}, {}, {}, {"start_at": self.scenario.now + 0.05}])
        if self.jobs and self.chance.random() < 0.3:
            options[pick(["after", "after_any", "after_each"])] = [pick(self.jobs[-3:])]
        self.jobs.append(self.scenario.submit(**options))
        if options["retries"]:
            self.may_repeat.add(self.jobs[-1])

    def control(self):
        job = self.chance.choice(self.jobs[-5:] or [1])
        action = self.chance.choice(
            ["cancel", "hold", "release", "release", "requeue", "suspend", "resume"]
        )
        in_error = self.scenario.state.counts(Target(job))[State.ERROR]
        if action == "requeue" or in_error:  # a lost task that is released may have run
            self.may_repeat.add(job)
        self.scenario.control(action, self.chance.choice([job, f"{job}.2-6"]))

    def alter(self):
        changes = [
            {"resources": {"cpus": self.chance.randint(1, 2)}},
            {"spec": {"priority": self.chance.randint(0, 2)}},
            {"spec": {"start_at": self.scenario.now + 0.05}},
        ]
        job = self.chance.choice(self.jobs[-5:] or [1])
        self.scenario.alter(job, **self.chance.choice(changes))

    def work(self):
        host, roll = self.scenario.hosts[self.chance.choice("ab")], self.chance.random()
        if not host.connected and roll < 0.1:
            self.scenario.connect(host.info.name)
        elif host.orders and roll < 0.5:
            for _ in range(self.chance.randint(1, len(host.orders))):
                host.obey()
        elif host.connected and host.reports and roll < 0.7:
            self.scenario.report(host, self.chance.randint(1, len(host.reports)))
        elif host.running:
            host.end(self.chance.choice(list(host.running)), int(self.chance.random() < 0.1))

    def fault(self):
        name, roll = self.chance.choice("ab"), self.chance.random()
        if roll < 0.3:
            self.scenario.restart()
        elif roll < 0.6:
            self.scenario.disconnect(name)
        elif roll < 0.9:
            self.scenario.now += 0.5
            self.scenario.hosts[name].return_overdue()
        else:
            self.scenario.pass_time(300)

    def check_hosts(self):
        for host in self.scenario.hosts.values():
            orders = [order for order, _ in host.running.values()]
            assert sum(order.resources.cpus for order in orders) <= host.info.cpus
            assert sum(order.resources.memory for order in orders) <= host.info.memory
            assert all(len(order.gpus) == math.ceil(order.resources.gpus) for order in orders)
            for gpu in host.info.gpus:
                assert sum(order.resources.gpus for order in orders if gpu in order.gpus) <= 1

    def check_store(self):
        stored = {
            job.id: list(job.tasks.runs(*job.all_tasks)) for job in self.scenario.store.load().jobs
        }
        live = [job for job in self.scenario.state.tables.jobs if not job.ended]
        assert stored == {job.id: list(job.tasks.runs(*job.all_tasks)) for job in live}

    def calm_down(self):
        scenario = self.scenario
        scenario.prompt = True
        for name in scenario.hosts:
            scenario.connect(name)
        scenario.pass_time(1)
        for job in self.jobs:
            if scenario.state.counts(Target(job))[State.ERROR]:
                self.may_repeat.add(job)
            scenario.control("release", job)
        scenario.finish_all(after=0.001)


@soak.seeds(8, full=60)
def test_nothing_is_oversubscribed_lost_repeated_or_leaked(scenario, seed):
    storm = Storm(scenario, seed)
    for step in range(600):
        storm.step()
        storm.check_hosts()
        if step % 50 == 0:
            storm.check_store()
    storm.calm_down()

    runs = Counter(scenario.started)
    records = Counter(
        f"{job}" if task is None else f"{job}.{task}"
        for job, task in scenario.query("SELECT job, task FROM records")
    )
    assert all(
        count == 1 or int(task.split(".")[0]) in storm.may_repeat for task, count in runs.items()
    )
    assert runs <= records
    if not scenario.query("SELECT * FROM records WHERE reason IN ('host_lost', 'cancelled')"):
        assert runs == records
    assert scenario.query("SELECT id FROM jobs WHERE NOT ended") == []
    assert scenario.query("SELECT id FROM attempts") == []
    assert [
        host.used.cpus + host.used.memory + host.used.gpus for host in scenario.state.hosts()
    ] == [0, 0]
    assert list(scenario.state.tables.jobs) == []
    assert {row.slots for row in scenario.state.shares(scenario.now)} == {0}
