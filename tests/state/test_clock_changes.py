import pytest

from rota.model.messages.events import HostLeaving
from rota.store.decayed_usage_cache import UsageLedger

YEAR = 365 * 86400
jumps = pytest.mark.parametrize("jump", [YEAR, 600, -600, -900_000])


@jumps
def test_a_silent_host_keeps_its_whole_grace_time_and_no_more(scenario, jump):
    scenario.add_host()
    job = scenario.submit()
    scenario.disconnect()
    scenario.pass_time(100)
    scenario.set_clock(jump)
    scenario.pass_time(199)
    assert scenario.states(job) == ["running"]
    scenario.pass_time(2)
    assert scenario.query("SELECT reason, ended_at - started_at FROM records") == [
        ("host_lost", 301)
    ]


@jumps
def test_a_jump_while_the_scheduler_is_down_adds_nothing_to_a_running_task(scenario, jump):
    scenario.add_host()
    job = scenario.submit()
    scenario.pass_time(100)
    scenario.set_clock(jump, unnoticed=True)
    scenario.restart()
    assert scenario.now - scenario.show(job).started_at == 100
    scenario.pass_time(299)
    assert scenario.states(job) == ["running"]
    scenario.pass_time(2)
    assert scenario.states(job) == ["failed"]


@jumps
def test_a_leaving_host_keeps_its_notice(scenario, jump):
    scenario.add_host()
    job = scenario.submit()
    scenario.learn(HostLeaving("node", scenario.now + 120))
    scenario.set_clock(jump)
    assert scenario.states(job) == ["running"]
    scenario.pass_time(110)
    assert scenario.states(job) == ["failed"]


def charged(scenario, ledger):
    shares = scenario.state.settings.shares
    return ledger.usage(shares, {}, scenario.now, scenario.clock)["ada", ""]


@jumps
@pytest.mark.parametrize("restarts", [False, True])
def test_usage_decays_by_the_time_that_passes(scenario, jump, restarts):
    scenario.configure("shares: {half_life: 1d}")
    scenario.add_host()
    scenario.finish(scenario.submit(), after=1000)
    scenario.submit()
    scenario.pass_time(1000)
    ledger = UsageLedger(scenario.path)
    before = charged(scenario, ledger)
    scenario.set_clock(jump)
    ledger = UsageLedger(scenario.path) if restarts else ledger
    assert charged(scenario, ledger) == pytest.approx(before)
    scenario.set_clock(-jump)
    scenario.finish_all(after=0)
    scenario.pass_time(86400)
    assert charged(scenario, ledger) == pytest.approx(before / 2)


def test_a_host_whose_clock_is_wrong_is_charged_for_all_the_same(scenario):
    scenario.add_host()
    scenario.finish(scenario.submit(), after=100)
    ledger = UsageLedger(scenario.path)
    before = charged(scenario, ledger)
    scenario.now -= 900_000
    scenario.finish(scenario.submit(), after=100)
    scenario.now += 900_000
    assert charged(scenario, ledger) == pytest.approx(2 * before, rel=0.01)
