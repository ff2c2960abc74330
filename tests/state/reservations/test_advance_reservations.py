import pytest

from rota.model.errors import NotFound, Refused
from rota.model.messages.events import CancelReservations
from rota.model.users import Caller

HOUR = 3600


def test_room_is_kept_for_its_jobs_and_for_them_alone(scenario):
    scenario.add_host(cpus=4)
    key = scenario.reserve(after=HOUR, time=HOUR, cpus=3)
    inside = scenario.submit(reservation=key, array="1-4")
    beside, unlimited, short = scenario.submit(), scenario.submit(), scenario.submit(time=60)
    assert scenario.running == [str(beside), str(short)]
    assert "could delay reservation 1" in scenario.reason(unlimited).message
    assert "reservation 1 starts at" in scenario.reason(inside).message

    scenario.finish(short, after=0)
    scenario.restart(), scenario.connect()
    assert scenario.state.next_deadline == scenario.now + HOUR
    scenario.pass_time(HOUR)
    scenario.finish(beside, after=0)
    assert scenario.running == ["1.1", "1.2", "1.3", str(unlimited)]
    scenario.restart(), scenario.connect()
    assert len(scenario.running) == 4


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_at_its_end_its_jobs_are_cancelled_and_the_room_is_free(scenario, is_cancelled):
    scenario.add_host(cpus=2)
    key = scenario.reserve(after=0, time=HOUR, cpus=2)
    scenario.submit(reservation=key, cpus=2, retries=3), scenario.submit(reservation=key)
    outside = scenario.submit()
    if is_cancelled:
        scenario.command(CancelReservations(Caller("ada"), [key]))
    else:
        scenario.pass_time(HOUR)
    assert scenario.states(1, 2, outside) == ["cancelled", "cancelled", "running"]
    assert {scenario.show(job).reason for job in (1, 2)} == {"reservation_ended"}
    assert scenario.query("SELECT * FROM reservations") == []
    with pytest.raises(NotFound, match="no reservation 1"):
        scenario.submit(reservation=key)
    assert scenario.reserve(after=0, time=60) == 2


def test_it_is_granted_only_where_it_is_sure(scenario):
    scenario.add_host(cpus=2)
    scenario.submit(time=HOUR)
    with pytest.raises(Refused, match="the earliest start is"):
        scenario.reserve(after=60, time=60, cpus=2)
    scenario.reserve(after=2 * HOUR, time=HOUR, cpus=1)
    scenario.submit()
    with pytest.raises(Refused, match="no sure end, such as job 2"):
        scenario.reserve(after=99 * HOUR, time=60, cpus=2)
    with pytest.raises(Refused, match="could ever hold"):
        scenario.reserve(after=0, time=60, cpus=3)


def test_its_access_list_decides_who_may_submit_into_it(scenario):
    scenario.configure("groups: {lab: [bob, eve]}")
    scenario.add_host(cpus=2)
    with pytest.raises(Refused, match="only an operator may reserve"):
        scenario.reserve(after=0, time=HOUR, caller=Caller("bob"))
    key = scenario.reserve(after=0, time=HOUR, users=("@lab",), excluded=("eve",))
    assert scenario.states(scenario.submit(user="bob", reservation=key)) == ["running"]
    for user in ("eve", "cy"):
        with pytest.raises(Refused, match=f"not open to {user}"):
            scenario.submit(user=user, reservation=key)
    with pytest.raises(Refused, match="has only 1h left"):
        scenario.submit(reservation=key, time=2 * HOUR)
    with pytest.raises(Refused, match="only an operator may cancel"):
        scenario.command(CancelReservations(Caller("bob"), [key]))


def test_it_holds_consumables_and_gpus_and_is_beyond_quotas_and_preemption(scenario):
    scenario.configure("""
        resources: {licence: {consumable: true, cluster: 1}}
        quotas: [{limit: {cpus: 1}, queues: all.q}]
        queues: {all.q: , urgent: {subordinates: all.q}}
    """)
    scenario.add_host(cpus=3, gpus="0")
    key = scenario.reserve(after=0, time=HOUR, cpus=2, gpus=1, wants={"licence": 1})
    others = [
        scenario.submit(gpus=1),
        scenario.submit(wants={"licence": 1}),
        scenario.submit(queue="urgent", cpus=2),
    ]
    assert scenario.states(*others) == ["pending"] * 3
    inside = scenario.submit(reservation=key, cpus=2, gpus=1, wants={"licence": 1})
    assert scenario.states(inside) == ["running"]


def test_its_jobs_wait_for_a_task_that_overstays(scenario):
    scenario.add_host()
    scenario.submit(time=60)
    inside = scenario.submit(reservation=scenario.reserve(after=HOUR, time=HOUR))
    scenario.control("suspend", 1)
    scenario.pass_time(HOUR)
    assert scenario.reason(inside).code == "cpus"
    scenario.control("cancel", 1)
    assert scenario.running == [str(inside)]


def test_quotas_hold_for_what_it_does_not_and_others_are_told_of_it(scenario):
    scenario.configure("quotas: [{limit: {gpus: 1}}]")
    scenario.add_host(gpus="01")
    key = scenario.reserve(after=0, time=HOUR)
    with pytest.raises(Refused, match="allows 1"):
        scenario.submit(reservation=key, gpus=2)
    assert (
        "reservation 1 holds 1 CPU there" in scenario.why(scenario.submit())["advance_reservation"]
    )
    inside = scenario.submit(reservation=key)
    scenario.pass_time(HOUR)
    assert "reservation 1 is over" in scenario.control("requeue", inside).unaffected[0]
    with pytest.raises(Refused, match="has passed"):
        scenario.reserve(after=-HOUR, time=2 * HOUR)
