import textwrap
from pathlib import Path

import pytest

from rota.model.errors import Refused

HOUR, GIB = 3600, 1 << 30


def test_obstacles_are_counted_over_hosts_with_their_numbers(scenario):
    for name, cpus, memory in (("a", 4, 8), ("b", 4, 8), ("c", 1, 8), ("d", 4, 8), ("e", 4, 8)):
        scenario.add_host(name, cpus=cpus, memory=memory * GIB)
    scenario.operate("drain", "e", reason="fan")
    scenario.submit(hosts=("a",), cpus=3), scenario.submit(hosts=("b",), cpus=4)
    scenario.submit(hosts=("d",), memory=7 * GIB)
    why = scenario.why(scenario.submit(cpus=2, memory=2 * GIB))
    assert why["cpus"] == "on 2 hosts (a, b): needs 2 CPUs; at most 1 free on a host"
    assert why["memory"] == "on d: needs 2G of memory; at most 1G free on a host"
    assert why["drained"] == "on e: the host is drained: fan"
    assert why["too_large"] == "on c: needs 2 CPUs; a host there has at most 1"
    assert "if jobs with no time limit take 1d" in why["reservation"]


def test_a_user_far_over_their_share_is_told_who_is_ahead_and_when_it_starts(scenario):
    scenario.add_host()
    scenario.submit(time=HOUR, user="bob")
    job = scenario.submit(time=HOUR)
    scenario.submit(time=HOUR, user="bob", array="1-10")
    scenario.set_usage(ada=9e6, bob=1e6)
    why = scenario.why(job)
    assert (
        why["ahead"]
        == "1 job with 10 tasks is ahead (1 of bob); the first, job 3, goes first by fair share"
    )
    assert why["fair_share"].startswith("/ada has had 90% of recent usage against a share of 50%")
    assert scenario.state.why(job, scenario.now).expected_start == scenario.now + 11 * (HOUR + 60)


def test_far_back_in_line_the_estimate_counts_all_the_work_ahead(scenario):
    scenario.configure("backfill: {offset: 0s}")
    scenario.add_host(cpus=2)
    scenario.submit(time=100, array="1-1000")
    assert (
        scenario.state.why(scenario.submit(), scenario.now).expected_start == scenario.now + 50_000
    )


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        ({}, "came earlier"),
        ({"priority": 5}, "has priority 5 against its 0"),
        ({"queue": "fast"}, 'is in the queue "fast"'),
        ({"deadline": 2e6}, "is more urgent"),
    ],
)
def test_it_says_why_the_first_job_is_first(scenario, first, reason):
    scenario.configure("queues: {all.q: , fast: {priority: 1}}")
    scenario.add_host()
    scenario.submit(), scenario.submit(**first)
    assert f"job 2, {reason}" in scenario.why(scenario.submit())["ahead"]


@pytest.mark.parametrize(
    ("options", "suggestion", "change"),
    [
        ({}, "with --time 2h", {"request": {"time_limit": 2 * HOUR}}),
        ({"time": 3 * HOUR}, "with --time 2h", {"request": {"time_limit": 2 * HOUR}}),
        ({"time": 60, "cpus": 5}, "with --cpus 3", {"resources": {"cpus": 3}}),
        ({"time": 60, "memory": 8 * GIB}, "with --memory 6G", {"resources": {"memory": 6 * GIB}}),
        ({"time": 60, "queue": "shut"}, "with --queue all.q", {"request": {"queue": "all.q"}}),
    ],
)
def test_the_smallest_change_that_it_names_does_start_the_job(
    scenario, options, suggestion, change
):
    scenario.configure("queues: {all.q: , shut: }")
    scenario.add_host("node03", cpus=8, memory=8 * GIB)
    scenario.operate("disable", "shut")
    scenario.submit(cpus=5, memory=GIB, time=2.5 * HOUR), scenario.submit(cpus=8)
    job = scenario.submit(**options)
    assert scenario.why(job)["suggestion"] == f"{suggestion} it would start now on node03"
    scenario.alter(job, **change)
    assert scenario.states(job) == ["running"]


def test_a_dry_run_gives_the_same_answer_and_leaves_nothing(scenario):
    scenario.add_host(cpus=2)
    why, _ = scenario.state.try_out(scenario.job(), scenario.now)
    assert (why.reasons[0].code, why.expected_start) == ("in_line", scenario.now)
    scenario.submit(time=HOUR), scenario.submit(cpus=2, time=HOUR)
    why, _ = scenario.state.try_out(scenario.job(), scenario.now)
    assert len(scenario.state.tables.jobs.backlog) == 1
    assert (scenario.submit(), scenario.state.why(3, scenario.now)) == (3, why)


@pytest.fixture
def hook(scenario):
    def install(body):
        path = Path("hook.py").resolve()
        path.write_text("import rota, time\ndef check(job):\n" + textwrap.indent(body, "    "))
        scenario.configure(f"""
            jobs: {{submit_hook: '{path}:check'}}
            queues: {{all.q: , gpu: }}
            resources: {{licence: {{consumable: true, cluster: 1}}}}
        """)
        scenario.add_host(cpus=2)

    return install


def test_a_submit_hook_changes_jobs_and_their_owner_is_told(scenario, hook):
    hook("job['time'] = job['time'] or '1h'\njob['queue'] = 'gpu'\njob['resource']['licence'] = 1")
    answer = scenario.command(scenario.job())
    assert answer.notes == [
        "the site set --queue to gpu",
        "the site set --resource to licence=1",
        "the site set --time to 1h",
    ]
    assert (scenario.where(1), scenario.show(1).time_limit) == ({"gpu@node": 1}, HOUR)
    assert scenario.reason(scenario.submit()).code == "resource"


def test_a_submit_hook_refuses_jobs_and_alter_is_no_way_round_it(scenario, hook):
    hook("if job['cpus'] > 1 and job['user'] == 'ada':\n    raise rota.Refused('one is enough')")
    scenario.restart()
    with pytest.raises(Refused, match="the site refuses this job: one is enough"):
        scenario.submit(cpus=2)
    with pytest.raises(Refused, match="one is enough"):
        scenario.alter(scenario.submit(), resources={"cpus": 2})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", "failed with ZeroDivisionError"),
        ("raise SystemExit", "failed with SystemExit"),
        ("job['cpus'] = -1", "set a bad cpus"),
        ("job['user'] = 'root'", "set a bad user: it cannot be changed"),
        ("job['time'] = '90'", "could mean several things"),
        ("job['queue'] = 'none'", 'there is no queue "none"'),
        ("time.sleep(1)", "did not answer"),
    ],
)
def test_a_faulty_hook_refuses_the_job_and_says_how(scenario, hook, monkeypatch, body, message):
    hook(body)
    if "sleep" in body:
        monkeypatch.setattr("rota.config.submit_hook._TIMEOUT", 0.01)
    with pytest.raises(Refused, match=message):
        scenario.submit()


def test_settings_with_a_hook_that_cannot_be_loaded_are_refused_whole(scenario):
    with pytest.raises(Refused, match="failed with FileNotFoundError"):
        scenario.configure("{jobs: {submit_hook: '/none.py:check'}, queues: {other: }}")
    assert list(scenario.state.settings.queues) == ["all.q"]
