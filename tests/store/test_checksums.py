"""A flipped bit that leaves a valid value is noticed."""

import sqlite3
from contextlib import closing

import pytest

from rota.store import schema
from rota.store.errors import Damaged
from rota.store.maintenance import integrity_check
from tests.support.disks import FORMATS, stored

CHANGES = [
    "UPDATE records SET user_cpu = user_cpu + 64 WHERE number = 1",
    "UPDATE records SET user = 'adc' WHERE number = 2",
    "UPDATE jobs SET name = 'kob' WHERE id = 1",
    "UPDATE jobs SET progress = (SELECT progress FROM jobs WHERE id = 2) WHERE id = 1",
    "UPDATE meta SET value = value - 2 WHERE key = 'last_job'",
    "UPDATE resets SET at = at + 1",
    "UPDATE pruned SET through = 8",
]


@pytest.fixture(params=FORMATS, ids=lambda path: path.stem)
def store(request, tmp_path):
    path = str(stored(tmp_path, request.param))
    schema.connect(path, writable=True).close()
    integrity_check.check(path)
    return path


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_value_is_noticed(store, change):
    with closing(sqlite3.connect(store)) as database, database:
        assert database.execute(change).rowcount
    with pytest.raises(Damaged, match="has changed since it was written"):
        integrity_check.check(store)


def test_a_change_in_the_history_does_not_keep_the_scheduler_from_starting(store):
    with closing(sqlite3.connect(store)) as database, database:
        database.execute(CHANGES[0])
    integrity_check.check(store, with_history=False)
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("UPDATE jobs SET user = 'adc' WHERE NOT ended")
    with pytest.raises(Damaged, match=r"job \d+ has changed"):
        integrity_check.check(store, with_history=False)
