"""Which targets of `--notify` a cluster accepts."""

from pathlib import Path

import pytest

from rota.model.errors import Refused
from rota.model.users import Caller

SITE = """
groups: {admins: [eve]}
webhooks:
  lab: {url: "https://chat.invalid/a"}
  ops: {url: "https://chat.invalid/b", users: ["@admins"]}
"""
BOB, EVE = Caller("bob"), Caller("eve", started_cluster=True)


@pytest.fixture(autouse=True)
def _with_webhooks(scenario):
    scenario.configure(SITE)
    scenario.add_host()


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("lap", 'no webhook "lap".* webhooks are: lab, ops$'),
        ("https://me@chat.invalid/a", "no URL; this cluster's webhooks are: lab, ops$"),
        ("ops", 'bob may not use the webhook "ops"'),
        ("bob@lab.org", "cannot send mail"),
        ("-oQ@lab.org", "not a mail address"),
        ("|id@lab.org", "not a mail address"),
    ],
)
def test_a_target_that_could_not_be_told_is_refused(scenario, target, message):
    with pytest.raises(Refused, match=message):
        scenario.submit(caller=BOB, notify=("lab", target))
    job = scenario.submit(caller=BOB, notify=("lab",))
    with pytest.raises(Refused, match=message):
        scenario.alter(job, caller=BOB, spec={"notify": (target,)})


def test_a_job_keeps_a_webhook_that_an_operator_gave_it(scenario):
    job = scenario.submit(caller=BOB)
    scenario.alter(job, caller=EVE, spec={"notify": ("ops",)})
    scenario.alter(job, caller=BOB, spec={"notify": ("ops", "lab")})
    assert scenario.state.tables.jobs[job].spec.notify == ("ops", "lab")


def test_a_submit_hook_may_add_any_webhook_that_exists(scenario):
    Path("hook.py").write_text("def hook(job): job['notify'].append(job['name'])")
    scenario.configure(SITE + f"jobs: {{submit_hook: '{Path.cwd()}/hook.py:hook'}}")
    job = scenario.submit(caller=BOB, name="ops")
    assert scenario.state.tables.jobs[job].spec.notify == ("ops",)
    with pytest.raises(Refused, match='no webhook "other"'):
        scenario.submit(caller=BOB, name="other")
