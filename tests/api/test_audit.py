"""The audit records that requests leave, and who may read their details."""

import asyncio

from rota.api.audit import record_action
from rota.api.context import Context
from rota.api.queries.jobs import JobQueries
from rota.api.visibility import Visibility
from rota.model.users import Caller
from tests.api.test_requests import serve, services_of
from tests.support.scenario import ADA

BOB, EVE = Caller("bob"), Caller("eve")


def send(scenario, caller, **request):
    async def ask():
        return await serve(services_of(scenario), caller, request)

    return asyncio.run(ask())


def seen_by(caller, scenario):
    return send(scenario, caller, op="events", place=None, follow=False, audit=True)["events"]


def test_only_operators_and_the_owner_see_the_details_of_an_alter(scenario):
    scenario.add_host("a")
    first, job = scenario.submit(hold=True), scenario.submit(caller=BOB, hold=True)
    fields = {"options": {"time": "1h"}, "dependencies": {"after": [str(first)]}}
    send(scenario, ADA, op="alter", token="t", select={"ids": [str(job)]}, **fields)

    details = {"time": 3600, "after": [str(first)]}
    assert [seen_by(each, scenario)[0].details for each in (ADA, BOB, EVE)] == [details] * 2 + [{}]
    assert seen_by(EVE, scenario)[0].jobs == {str(job): "bob"}


def test_a_handler_can_record_an_action_of_its_own(scenario):
    async def handle():
        services = services_of(scenario)
        context = Context(services, ADA, Visibility(ADA, services.actors))
        await record_action(context, "revoke_token", {"user": "bob"})

    asyncio.run(handle())
    (record,) = seen_by(ADA, scenario)
    assert (record.by, record.action, record.details) == ("ada", "revoke_token", {"user": "bob"})


def test_a_charge_is_recorded_only_if_the_job_is_anothers(scenario, monkeypatch):
    async def keeper_accepts(*_):
        pass

    scenario.add_host("a")
    job = scenario.submit(caller=BOB)
    monkeypatch.setattr(JobQueries, "_ask_keeper", keeper_accepts)
    for caller in (BOB, ADA):
        send(scenario, caller, op="charge", id=str(job), cpus=2.0)
    (record,) = seen_by(ADA, scenario)
    assert (record.by, record.details, record.owners) == ("ada", {"cpus": 2}, {"bob": 1})


def test_a_copy_of_anothers_job_is_recorded_and_its_targets_stay_private(scenario):
    scenario.configure("jobs: {mailer: mail}")
    scenario.add_host("a")
    fields = {"command": ["true"], "cwd": "/", "environment": {}, "umask": 0}
    job = send(scenario, BOB, op="submit", token="t", options={"notify": "b@b.org"}, **fields).id
    copy = send(scenario, ADA, op="copy", token="u", id=job, hold=True).id
    assert seen_by(ADA, scenario)[-1].details == {"new_job": copy}

    views = [(BOB, job), (EVE, job), (ADA, copy)]
    targets = [send(scenario, caller, op="show", id=each).notify for caller, each in views]
    assert targets == [["b@b.org"], [], []]
