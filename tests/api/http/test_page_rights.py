"""Who is offered which action on the page, and what the server refuses."""

import re
from urllib.parse import quote, urlencode

import pytest

from rota.model.errors import Unreachable
from tests.store.queries.test_attempt_listing import submit_command
from tests.support.browser import HOSTILE
from tests.support.scenario_pages import Visitor, section_text, token_of


@pytest.fixture
def submit(scenario):
    scenario.configure("access: {operators: [olga]}")
    scenario.add_host(cpus=2)
    return lambda **options: submit_command(scenario, b"train", b"--key=secret", **options)


def outcome(answer):
    status, text = answer
    assert status == 200, text
    return re.sub(r" [0-9:]{8} \S+ Dismiss", "", section_text(text, "outcome"))


def host_states(scenario):
    return {host.info.name: host.state for host in scenario.state.hosts()}


def test_the_buttons_follow_the_states_of_the_tasks(scenario, submit):
    done, array = submit(), submit(array="1-4")
    scenario.finish(done)
    scenario.finish(f"{array}.1", exit_code=1)
    held, ada = submit(hold=True), Visitor(scenario, "ada")
    assert ada.buttons(f"/jobs/{done}") == []
    assert ada.buttons(f"/jobs/{held}") == ["release", "cancel", "priority"]
    assert ada.buttons(f"/jobs/{array}") == ["hold", "requeue", "cancel", "priority"]
    assert ada.buttons(f"/jobs/{array}.1") == ["requeue"]
    assert ada.buttons(f"/jobs/{array}.2") == ["cancel"]
    assert ada.buttons(f"/jobs/{array}.4") == ["hold", "cancel"]


def test_only_the_owner_and_operators_may_change_a_job(scenario, submit):
    job = submit(array="1-4")
    scenario.finish(f"{job}.1", exit_code=1)
    bob, olga, before = Visitor(scenario, "bob"), Visitor(scenario, "olga"), scenario.show(job)
    assert bob.buttons(f"/jobs/{job}") == []
    for action in ("hold", "release", "requeue", "cancel", "priority"):
        assert outcome(bob.act(action, job, priority="-1")) == (
            f"Nothing was changed. Job {job} is ada's, and bob is not an operator."
        )
    for action in ("cancel", "requeue"):
        status, text = bob.get(f"/confirm/{action}?target={job}")
        assert (status, "secret" in text) == (403, False)
    assert scenario.show(job) == before

    assert olga.buttons(f"/jobs/{job}") == ["hold", "requeue", "cancel", "priority"]
    assert "train --key=secret" in olga.get(f"/confirm/requeue?target={job}")[1]
    assert outcome(olga.act("cancel", f"{job}.4")) == f"Cancelled job {job}.4."
    assert outcome(olga.act("cancel", job)) == f"Cancelled 2 tasks of job {job}."


def test_only_an_operator_may_raise_a_priority(scenario, submit):
    job, ada = submit(hold=True), Visitor(scenario, "ada")
    assert "Only an operator may raise" in outcome(ada.act("priority", job, priority="1"))
    for text in ("", "1.5", HOSTILE):
        answer = ada.act("priority", job, priority=text)
        assert f'"{text}" is not a whole number' in outcome(answer)
        assert "<img" not in answer[1]
    assert scenario.show(job).priority == 0
    Visitor(scenario, "olga").act("priority", job, priority="1")
    assert scenario.show(job).priority == 1


def test_only_an_operator_may_drain_and_undrain(scenario, submit):
    ada, olga = Visitor(scenario, "ada"), Visitor(scenario, "olga")
    assert (ada.buttons("/hosts"), olga.buttons("/hosts")) == ([], ["drain"])
    assert ada.get("/confirm/drain?target=node")[0] == 403
    assert "Only an operator may" in outcome(ada.act("drain", "node"))
    assert host_states(scenario) == {"node": "up"}
    olga.act("drain", "node")
    assert "Only an operator may" in outcome(ada.act("undrain", "node"))
    assert (host_states(scenario), olga.buttons("/hosts")) == ({"node": "drained"}, ["undrain"])
    assert olga.buttons("/confirm/drain?target=node") == []


