"""Orders and tickets recorded from Grid Engine 8.1.9 on 4 slots, with its default weights."""

import json
from pathlib import Path

import pytest

CASES = json.loads(Path(__file__).with_name("gridengine_orders.json").read_text())
KEYS = {"fshare": "functional_shares", "oticket": "override_tickets"}


def config_of(case):
    pools = case.get("scheduler", {})
    config = {
        "order": {"weights": {"priority": 1, "urgency": 0.1, "tickets": 0.01}},
        "urgency": {"cpus": 1000},
        "backfill": {"reservations": 0},
        "resources": {
            name: {
                "consumable": True,
                "per": "slot",
                "urgency": each["urgency"],
                "cluster": each["capacity"],
            }
            for name, each in case.get("complexes", {}).items()
        },
        "tickets": {
            "share_tree": pools.get("weight_tickets_share", 0),
            "functional": pools.get("weight_tickets_functional", 0),
        },
        "shares": {
            "rule": "gridengine",
            "tree": {
                user: {"shares": n, "user": True} for user, n in case.get("share_tree", {}).items()
            },
        },
    }
    for table in ("users", "projects"):
        entries = case.get(table, {}).items()
        config[table] = {name: {KEYS[key]: n for key, n in each.items()} for name, each in entries}
    return json.dumps(config)


def options_of(job):
    words, options = iter(f"{job['options']} {job.get('qalter', '')}".split()), {}
    for word in words:
        value = next(words)
        if word == "-P":
            options["project"] = value
        elif word == "-pe":
            least, _, most = next(words).partition("-")
            options |= {
                "parallel_environment": value,
                "cpus": int(least),
                "most_slots": int(most or least),
            }
        elif word == "-l":
            options["wants"] = dict([value.split("=")])
        else:
            options[{"-p": "priority", "-js": "job_share", "-ot": "override_tickets"}[word]] = int(
                value
            )
    return options


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_with_grid_engines_weights_the_orders_are_grid_engines(scenario, case):
    scenario.add_host(cpus=4)
    scenario.disconnect()
    scenario.configure(config_of(case))
    scenario.set_usage(**case.get("earlier_cpu_seconds", {}))
    names = {
        scenario.submit(user=job["user"], **options_of(job)): job["name"] for job in case["jobs"]
    }

    def tickets(jobs):
        return {names[job]: scenario.state.breakdown(job, scenario.now).tickets for job in jobs}

    # The recorded tickets are cut to whole numbers, and recorded usage was not exactly 4 s.
    tolerance = {"rel": 0.03} if "earlier_cpu_seconds" in case else {"abs": 1}
    assert [names[job] for job in scenario.pending_order()] == case["pending_order"]
    assert tickets(names) == pytest.approx(case["pending_tickets"], **tolerance)

    scenario.connect()
    assert sorted(names[int(job)] for job in scenario.running) == case["started"]
    assert [names[job] for job in scenario.pending_order()] == case["pending_order_after_start"]
    assert tickets(map(int, scenario.running)) == pytest.approx(
        case["running_tickets"], **tolerance
    )
