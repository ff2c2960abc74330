import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from rota.api.housekeeping import log_cleanup
from rota.config.site_file import read_settings
from rota.engine import history_retention
from rota.engine.history_retention import PruningSchedule
from rota.model.errors import Invalid
from rota.model.settings.site import Settings
from rota.node.spool import Spool
from rota.protocol.cluster_folder import ClusterFolder
from rota.store.maintenance import compact_copy
from tests.support.waiting import until

DAY, YEAR = 86400.0, 365 * 86400.0


def test_history_is_kept_unless_a_long_enough_time_is_set():
    assert Settings().retention.history is None
    with pytest.raises(Invalid, match=r"retention\.history: it must be at least 1h"):
        read_settings(b"retention: {history: 6m}", "rota.yaml")


def test_a_jump_of_the_clock_prunes_nothing_early():
    now = 50 * YEAR
    assert PruningSchedule(now, now - DAY).begin_pass_if_due(DAY, now + YEAR) < now + 600
    assert PruningSchedule(now + YEAR, now).begin_pass_if_due(DAY, now + YEAR) is None


def test_a_cluster_that_was_long_unused_prunes_before_it_stops_for_being_idle(monkeypatch):
    timetable, stay = PruningSchedule(YEAR, YEAR - 30 * DAY), Settings().scheduler.idle_stop
    later = history_retention._uptime() + stay / 2
    monkeypatch.setattr(history_retention, "_uptime", lambda: later)
    assert timetable.begin_pass_if_due(DAY, YEAR) == YEAR


def test_a_pass_is_due_at_the_start_and_when_the_setting_changes():
    timetable = PruningSchedule(YEAR, None)
    assert [timetable.begin_pass_if_due(days * DAY, YEAR) for days in (9, 9, 5)] == [
        YEAR,
        None,
        YEAR,
    ]


def test_old_logs_and_uploads_go_and_a_large_log_is_rotated_under_its_writer(tmp_path):
    spool = Spool(ClusterFolder(tmp_path / "home"), "node")
    spool.prepare()
    home, ray = Path(spool.home.path), spool.runtime / "ray/t/session_2030/logs"
    going = [home / "logs/scheduler.log.2", home / "uploads/package", ray / "worker-1.out"]
    staying = [home / "logs/scheduler.log", ray / "raylet.out", ray / "worker-2.out"]
    for path in going + staying:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (time.time() - (DAY if path == staying[-1] else 31 * DAY),) * 2)

    keeper = home / "logs/keeper-node.log"
    with open(ray / "raylet.out"), open(keeper, "ab", buffering=0) as log:
        log.write(bytes(log_cleanup.LARGEST_LOG) + b"before")
        log_cleanup.remove_old_files(spool, 30 * DAY, time.time())
        log.write(b"after")
    assert [path for path in going + staying if path.exists()] == staying
    assert (keeper.read_bytes(), Path(f"{keeper}.1").read_bytes()[-6:]) == (b"after", b"before")
    spool.clean_up()


@pytest.mark.slow
def test_a_running_cluster_prunes_its_history_once_that_is_set(scenario, tmp_path, own_cluster):
    scenario.add_host(cpus=4)
    scenario.submit(array="1-600")
    scenario.finish_all()
    os.mkdir(own_cluster.home.path, 0o700)
    compact_copy.write(scenario.store._database, own_cluster.home.store)
    own_cluster.rota("start")
    new = own_cluster.api.submit("true")
    new.wait()
    with closing(sqlite3.connect(own_cluster.home.web_store, isolation_level=None)) as web:
        web.execute("INSERT INTO submissions (id, user, job, body) VALUES ('old', 'ada', 1, '')")
        assert len(own_cluster.api.jobs(all=True)) == 2

        Path("rota.yaml").write_text("retention: {history: 90d}")
        own_cluster.rota("config", "apply")
        until(lambda: [job.id for job in own_cluster.api.jobs(all=True)] == [new.id])
        assert web.execute("SELECT * FROM submissions").fetchall() == []
    own_cluster.rota("requeue", new.id)
    assert new.wait().state == "succeeded"
    assert [record["number"] for record in own_cluster.records(new)] == [601, 602]
