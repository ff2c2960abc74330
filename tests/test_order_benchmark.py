from collections import defaultdict
from importlib.resources import files

import pytest

from benchmarks import order
from benchmarks.resampling import WEEK, resample
from rota.model.errors import RotaError
from rota.simulator.workload import TraceJob, build_workload, single_host

WEEKS, USERS = 20, ("ada", "bob")


@pytest.fixture
def log():
    """Each user submits two jobs a week, whose run time tells that week."""
    jobs = [
        TraceJob((1, -1), week * WEEK + offset, week + 1, 1, None, user)
        for week in range(WEEKS + 1)
        for user in USERS
        for offset in (0, 500)
    ]
    return build_workload(single_host(1), jobs)


def test_a_copy_is_made_of_whole_weeks_that_are_drawn_for_each_user(log):
    weeks = defaultdict(list)
    for job in resample(log, 1).jobs:
        weeks[job.user, job.submit // WEEK].append((job.submit % WEEK, job.run))
    assert set(weeks) == {(user, week) for user in USERS for week in range(WEEKS)}
    for first, second in weeks.values():
        assert (first[0], second[0], first[1]) == (0, 500, second[1])
    assert any(weeks["ada", week] != weeks["bob", week] for week in range(WEEKS))


def test_the_seed_decides_the_copy(log):
    assert resample(log, 1).jobs == resample(log, 1).jobs != resample(log, 2).jobs


def test_the_benchmark_needs_every_held_out_log_and_compares_with_easy(tmp_path, monkeypatch):
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    example = (files("rota.simulator") / "example.swf").read_bytes()
    for name in order.HELD_OUT_LOGS:
        with pytest.raises(RotaError, match=name):
            next(order.measure_on_logs(tmp_path, [1]))
        (tmp_path / f"{name}-1.swf").write_bytes(example)

    figures = {each.name: each.value for each in order.measure_on_logs(tmp_path, [1])}
    assert figures["all, recorded: slowdown"] < 0.8
    assert figures["all, resampled: slowdown"] == pytest.approx(
        figures["KTH-SP2, seed 1: slowdown"]
    )
