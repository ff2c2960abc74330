"""A spool or scratch folder that takes no more."""

import os
import resource
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from rota.model.jobs.kinds import Container, Kinds
from rota.model.messages.host_orders import QueueScripts
from rota.model.messages.host_reports import HOST_FAULT
from tests.support.disks import SmallDisk, small_disk
from tests.support.keeper import KeeperRig
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until


class DiskOfFewFiles(SmallDisk):
    def fill(self, inodes=False):
        super().fill()
        with suppress(OSError):
            for number in count() if inodes else ():
                (self.path / f"filler-{number}").touch()

    def free(self):
        for path in self.path.glob("filler*"):
            path.unlink()


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", "1m,nr_inodes=200") as disk:
        yield DiskOfFewFiles(disk.path)


@pytest.fixture
def cramped(disk):
    rig = KeeperRig(disk.path / "cluster", cgroups=False, sample_interval=0.1)
    yield rig
    disk.free()
    rig.close()


def limit_files(pid, size):
    """A write that would pass this size is cut short, and one from there on fails."""
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@pytest.mark.slow
@pytest.mark.parametrize("inodes", [False, True])
def test_results_outlast_a_full_spool_and_a_change_of_keeper(disk, cramped, inodes):
    early, late = cramped.start(gated("early", "exit 3")), cramped.start(gated("late", "exit 4"))
    pid_in("early.started"), pid_in("late.started")
    disk.fill(inodes)
    open_gate("early")
    assert cramped.report(early).exit_code == 3
    cramped.run("true")  # it must not take the status file that has the only record
    disk.fill(inodes)

    cramped.kill()
    assert late in cramped.connect().running
    open_gate("late")
    assert cramped.report(late).exit_code == 4
    disk.fill(inodes)
    cramped.kill()
    assert [report.exit_code for report in cramped.ends(early, late)] == [3, 4]
    assert len(lines("early.started") + lines("late.started")) == 2


@pytest.mark.slow
def test_a_full_spool_refuses_tasks_as_the_hosts_fault_and_recovers_by_itself(disk, cramped):
    cramped.start(gated("job"))  # which holds the only shepherd
    pid_in("job.started")
    disk.fill()
    refused = [cramped.run("touch ran"), cramped.run(["job.sh"], script=b"touch ran")]
    assert {(each.cause.code, each.exit_code) for each in refused} == {(HOST_FAULT, None)}
    assert all("on node: No space left on device" in each.cause.message for each in refused)
    assert not Path("ran").exists()
    (problem,) = until(lambda: cramped.next_sample().load.problems)
    assert problem == f"cannot write to {cramped.spool.path}: No space left on device"

    disk.free()
    assert cramped.run(["job.sh"], script=b"exit 7").exit_code == 7
    until(lambda: not cramped.next_sample().load.problems)
    cramped.kill()
    assert len(cramped.connect().ended) == 3


@pytest.mark.slow
def test_a_full_scratch_disk_is_the_hosts_fault_and_a_full_output_disk_the_jobs(disk, plain_keeper):
    disk.fill(inodes=True)
    assert plain_keeper.run("true", stdout=bytes(disk.path / "log")).cause.code == "setup_failed"
    plain_keeper.arrange(scratch=str(disk.path))
    assert plain_keeper.run("touch ran").cause.code == HOST_FAULT

    disk.free()
    disk.fill()
    wrapped = Kinds(container=Container(b"", "env"))
    assert plain_keeper.run("touch ran", kinds=wrapped).cause.code == HOST_FAULT
    assert not Path("ran").exists()
    disk.free()
    assert plain_keeper.run("true", kinds=wrapped).exit_code == 0


@pytest.mark.slow
def test_a_task_that_fills_its_scratch_disk_still_has_its_epilog(disk, plain_keeper):
    plain_keeper.arrange(scratch=str(disk.path))
    report = plain_keeper.run(
        'cat /dev/zero > "$TMPDIR/all"; exit 5',
        kinds=Kinds(container=Container(b"", "env")),
        scripts=QueueScripts(None, "touch after", 60),
    )
    assert (report.exit_code, report.cause, Path("after").exists()) == (5, None, True)


