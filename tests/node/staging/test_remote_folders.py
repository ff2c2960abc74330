import os
import time
from hashlib import sha256
from pathlib import Path

import pytest

from rota.model.jobs.kinds import EarlierJob, RemoteFolder
from rota.node.shepherd.numbered_backup import move_aside
from rota.node.staging import remote_folders
from rota.node.staging.protocol import AllowedPaths, Span, TransferFailed
from rota.node.staging.remote_folders import (
    ListJobFiles,
    MakeJobFolder,
    Part,
    Prune,
    ReadJobFile,
    Snapshot,
    SnapshotFile,
    Upload,
)
from rota.node.staging.remote_inputs import RemoteInputs


def ask(request):
    return remote_folders.handle(os.fsencode(Path("ada").absolute()), request)


def snapshot_of(content):
    digest = sha256(content).hexdigest()
    ask(Upload([Part(digest, 0, content, is_last=True)]))
    name = ask(Snapshot({b"file": SnapshotFile(digest, 0o644, 0)}, [])).snapshot
    return Path("ada/snapshots", name).absolute()


def test_parts_may_be_repeated_and_a_wrong_content_is_not_kept():
    digest = sha256(b"abcdef").hexdigest()
    snapshot = Snapshot({b"a/b": SnapshotFile(digest, 0o644, 0)}, [])
    start, end = Part(digest, 0, b"abc", is_last=False), Part(digest, 3, b"def", is_last=True)
    for parts in ([end], [start, Part(digest, 3, b"xyz", is_last=True)], [start]):
        ask(Upload(parts))
        assert ask(snapshot).missing == [digest]
    ask(Upload([start, start, end, end]))
    assert ask(snapshot).missing == []
    assert Path("ada/contents", digest).read_bytes() == b"abcdef"


def test_a_snapshot_that_names_one_content_many_times_is_limited_too():
    snapshot_of(content := bytes(1 << 20))
    file = SnapshotFile(sha256(content).hexdigest(), 0o644, 0)
    with pytest.raises(TransferFailed, match="over the limit of 1G"):
        ask(Snapshot({b"%d" % number: file for number in range(1025)}, []))


def test_pruning_removes_only_what_no_job_needs_and_never_a_result(monkeypatch):
    needed, old = snapshot_of(b"needed"), snapshot_of(b"old")
    for name in (b"empty", b"waiting", b"full"):
        ask(MakeJobFolder(name, []))
    Path("ada/jobs/full/result").touch()
    in_use = [os.fsencode(each) for each in (needed, Path("ada/jobs/waiting").absolute())]
    ask(Prune(in_use, before=time.time() - 60))
    assert old.exists()

    monkeypatch.setattr(remote_folders, "_UNUSED_CONTENT_KEPT", -60)
    ask(Prune(in_use, before=time.time() + 60))
    assert os.listdir("ada/snapshots") == [needed.name]
    assert os.listdir("ada/contents") == [sha256(b"needed").hexdigest()]
    assert sorted(os.listdir("ada/jobs")) == ["full", "waiting"]


def test_a_file_that_is_replaced_during_a_fetch_is_not_mixed_with_the_old_one():
    Path("result").write_text("old")
    (file,) = ask(ListJobFiles(b".")).files
    read = ReadJobFile(b".", file.name, file.inode, 1)
    assert ask(read).content == b"ld"
    Path("new").write_text("new")
    Path("new").replace("result")
    with pytest.raises(TransferFailed, match="result has just been replaced"):
        ask(read)


@pytest.mark.skipif(os.getuid() != 0, reason="needs root")
def test_a_folder_that_another_user_has_made_is_not_used():
    Path("ada").mkdir()
    os.chown("ada", 59002, 59002)
    with pytest.raises(TransferFailed, match="belongs to another user"):
        snapshot_of(b"private")


def test_a_log_that_grows_and_a_result_that_is_written_again_arrive_as_they_were_listed():
    Path("earlier").mkdir()
    for name in ("log", "result"):
        Path("earlier", name).write_text(f"first {name}")
    remote = RemoteFolder(
        os.fsencode(snapshot_of(b"sent")),
        b"/project",
        b"/project",
        0.0,
        (EarlierJob(b"earlier", b""),),
    )
    inputs = RemoteInputs(AllowedPaths("1", b"own", {}, {}), remote, {})
    entries = inputs.entries(is_rerun=False)

    with open("earlier/log", "a") as log:
        log.write(", and more")
    move_aside("earlier/result")
    Path("earlier/result").write_text("second result")
    contents = [inputs.read(Span(entry, 0, entry.size)).content for entry in entries]
    assert contents == [b"sent", b"first log", b"first result"]
