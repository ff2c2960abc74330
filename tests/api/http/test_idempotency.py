"""A submission over HTTP becomes one job, whatever fails on the way."""

import asyncio
import json
import os
import signal
import sqlite3
import threading
from contextlib import closing, suppress

import pytest

from rota.api.http.ray_jobs.idempotency import IdempotentSubmitter
from rota.api.queries.store_reader import StoreReader
from rota.model.errors import Invalid, Refused, Unreachable
from rota.store.http_state import HttpState
from tests.support.waiting import until
from tests.support.web import call


@pytest.fixture
def gateway(scenario, tmp_path):
    """Each call is a new life of the gateway, on the same files."""

    def start():
        store = HttpState(str(tmp_path / "web.db"))
        return store, IdempotentSubmitter(store, StoreReader(scenario.path, "head", "head", None))

    scenario.add_host()
    return start


def send(submitter, scenario, *, arrives=True, then=None, body=b"{}"):
    async def to_scheduler(token):
        if arrives and scenario.store.answer(token) is None:
            answer = scenario.state.command(scenario.job(), scenario.now)
            scenario.store.commit(scenario.state.advance(scenario.now), {token: answer}, 0)
            scenario.state.committed()
        if then:
            raise then
        return scenario.store.answer(token).job

    asyncio.run(submitter.send_once("mine", "ada", body, to_scheduler))


@pytest.mark.parametrize("arrives", [True, False])
@pytest.mark.parametrize("failure", [Unreachable, SystemExit])
def test_sending_again_after_no_answer_gives_one_job(scenario, gateway, arrives, failure):
    with pytest.raises(failure):
        send(gateway()[1], scenario, arrives=arrives, then=failure())
    store, submitter = gateway()
    with pytest.raises(Invalid, match="already exists"):
        send(submitter, scenario, body=b"another")
    send(submitter, scenario)
    assert scenario.query("SELECT id FROM jobs") == [(store.find("mine", "ada").job,)]


def test_a_job_that_was_made_unheard_is_found(scenario, gateway):
    with pytest.raises(Unreachable, match="again with the submission_id mine"):
        send(gateway()[1], scenario, then=Unreachable())
    store, submitter = gateway()
    asyncio.run(submitter.reconcile())
    assert [each.job for each in store.of_user("ada")] == [1]


def test_a_refused_submission_frees_its_id(scenario, gateway):
    store, submitter = gateway()
    with pytest.raises(Refused):
        send(submitter, scenario, arrives=False, then=Refused())
    send(submitter, scenario, body=b"mended")
    assert store.find("mine", "ada").body == b"mended"


@pytest.mark.slow
def test_a_gateway_that_dies_in_mid_submit_leaves_one_job_under_its_id(cluster):
    def post():
        with suppress(OSError):
            return call(cluster, "POST", "/api/jobs/", body)

    def is_in_doubt():
        with closing(sqlite3.connect(cluster.home.web_store)) as database:
            return database.execute("SELECT * FROM submissions WHERE id = 'in-doubt'").fetchone()

    first = cluster.api.submit("sleep 600", cpus=4)  # so that the next job never starts
    body = json.dumps({"entrypoint": "true", "submission_id": "in-doubt"}).encode()
    (scheduler,), (gateway,) = cluster.pids("scheduler"), cluster.pids("gateway")
    os.kill(scheduler, signal.SIGSTOP)
    try:
        (poster := threading.Thread(target=post)).start()
        until(is_in_doubt)
        os.kill(gateway, signal.SIGKILL)
        poster.join()
    finally:
        os.kill(scheduler, signal.SIGCONT)

    until(lambda: cluster.pids("gateway") not in ([], [gateway]))
    status, text = until(post)
    assert status == 200 or "already exists" in text
    (job,) = (each for each in cluster.api.jobs() if each != first)
    assert json.loads(call(cluster, "GET", "/api/jobs/in-doubt")[1])["job_id"] == job.id
