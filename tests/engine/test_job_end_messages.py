"""When a job with `--notify` gets a message, and what the message says."""

import pytest
from msgspec import json

from rota.engine.job_end_messages import job_end_messages
from rota.model.jobs.job import Cause
from rota.model.messages.host_reports import SETUP_FAILED

LAB = ("lab",)
CANNOT_START = Cause(SETUP_FAILED, "cannot enter /home/ada/private")


@pytest.fixture
def messages(scenario, monkeypatch):
    """Collects the messages of every commit."""
    found, commit = [], scenario.store.commit

    def collect(changes, answers, now):
        found.extend(job_end_messages(changes, "head", now))
        commit(changes, answers, now)

    monkeypatch.setattr(scenario.store, "commit", collect)
    scenario.configure("{jobs: {mailer: mail}, webhooks: {lab: {url: 'https://chat.invalid/a'}}}")
    scenario.add_host(cpus=2)
    return found


def told(messages):
    return [(int(each.job.id), each.job.state) for each in messages]


def test_each_target_is_told_once_and_only_after_the_last_retry(scenario, messages):
    job = scenario.submit(notify=("lab", "ada@lab.org", "lab"), retries=1)
    scenario.finish(scenario.submit())
    scenario.finish(job, exit_code=3)
    assert messages == []
    scenario.finish(job, exit_code=4)
    post, mail = messages
    assert (post.receiver, post.job.state, post.job.exit_code) == ("lab", "failed", 4)
    assert (mail.addressees, mail.subject) == (("ada@lab.org",), f"Job {job} (job) failed")
    assert "Exit Status      = 4" in mail.text


def test_an_array_has_one_message_with_its_counts(scenario, messages):
    job = scenario.submit(notify=LAB, array="1-1000", max_running=2)
    scenario.control("cancel", f"{job}.3-1000")
    scenario.finish(f"{job}.1", exit_code=1)
    scenario.finish(f"{job}.2")
    (post,) = messages
    assert post.job.tasks == {"succeeded": 1, "failed": 1, "cancelled": 998, "error": 0}
    assert (post.job.state, post.job.exit_code) == ("failed", None)


def test_jobs_that_never_ran_are_told_too(scenario, messages):
    first = scenario.submit(notify=LAB, hold=True)
    second = scenario.submit(notify=LAB, after=[first])
    scenario.control("cancel", first)
    too_late = scenario.submit(notify=LAB, after=[first])
    assert told(messages) == [(job, "cancelled") for job in (first, second, too_late)]
    assert [each.job.reason for each in messages] == ["cancelled", *["dependency_failed"] * 2]

    scenario.control("requeue", second)  # Its dependency cancels it again at once.
    assert len(messages) == 3


def test_a_requeued_job_is_told_of_each_end_but_not_of_the_requeue(scenario, messages):
    job = scenario.submit(notify=LAB)
    scenario.control("requeue", job)
    scenario.finish(job, exit_code=1)
    scenario.control("requeue", job)
    scenario.finish(job)
    assert told(messages) == [(job, "failed"), (job, "succeeded")]
    assert messages[0].job.message_id != messages[1].job.message_id


def test_a_job_in_error_is_told_once_nothing_else_of_it_can_run(scenario, messages):
    job = scenario.submit(notify=LAB, array="1-2")
    scenario.finish(f"{job}.1", cause=CANNOT_START)
    assert messages == []
    scenario.finish(f"{job}.2", cause=CANNOT_START)
    scenario.control("cancel", f"{job}.1")
    assert told(messages) == [(job, "error")]
    scenario.control("release", job)
    scenario.finish(f"{job}.2")
    assert told(messages) == [(job, "error"), (job, "cancelled")]


def test_a_message_has_the_reason_but_not_its_private_text(scenario, messages):
    scenario.finish(scenario.submit(notify=("lab", "ada@lab.org")), cause=CANNOT_START)
    for message in messages:
        assert SETUP_FAILED.encode() in json.encode(message)
        assert b"private" not in json.encode(message)
    assert "needs its owner" in messages[1].subject


def test_the_targets_of_a_running_job_can_be_altered(scenario, messages):
    added, removed = scenario.submit(), scenario.submit(notify=LAB)
    scenario.alter(added, spec={"notify": LAB})
    scenario.alter(removed, spec={"notify": ()})
    scenario.finish_all()
    assert "once it is requeued" in scenario.alter(removed, spec={"notify": LAB}).notes[0]
    assert told(messages) == [(added, "succeeded")]


def test_a_name_cannot_add_a_line_to_a_mail(scenario, messages):
    scenario.finish(scenario.submit(notify=("ada@lab.org",), name="a\r\nBcc: eve@x\n~!id"))
    (mail,) = messages
    assert mail.subject == mail.text.splitlines()[0] == "Job 1 (a??Bcc: eve@x?~!id) succeeded"
