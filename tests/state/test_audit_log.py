"""Which commands leave an audit record, and what it says."""

import pytest
from msgspec import json
from msgspec.structs import replace

from rota.config.site_file import export_settings
from rota.model.errors import Refused
from rota.model.jobs.job import Cause, Target
from rota.model.messages.events import (
    CancelReservations,
    Close,
    OutputsDelivered,
    ResetUsage,
    SignalTasks,
)
from rota.model.messages.host_reports import UNDELIVERED
from rota.model.users import Caller
from tests.support.scenario import ADA

BOB = Caller("bob")


def records(scenario):
    return scenario.store.audit_records_after(0)[0]


def actions(scenario):
    return [each.action for each in records(scenario)]


def test_an_operators_control_of_a_job_is_recorded_with_its_owner(scenario):
    scenario.add_host()
    running, waiting = scenario.submit(caller=BOB), scenario.submit(caller=BOB, array="1-9")
    scenario.control("hold", f"{waiting}.2-4")
    scenario.control("release", waiting)
    for action in ("suspend", "resume", "requeue", "cancel"):
        scenario.control(action, running)

    held, *others = records(scenario)
    assert (held.at, held.by, held.action) == (scenario.now, "ada", "hold")
    assert (held.jobs, held.owners, held.details) == ({"2.2-4": "bob"}, {"bob": 1}, {"tasks": 3})
    assert [each.action for each in others] == ["release", "suspend", "resume", "requeue", "cancel"]


def test_what_users_do_to_their_own_jobs_and_an_operators_plain_submit_are_not_recorded(scenario):
    scenario.add_host()
    job = scenario.submit(caller=BOB)
    scenario.command(SignalTasks(BOB, [Target(job)], 10, "all"))
    scenario.alter(job, caller=BOB, spec={"name": "new"})
    scenario.control("cancel", job, caller=BOB)
    scenario.submit(priority=-5)
    assert records(scenario) == []


def test_a_refused_command_and_one_that_changes_nothing_are_not_recorded(scenario):
    scenario.add_host()
    job = scenario.submit(hold=True, name="same")
    with pytest.raises(Refused):
        scenario.control("cancel", job, caller=BOB)
    with pytest.raises(Refused):
        scenario.control("cancel", job, 99)
    with pytest.raises(Refused):
        scenario.operate("drain", "node", "nowhere")
    scenario.control("hold", job)
    scenario.command(SignalTasks(ADA, [Target(job)], 10, "all"))
    scenario.alter(job, spec={"name": "same"})
    scenario.alter(job, first=True)
    scenario.operate("undrain", "node")
    scenario.configure("")
    scenario.configure(export_settings(scenario.state.settings)["yaml"])
    assert records(scenario) == []


def test_an_order_that_is_in_force_already_is_not_recorded_again(scenario):
    scenario.add_host()
    job = scenario.submit(caller=BOB, retries=1)
    scenario.prompt = False
    for _ in range(2):
        scenario.operate("drain", "node", reason="bad disk")
        scenario.control("hold", job)
        scenario.control("requeue", job)
        scenario.command(Close(caller=ADA))
    assert actions(scenario) == ["drain", "hold", "requeue", "stop_cluster"]
    assert records(scenario)[0].details == {"hosts": ["node"], "reason": "bad disk"}


def test_queue_states_and_a_reset_of_usage_are_recorded(scenario):
    scenario.add_host()
    scenario.finish(scenario.submit(caller=BOB), after=60)
    scenario.ask_share_tree()
    for action in ("disable", "enable", "suspend", "resume"):
        scenario.operate(action, "all.q@node")
    scenario.command(ResetUsage(ADA, "/"))
    queues = [f"{each}_queue" for each in ("disable", "enable", "suspend", "resume")]
    assert actions(scenario) == [*queues, "reset_usage"]
    assert records(scenario)[1].details == {"queues": ["all.q@node"]}


def test_new_settings_are_recorded_by_their_sections_even_if_they_remove_the_operator(scenario):
    scenario.configure("access: {operators: [bob]}")
    scenario.restart()
    scenario.configure("{jobs: {mailer: mail --password=x}, caps: {queued_per_user: 5}}", BOB)
    last = records(scenario)[-1]
    assert (last.by, last.details) == ("bob", {"sections": ["jobs", "caps", "access"]})


def test_a_raised_priority_and_a_copy_of_anothers_job_are_recorded(scenario):
    scenario.add_host()
    own, bobs = scenario.submit(priority=5), scenario.submit(caller=BOB)
    scenario.command(replace(scenario.job(), copy_of=own))
    copy = scenario.command(replace(scenario.job(), copy_of=bobs)).job
    assert [(each.action, each.jobs, each.details) for each in records(scenario)] == [
        ("submit", {str(own): "ada"}, {"new_job": str(own), "priority": 5}),
        ("copy", {str(bobs): "bob"}, {"new_job": str(copy)}),
    ]


def test_a_signal_and_a_delivery_are_recorded(scenario):
    scenario.add_host()
    job = scenario.submit(caller=BOB)
    scenario.command(SignalTasks(ADA, [Target(job)], 10, "all"))
    scenario.finish(job, cause=Cause(UNDELIVERED, "they are kept"))
    for _ in range(2):
        scenario.command(OutputsDelivered(ADA, Target(job), 0, None))
    assert actions(scenario) == ["signal", "deliver"]
    assert records(scenario)[0].details["signal"] == 10


def test_the_record_of_a_cancelled_reservation_names_the_jobs_that_go_with_it(scenario):
    scenario.add_host()
    key = scenario.reserve(after=60, time=600, users=("bob",))
    job = scenario.submit(caller=BOB, reservation=key)
    scenario.command(CancelReservations(ADA, [key]))
    made, cancelled = records(scenario)
    assert (made.action, made.details["hosts"]) == ("reserve", ["node"])
    assert (cancelled.action, cancelled.jobs) == ("cancel_reservation", {str(job): "bob"})


@pytest.mark.parametrize(("host", "action"), [(None, "stop_cluster"), ("node", "stop_host")])
def test_a_stop_is_one_record_with_the_jobs_that_it_kills(scenario, host, action):
    scenario.add_host()
    job = scenario.submit(caller=BOB)
    scenario.submit(caller=BOB)
    scenario.command(Close(kill=True, host=host, caller=ADA))
    assert [(each.action, each.jobs) for each in records(scenario)] == [(action, {str(job): "bob"})]


def test_the_record_of_a_large_command_is_small_and_still_names_every_owner(scenario):
    scenario.add_host()
    callers = [BOB] * 2999 + [Caller("eve")]
    jobs = [scenario.state.command(scenario.job(caller=each, hold=True), 0).job for each in callers]
    scenario.alter(*jobs, spec={"priority": 1}, options={"host": ["node"] * 5000})
    scenario.control("cancel", *jobs)
    for record in records(scenario):
        assert (record.job_count, record.owners) == (3000, {"bob": 2999, "eve": 1})
        assert len(json.encode(record)) < 3000
    assert records(scenario)[0].details["host"][-1] == "and 4,900 more"
