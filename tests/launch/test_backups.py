import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import pytest

import rota
from rota.client.admin import start_stop
from rota.launch import backups
from rota.launch.cluster_token import read_token, write_token
from rota.launch.ray_credentials import keys_folder
from rota.launch.start_options import StartOptions
from rota.model.jobs.launch import digest
from rota.protocol.cluster_folder import ClusterFolder
from tests.support import soak
from tests.support.cluster import LiveCluster
from tests.support.disks import FORMATS, failing_writes, stored
from tests.support.scenario import Scenario
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until


@pytest.fixture
def old(tmp_path):
    """The folder of a cluster, and `scenario` is the cluster."""
    return ClusterFolder(tmp_path)


@pytest.fixture
def restored(scenario, tmp_path):
    """Restores backup.zip elsewhere, and gives that cluster the scenario's hosts."""
    made = []

    def restore():
        start_stop.restore(ClusterFolder(tmp_path / "new"), "backup.zip", replace=bool(made))
        made.append(new := Scenario(tmp_path / "new"))
        new.hosts, new.now = scenario.hosts, scenario.now
        for host in new.hosts.values():
            host.hang_up()
            host._scenario = new
        for name in new.hosts:
            new.connect(name)
        return new

    yield restore
    for each in made[-1:]:
        each.store.close()


def test_no_task_runs_twice_after_a_restore_unless_it_is_released(scenario, old, restored):
    scenario.add_host(cpus=3)
    goes_on, ends, retriable = scenario.submit(), scenario.submit(), scenario.submit(retries=2)
    queued, dependent = scenario.submit(), scenario.submit(after=[ends], cpus=3)
    start_stop.back_up(old, "backup.zip")
    for job in (ends, retriable, queued):
        scenario.finish(job)

    new = restored()
    assert new.started == []
    assert new.states(goes_on, ends, queued, dependent) == ["running", "error", "held", "held"]
    assert new.states(retriable) == ["error"]
    assert all("backup" in new.show(job).message for job in (ends, queued))
    new.finish(goes_on)
    new.control("release", queued)
    assert (new.states(goes_on), new.started) == (["succeeded"], [str(queued)])


def test_a_restore_brings_back_neither_an_exposed_token_nor_a_replaced_one(scenario, old, tmp_path):
    def token_after_restore(folder):
        start_stop.restore(home := ClusterFolder(tmp_path / folder), "backup.zip", replace=True)
        return read_token(home)

    write_token(old, b"first")
    os.makedirs(old.host_folder, exist_ok=True)
    old.save_plan(StartOptions("head", ip="192.0.2.1").fields())  # It has run, but without keys.
    start_stop.back_up(old, "backup.zip")
    assert token_after_restore("a") is None

    keys_folder(old).mkdir()
    start_stop.back_up(old, "backup.zip")
    assert token_after_restore("b") == b"first"
    write_token(changed := ClusterFolder(tmp_path / "b"), b"second")
    keys_folder(changed).mkdir()
    assert token_after_restore("b") == b"second"


def test_a_task_that_is_taken_up_after_a_restore_is_held_before_a_retry(scenario, old, restored):
    scenario.add_host()
    job = scenario.submit(retries=2)
    start_stop.back_up(old, "backup.zip")
    new = restored()
    new.finish(job, 1)
    assert (new.states(job), new.started) == (["held"], [])


def test_a_restore_with_no_room_to_hold_the_queued_tasks_is_refused(scenario, old, tmp_path):
    scenario.add_host()
    for _ in range(100):
        scenario.submit()
    large = bytes(1_000_000)
    scenario.store._database.execute("INSERT INTO blobs VALUES (?, ?)", (digest(large), large))
    start_stop.back_up(old, "backup.zip")
    with ZipFile("backup.zip") as archive:
        size = archive.getinfo("rota.db").file_size
    new = ClusterFolder(tmp_path / "new")
    with pytest.raises(rota.RotaError, match="cannot write"), failing_writes(beyond=size):
        start_stop.restore(new, "backup.zip", replace=False)
    assert not os.path.exists(new.store)


