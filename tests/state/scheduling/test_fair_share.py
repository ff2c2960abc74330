import random
from collections import Counter

import pytest

from rota.model.cluster.usage import CurrentUsage, LiveUsage, Usage
from rota.model.errors import NotFound, Refused
from rota.model.messages.events import DecayedUsage, ResetUsage
from rota.model.users import Caller

PROJECTS = "shares: {tree: {a: {shares: 5}, b: {shares: 2}, c: {shares: 1}}}"


def rows(scenario):
    scenario.ask_share_tree()
    return {row.path: row for row in scenario.state.shares(scenario.now)}


def run_for(scenario, seconds, lengths):
    """End tasks as their time comes, and let the share tree answer every ten seconds."""
    host = scenario.hosts["node"]
    for second in range(seconds):
        scenario.now += 1
        for attempt, (order, started_at) in list(host.running.items()):
            if scenario.now - started_at >= lengths[order.job]:
                host.end(attempt)
        scenario.deliver()
        if second % 10 == 0:
            scenario.ask_share_tree()


@pytest.mark.parametrize("slots", [1, 7, 8])
def test_slot_time_follows_the_shares_whatever_the_task_lengths(scenario, slots):
    scenario.configure(PROJECTS)
    scenario.add_host(cpus=slots)
    jobs = [scenario.submit(project=name, array="0-99999", name=name) for name in "cba"]
    run_for(scenario, 600, dict(zip(jobs, (7, 2, 3), strict=True)))
    actual = [rows(scenario)[f"/{name}"].actual for name in "abc"]
    assert actual == pytest.approx([5 / 8, 2 / 8, 1 / 8], abs=0.02)


def test_deeper_levels_divide_their_nodes_share(scenario):
    scenario.configure(
        "shares: {tree: {a: , b: {children: {bob: {user: true, shares: 3}, default: }}}}"
    )
    scenario.add_host(cpus=4)
    owners = [("ada", "a"), ("bob", "b"), ("eve", "b")]
    jobs = [
        scenario.submit(user=user, project=project, array="0-99999") for user, project in owners
    ]
    run_for(scenario, 400, dict.fromkeys(jobs, 2))
    actual = [rows(scenario)[path].actual for path in ("/a", "/b/bob", "/b/eve")]
    assert actual == pytest.approx([4 / 8, 3 / 8, 1 / 8], abs=0.02)


def test_the_compensation_factor_keeps_a_newcomer_from_taking_everything(scenario):
    scenario.configure("shares: {compensation_factor: 2, tree: {a: {shares: 9}, b: {shares: 1}}}")
    scenario.add_host(cpus=10)
    blocker = scenario.submit(cpus=10, project="a")
    scenario.submit(project="a", array="0-99"), scenario.submit(project="b", array="0-99")
    scenario.set_usage(ada_a=1e9)
    scenario.finish(blocker)
    assert Counter(task[0] for task in scenario.running) == {"2": 8, "3": 2}


def test_usage_grows_between_cycles_and_its_last_piece_is_not_lost(scenario):
    scenario.configure("shares: {usage: {slots: 1, gpus: 10, cpu: 100}, half_life: 9999w}")
    host = scenario.add_host(cpus=2, gpus="0")
    job = scenario.submit(cpus=2, gpus=1)
    scenario.now += 10
    host.report_load(tasks=[LiveUsage(1, 10, Usage(user_cpu=3), CurrentUsage())])
    scenario.deliver()
    assert rows(scenario)["/ada"].usage == pytest.approx(20 + 100 + 300)
    scenario.finish(job, after=5)  # its record says that it used no CPU, and that is what counts
    assert rows(scenario)["/ada"].usage == pytest.approx(30 + 150)


def test_usage_decays_exactly_across_a_long_downtime(scenario):
    scenario.configure("shares: {half_life: 1h}")
    scenario.add_host()
    scenario.finish(scenario.submit(), after=100)
    before = rows(scenario)["/ada"].usage
    scenario.now += 40 * 3600
    scenario.restart()
    assert rows(scenario)["/ada"].usage * 2**40 == pytest.approx(before)


@pytest.mark.parametrize("seed", range(10))
def test_a_repeated_or_reordered_usage_report_changes_nothing(scenario, seed):
    chance = random.Random(seed)
    scenario.add_host()
    for user in "abcd":
        scenario.submit(user=user, array="0-9")
    reports = [
        DecayedUsage(n, {(user, ""): chance.random() for user in "abcd"}) for n in range(1, 6)
    ]
    for report in reports:
        scenario.learn(report)
    expected = scenario.pending_order(), scenario.state.shares(scenario.now)
    for report in chance.choices(reports, k=10):
        scenario.learn(report)
        assert (scenario.pending_order(), scenario.state.shares(scenario.now)) == expected