def test_a_short_write_to_the_journal_loses_no_end(plain_keeper):
    keeper = plain_keeper
    first = keeper.run("exit 1")
    attempts = [keeper.start(gated(name, "exit 2")) for name in "ab"]
    pid_in("a.started"), pid_in("b.started")
    limit_files(keeper.inventory.keeper_pid, keeper.spool.journal.stat().st_size + 10)
    for name, attempt in zip("ab", attempts, strict=True):
        open_gate(name)
        keeper.report(attempt)
    keeper.run("true")
    keeper.kill()
    assert [report.exit_code for report in keeper.ends(first.attempt, *attempts)] == [1, 2, 2]


def test_a_task_that_cannot_be_written_down_is_not_started(plain_keeper):
    limit_files(plain_keeper.shepherd_of(plain_keeper.run("true").attempt)["shepherd"], 40)
    report = plain_keeper.run("touch ran")
    assert (report.cause.code, Path("ran").exists()) == (HOST_FAULT, False)
    assert plain_keeper.run("true").exit_code == 0


@pytest.mark.slow
def test_a_result_that_the_disk_does_not_take_waits_for_the_next_keeper(plain_keeper):
    attempt = plain_keeper.start(gated("job", "exit 6"))
    pid, shepherd = pid_in("job.started"), plain_keeper.shepherd_of(attempt)["shepherd"]
    limit_files(shepherd, 0)
    plain_keeper.kill()
    open_gate("job")
    until(lambda: not os.path.exists(f"/proc/{pid}"))
    assert [(each.exit_code, each.cause) for each in plain_keeper.ends(attempt)] == [(6, None)]
    until(lambda: not is_alive(shepherd))


def test_a_shepherd_that_is_out_of_descriptors_blames_the_host(plain_keeper):
    shepherd = plain_keeper.shepherd_of(plain_keeper.run("true").attempt)["shepherd"]
    resource.prlimit(shepherd, resource.RLIMIT_NOFILE, (3, 1024))
    cause = plain_keeper.run("true").cause
    assert (cause.code, "Too many open files" in cause.message) == (HOST_FAULT, True)


@pytest.mark.slow
@pytest.mark.parametrize("what", ["journal", "status"])
def test_a_host_with_a_damaged_record_no_longer_vouches_for_what_it_lacks(plain_keeper, what):
    keeper, spool = plain_keeper, plain_keeper.spool
    keeper.run("true")
    keeper.start(gated("job"))
    pid, before = pid_in("job.started"), keeper.inventory.incarnation
    keeper.kill()
    assert keeper.connect().incarnation == before

    keeper.kill()
    if what == "status":  # a new file, which the shepherd does not write to
        (damaged,) = (each for each in spool.shepherds.iterdir() if b"attempt" in each.read_bytes())
        content = damaged.read_bytes()
        damaged.unlink()
        damaged.write_bytes(content.replace(b"attempt", b"\xff" * 7))
    else:
        spool.journal.write_bytes(b"\0\0\0\1\xc1")
    assert keeper.connect().incarnation != before
    assert len(list(spool.path.glob("damaged/*"))) == 1
    assert is_alive(pid) == (what == "journal")


@pytest.mark.slow
def test_a_keeper_comes_up_with_a_damaged_journal_on_a_full_disk(cramped, disk):
    attempt, before = cramped.start(gated("job")), cramped.inventory.incarnation
    pid_in("job.started")
    cramped.kill()
    cramped.spool.journal.write_bytes(damage := b"\0\0\0\4junk")
    disk.fill(inodes=True)

    inventory = cramped.connect()
    assert (inventory.running, inventory.incarnation != before) == ([attempt], True)
    open_gate("job")
    assert cramped.report(attempt).exit_code == 0
    disk.free()
    (kept,) = until(lambda: list(cramped.spool.path.glob("damaged/*")))
    assert (kept.read_bytes(), cramped.connect().incarnation) == (damage, inventory.incarnation)
