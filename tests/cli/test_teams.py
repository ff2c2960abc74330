"""Lending and taking back on a live cluster, as users see it."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.docs.pages import PROJECT
from tests.support.waiting import lines, until
from tests.support.web import call

TEAMS = """
shares:
  tree:
    vision: {guarantee: {gpus: 1}, budget: {gpu_hours: 100}}
    <b>speech: {guarantee: {gpus: 1}, limit: {gpus: 2}}
preemption: {grace: 2s}
"""


def test_a_borrower_that_ignores_its_warning_is_killed_and_runs_again(cluster, configure):
    configure(TEAMS)
    stubborn = (
        "trap 'echo warned >>log' TERM; echo run-$ROTA_RESTARTED >>log; while :; do sleep 0.1; done"
    )
    borrower = cluster.api.submit(stubborn, gpus=2, project="<b>speech", preemptible=True)
    until(lambda: lines("log"))

    rows = {row["path"]: row for row in cluster.json("shares")}
    assert (rows["/<b>speech"]["borrowed"], rows["/vision"]["lent"]) == ({"gpus": 1}, {"gpus": 1})
    assert "<b>speech gpus 1 2 1 0 2" in " ".join(cluster.rota("shares").stdout.split())
    until(lambda: '<tr data-key="&lt;b&gt;speech gpus">' in call(cluster, "GET", "/shares")[1])
    metrics = call(cluster, "GET", "/metrics")[1]
    assert 'rota_share_lent{path="/vision",resource="gpus"} 1.0' in metrics
    assert 'rota_budget_hours{path="/vision",resource="gpus"} 100.0' in metrics

    assert cluster.api.submit("true", gpus=1, project="vision").wait().state == "succeeded"
    until(lambda: len(lines("log")) == 3)
    assert lines("log") == ["run-", "warned", "run-1"]
    shown = cluster.json("show", borrower.id)
    assert (shown["preemptions"], shown["history"][0]["reason"]) == (1, "preempted")


def test_the_call_of_a_preempted_worker_runs_again(cluster, configure):
    def call():
        with open("log", "a") as log:
            print("started", file=log)
        while not Path("open").exists():
            time.sleep(0.02)
        return "done"

    configure(TEAMS)
    with cluster.api.executor(gpus=2, preemptible=True, max_workers=1) as pool:
        future = pool.submit(call)
        until(lambda: lines("log"))
        assert cluster.api.submit("touch open", gpus=1, project="vision").wait().exit_code == 0
        assert future.result() == "done"
    assert (lines("log"), cluster.api.jobs()) == (["started"] * 2, [])


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_example_with_two_teams_lends_and_takes_back():
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = PROJECT / "examples/two_teams/run.sh"
    told = " ".join(subprocess.check_output(script, env=os.environ | path, text=True).split())
    assert "speech gpus 2 4 2 0 - vision gpus 2 0 0 2 -" in told
    assert "speech gpus 2 2 0 0 - vision gpus 2 2 0 0 -" in told
    assert "saved step" in told
    assert "preempted 1 time" in told
