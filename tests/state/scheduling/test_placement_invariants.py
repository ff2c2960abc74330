"""Random sites, jobs and events. The sums are done here afresh, with none of the pools.

Each run has a twin that gets the same events, but whose state is built from its store before each.
"""

import json
import random
from collections import Counter

from rota.model.errors import Refused
from rota.model.messages.events import HostReported, HostUp
from rota.model.messages.host_reports import Inventory
from rota.state.explain import listings
from rota.state.machine import ClusterState
from tests.support import soak
from tests.support.scenario import Scenario

HOSTS = {"a": (4, 8, "01"), "b": (4, 4, ""), "c": (2, 8, "0")}
USERS = ("u", "v", "w")


def random_site(chance):
    def maybe(**choices):
        return {key: value for key, value in choices.items() if chance.random() < 0.4}

    pick = chance.choice
    below = {"queue": "all.q", **maybe(threshold=2, action="requeue", victim="longest")}
    return {
        "scheduler": {"look_ahead": "0s"},
        "tickets": {"share_tree": 0},  # what a start is charged in the meantime is not stored
        "backfill": {
            "reservations": pick([0, 1, 3, 99]),
            "offset": pick(["0s", "5s"]),
            "default_duration": "90s",
        },
        "load": maybe(sort="sequence", formula="cpus_used - load_avg", adjustments={"load_avg": 1}),
        "calendars": {
            "odd": {
                "timezone": "UTC",
                "week": ["13:50-13:53,14:00-14:04 " + pick(["off", "suspended"])],
            }
        },
        "queues": {
            "all.q": maybe(
                slots=3, load_thresholds={"load_avg": 3}, overrides={"c": {"excluded_users": ["w"]}}
            ),
            "side": {
                "sequence": 1,
                **maybe(
                    hosts=["a", "b"], slots=2, max_time="60s", users=["u", "v"], calendar="odd"
                ),
            },
            "top": maybe(subordinates=[below], slots=3),
        },
        "resources": {
            "licence": {
                "consumable": True,
                "cluster": 4,
                "per": pick(["job", "slot", "host"]),
                **maybe(hosts={"a": 2}),
            },
            "alone": {"exclusive": True, "hosts": {"*": True}},
        },
        "parallel_environments": {
            "mpi": maybe(slots=7),
            "ring": {"allocation": "round_robin"},
            "smp": {"allocation": "one_host"},
        },
        "quotas": [
            {"users": ["*"], "each": True, "limit": {"cpus": 6}, "enabled": chance.random() < 0.5}
        ],
    }


def random_job(chance):
    pick = chance.choice
    options = {"user": pick(USERS), "time": pick([None, 20, 50, 200]), "priority": pick([0, 0, 1])}
    options["queue"] = pick(["", "", "side", "top", "all.q,side"])
    options |= pick(
        [{}, {}, {"cpus": 2}, {"cpus": 4}, {"host_count": 2},
         {"parallel_environment": "mpi", "cpus": 5},
         {"parallel_environment": pick(["ring", "smp", "*"]), "cpus": 2, "most_slots": 6}]
    )  # fmt: skip
    options |= pick(
        [{}, {}, {"memory": 3}, {"gpus": 1}, {"gpus": 0.5}, {"wants": {"licence": 1}},
         {"wants": {"alone": True}}, {"hosts": ("a|c",)}, {"slot_memory": 2}]
    )  # fmt: skip
    return options | pick([{}, {}, {}, {"array": "1-3"}, {"now": True}])


def random_event(chance, scenario):
    """The name of one of the scenario's methods, with its arguments."""
    pick, roll = chance.choice, chance.random()
    tables = scenario.state.tables
    jobs, reserved = (
        [job.id for job in tables.jobs] or [1],
        [each.id for each in tables.reservations],
    )
    if roll < 0.3:
        inside = (
            {"reservation": pick(reserved), "queue": "", "user": "ada"}
            if reserved and roll < 0.08
            else {}
        )
        return "submit", (), random_job(chance) | inside
    if roll < 0.65 and scenario.running:
        return "finish", (pick(scenario.running),), {"after": chance.randint(0, 9)}
    if roll < 0.75:
        return "pass_time", (chance.randint(1, 40),), {}
    if roll < 0.85:
        return (
            "control",
            (pick(["cancel", "suspend", "resume", "resume", "requeue"]), pick(jobs)),
            {},
        )
    if roll < 0.89:
        options = pick([{"cpus": 2}, {"host_count": 2}, {"gpus": 1}, {"wants": {"licence": 1}}])
        return "reserve", (chance.randint(0, 99), 90), options
    if roll < 0.93:
        return "set_load", (pick("abc"),), {"load": chance.randint(0, 3)}
    if roll < 0.95:
        return "alter", (pick(jobs),), {"resources": {"cpus": chance.randint(1, 3)}}
    action = pick(["disable", "enable", "enable", "suspend", "resume", "resume"])
    return "operate", (action, pick(["side", "all.q@a", "*@b"])), {}


