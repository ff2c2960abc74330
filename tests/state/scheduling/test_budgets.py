"""Budgets of GPU-hours and CPU-hours, on hosts that run nothing."""

from datetime import datetime

import pytest

from rota.model.periods import period_around

HOUR = 3600


@pytest.fixture
def cluster(scenario):
    scenario.now = datetime(2030, 3, 30, 12).timestamp()
    scenario.configure("shares: {tree: {vision: {budget: {gpu_hours: 4}}, speech: {}}}")
    scenario.add_host(cpus=8, gpus="0123")
    return scenario


def spent(scenario):
    return scenario.state.shares(scenario.now)[0].budget["gpus"].spent


def test_jobs_wait_for_the_next_period_once_running_tasks_have_spent_the_budget(cluster):
    running = cluster.submit(gpus=2, project="vision")
    cluster.pass_time(2 * HOUR)
    answer = cluster.command(cluster.job(gpus=1, project="vision"))
    others = cluster.submit(project="vision"), cluster.submit(gpus=2, project="speech")
    assert cluster.states(running, answer.job, *others) == [
        "running",
        "pending",
        "running",
        "running",
    ]

    message = "vision has spent its budget of 4 GPU-hours a month, until 2030-04-01 00:00:00"
    assert answer.notes == [f"the job will wait: {message}"]
    assert cluster.why(answer.job)["budget"] == cluster.reason(answer.job).message == message
    april = datetime(2030, 4, 1).timestamp()
    assert cluster.state.why(answer.job, cluster.now).expected_start == april
    cluster.finish_all()
    assert cluster.state.next_deadline == april
    cluster.pass_time(april - cluster.now)
    assert cluster.states(answer.job) == ["running"]


def test_a_run_counts_in_each_period_for_the_part_that_lies_in_it(cluster):
    job = cluster.submit(gpus=0.5, project="vision")
    cluster.pass_time(datetime(2030, 4, 1, 2).timestamp() - cluster.now)
    assert spent(cluster) == 1
    cluster.finish(job, after=2 * HOUR)
    cluster.pass_time(HOUR)
    assert spent(cluster) == 2
    cluster.restart()
    assert spent(cluster) == 2


def test_a_new_budget_counts_what_the_period_has_seen_already(cluster):
    cluster.finish(cluster.submit(cpus=4, project="speech"), after=HOUR)
    cluster.submit(cpus=2, project="speech")
    cluster.pass_time(HOUR)
    cluster.configure("shares: {tree: {lab: {budget: {cpu_hours: 6}, children: {speech: {}}}}}")
    job = cluster.submit(project="speech")
    assert cluster.reason(job).code == "budget"
    cluster.configure("shares: {tree: {lab: {budget: {cpu_hours: 7}, children: {speech: {}}}}}")
    assert cluster.states(job) == ["running"]


def test_a_project_that_has_spent_its_budget_preempts_nobody(cluster):
    cluster.configure("shares: {tree: {vision: {guarantee: {gpus: 4}, budget: {gpu_hours: 0}}}}")
    borrower = cluster.submit(gpus=4, preemptible=True)
    assert cluster.states(borrower, cluster.submit(gpus=1, project="vision")) == [
        "running",
        "pending",
    ]


@pytest.mark.parametrize(
    ("period", "first", "following"),
    [
        ("day", "2032-02-29", "2032-03-01"),
        ("week", "2032-02-23", "2032-03-01"),
        ("month", "2032-02-01", "2032-03-01"),
        ("quarter", "2032-01-01", "2032-04-01"),
        ("year", "2032-01-01", "2033-01-01"),
    ],
)
def test_periods_follow_the_calendar(period, first, following):
    expected = tuple(datetime.fromisoformat(day).timestamp() for day in (first, following))
    assert period_around(datetime(2032, 2, 29, 23, 59).timestamp(), period) == expected


def test_a_run_whose_end_is_the_first_event_of_a_period_counts_in_it(cluster):
    job = cluster.submit(gpus=1, project="vision")
    cluster.finish(job, after=datetime(2030, 4, 1, 2).timestamp() - cluster.now)
    assert spent(cluster) == 2