def test_ids_given_out_after_the_backup_are_not_given_out_again(scenario, old, restored):
    host = scenario.add_host(cpus=2)
    scenario.finish(scenario.submit())
    start_stop.back_up(old, "backup.zip")
    jobs, attempts = [scenario.submit()], [*host.running]
    for _ in range(2):
        new = restored()
        assert host.running == {}
        jobs.append(new.submit())
        attempts += host.running
        assert new.query("SELECT job FROM records") == [(1,)]
        if len(jobs) == 2:
            new.store.close()
    assert (len(set(jobs)), len(set(attempts))) == (3, 3)


def test_a_second_restore_over_an_unreadable_store_skips_the_ids_of_the_first(scenario, old):
    start_stop.back_up(old, "backup.zip")
    home, first_ids = ClusterFolder(Path("other").resolve()), []
    for _ in range(3):
        first_ids.append(start_stop.restore(home, "backup.zip", replace=True)["next_id"])
        Path(home.store).write_bytes(b"damaged")
    assert first_ids == ["10000001", "20000001", "30000001"]


@pytest.mark.parametrize("dump", FORMATS, ids=lambda path: path.stem)
def test_a_backup_of_any_format_is_restored_on_another_head(tmp_path, monkeypatch, dump):
    old, new = ClusterFolder(tmp_path / "old"), ClusterFolder(tmp_path / "new \udce9")
    stored(old.path, dump)
    old.save_plan({"mode": "head", "is_shared": True})
    with monkeypatch.context() as patch:
        patch.setattr(backups, "this_host", lambda: "elsewhere")
        assert start_stop.back_up(old, "backup.zip")["jobs"] == 18
    done = start_stop.restore(new, "backup.zip", replace=False)
    assert (done["head"], done["running"]) == ("elsewhere", ["4", "5", "6", "7"])
    assert done["held"] == ["4", "8", "9"]
    assert new.plan == {"mode": "local", "is_shared": True}
    assert start_stop.back_up(new, os.path.join(new.path, "again.zip"))["jobs"] == 18


def test_restore_overwrites_nothing_unasked_and_keeps_what_it_replaces(scenario, old, tmp_path):
    start_stop.back_up(old, "backup.zip")
    home = ClusterFolder(tmp_path / "other")
    stored(home.path).write_bytes(b"damaged, but all that there is")
    with pytest.raises(rota.Refused, match="--replace"):
        start_stop.restore(home, "backup.zip", replace=False)
    aside = start_stop.restore(home, "backup.zip", replace=True)["set_aside"]
    assert Path(aside, "rota.db").read_bytes() == b"damaged, but all that there is"
    with pytest.raises(rota.RotaError, match="another scheduler"):
        start_stop.restore(old, "backup.zip", replace=True)


@pytest.mark.parametrize("harm", ["cut short", "flipped", "no zip"])
def test_a_damaged_backup_is_refused_and_replaces_nothing(tmp_path, harm):
    home = ClusterFolder(tmp_path / "cluster")
    before = stored(home.path).read_bytes()
    start_stop.back_up(home, "backup.zip")
    content = Path("backup.zip").read_bytes()
    # One bit is not enough: it may only point a match at another copy of the same bytes.
    flipped = content[:2000] + bytes(each ^ 4 for each in content[2000:2064]) + content[2064:]
    Path("backup.zip").write_bytes({"cut short": content[:-99], "flipped": flipped}.get(harm, b"x"))
    with pytest.raises(
        rota.Refused, match=r"backup\.zip is (not a rota backup, or it is )?damaged"
    ):
        start_stop.restore(home, "backup.zip", replace=True)
    assert Path(home.store).read_bytes() == before


