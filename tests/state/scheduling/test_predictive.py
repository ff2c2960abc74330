import pytest

HOUR, DAY = 3600, 86400


def teach(scenario, seconds, **job):
    for _ in range(3):
        scenario.finish(scenario.submit(**job), after=seconds)


@pytest.fixture
def predictive(scenario):
    scenario.configure("preset: predictive")
    scenario.add_host(cpus=2)
    return scenario


@pytest.mark.parametrize("time", [DAY, None])
def test_whoever_tends_to_be_quick_goes_first_even_after_a_restart(predictive, time):
    teach(predictive, 9 * HOUR, user="slow", time=time)
    teach(predictive, 60, user="quick", time=time)
    predictive.restart()
    slow, quick = (predictive.submit(user=user, time=time) for user in ("slow", "quick"))
    assert predictive.pending_order() == [quick, slow]


@pytest.mark.parametrize("time", [DAY, None])
def test_a_job_backfills_on_its_forecast_and_is_not_ended_for_outliving_it(predictive, time):
    teach(predictive, 60, user="quick", time=time)
    predictive.submit(time=2 * HOUR)
    wide = predictive.submit(cpus=2, time=DAY, user="quick", priority=1)
    unknown, quick = (
        predictive.submit(user="new", time=time),
        predictive.submit(user="quick", time=time),
    )
    assert predictive.states(wide, unknown, quick) == ["pending", "pending", "running"]
    predictive.pass_time(5 * HOUR)
    assert predictive.states(quick) == ["running"]


def test_no_room_is_kept_idle_for_a_job_that_is_likely_long_until_it_starves(predictive):
    predictive.submit(time=7 * DAY)
    wide = predictive.submit(cpus=2, time=DAY, priority=1)
    early = predictive.submit(time=8 * DAY)
    assert predictive.states(wide, early) == ["pending", "running"]
    predictive.finish(predictive.running[1], after=30 * HOUR)
    assert predictive.states(predictive.submit(time=8 * DAY, user="new")) == ["pending"]


@pytest.mark.parametrize("time", [600, DAY, None])
def test_no_stream_of_better_jobs_starves_a_wide_one_for_long(scenario, time):
    scenario.configure("{preset: predictive, order: {patience: 1h}}")
    scenario.add_host(cpus=2)
    teach(scenario, 100, time=time)
    scenario.submit(time=time, array="0-999")
    scenario.finish(scenario.running[0], after=50)
    wide = scenario.submit(cpus=2, time=7 * DAY, user="bob")
    while str(wide) not in scenario.started:
        scenario.finish(scenario.running[0], after=50)
    job = scenario.show(wide)
    assert HOUR / 2 < job.started_at - job.submitted_at <= 1.75 * HOUR / 2 + 150


@pytest.mark.parametrize(
    ("patience", "earlier_wait", "since", "expected"),
    [
        ("null", 0, 0, DAY),
        ("null", 4 * DAY, 0, 3 * DAY),
        ("null", 4 * DAY, 21 * DAY, 2 * DAY),
        ("null", 100 * DAY, 0, 7 * DAY),
        ("58h", 100 * DAY, 0, 58 * HOUR),
    ],
)
def test_patience_follows_recent_waits_within_bounds_unless_it_is_set(
    scenario, patience, earlier_wait, since, expected
):
    scenario.configure(f"{{preset: predictive, order: {{patience: {patience}}}}}")
    scenario.add_host(cpus=1)
    _, delayed = scenario.submit(), scenario.submit()
    scenario.finish(scenario.running[0], after=earlier_wait)
    assert scenario.states(delayed) == ["running"]
    scenario.pass_time(since)

    # It needs the whole cluster, so it starves after half of the patience.
    long = scenario.submit(time=7 * DAY, user="bob")
    scenario.pass_time(0.9 * expected / 2)
    short = scenario.submit(time=2 * HOUR, user="eve")
    assert scenario.pending_order() == [short, long]
    scenario.pass_time(0.11 * expected / 2)
    assert scenario.pending_order() == [long, short]


def test_a_user_whose_forecasts_are_too_short_cannot_starve_a_wide_job(predictive):
    """Before each long job, quick ones make sure that it is forecast to be quick too."""
    predictive.submit(time=5 * HOUR)
    teach(predictive, 2500, user="eve", time=10 * HOUR)
    wide = predictive.submit(cpus=2, time=7 * DAY, user="bob")
    submitted, passed = predictive.now, 0
    while predictive.states(job := predictive.submit(time=10 * HOUR, user="eve")) == ["running"]:
        passed += 1
        assert predictive.now - submitted <= 1.75 * DAY / 2
        if passed % 10:
            predictive.finish(job, after=1)
        else:
            predictive.finish(predictive.running[0], after=2 * HOUR)
    predictive.finish(predictive.running[0])
    assert passed > 100
    assert predictive.states(wide, job) == ["running", "pending"]


def test_with_a_share_tree_fair_share_chooses_the_owner_and_the_forecast_the_job(scenario):
    scenario.configure("{preset: predictive, shares: {tree: {a: , b: }}}")
    scenario.add_host()
    scenario.submit()
    jobs = [
        scenario.submit(project=name, time=time)
        for name, time in (("a", 60), ("b", DAY), ("b", HOUR))
    ]
    scenario.set_usage(ada_a=1e6)
    assert scenario.pending_order() == jobs[::-1]


def test_under_any_order_forecasts_sharpen_the_answer_to_why(scenario):
    scenario.add_host()
    teach(scenario, 600, time=DAY), teach(scenario, HOUR, user="bob")
    scenario.submit(time=DAY)
    why = scenario.state.why(waiting := scenario.submit(), scenario.now)
    assert why.expected_start - scenario.now == DAY + 60
    assert why.likely_start - scenario.now == pytest.approx(600, rel=0.2)
    assert "going by earlier jobs" in why.reasons[-1].message

    scenario.control("cancel", waiting, waiting - 1)
    scenario.submit(user="bob")
    assert (
        scenario.state.why(scenario.submit(), scenario.now).expected_start
        == scenario.now + HOUR + 60
    )


def test_long_jobs_leave_a_few_cpus_for_short_ones_until_they_starve(scenario):
    scenario.configure("preset: predictive")
    scenario.add_host(cpus=300)
    scenario.submit(cpus=298, time=7 * DAY)
    long, short = scenario.submit(time=7 * DAY), scenario.submit(time=60)
    assert scenario.states(long, short) == ["pending", "running"]
    assert scenario.reason(long).code == "headroom"
    assert "must leave 2 CPUs" in scenario.why(long)["headroom"]
    scenario.finish(short, after=25 * HOUR)
    assert scenario.states(long) == ["running"]
