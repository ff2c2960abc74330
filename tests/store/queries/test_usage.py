"""Use is counted in the period in which it happened."""

import time
from datetime import datetime

import pytest

from rota.client.usage import local_days
from rota.model.views.listings import Scope
from rota.store.queries import accounting
from rota.store.reader import read_transaction

WEEK = 7 * 86400


def totals(scenario, since, until):
    with read_transaction(scenario.path) as database:
        rows = accounting.usage(database, "user", Scope(since, until))
    return {row.name: (row.slot_seconds, row.gpu_seconds, row.failed) for row in rows}


def test_a_long_task_counts_in_each_period_for_the_part_that_lies_in_it(scenario):
    scenario.add_host(cpus=2, gpus=("0",))
    began, job = scenario.now, scenario.submit(2, gpus=1)
    scenario.finish(job, exit_code=1, after=1.5 * WEEK)
    weeks = [totals(scenario, began + n * WEEK, began + (n + 1) * WEEK) for n in range(3)]
    assert weeks[0]["ada"] == pytest.approx((2 * WEEK, WEEK, 0))
    assert weeks[1]["ada"] == pytest.approx((WEEK, WEEK / 2, 1))
    assert weeks[2] == {}


def test_a_task_that_still_runs_counts_too(scenario):
    scenario.add_host()
    scenario.submit()
    assert totals(scenario, scenario.now - WEEK, scenario.now + WEEK) == {
        "ada": pytest.approx((WEEK, 0, 0))
    }


@pytest.fixture
def _central_european_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("_central_european_time")
def test_a_long_task_is_split_over_the_local_days_on_which_it_ran(scenario):
    scenario.now = began = datetime(2025, 3, 29, 18).timestamp()  # The next day has 23 hours.
    scenario.add_host(gpus=("0", "1"))
    scenario.finish(scenario.submit(gpus=2), exit_code=1, after=(6 + 23 + 3) * 3600)

    def by_day(scope):
        with read_transaction(scenario.path) as database:
            days = local_days(accounting.first_usage(database, scope), scenario.now)
            rows = accounting.usage(database, ["day"], scope, days=days)
        return [(row.day, round(row.gpu_hours, 6), row.jobs, row.failed) for row in rows]

    assert by_day(Scope()) == [
        ("2025-03-29", 12, 1, 0),
        ("2025-03-30", 46, 1, 0),
        ("2025-03-31", 6, 1, 1),
    ]
    assert by_day(Scope(began + 7 * 3600, began + 29 * 3600)) == [("2025-03-30", 44, 1, 0)]


def test_usage_is_grouped_by_several_keys_and_by_the_type_of_gpu_that_was_held(scenario):
    scenario.add_host(cpus=4, gpus={"0": "A100", "1": "T4"})
    ended = scenario.submit(gpus=0.5, gpu_type="a100", project="p"), scenario.submit(project="p")
    scenario.submit(gpus=1, user="bob")
    scenario.pass_time(3600)
    for job in ended:
        scenario.finish(job, after=0)
    with read_transaction(scenario.path) as database:
        rows = accounting.usage(database, ["user", "project", "gpu_type"], Scope(0, scenario.now))
    assert [(row.user, row.project, row.gpu_type, round(row.gpu_hours, 6)) for row in rows] == [
        ("ada", "p", None, 0),
        ("ada", "p", "A100", 0.5),
        ("bob", None, "T4", 1),
    ]
