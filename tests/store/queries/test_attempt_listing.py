import asyncio
from contextlib import closing

import pytest
from msgspec import msgpack

from rota.model.jobs.job import Cause
from rota.model.jobs.launch import Launch, digest
from rota.model.users import Caller
from rota.model.views.attempt_listing import AttemptQuery
from rota.store import schema
from rota.store.queries import attempt_listing
from tests.api.test_requests import serve, services_of
from tests.support.scenario import ADA, target

EVERYTHING = AttemptQuery(None, [], [], [], 0.0, None, False, False, False, (0, 0))


def pages(scenario, on_step=None, ids=None, **changes):
    query = EVERYTHING._replace(ids=ids and list(map(target, ids)), **changes)
    with closing(schema.connect(scenario.path, writable=False)) as database:
        database.set_progress_handler(on_step, 1)
        while query.start is not None:
            page, _ = attempt_listing.page(database, query, scenario.now)
            query = query._replace(start=page.next)
            yield page


def rows(scenario, **query):
    return [
        (job.id, row.tasks or row.task, row.state, row.restarts)
        for page in pages(scenario, **query)
        for job in page.jobs
        for row in job.rows
    ]


def submit_command(scenario, *words, **options):
    launch = msgpack.encode(Launch(words, b"/home/ada", b"", 0))
    command = scenario.job(launch=digest(launch), **options)
    command.blobs[digest(launch)] = launch
    return scenario.command(command).job


def ask(scenario, caller, **message):
    async def send():
        return await serve(services_of(scenario), caller, message)

    return asyncio.run(send())


def test_a_million_waiting_tasks_are_one_row(scenario):
    scenario.add_host()
    job = scenario.submit(array="0-999999")
    scenario.finish(f"{job}.0", exit_code=1, after=100)
    scenario.control("hold", f"{job}.10-19")
    scenario.control("cancel", f"{job}.30-39")
    assert rows(scenario) == [
        (job, 0, "failed", 0),
        (job, 1, "running", 0),
        (job, [(2, 9, 1), (20, 29, 1), (40, 999999, 1)], "pending", 0),
        (job, [(10, 19, 1)], "held", 0),
        (job, [(30, 39, 1)], "cancelled", 0),
    ]
    assert [row[2] for row in rows(scenario, ended_after=None)] == ["running", "pending", "held"]
    assert rows(scenario, ids=[f"{job}.19-20", f"{job}.2000000", "99"]) == [
        (job, [(19, 19, 1)], "held", 0),
        (job, [(20, 20, 1)], "pending", 0),
    ]


def test_a_requeued_task_is_listed_as_it_is_now_unless_all_attempts_are_wanted(scenario):
    scenario.add_host()
    job = scenario.submit()
    scenario.finish(job)
    scenario.operate("disable", "*")
    scenario.control("requeue", job)
    assert rows(scenario) == [(job, None, "pending", 1)]
    scenario.control("cancel", job)
    assert rows(scenario) == [(job, None, "cancelled", 1)]
    assert [row[2:] for row in rows(scenario, superseded=True)] == [
        ("succeeded", 0),
        ("cancelled", 1),
    ]


def test_a_task_in_error_has_the_reason_of_its_attempt(scenario):
    scenario.add_host()
    scenario.finish(scenario.submit(), cause=Cause("undelivered", "its outputs are on its host"))
    ((row,),) = [job.rows for page in pages(scenario) for job in page.jobs]
    assert (row.state, row.reason, row.started_at) == ("error", "undelivered", None)


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_pages_of_any_size_have_each_row_once(scenario, monkeypatch, size):
    scenario.add_host(cpus=2)
    scenario.submit(array="1-9:2")
    scenario.submit()
    scenario.finish_all(after=100)
    scenario.control("requeue", "1.3")
    scenario.finish_all(after=100)
    scenario.submit(array="1-5")
    whole = rows(scenario, superseded=True)
    monkeypatch.setattr(attempt_listing, "PAGE", size)
    assert len(whole) == 10
    assert len(list(pages(scenario))) > 1
    assert rows(scenario, superseded=True) == whole


def test_the_cost_does_not_grow_with_the_jobs_that_ended_earlier(scenario):
    def cost(**query):
        steps = []
        assert len(rows(scenario, on_step=lambda: steps.append(None), **query)) == 1
        return len(steps)

    def costs():
        scenario.pass_time(1000)
        scenario.control("cancel", job := scenario.submit(hold=True))
        return cost(ended_after=scenario.now - 300), cost(ids=[job])

    scenario.add_host()
    few = costs()
    for _ in range(200):
        scenario.finish(scenario.submit())
    assert all(later < 1.2 * first for first, later in zip(few, costs(), strict=True))


def test_only_the_owner_and_operators_see_a_jobs_command(scenario):
    submit_command(scenario, b"train", b"--key=secret", hold=True)

    def launch_seen_by(caller):
        return ask(scenario, caller, op="attempts", detailed=True).jobs[0].launch

    assert launch_seen_by(Caller("bob")) is None
    for caller in (Caller("ada"), Caller("root", started_cluster=True), ADA):
        assert launch_seen_by(caller).command == ["train", "--key=secret"]


def test_accounts_are_the_projects_that_a_user_may_charge(scenario):
    scenario.configure("""
        projects: {open: {}, closed: {users: [ada]}}
        users: {bob: {default_project: open}}
    """)
    found = ask(scenario, Caller("bob"), op="accounts")
    assert [(each.user, each.project, each.is_default) for each in found] == [("bob", "open", True)]
