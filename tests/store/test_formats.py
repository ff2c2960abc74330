"""Stores as each earlier rota left them."""

import sqlite3
from contextlib import closing

import pytest
from msgspec import msgpack

from rota.model.cluster.hosts import HostInfo
from rota.model.cluster.queue_flags import QueueFlag
from rota.model.cluster.reservations import AdvanceReservation
from rota.model.cluster.usage import Usage
from rota.model.jobs.attempts import Attempt
from rota.model.jobs.job import JobSpec, Progress, Target
from rota.model.jobs.launch import Launch
from rota.model.messages.events import Answer, HostUp
from rota.model.messages.host_reports import Ended, Inventory
from rota.model.settings.site import Settings
from rota.model.views.listings import Selection
from rota.store import schema
from rota.store.maintenance import integrity_check
from rota.store.queries import accounting, cluster_state, dashboard, job_details, job_list
from rota.store.reader import read_transaction
from tests.support.disks import FORMATS, stored
from tests.support.scenario import Scenario

STRUCTS = {
    "SELECT spec FROM jobs": JobSpec,
    "SELECT progress FROM jobs": Progress,
    "SELECT body FROM attempts": Attempt,
    "SELECT body FROM hosts": HostInfo,
    "SELECT body FROM reservations": AdvanceReservation,
    "SELECT body FROM answers": Answer,
    "SELECT value FROM meta WHERE key = 'settings'": Settings,
    "SELECT value FROM meta WHERE key = 'marks'": list[QueueFlag],
    "SELECT content FROM blobs WHERE instr(content, CAST('umask' AS BLOB))": Launch,
}
each_format = pytest.mark.parametrize("dump", FORMATS, ids=lambda path: path.stem)


def lost(old, new, place=""):
    """The places in `old` whose values `new` lacks. It may have more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [each for key in old for each in lost(old[key], new.get(key), f"{place}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [each for pair in zip(old, new, strict=True) for each in lost(*pair, place)]
    return [] if old == new else [place]


def test_the_present_format_has_a_fixture():
    assert int(FORMATS[-1].stem) == max(schema.MIGRATIONS), "python -m tests.store.formats.make"


@each_format
def test_no_stored_field_is_dropped_by_todays_structs(tmp_path, dump):
    with closing(sqlite3.connect(stored(tmp_path, dump))) as database:
        for query, kind in STRUCTS.items():
            bodies = [body for (body,) in database.execute(query)]
            assert bodies
            for body in bodies:
                again = msgpack.encode(msgpack.decode(body, type=kind))
                assert lost(msgpack.decode(body), msgpack.decode(again)) == []


@each_format
def test_a_stored_cluster_is_opened_whole_and_its_running_jobs_are_taken_over(tmp_path, dump):
    integrity_check.check(str(stored(tmp_path, dump)))
    scenario = Scenario(tmp_path)
    scenario.now += 300
    with closing(scenario.store):
        with read_transaction(scenario.path) as database:
            jobs = job_list.list_jobs(database, Selection(ended_too=True), scenario.now).jobs
            shown = [job_details.details(database, Target(int(job.id)), job) for job in jobs]
            assert len(accounting.history(database, 0, 0, None)) == 4
            assert len(dashboard.curve(database, Target(1))) == 2
        assert [job.state for job in jobs] == [
            *("succeeded", "failed", "cancelled", "running", "running", "running", "suspended"),
            *("waiting", "waiting", *["held"] * 9),
        ]
        assert {tuple(each.command) for each in shown} == {("run.sh", "an argument")}
        assert all(each.kinds for each in shown[9:])
        snapshot = scenario.store.load()
        assert (len(snapshot.reservations), len(snapshot.queue_flags)) == (1, 1)
        assert snapshot.settings.queues["urgent"].priority == 10

        for info in snapshot.hosts:
            held = [each.id for each in snapshot.attempts if info.name in each.hosts]
            ends = [Ended(each, scenario.now - 9, scenario.now, 0, Usage()) for each in held]
            scenario.state.notify(HostUp(info, Inventory(info.incarnation, [], ends)), scenario.now)
        scenario.store.commit(scenario.state.advance(scenario.now), {}, scenario.now)
        assert scenario.states(5, 6, 7, 8) == ["succeeded"] * 3 + ["running"]
        assert scenario.state.command(scenario.job(), scenario.now).job == 19


def test_a_released_store_gets_the_safe_defaults_but_keeps_what_a_site_chose(tmp_path):
    path = stored(tmp_path, FORMATS[0])
    with closing(sqlite3.connect(path)) as database, database:
        query = "SELECT value FROM meta WHERE key = 'settings'"
        settings = msgpack.decode(database.execute(query).fetchone()[0])
        usual, urgent = (settings["queues"][name] for name in ("all.q", "urgent"))
        usual["subordinates"] = urgent["subordinates"] = [{"queue": "chosen"}]
        settings["queues"]["chosen"] = urgent | {"users": ["bob"], "subordinates": []}
        database.execute(
            "UPDATE meta SET value = ? WHERE key = 'settings'", [msgpack.encode(settings)]
        )

    with closing(schema.connect(str(path), writable=True)) as database:
        migrated = cluster_state.settings(database)
    users = {name: queue.users for name, queue in migrated.queues.items()}
    assert (users["all.q"], users["urgent"], users["chosen"]) == (("*",), None, ("bob",))
    assert (migrated.access.deadline_users, migrated.access.strict_projects) == ((), None)
