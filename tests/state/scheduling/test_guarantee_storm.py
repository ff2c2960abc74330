"""Guarantees together with every other feature, under random commands, faults and late messages."""

import json
import random
from collections import Counter
from contextlib import suppress

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.ray_capacity import Lease
from rota.model.cluster.usage import CurrentUsage, LiveUsage, Usage
from rota.model.errors import Refused
from rota.model.jobs.job import Cause
from rota.model.jobs.request import Ranks
from rota.model.messages.events import HostLeaving, LaunchableHostsChanged, LeaseChanged
from rota.model.settings.ordering import BUILT_IN_ORDERS
from tests.support import soak

GIB = 1 << 30
HOSTS = {  # the CPUs of each, and the types of its GPUs
    "a": (8, ["A100"] * 4),
    "b": (6, ["A100", "T4", "T4"]),
    "c": (4, []),
}
TREES = [
    {"vision": {"guarantee": {"gpus": 4}}, "speech": {"guarantee": {"gpus": 2, "cpus": 4}}},
    {
        "vision": {"guarantee": {"gpus/A100": 3, "licence": 1}, "limit": {"gpus": 5}},
        "speech": {"guarantee": {"gpus": 3, "gpus/T4": 1, "memory": "16G"}},
    },
    {
        "lab": {
            "guarantee": {"gpus": 5, "cpus": 9},
            "limit": {"gpus": 6},
            "budget": {"gpu_hours": 1, "per": "day"},
            "children": {"vision": {"guarantee": {"gpus": 3}}, "speech": {}},
        },
        "v": {"guarantee": {"cpus": 3}},
    },
    {
        "vision": {"guarantee": {"gpus": 2, "cpus": 12}},
        "speech": {"guarantee": {"gpus": 2, "memory": "64G"}},
        "u": {"guarantee": {"gpus": 2}},
    },
    {"vision": {"guarantee": {"gpus": 9, "cpus": 12}}, "speech": {"guarantee": {"cpus": 12}}},
]
SHAPES = [
    {}, {}, {}, {}, {"cpus": 0.5}, {"cpus": 3}, {"host_count": 2}, {"whole_hosts": True},
    {"parallel_environment": "mpi", "cpus": 2, "most_slots": 9},
    {"cpus": 6, "ranks": Ranks(3, 2, is_spread=True)},
    {"wants": {"licence": 1}}, {"queue": "urgent", "cpus": 2},
    {"memory": 8 * GIB, "retries": 2, "retry_memory": 2},
]  # fmt: skip
GPUS = [
    {}, {"gpus": 1}, {"gpus": 1}, {"gpus": 2}, {"gpus": 0.5}, {"gpu_memory": 10 * GIB},
    {"gpus": 1, "gpu_type": "T4"},
]  # fmt: skip
OUT_OF_MEMORY = Cause("memory_limit", "it used too much")


