import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from rota.model.errors import Refused
from rota.state.explain import listings

HOUR = 3600


def planned(scenario):
    """Each waiting job that has a reservation, with how long from now that begins."""
    views = listings.reservations(scenario.state.tables, scenario.now)
    return [(int(each.job), each.start - scenario.now) for each in views if each.job]


def test_only_what_delays_no_reservation_overtakes(scenario):
    scenario.add_host(cpus=4)
    scenario.submit(cpus=2, time=HOUR)
    wide = scenario.submit(cpus=3, time=HOUR)
    scenario.pass_time(1)
    beside, too_long, unlimited, short = (
        scenario.submit(time=t) for t in (9 * HOUR, HOUR, None, HOUR - 1)
    )
    assert scenario.running == ["1", str(beside), str(short)]
    scenario.finish(short, after=0)
    assert f"would delay job {wide}" in scenario.reason(too_long).message
    assert "has no time limit" in scenario.reason(unlimited).message
    scenario.finish(1)
    assert scenario.states(wide) == ["running"]


@pytest.mark.parametrize("time", [None, 60])
@pytest.mark.parametrize(("config", "starts"), [("", True), ("backfill: {reservations: 0}", False)])
def test_a_stream_of_small_jobs_does_not_starve_a_wide_one(scenario, time, config, starts):
    scenario.configure(config)
    scenario.add_host(cpus=4)
    for _ in range(4):
        scenario.submit(time=time), scenario.pass_time(10)
    wide = scenario.submit(cpus=4)
    for _ in range(8):
        scenario.submit(time=time)
        scenario.finish(scenario.running[0], after=10)
    assert (str(wide) in scenario.started) is starts


@pytest.mark.parametrize("need", [{"memory": 4}, {"gpus": 2}, {"wants": {"licence": 2}}])
def test_every_kind_of_resource_is_reserved(scenario, need):
    scenario.configure("resources: {licence: {consumable: true, cluster: 2}}")
    scenario.add_host(cpus=9, memory=4, gpus="01")
    half = {"memory": 2, "gpus": 1, "wants": {"licence": 1}}
    scenario.submit(time=HOUR, **half), scenario.submit(**need)
    long, other, short = (
        scenario.submit(time=2 * HOUR, **half),
        scenario.submit(),
        scenario.submit(time=60, **half),
    )
    assert scenario.states(long, other, short) == ["pending", "running", "running"]


def test_the_number_of_reservations_the_default_duration_and_the_offset_are_settings(scenario):
    scenario.configure("backfill: {reservations: 3, alike: 2, default_duration: 100s, offset: 5s}")
    scenario.add_host()
    (
        scenario.submit(),
        scenario.submit(array="1-9", time=10),
        scenario.submit(),
        scenario.submit(time=1),
    )
    assert planned(scenario) == [(2, 105), (2, 120), (3, 135)]
    scenario.pass_time(110)  # the first has outlived the guess, which is doubled
    assert planned(scenario)[0] == (2, 100)


def test_a_parallel_job_reserves_on_the_hosts_that_are_free_first(scenario):
    for name, hours in (("a", 3), ("b", 1), ("c", 2)):
        scenario.add_host(name, cpus=2)
        scenario.submit(hosts=(name,), time=hours * HOUR)
    scenario.submit(host_count=2, cpus=2)
    assert planned(scenario) == [(4, 2 * HOUR + 60)]
    assert scenario.where(scenario.submit(time=9 * HOUR)) == {"all.q@a": 1}
    assert scenario.states(scenario.submit(time=9 * HOUR)) == ["pending"]


@pytest.mark.parametrize("seed", range(10))
def test_on_many_hosts_the_earliest_start_is_that_of_a_full_search(scenario, seed):
    chance, ends = random.Random(seed), []
    scenario.configure("backfill: {offset: 0s}")
    for number in range(45):
        scenario.add_host(f"h{number}", cpus=2)
        ends.append(sorted(chance.randint(1, 999) for _ in range(2)))
        for end in ends[-1]:
            scenario.submit(hosts=(f"h{number}",), time=end)
    count = chance.randint(1, 44)
    job = scenario.submit(cpus=2, host_count=count)
    assert planned(scenario) == [(job, sorted(last for _, last in ends)[count - 1])]
    scenario.alter(
        job, request={"host_count": 1, "parallel_environment": "mpi"}, resources={"cpus": count}
    )
    assert planned(scenario) == [(job, sorted(end for both in ends for end in both)[count - 1])]


def test_an_immediate_job_keeps_off_a_reservation_too(scenario):
    scenario.add_host(cpus=2)
    scenario.submit(time=HOUR), scenario.submit(cpus=2)
    with pytest.raises(Refused, match="could delay job 2"):
        scenario.submit(now=True)
    assert scenario.states(scenario.submit(now=True, time=60)) == ["running"]


def test_a_long_cycle_sends_what_it_has_and_goes_on_in_the_next(scenario):
    scenario.add_host(cpus=1200)
    scenario.prompt = False
    scenario.submit(array="1-1200")
    assert (len(scenario.hosts["node"].orders), scenario.state.next_deadline) == (500, 0)
    scenario.prompt = True
    scenario.commit()
    assert [cycle.started for cycle in scenario.state.cycles] == [500, 500, 200]


