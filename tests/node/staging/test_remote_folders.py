import os
import time
from hashlib import sha256
from pathlib import Path

import pytest

from rota.node.staging import remote_folders
from rota.node.staging.protocol import TransferFailed
from rota.node.staging.remote_folders import (
    ListJobFiles,
    MakeJobFolder,
    MakeSnapshot,
    Part,
    Prune,
    ReadJobFile,
    SnapshotFile,
    Upload,
)


def ask(request):
    return remote_folders.handle(os.fsencode(Path("ada").absolute()), request)


def snapshot_of(content):
    digest = sha256(content).hexdigest()
    ask(Upload([Part(digest, 0, content, is_last=True)]))
    name = ask(MakeSnapshot([SnapshotFile(b"file", digest, False)], [])).snapshot
    return Path("ada/snapshots", name).absolute()


def test_parts_may_be_repeated_and_a_wrong_content_is_not_kept():
    digest = sha256(b"abcdef").hexdigest()
    snapshot = MakeSnapshot([SnapshotFile(b"a/b", digest, False)], [])
    start, end = Part(digest, 0, b"abc", is_last=False), Part(digest, 3, b"def", is_last=True)
    for parts in ([end], [start, Part(digest, 3, b"xyz", is_last=True)], [start]):
        ask(Upload(parts))
        assert ask(snapshot).missing == [digest]
    ask(Upload([start, start, end, end]))
    assert Path("ada/snapshots", ask(snapshot).snapshot, "a/b").read_bytes() == b"abcdef"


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
