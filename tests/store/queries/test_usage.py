"""Use is counted in the period in which it happened."""

import pytest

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