class Storm:
    def __init__(self, scenario, seed):
        self.scenario, self.chance = scenario, random.Random(seed)
        self.jobs = []
        self.configure()
        for name, (cpus, kinds) in HOSTS.items():
            gpus = {str(number): kind for number, kind in enumerate(kinds)}
            sizes = {key: (16 if kind == "T4" else 40) * GIB for key, kind in gpus.items()}
            scenario.add_host(name, cpus, 32 * GIB, gpus, gpu_memory=sizes)
        scenario.prompt = False

    def configure(self):
        pick = self.chance.choice
        below = {"queue": "all.q", "action": pick(["suspend", "requeue"])}
        site = {
            "shares": {"tree": pick(TREES)},
            "order": {"policy": pick(BUILT_IN_ORDERS)} | pick([{}, {"max_starve": "1m"}]),
            "resources": {"licence": {"consumable": True, "cluster": 2}},
            "queues": {"all.q": {}, "urgent": pick([{}, {"subordinates": [below]}])},
            "caps": pick([{}, {}, {"running_per_user": 4}]),
            "quotas": pick([[], [], [{"users": ["*"], "each": True, "limit": {"gpus": 4}}]]),
        }
        self.scenario.configure(json.dumps(site))

    def step(self):
        moves = {self.exchange: 40, self.end: 10, self.submit: 16, self.control: 5}
        moves |= {self.alter: 2, self.ask: 4, self.disturb: 4}
        with suppress(Refused):
            self.chance.choices(list(moves), list(moves.values()))[0]()
        self.scenario.now += self.chance.choice([0, 0, 0.1, 2])

    def submit(self):
        pick = self.chance.choice
        options = {"user": pick("uv"), "project": pick(["vision", "speech", None])}
        options |= {"preemptible": self.chance.random() < (0.4 if options["project"] else 0.9)}
        options |= {"time": pick([None, 5, 500]), "array": pick([None, None, "1-3"])}
        options |= {"now": self.chance.random() < 0.05}
        self.jobs.append(self.scenario.submit(**options, **pick(SHAPES), **pick(GPUS)))

    def some_job(self):
        """Owners and victims are chosen most."""
        tables = self.scenario.state.tables
        involved = [claim.job.id for claim in tables.claims]
        involved += [attempt.job for attempt in tables.attempts.preempted.values()]
        return self.chance.choice([*involved * 4, *self.jobs[-6:]] or [1])

    def control(self):
        actions = ["cancel", "cancel", "hold", "release", "requeue", "suspend", "resume"]
        self.scenario.control(self.chance.choice(actions), self.some_job())

    def alter(self):
        pick = self.chance.choice
        changes = [
            {"resources": {"gpus": pick([1, 2])}},
            {"spec": {"project": pick(["vision", "speech"])}},
            {"request": {"preemptible": pick([True, False])}},
            {"request": {"time_limit": 50}, "running_too": True},
        ]
        self.scenario.alter(self.some_job(), **pick(changes))

    def ask(self):
        scenario, job = self.scenario, self.some_job()
        if scenario.state.why(job, scenario.now):
            scenario.reason(job)
        scenario.state.shares(scenario.now)
        scenario.state.demand({}, None, scenario.now)

    def some_host(self):
        return self.scenario.hosts[self.chance.choice(list(HOSTS))]

    def exchange(self):
        host = self.some_host()
        if not host.connected:
            self.scenario.connect(host.info.name)
        while host.orders:
            host.obey()
        for attempt in [each for each in host.stopping if self.chance.random() < 0.4]:
            host.end(attempt)
        if host.reports:
            self.scenario.report(host, self.chance.randint(1, len(host.reports)))

    def end(self):
        host = self.some_host()
        if first := [key for key, (order, _) in host.running.items() if not order.rank]:
            outcome = self.chance.choice([(0, None), (0, None), (137, OUT_OF_MEMORY)])
            host.end(self.chance.choice(first), *outcome)

    def disturb(self):
        scenario, pick, host = self.scenario, self.chance.choice, self.some_host()
        name = host.info.name
        lease = Lease(host.info.cpus - pick([0, 0, 2]), frozenset(host.info.gpus))
        using = [LiveUsage(k, 1.0, Usage(), CurrentUsage(rss=9 * GIB)) for k in host.running]
        more = [HostInfo("new", 4, 32 * GIB, {"0": "A100"})]
        events = [
            scenario.restart,
            self.configure,
            lambda: scenario.disconnect(name),
            lambda: scenario.operate(pick(["drain", "undrain", "undrain"]), name),
            lambda: scenario.pass_time(pick([40, 100, 1000])),
            lambda: scenario.set_clock(pick([-100, 100])),
            lambda: scenario.reserve(pick([0, 20]), 60, gpus=1, project="speech"),
            lambda: scenario.learn(LeaseChanged(name, lease)),
            lambda: scenario.learn(LaunchableHostsChanged(pick([[], more]))),
            lambda: scenario.learn(HostLeaving(name, scenario.now + 60)),
            lambda: host.report_load(tasks=using[:2]),
        ]
        pick(events)()

    def check(self):
        for host in self.scenario.hosts.values():
            orders = [order for order, _ in host.running.values()]
            ordinary = sum(order.resources.cpus for order in orders if order.queue != "urgent")
            assert ordinary <= host.info.cpus
            assert sum(order.resources.memory for order in orders) <= host.info.memory
            for gpu in host.info.gpus:
                assert sum(min(o.resources.gpus, 1) for o in orders if gpu in o.gpus) <= 1
        attempts = self.scenario.state.tables.attempts
        assert all(each.request.preemptible for each in attempts.preempted.values())
        assert set(Counter((each.job, each.index) for each in attempts).values()) <= {1}

    def calm_down(self):
        scenario = self.scenario
        scenario.prompt = True
        for name in HOSTS:
            scenario.connect(name)
        scenario.pass_time(100)
        scenario.pass_time(100)
        assert not scenario.state.tables.claims
        scenario.control("cancel", *self.jobs)
        scenario.pass_time(100)


@soak.seeds(4, full=300)
def test_nothing_is_overbooked_or_leaked(scenario, seed):
    storm = Storm(scenario, seed)
    for _ in range(500):
        storm.step()
        storm.check()
    storm.calm_down()

    tables = scenario.state.tables
    assert (list(tables.jobs), scenario.running, tables.attempts.preempted) == ([], [], {})
    pools = [pool for host in tables.hosts for pool in (*host.pools.values(), *host.gpus.values())]
    for node in tables.hosts.categories.projects.root.walk():
        pools += [*node.held.values(), *node.limits.values(), *node.budget_pools.values()]
    assert [pool.label for pool in pools if pool.used or pool.bookings] == []
