"""What `rota start` makes of a store that is damaged, newer, or on a file server."""

import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import rota
from rota.client.admin import start_stop
from rota.launch import store_location, supervisor_control
from rota.launch.start_options import StartOptions
from rota.launch.supervisor_control import kill_session
from rota.node.spool import Spool
from rota.protocol.cluster_folder import ClusterFolder, this_host
from rota.store.writer import Store
from tests.support.cluster import run_rota
from tests.support.disks import stored
from tests.support.waiting import gated, is_alive, lines, pid_in, until

PAGE = 4096


def execute(statement):
    def harm(path):
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute(statement)

    return harm


def overwrite(start, stop, change):
    def harm(path):
        content = bytearray(path.read_bytes())
        content[start:stop] = map(change, content[start:stop])
        path.write_bytes(content)

    return harm


HARMS = {
    "emptied": lambda path: os.truncate(path, 0),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeroed": overwrite(0, None, lambda _: 0),
    "a page zeroed": overwrite(5 * PAGE, 6 * PAGE, lambda _: 0),
    "a page flipped": overwrite(-PAGE, None, lambda byte: byte ^ 0xFF),
    "a script changed": lambda path: path.write_bytes(
        path.read_bytes().replace(b"sh\ntrue", b"sh\ntrUe")
    ),
    "another's database": execute("PRAGMA application_id = 7"),
    "a job undecodable": execute("UPDATE jobs SET spec = x'c1' WHERE id = 2"),
    "a job as text": execute("UPDATE jobs SET progress = 'text' WHERE id = 5"),
    "settings undecodable": execute("UPDATE meta SET value = x'93' WHERE key = 'settings'"),
    "tasks missing": execute("DELETE FROM runs WHERE job = 5"),
    "a state unknown": execute("UPDATE runs SET state = 77 WHERE job = 4"),
    "a job missing": execute("DELETE FROM jobs WHERE id = 5"),
    "blobs missing": execute("DELETE FROM blobs"),
    "a table missing": execute("DROP TABLE hosts"),
}


def refusal(home):
    with pytest.raises(rota.RotaError) as caught:
        start_stop.start(home)
    assert not home.is_running
    return str(caught.value)


@pytest.fixture
def home(tmp_path):
    yield (home := ClusterFolder(tmp_path / "cluster"))
    if home.is_running:
        start_stop.stop(home, kill=True)


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_store_is_named_and_left_as_it_is(home, harm):
    path = stored(home.path)
    HARMS[harm](path)
    before = path.read_bytes()
    told = refusal(home)
    assert all(part in told for part in (home.store, "damaged", "rota restore"))
    assert path.read_bytes() == before


def test_an_emptied_store_keeps_its_log(home):
    os.truncate(stored(home.path), 0)
    (log := Path(f"{home.store}-wal")).write_bytes(b"the latest jobs")
    refusal(home)
    assert log.read_bytes() == b"the latest jobs"


def test_a_missing_store_is_not_replaced_by_an_empty_one(home):
    Store(str(stored(home.path))).close()
    os.unlink(home.store)
    assert "is missing, though this cluster has had one" in refusal(home)
    assert not os.path.exists(home.store)


def test_a_damaged_web_store_is_named(home):
    stored(home.path)
    Path(home.web_store).write_text("rubbish" * 999)
    assert "only web tokens are lost" in refusal(home)


def test_a_newer_store_is_refused_untouched(home):
    execute("PRAGMA user_version = 999")(path := stored(home.path))
    before = path.read_bytes()
    assert "install a newer rota" in refusal(home)
    assert (
        "install a newer rota" in run_rota("doctor", status=1, env={"ROTA_HOME": home.path}).stdout
    )
    assert path.read_bytes() == before