def test_a_drain_reaches_only_the_host_that_was_confirmed(scenario, submit):
    for name in ("n*", HOSTILE):
        scenario.add_host(name)
    olga = Visitor(scenario, "olga")
    assert "reads as a pattern" in outcome(olga.act("drain", "n*"))
    assert 'There is no host "*"' in outcome(olga.act("drain", "*"))
    pages = [olga.get(f"/confirm/drain?target={quote(HOSTILE)}"), olga.act("drain", HOSTILE)]
    for status, text in pages:
        assert (status, "<img" in text, "host &lt;img" in text) == (200, False, True)
    assert host_states(scenario) == {"node": "up", "n*": "up", HOSTILE: "drained"}


@pytest.mark.parametrize(
    "key", ["", "é", token_of("olga").read_only_key, token_of("ada").page_key],
    ids=["none", "nonsense", "read-only", "of another user"],
)  # fmt: skip
def test_a_form_without_the_page_key_of_its_login_is_refused(scenario, submit, key):
    job, olga = submit(hold=True), Visitor(scenario, "olga")
    for action, target in (("release", job), ("drain", "node")):
        status, text = olga.act(action, target, page_key=key)
        assert (status, "This login is read-only, so nothing was done" in text) == (403, True)
    assert (scenario.states(job), host_states(scenario)) == (["held"], {"node": "up"})


def test_an_action_that_comes_too_late_says_so(scenario, submit):
    job, ada = submit(), Visitor(scenario, "ada")
    assert "has started" in outcome(ada.act("priority", job, priority="-1"))
    assert outcome(ada.act("requeue", job)) == (
        f"Nothing was changed. Job {job} has no failed task to requeue."
    )
    scenario.finish(job)
    assert f"Nothing to cancel: job {job} has succeeded" in outcome(ada.act("cancel", job))
    for action in ("cancel", "requeue"):
        assert ada.buttons(f"/confirm/{action}?target={job}") == []
    assert scenario.show(job).attempts == 1


def test_a_scheduler_that_does_not_answer_is_not_reported_as_a_refusal(
    scenario, submit, monkeypatch
):
    def time_out(command):
        raise Unreachable("the scheduler has not answered for 30s")

    job = submit()
    monkeypatch.setattr(scenario, "command", time_out)
    status, text = Visitor(scenario, "ada").act("cancel", job)
    assert (status, "it is unknown whether the change was made" in text) == (503, True)


def test_a_requeue_that_brings_back_many_jobs_has_a_short_message(scenario, submit):
    job = submit()
    for _ in range(25):
        submit(after=[job])
    scenario.finish(job, exit_code=1)
    said = outcome(Visitor(scenario, "ada").act("requeue", job))
    assert (said.count("waits again"), said.endswith("Not shown: 15 more notes.")) == (10, True)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://["}, 403),
        ({"Origin": "http://localhost:9001", "Host": "localhost:9000"}, 403),
        ({"Origin": "http://localhost:9000", "Host": "localhost:9000"}, 200),  # an ssh tunnel
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"}, 200),
    ],
)
def test_a_form_must_come_from_the_pages_own_origin(scenario, submit, headers, status):
    job = submit(hold=True)
    assert Visitor(scenario, "ada").act("cancel", job, headers)[0] == status
    assert scenario.states(job) == ["cancelled" if status == 200 else "held"]


def test_what_is_not_a_form_is_refused(scenario, submit):
    job, ada = submit(hold=True), Visitor(scenario, "ada")
    fields = {"target": str(job), "form_id": "1", "page_key": ada.page_key}
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    answers = [
        ada.get(f"/actions/cancel?{urlencode(fields)}"),
        ada.request("POST", "/actions/cancel", json=fields),
        ada.request("POST", "/actions/cancel", data=b"target=\xff", headers=form),
        ada.act("cancel", job, form_id=""),
        ada.act("suspend", job),
        ada.get(f"/confirm/hold?target={job}"),
        ada.get("/confirm/cancel?target=x"),
    ]
    assert [status for status, _ in answers] == [405, 415, 400, 400, 404, 404, 400]
    assert scenario.states(job) == ["held"]
