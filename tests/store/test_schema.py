import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from rota.model.messages.events import Answer
from rota.model.messages.store_changes import Changes
from rota.store import schema, sqlite_version
from rota.store.errors import StoreError
from rota.store.writer import Store


def test_opening_never_creates_a_store():
    with pytest.raises(StoreError, match="cannot open"):
        Store("rota.db")
    assert not Path("rota.db").exists()


def test_an_sqlite_that_is_too_old_is_named_before_any_store_is_made_or_opened(
    scenario, monkeypatch
):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.7.17")
    sqlite_version.require_supported.cache_clear()
    told = r"uses SQLite 3\.7\.17, which is too old; rota needs SQLite 3\.26"
    with pytest.raises(StoreError, match=told):
        schema.create("rota.db")
    with pytest.raises(StoreError, match=told):
        schema.connect(scenario.path, writable=False)
    assert list(Path().iterdir()) == []


def test_a_second_writer_is_kept_out(scenario):
    with pytest.raises(StoreError, match="another scheduler"):
        Store(scenario.path)


def test_commits_are_synced_in_full(tmp_path):
    schema.create(path := str(tmp_path / "rota.db"))
    with closing(Store(path)) as store:
        names = "journal_mode", "synchronous"
        found = [store._database.execute(f"PRAGMA {name}").fetchone()[0] for name in names]
    assert found == ["wal", 2]


def test_a_file_that_is_no_store_is_left_alone():
    Path("rota.db").write_text("my thesis" * 100)
    schema.create("rota.db")
    with pytest.raises(StoreError, match="not a database"):
        Store("rota.db")
    assert Path("rota.db").read_text() == "my thesis" * 100


def test_a_store_is_migrated_and_then_refused_by_an_older_rota(scenario):
    scenario.submit(hold=True)
    steps = schema.MIGRATIONS | {98: "ALTER TABLE jobs ADD COLUMN colour DEFAULT 'red'"}
    with closing(sqlite3.connect(scenario.path, isolation_level=None)) as database:
        schema.migrate(database, scenario.path, steps)
        assert database.execute("SELECT id, colour FROM jobs").fetchall() == [(1, "red")]
    with pytest.raises(StoreError, match="install a newer rota"):
        schema.connect(scenario.path, writable=True)


@pytest.mark.parametrize("writable", [True, False])
def test_a_store_from_before_the_first_release_is_refused(scenario, writable):
    scenario.store._database.execute("PRAGMA user_version = 2")
    with pytest.raises(StoreError, match="has format 2, but this rota reads formats from 3 on"):
        schema.connect(scenario.path, writable=writable)


def test_a_failed_commit_leaves_nothing(scenario):
    scenario.store.commit(Changes(), {"old": Answer(job=1)}, 0)
    with pytest.raises(sqlite3.IntegrityError):
        scenario.store.commit(Changes(), {"new": Answer(job=2), "old": Answer(job=3)}, 0)
    assert (scenario.store.answer("old").job, scenario.store.answer("new")) == (1, None)


def test_answers_are_kept_for_a_day_and_the_latest_through_any_jump_of_the_clock(scenario):
    store, many = scenario.store, dict.fromkeys(map(str, range(10_000)), Answer())
    store.commit(Changes(), {"old": Answer()}, 0)
    store.commit(Changes(), {"recent": Answer()}, 80_000)
    store.commit(Changes(), many, 90_000)
    assert (store.answer("old"), store.answer("recent")) == (None, Answer())

    store.commit(Changes(), {f"later {n}": Answer() for n in range(5000)}, 1e9)
    assert (store.answer("4999"), store.answer("5000")) == (None, Answer())


def test_a_migration_that_fails_leaves_the_older_format_whole(scenario):
    steps = schema.MIGRATIONS | {98: "CREATE TABLE first (a)", 99: "CREATE TABLE jobs (a)"}
    with closing(sqlite3.connect(scenario.path, isolation_level=None)) as database:
        with pytest.raises(sqlite3.OperationalError, match="already exists"):
            schema.migrate(database, scenario.path, steps)
        assert not database.execute("SELECT * FROM sqlite_master WHERE name = 'first'").fetchall()
    assert scenario.query("PRAGMA user_version") == [(max(schema.MIGRATIONS),)]