@pytest.fixture
def on_nfs(tmp_path, monkeypatch):
    """Only the table of mounts is made up: it has this folder as the automounter would."""
    folder = tmp_path / "served"
    folder.mkdir()
    mounts = psutil.disk_partitions(all=True)
    mounts += [SimpleNamespace(mountpoint=str(folder), fstype=kind) for kind in ("autofs", "nfs4")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr(store_location, "LOCAL_FOLDER", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    return folder


def test_a_heads_folder_on_nfs_is_refused_with_advice(on_nfs):
    home = ClusterFolder(on_nfs / "cluster")
    assert "is on nfs4, where the store would not be safe; set ROTA_HOME" in refusal(home)
    assert not os.path.exists(home.store)
    stored(home.path)
    assert "to a local disk, and leave a link" in refusal(home)


def test_the_personal_folder_on_nfs_becomes_a_link_that_is_missed_if_nothing_was_saved(on_nfs):
    home = ClusterFolder.personal()
    assert "saves each change to" in store_location.link_to_local_disk(home)
    assert store_location.link_to_local_disk(home) is None
    store_location.require_local(home)
    assert os.stat(home.path).st_mode & 0o077 == 0
    shutil.rmtree(os.readlink(home.path))
    assert "which is gone" in refusal(home)


def test_a_local_folder_that_is_not_ones_own_is_not_used(on_nfs, tmp_path):
    (tmp_path / f"rota-{os.getuid()}-{this_host()}").symlink_to(tmp_path / "work")
    assert "is not a folder of yours" in refusal(ClusterFolder.personal())


@pytest.mark.timeout(400)
@pytest.mark.slow
def test_a_personal_cluster_with_a_home_on_nfs_outlives_the_clearing_of_its_local_folder(on_nfs):
    home = ClusterFolder.personal()
    start_stop.start(home, plan=StartOptions("local", cpus=3))
    cluster = rota.connect()
    try:
        done = cluster.submit("true")
        assert done.wait().state == "succeeded"
        assert not Path(home.store).resolve().is_relative_to(on_nfs)
        held = cluster.submit("echo ran", hold=True)
        supervisor_control.terminate(home)  # with no chance to save anything more
        until(lambda: not Spool(home, this_host()).has_keeper)
        Spool(home, this_host()).clean_up()
        shutil.rmtree(os.readlink(home.path))

        rota.connect()
        held.release()
        assert (done.state, held.wait().state, held.logs()) == ("succeeded", "succeeded", "ran\n")
        assert (cluster.submit("true").id, cluster.hosts()[0]["cpus"]) == ("3", 3)
    finally:
        start_stop.stop(cluster.gateway.home, kill=True)


def cut_the_power(cluster):
    keeper = psutil.Process(cluster.pids("keeper")[0])
    doomed, supervisor = [keeper, *keeper.children(recursive=True)], cluster.pids("supervisor")
    kill_session(*supervisor)
    for number, process in product((signal.SIGSTOP, signal.SIGKILL), doomed):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    until(lambda: not any(is_alive(process.pid) for process in doomed))
    for unsynced in (cluster.home.ray_info_file, cluster.home.token):
        os.truncate(unsynced, 0)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.xdist_group("commands")  # whose cluster no other test disposes of
def test_what_a_power_cut_leaves_stops_no_start_and_gets_nobody_killed(disposable_cluster):
    cluster, home = disposable_cluster, disposable_cluster.home
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as bystander:
        for tmp in ("kept", "cleared"):
            running, queued = cluster.api.submit(gated(tmp), cpus=4), cluster.api.submit("true")
            pid_in(f"{tmp}.started")
            cut_the_power(cluster)
            if tmp == "cleared":
                shutil.rmtree(os.readlink(home.runtime_link(this_host())))
            Path(home.lock).write_bytes(Path(f"/proc/{bystander.pid}/stat").read_bytes())

            cluster.start()
            assert [job.wait(60).state for job in (running, queued)] == ["failed", "succeeded"]
            assert len(lines(f"{tmp}.started")) == 1
        cluster.rota("stop")
        assert bystander.poll() is None


@pytest.mark.slow
def test_a_store_removed_under_a_running_cluster_takes_no_job_and_is_named(disposable_cluster):
    cluster = disposable_cluster
    os.unlink(cluster.home.store)
    assert cluster.rota("submit", "true", status=1).stdout == ""
    assert f"cannot open the store {cluster.home.store}" in (
        cluster.rota("status", status=1).stderr
    )
    assert not os.path.exists(cluster.home.store)
