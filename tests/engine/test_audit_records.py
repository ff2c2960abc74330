"""Audit records in the store: their commit, their place among the events, and their lifetime."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest
from msgspec import to_builtins

from rota.client.cluster import Cluster
from rota.engine import commit_loop, event_pages
from rota.engine.commit_loop import Engine
from rota.model.errors import Refused
from rota.model.jobs.job import Target
from rota.model.messages.events import Action, Control, RecordAction
from rota.protocol.cluster_folder import this_user
from rota.store import audit_log, event_log
from rota.store.errors import WriteFailed
from rota.store.maintenance import compact_copy, integrity_check
from rota.store.maintenance.after_restore import make_safe
from rota.store.writer import Store
from tests.support.disks import failing_writes
from tests.support.scenario import ADA


@pytest.fixture(autouse=True)
def _a_small_log_and_small_pages(monkeypatch):
    monkeypatch.setattr(event_log, "KEPT", 20)
    monkeypatch.setattr(event_log, "PAGE", 5)
    monkeypatch.setattr(audit_log, "PAGE", 3)


def events(store, **options):
    """Runs the client's own paging against the store."""

    def query(op, place, follow, audit):
        return to_builtins(asyncio.run(event_pages.next_page(store, place, follow, audit)))

    return Cluster.events(SimpleNamespace(gateway=SimpleNamespace(query=query)), **options)


def summary(event):
    return event.get("action") or event.get("state") or event["event"]


def past(store, **options):
    return [summary(each) for each in events(store, follow=False, **options)]


def record(scenario, *actions):
    for action in actions:
        scenario.state.command(RecordAction(ADA, action, {}, []), scenario.now)
    scenario.commit()


def test_a_record_comes_just_before_the_changes_that_it_caused(scenario):
    scenario.add_host()
    job = scenario.submit(hold=True)
    record(scenario, *"abcdefg")
    scenario.control("cancel", job)
    assert past(scenario.store) == ["up", "held", *"abcdefg", "cancel", "cancelled"]
    assert past(scenario.store, audit=True) == [*"abcdefg", "cancel"]


def test_other_events_never_push_a_record_out(scenario):
    scenario.add_host()
    behind, behind_on_audit = events(scenario.store), events(scenario.store, audit=True)
    for action in "abcdefgh":
        record(scenario, action)
        for _ in range(20):
            scenario.submit(hold=True)
    scenario.restart()
    assert past(scenario.store) == [*"abcdefgh", *["held"] * 20]
    assert [summary(next(behind)) for _ in range(4)] == ["gap", *"abc"]
    assert [summary(next(behind_on_audit)) for _ in range(8)] == [*"abcdefgh"]
    integrity_check.check(scenario.path)


def test_records_are_pruned_with_the_history(scenario):
    record(scenario, "old")
    scenario.pass_time(100)
    record(scenario, "new")
    list(scenario.store.prune(scenario.now - 50, scenario.now, list))
    assert past(scenario.store) == ["new"]


def test_records_survive_a_restore_which_is_recorded_too(scenario, tmp_path):
    scenario.add_host()
    scenario.control("cancel", scenario.submit())
    waiting = scenario.submit(start_at=scenario.now + 60)
    compact_copy.write(scenario.store._database, copy := str(tmp_path / "copy.db"))
    make_safe(copy, made_at=5.0, now=9.0, used={}, old_head=None)
    with closing(Store(copy)) as store:
        cancel, restore = events(store, follow=False)
    assert (cancel["action"], restore["action"]) == ("cancel", "restore")
    assert restore["by"] == this_user()
    assert (restore["details"], restore["jobs"]) == ({"backup_made_at": 5}, {str(waiting): "ada"})
    integrity_check.check(copy)


def test_a_repeated_request_is_recorded_once_even_across_a_restart(scenario):
    async def send_twice():
        engine = Engine(scenario.store, print)
        command = RecordAction(ADA, "revoke_token", {"user": "bob"}, [])
        await asyncio.gather(*(engine.command("token", command) for _ in range(2)))

    asyncio.run(send_twice())
    asyncio.run(send_twice())
    assert past(scenario.store) == ["revoke_token"]


def test_a_record_shares_the_fate_of_its_change_when_a_write_fails(scenario, monkeypatch):
    async def story():
        engine = Engine(scenario.store, print)
        await engine.commit_soon()
        commands = Control(ADA, Action.CANCEL, [Target(job)]), scenario.job(hold=True, priority=5)
        with failing_writes():
            sent = map(engine.command, "ab", commands)
            failures = await asyncio.gather(*sent, return_exceptions=True)
        assert [type(each) for each in failures] == [WriteFailed, Refused]
        assert await engine.commit_soon()

    monkeypatch.setattr(commit_loop, "_TRY_AGAIN_AFTER", 0.01)
    job = scenario.submit(hold=True)
    asyncio.run(story())
    assert past(scenario.store) == ["held", "cancel", "cancelled"]
