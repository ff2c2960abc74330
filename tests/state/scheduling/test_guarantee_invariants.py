"""Random teams on random hosts. What is checked is worked out here, apart from the scheduler."""

import random
from collections import Counter
from itertools import combinations

from rota.model.messages.host_orders import Stop
from tests.support import soak

GRACE = 30
TEAMS = ("vision", "speech", "robots")


class Teams:
    def __init__(self, scenario, seed):
        self.scenario, self.chance = scenario, random.Random(seed)
        sizes = [self.chance.choice([2, 4, 4, 8]) for _ in range(self.chance.randint(1, 4))]
        cuts = sorted(self.chance.randint(0, sum(sizes)) for _ in range(2))
        self.guarantee = dict(zip(TEAMS, (cuts[0], cuts[1] - cuts[0], 0), strict=True))
        self.unpromised = sum(sizes) - cuts[1]
        self.limit = max(cuts[0], sum(sizes) - 1)
        scenario.configure(f"""
            shares:
              tree:
                vision: {{guarantee: {{gpus: {cuts[0]}}}, limit: {{gpus: {self.limit}}}}}
                speech: {{guarantee: {{gpus: {cuts[1] - cuts[0]}}}}}
                robots: {{}}
        """)
        for number, size in enumerate(sizes):
            scenario.add_host(f"node{number}", cpus=2 * size, gpus=[*map(str, range(size))])
        scenario.prompt = False
        self.jobs = {}  # the options of each
        self.kill_at = {}  # by attempt
        self.deadlines = {}  # by job: when it must have started
        self.checked = Counter()

    def tasks(self):
        """Returns the parts of each running attempt, as hosts with their start orders."""
        parts = {}
        for host in self.scenario.hosts.values():
            for attempt, (order, _) in host.running.items():
                parts.setdefault(attempt, []).append((host, order))
        return parts

    def held(self, leaving_out=(), only_firm=False):
        used = Counter()
        for attempt, parts in self.tasks().items():
            options = self.jobs[parts[0][1].job]
            if attempt not in leaving_out and not (only_firm and options["preemptible"]):
                used[options["project"]] += sum(order.resources.gpus for _, order in parts)
        return used

    def submit(self):
        pick = self.chance.choice
        options = {"project": pick(TEAMS), "preemptible": self.chance.random() < 0.6}
        options |= {"gpus": pick([0, 0.5, 0.5, 1, 1, 1, 2, 2, 4]), "cpus": pick([1, 1, 2, 3])}
        options |= {"host_count": pick([1, 1, 1, 1, 2]), "time": pick([None, 500, 5000])}
        options |= {"priority": pick([0, 0, 5])}
        largest = sorted(
            (len(host.info.gpus) for host in self.scenario.hosts.values()), reverse=True
        )
        fitting = sum(size >= options["gpus"] for size in largest)
        is_over = options["project"] == "vision" and self.need(options) > self.limit
        if fitting < options["host_count"] or is_over:
            return
        is_due = not self.kill_at and self.could_take_back(options)
        self.jobs[len(self.jobs) + 1] = options
        job = self.scenario.submit(**options)
        if is_due:
            self.deadlines[job] = self.scenario.now + GRACE
            self.checked["due"] += 1

    def need(self, options):
        return options["gpus"] * options["host_count"]

    def could_take_back(self, options):
        """Tries every set of tasks on each host."""
        project, tasks = options["project"], self.tasks()
        is_within = self.held()[project] + self.need(options) <= self.guarantee[project]
        if not (options["gpus"] and is_within) or options["host_count"] > 1:
            return False
        for host in self.scenario.hosts.values():
            own = [key for key in host.running if self.jobs[tasks[key][0][1].job]["preemptible"]]
            for size in range(len(own) + 1):
                for gone in combinations(own, size):
                    if self.has_room(host, options, gone) and self.all_borrow(gone):
                        return True
        return False

    def has_room(self, host, options, gone):
        orders = [order for key, (order, _) in host.running.items() if key not in gone]
        share = min(options["gpus"], 1)
        free = [
            1 - sum(min(o.resources.gpus, 1) for o in orders if g in o.gpus) for g in host.info.gpus
        ]
        has_cpus = sum(order.resources.cpus for order in orders) + options["cpus"] <= host.info.cpus
        return has_cpus and sum(each >= share for each in free) >= options["gpus"] / share

    def all_borrow(self, gone):
        left, tasks = self.held(gone), self.tasks()
        victims = (self.jobs[tasks[key][0][1].job] for key in gone)
        return all(
            not each["gpus"]
            or left[each["project"]] + self.need(each) > self.guarantee[each["project"]]
            for each in victims
        )

    def exchange(self):
        scenario = self.scenario
        while any(host.orders or host.reports for host in scenario.hosts.values()):
            for host in scenario.hosts.values():
                while host.orders:
                    if isinstance(order := host.orders[0], Stop):
                        self.note_stop(host, order)
                    host.obey()
                for attempt in list(host.stopping):
                    if self.kill_at.get(attempt, 0) <= scenario.now:
                        host.end(attempt)
            self.check_hosts()
            for host in scenario.hosts.values():
                if host.reports:
                    scenario.report(host, len(host.reports))
        self.kill_at = {key: at for key, at in self.kill_at.items() if key in self.tasks()}
        for job in {order.job for parts in self.tasks().values() for _, order in parts}:
            self.deadlines.pop(job, None)
        assert all(deadline > scenario.now for deadline in self.deadlines.values())

    def note_stop(self, host, order):
        if order.grace is not None and order.attempt in host.running:
            assert self.jobs[host.running[order.attempt][0].job]["preemptible"]
            owner = int(order.why.split()[5].rstrip(","))
            self.deadlines.setdefault(owner, self.scenario.now + GRACE)
            self.kill_at.setdefault(
                order.attempt, self.scenario.now + self.chance.choice([1, GRACE])
            )
            self.checked["preempted"] += 1

    def check_hosts(self):
        for host in self.scenario.hosts.values():
            orders = [order for order, _ in host.running.values()]
            assert sum(order.resources.cpus for order in orders) <= host.info.cpus
            for gpu in host.info.gpus:
                assert sum(min(o.resources.gpus, 1) for o in orders if gpu in o.gpus) <= 1
        firm = self.held(only_firm=True)
        assert sum(max(firm[team] - self.guarantee[team], 0) for team in TEAMS) <= self.unpromised
        assert self.held()["vision"] <= self.limit

    def pass_time(self, seconds):
        end = self.scenario.now + seconds
        while self.scenario.now < end:
            self.scenario.now = min([end, *self.kill_at.values()])
            for host in self.scenario.hosts.values():
                for attempt in list(host.stopping):
                    if self.kill_at[attempt] <= self.scenario.now:
                        host.end(attempt)
            self.scenario.commit()
            self.exchange()

    def step(self):
        roll = self.chance.random()
        running = [parts for key, parts in self.tasks().items() if key not in self.kill_at]
        if roll < 0.4:
            self.submit()
        elif roll < 0.7 and running:
            host, order = min(self.chance.choice(running), key=lambda part: part[1].rank)
            host.end(order.attempt)
        elif roll < 0.75 and self.jobs:  # Asking must change nothing.
            self.scenario.state.why(self.chance.choice(list(self.jobs)), self.scenario.now)
            self.scenario.state.shares(self.scenario.now)
        else:
            self.pass_time(self.chance.choice([1, 10, 40]))
        self.exchange()


@soak.seeds(12, full=400)
def test_guarantees_are_kept_and_only_borrowers_are_preempted(scenario, seed):
    teams = Teams(scenario, seed)
    for _ in range(250):
        teams.step()

    # With no new job and no end, the preemptions stop.
    teams.pass_time(20 * GRACE)
    before = teams.checked["preempted"]
    teams.pass_time(20 * GRACE)
    assert teams.checked["preempted"] == before
    assert not scenario.state.tables.claims

    scenario.prompt = True
    scenario.finish_all()
    assert [host.used.gpus + host.used.cpus for host in scenario.state.hosts()] == [0] * len(
        scenario.hosts
    )
    firm = [job for job, options in teams.jobs.items() if not options["preemptible"]]
    attempts = dict(scenario.query("SELECT job, count(*) FROM records GROUP BY job"))
    assert all(attempts.get(job, 1) == 1 for job in firm)
    assert all(job in attempts for job in teams.jobs.keys() - firm)