def rebuild(scenario):
    """It keeps the mix of requests, since a restart forgets the jobs in it that have ended."""
    mix = scenario.state.tables.hosts.request_mix
    loads = {host.info.name: host.load for host in scenario.state.tables.hosts}
    scenario.state = ClusterState(
        scenario.store.load(), scenario.store, scenario.outside, scenario.now
    )
    vars(scenario.state.tables.hosts.request_mix).update(vars(mix))
    for name, host in scenario.hosts.items():
        held = Inventory("first", list(host.running), [], list(host.suspended))
        scenario.state.notify(HostUp(host.info, held), scenario.now)
        scenario.state.tables.outbox.changes.orders.clear()
        host.report_load(load=loads[name].load_averages[0])
        scenario.state.notify(HostReported(name, [host.reports.pop()]), scenario.now)


def happen(scenario, name, arguments, options):
    try:
        getattr(scenario, name)(*arguments, **options)
    except Refused as refusal:
        scenario.commit()
        return str(refusal)
    return [
        (each.job, each.index, each.grants, each.pauses) for each in scenario.state.tables.attempts
    ]


def check_levels(scenario, site):
    tables, used = scenario.state.tables, Counter()
    for attempt in tables.attempts:
        request, user = attempt.request, tables.jobs[attempt.job].spec.user
        wants, is_outside = dict(request.wants), request.reservation is None
        for position, grant in enumerate(attempt.grants):
            host, slots, queue = grant.host, grant.resources.cpus, site["queues"][grant.queue]
            licences = {"job": position == 0, "slot": slots, "host": 1}[
                site["resources"]["licence"]["per"]
            ]
            amounts = {
                ("cpus", host, HOSTS[host][0]): slots * (attempt.pauses in (0, 1)),
                ("memory", host, HOSTS[host][1]): grant.resources.memory,
                (grant.queue, host, queue.get("slots", 99)): slots,
                ("licence", None, 4): licences * ("licence" in wants),
                (
                    "licence",
                    host,
                    site["resources"]["licence"].get("hosts", {}).get(host, 99),
                ): licences * ("licence" in wants),
                ("alone", host, 100): 100 if "alone" in wants else 1,
                ("mpi", None, site["parallel_environments"]["mpi"].get("slots", 99)): slots
                * (request.parallel_environment == "mpi"),
                (user, None, 6 if site["quotas"][0]["enabled"] else 99): slots * is_outside,
            }
            used.update(
                amounts | {(gpu, host, 1): min(request.resources.gpus, 1) for gpu in grant.gpus}
            )
            assert user in queue.get("users", [user])
            assert user not in queue.get("overrides", {}).get(host, {}).get("excluded_users", [])
            assert host in queue.get("hosts", HOSTS)
            assert "max_time" not in queue or request.time_limit <= 60
    assert {key: amount for key, amount in used.items() if amount > key[2]} == {}


def check_future(scenario, site, plan):
    """At the start of each reservation, the CPUs of each host go round."""
    tables = scenario.state.tables
    outside = [hold for hold in tables.allocations if hold.attempt.request.reservation is None]
    spans = [
        (0, hold.until, listings.slots_by_queue_instance(hold.allocation), False)
        for hold in outside
    ]
    for each in plan:
        if each.id is not None or tables.jobs[int(each.job)].spec.request.reservation is None:
            spans.append((each.start, each.end, each.hosts, each.id is None))
    for moment, host in (
        (start, host) for start, _, _, is_job in spans if is_job for host in HOSTS
    ):
        here = [
            (place, slots, is_job and start == moment)
            for start, end, places, is_job in spans
            for place, slots in places.items()
            if start <= moment < end and place.endswith(f"@{host}")
        ]
        if "subordinates" not in site["queues"]["top"] and any(begins for _, _, begins in here):
            assert sum(slots for _, slots, _ in here) <= HOSTS[host][0]


@soak.seeds(6, full=40)
def test_no_bound_is_broken_no_reservation_delayed_and_every_wait_explained(
    scenario, tmp_path, seed
):
    chance = random.Random(seed)
    site = random_site(chance)
    (tmp_path / "twin").mkdir()
    twin = Scenario(tmp_path / "twin")
    for each in (scenario, twin):
        each.configure(json.dumps(site))
        for name, (cpus, memory, gpus) in HOSTS.items():
            each.add_host(name, cpus, memory, gpus)

    for _ in range(120):
        event = name, _, options = random_event(chance, scenario)
        before = listings.reservations(scenario.state.tables, scenario.now)
        rebuild(twin)
        assert happen(scenario, *event) == happen(twin, *event)
        after = listings.reservations(scenario.state.tables, scenario.now)
        check_levels(scenario, site)
        check_future(scenario, site, after)

        # A job that comes last may start, but all that was reserved before it must still fit.
        could_close = (
            "load_thresholds" in site["queues"]["all.q"] or "subordinates" in site["queues"]["top"]
        )
        if name == "submit" and not options["priority"] and not could_close:
            check_future(scenario, site, before)
            first = min(
                (each for each in before if each.job),
                key=lambda each: scenario.pending_order().index(int(each.job)),
                default=None,
            )
            assert (
                first is None
                or min(each.start for each in after if each.job == first.job) <= first.start
            )

        waiting = scenario.pending_order()
        assert all(scenario.reason(job) is not None for job in waiting[:6])
        assert not waiting or "in_line" not in scenario.why(chance.choice(waiting))
    twin.store.close()