def test_editing_the_tree_keeps_the_usage_and_an_operator_can_reset_it(scenario):
    scenario.add_host(cpus=2)
    scenario.submit(project="a"), scenario.submit(project="b")
    scenario.now += 100
    assert rows(scenario)["/ada"].usage == pytest.approx(200, rel=1e-3)
    scenario.configure(PROJECTS)
    assert rows(scenario)["/a"].usage == pytest.approx(100, rel=1e-3)

    with pytest.raises(Refused, match="only an operator"):
        scenario.command(ResetUsage(Caller("bob"), "/a"))
    with pytest.raises(NotFound, match="no /d"):
        scenario.command(ResetUsage(Caller("ada", started_cluster=True), "/d"))
    scenario.command(ResetUsage(Caller("ada", started_cluster=True), "/a"))
    scenario.finish(1, after=10)
    scenario.restart()
    usage = [rows(scenario)[path].usage for path in ("/a", "/b")]
    assert usage == pytest.approx([10, 110], rel=1e-3)


def test_held_and_waiting_jobs_draw_no_tickets(scenario):
    scenario.configure(PROJECTS)
    scenario.add_host()
    scenario.submit(project="c")
    held, waiting = scenario.submit(project="a", hold=True), scenario.submit(project="b", after=[1])
    tickets = [scenario.state.breakdown(job, scenario.now).tickets for job in (1, held, waiting)]
    assert (tickets, rows(scenario)["/c"].long_term) == ([10000, 0, 0], 1)


def test_hosts_are_told_the_tickets_of_each_task(scenario):
    scenario.configure(PROJECTS + "\nexecution: {reprioritize: true}")
    host = scenario.add_host(cpus=4)
    scenario.submit(project="b", array="1-2")
    scenario.submit(project="a", job_share=4), scenario.submit(project="a", job_share=1)
    scenario.set_usage()
    assert list(host.tickets.values()) == pytest.approx([10000 * n / 7 for n in (1, 1, 4, 1)])


def test_owners_who_are_all_past_the_compensation_cap_still_share_fairly(scenario):
    scenario.add_host(cpus=41, gpus="0")
    for number in range(31):  # they cannot start, but make everybody's part small
        scenario.submit(user=f"user{number}", gpus=1)
    blocker = scenario.submit(cpus=40)
    ada, bob = (scenario.submit(user=user, array="0-99") for user in ("ada2", "bob"))
    scenario.finish(blocker)
    assert [scenario.show(job).tasks["running"] for job in (ada, bob)] == [20, 20]


def test_tasks_that_are_sent_ahead_are_shared_fairly_and_hold_no_slots(scenario):
    scenario.configure(PROJECTS)
    host = scenario.add_host(cpus=8)
    for name in "cba":
        scenario.submit(project=name, array="0-99999")
    for step in range(200):
        scenario.now += 0.02
        for attempt in list(host.running):
            host.end(attempt)
        scenario.deliver()
        if step % 50 == 0:
            scenario.ask_share_tree()
    found = [rows(scenario)[f"/{name}"] for name in "abc"]
    assert [row.actual for row in found] == pytest.approx([5 / 8, 2 / 8, 1 / 8], abs=0.02)
    assert (sum(row.slots for row in found), len(scenario.ahead) > 8) == (8, True)


def test_a_newcomer_in_a_large_backlog_gets_no_more_than_the_pool(scenario):
    scenario.add_host()
    for number in range(60):
        scenario.submit(user=f"user{number}", array="0-1")
    scenario.set_usage(**{f"user{number}": 1e6 for number in range(60)})
    tickets = scenario.state.breakdown(scenario.submit(user="new"), scenario.now).tickets
    assert 9999 < tickets <= 10000


@pytest.mark.parametrize("config", ["", "tickets: {functional: 1000}"])
@pytest.mark.parametrize(("shares", "expected"), [((10, 10), [4, 4]), ((10, 30), [2, 6])])
def test_job_shares_divide_an_owners_slots(scenario, config, shares, expected):
    scenario.configure(config)
    scenario.add_host(cpus=8)
    blocker = scenario.submit(cpus=8)
    jobs = [scenario.submit(array="0-99", job_share=share) for share in shares]
    scenario.finish(blocker)
    assert [scenario.show(job).tasks["running"] for job in jobs] == expected


def test_ids_and_usage_go_on_from_an_earlier_scheduler(scenario):
    scenario.configure(f"""
        scheduler: {{first_job_id: 500}}
        shares: {{earlier_usage: [{{user: ada, usage: 1000000, at: {scenario.now}}}]}}
    """)
    scenario.add_host()
    assert scenario.submit(user="carl") == 500
    ada, bob = scenario.submit(), scenario.submit(user="bob")
    scenario.ask_share_tree()
    assert scenario.pending_order() == [bob, ada]