def test_a_backup_is_private_and_one_that_fails_leaves_the_last(scenario, old):
    scenario.submit(hold=True)
    start_stop.back_up(old, "backup.zip")
    before = Path("backup.zip").read_bytes()
    assert os.stat("backup.zip").st_mode & 0o077 == 0

    with pytest.raises(rota.RotaError, match=r"to backup\.zip"), failing_writes():
        start_stop.back_up(old, "backup.zip")
    with closing(sqlite3.connect(old.store, isolation_level=None)) as database:
        database.execute("UPDATE jobs SET spec = x'c1'")
    with pytest.raises(rota.RotaError, match=f"{old.store}: it is damaged"):
        start_stop.back_up(old, "backup.zip")
    assert (os.listdir(), Path("backup.zip").read_bytes()) == (["backup.zip"], before)


def test_a_flipped_bit_is_noticed_by_doctor_backup_and_restore(scenario, old, tmp_path):
    def flipped(data):
        assert b"my-thesis" in data
        return data.replace(b"my-thesis", b"my-thesir")

    scenario.add_host()
    scenario.finish(scenario.submit(name="my-thesis"))
    cluster = LiveCluster(tmp_path)
    cluster.rota("backup", "good.zip")
    scenario.store._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with ZipFile("good.zip") as good, ZipFile("bad.zip", "w") as bad:
        for name in good.namelist():
            data = good.read(name)
            bad.writestr(name, flipped(data) if b"my-thesis" in data else data)
    refusal = LiveCluster(tmp_path / "new").rota("restore", "bad.zip", status=1).stderr
    assert "has changed since it was written" in refusal

    Path(old.store).write_bytes(flipped(Path(old.store).read_bytes()))
    assert "has changed since it was written" in cluster.rota("doctor", status=1).stdout
    assert "--accept-changes" in cluster.rota("backup", "good.zip", status=1).stderr
    cluster.rota("backup", "accepted.zip", "--accept-changes")
    LiveCluster(tmp_path / "new").rota("restore", "accepted.zip")


def test_a_backup_overwrites_no_other_file(scenario, old):
    Path("thesis").write_text("mine")
    with pytest.raises(rota.Refused, match="not overwritten"):
        start_stop.back_up(old, "thesis")
    assert Path("thesis").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.soak
@pytest.mark.timeout(400)
def test_a_live_cluster_is_backed_up_and_restored_in_place_and_elsewhere(own_cluster, tmp_path):
    count = soak.size(600, full=1500)
    Path("rota.yaml").write_text("jobs: {kill_grace: 2s}")
    own_cluster.rota("start", "--cpus", 3, "--config", "rota.yaml")
    token = own_cluster.rota("token").stdout
    goes_on, ends = (own_cluster.api.submit(gated(name)) for name in "ab")
    array = own_cluster.api.submit("echo $ROTA_TASK_ID >>marks", array=range(count))
    until(lambda: len(lines("marks")) > 100 and lines("a.started") and lines("b.started"))
    assert own_cluster.json("backup", "backup.zip")["jobs"] == 3
    open_gate("b")
    own_cluster.api.wait([ends, array])
    own_cluster.api.submit(gated("later"))
    later = pid_in("later.started")
    assert "`rota stop` it" in own_cluster.rota("restore", "backup.zip", status=1).stderr

    own_cluster.rota("stop")
    os.truncate(own_cluster.home.store, 100)
    own_cluster.rota("restore", "backup.zip", "--replace")
    own_cluster.rota("start", "--cpus", 3)
    until(lambda: not is_alive(later))
    open_gate("a")
    assert [job.wait(60).state for job in (goes_on, ends)] == ["succeeded", "error"]
    assert own_cluster.api.submit("true").wait().id == "10000004"
    own_cluster.rota("stop")

    shutil.rmtree(own_cluster.home.path)
    other = LiveCluster(tmp_path / "another folder")
    try:
        assert json.loads(other.rota("restore", "backup.zip", "--json").stdout)["set_aside"] is None
        other.rota("start")
        assert other.api.submit("true").wait().state == "succeeded"
        assert other.rota("token").stdout == token
        assert other.json("config", "show")["jobs"]["kill_grace"] == 2
    finally:
        other.close()
    assert sorted(map(int, lines("marks"))) == list(range(count))
    assert [len(lines(f"{name}.started")) for name in "ab"] == [1, 1]