def test_the_schedule_record_has_what_runs_starts_and_reserves(scenario):
    scenario.configure("scheduler: {record: /schedule}")
    scenario.add_host(cpus=2)
    scenario.submit(time=100), scenario.submit(cpus=2, time=10), scenario.pass_time(1)
    assert [(each.kind, each.job, each.duration, each.hosts) for each in scenario.decisions] == [
        ("starting", 1, 160, {"all.q@node": 1}),
        ("running", 1, 160, {"all.q@node": 1}),
        ("reserving", 2, 70, {"all.q@node": 2}),
    ]


def berlin(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo("Europe/Berlin")).timestamp()


def with_calendar(scenario, calendar, now):
    scenario.now = berlin(now)
    scenario.configure(f"""
        calendars: {{nights: {{timezone: Europe/Berlin, {calendar}}}}}
        queues: {{all.q: , night: {{calendar: nights}}}}
    """)
    return scenario.add_host(cpus=2)


@pytest.mark.parametrize(("evening", "hours"), [("2027-03-27", 11), ("2027-10-30", 13)])
def test_a_calendar_keeps_to_the_wall_clock_across_a_daylight_saving_change(
    scenario, evening, hours
):
    host = with_calendar(scenario, "week: 8-20 suspended", f"{evening} 19:00")
    job = scenario.submit(queue="night")
    assert scenario.reason(job).code == "calendar_suspended"
    for wait, state in ((1, "running"), (hours, "suspended"), (12, "running")):
        assert scenario.state.next_deadline == scenario.now + wait * HOUR
        scenario.pass_time(wait * HOUR)
        assert (scenario.states(job), bool(host.suspended)) == ([state], state == "suspended")


def test_a_job_reserves_on_a_queue_that_its_calendar_closes_now(scenario):
    with_calendar(scenario, "week: mon-fri 8-20 off", "2027-01-04 17:00")
    scenario.submit(queue="night", cpus=2)
    assert planned(scenario) == [(1, 3 * HOUR)]
    assert scenario.states(scenario.submit(time=4 * HOUR), scenario.submit(time=HOUR)) == [
        "pending",
        "running",
    ]
    scenario.finish(3)
    scenario.pass_time(20 * HOUR)
    assert scenario.states(1) == ["pending"]  # it slept through the night, and waits for the next


def test_a_strict_calendar_starts_only_what_ends_in_time(scenario):
    with_calendar(scenario, "strict: true, year: 2027-01-05", "2027-01-04 20:00")
    long, short = (scenario.submit(queue="night", time=hours * HOUR) for hours in (5, 3))
    assert scenario.states(long, short) == ["pending", "running"]
    assert (scenario.reason(long).code, planned(scenario)) == ("calendar", [(long, 28 * HOUR)])


@pytest.mark.parametrize("blocked", [{"wants": {"licence": 1}}, {"user": "capped"}, {"gpus": 1}])
def test_jobs_that_wait_for_something_scarce_leave_a_wide_job_its_reservation(scenario, blocked):
    scenario.configure("""
        resources: {licence: {consumable: true, cluster: 1}}
        quotas: [{users: capped, limit: {cpus: 1}}]
        order: {policy: one_list}
    """)
    scenario.add_host(cpus=4, gpus="0")
    for time in range(HOUR, HOUR + 12):
        scenario.submit(time=time, **blocked)
    wide = scenario.submit(cpus=4)
    assert "reserved room" in scenario.reason(scenario.submit()).message
    assert wide in dict(planned(scenario))


def test_no_job_is_said_to_delay_itself(scenario):
    scenario.configure("resources: {licence: {consumable: true, cluster: 1}}")
    scenario.add_host()
    scenario.submit(time=HOUR)
    assert scenario.reason(scenario.submit(wants={"licence": 1})).code == "cpus"


@pytest.mark.parametrize("order", ["max_starve: 1m", "policy: strict_fifo"])
@pytest.mark.parametrize("old", [{"user": "capped"}, {"wants": {"mem_free": "9T"}}, {"cpus": 8}])
def test_a_job_that_waits_for_something_else_than_room_holds_nobody_up(scenario, order, old):
    scenario.configure(f"{{order: {{{order}}}, quotas: [{{users: capped, limit: {{cpus: 1}}}}]}}")
    scenario.add_host(cpus=8)
    scenario.reserve(after=999 * HOUR, time=HOUR)
    scenario.submit(user="capped", time=HOUR), scenario.submit(**old)
    scenario.pass_time(61)
    assert scenario.states(2, scenario.submit(time=10)) == ["pending", "running"]


def test_reservations_beyond_the_last_date_do_no_harm(scenario):
    with_calendar(scenario, "week: sun", "2027-01-04 20:00")
    scenario.submit(queue="night", cpus=2, time=2**36, array="1-9")
    assert 1 <= len(planned(scenario)) < 4


def test_kept_reservations_move_up_in_turn_and_never_back(scenario):
    scenario.configure("preset: conservative")
    scenario.add_host(cpus=2)
    first = scenario.submit(time=100)
    scenario.submit(time=20)
    wide, narrow = scenario.submit(cpus=2, time=100), scenario.submit(time=80)
    assert planned(scenario) == [(narrow, 20), (wide, 100)]
    scenario.finish(first, after=10)  # made afresh, the wide job would now go before the narrow one
    assert (scenario.running, planned(scenario)) == (["2", str(narrow)], [(wide, 90)])
    assert scenario.state.why(wide, scenario.now).expected_start == scenario.now + 90
    scenario.control("cancel", wide)
    assert planned(scenario) == []
