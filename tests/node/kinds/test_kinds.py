"""The kinds that need nothing but a keeper."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from rota.model.jobs.kinds import (
    CheckpointEnvironment,
    Checkpointing,
    Container,
    Deferral,
    Java,
    Kinds,
    Tool,
    VirtualMachine,
)
from rota.model.jobs.request import Resources
from rota.model.messages.host_orders import Stop, Suspend, Warn
from rota.model.messages.host_reports import StillOnHost
from rota.node.capabilities import QEMU
from tests.support.keeper import python
from tests.support.programs import EXAMPLES, needs
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until

WRAPPED = Kinds(container=Container(b"an image", "env IMAGE={image}"))
SAVER = """
    import os, signal, time
    folder = os.environ["ROTA_CHECKPOINT_DIR"]
    print(os.environ["ROTA_RESTARTED"], os.listdir(folder), flush=True)
    def save(*_):
        open(f"{folder}/state", "w").close()
        if os.path.exists("leave"):
            raise SystemExit
    signal.signal(signal.SIGUSR2, save)
    open("ready", "w").close()
    while os.environ["ROTA_RESTARTED"] == "0":
        time.sleep(0.02)
"""


def saved_by(**terms):
    return Kinds(checkpoint=Checkpointing("site", CheckpointEnvironment(**terms)))


def migrate(keeper, attempt):
    keeper.send(Stop(attempt, migrate=True), Stop(attempt, migrate=True))
    return keeper.report(attempt)


def test_a_plain_job_has_no_starter(plain_keeper):
    plain_keeper.run('tr "\\0" " " < /proc/$PPID/cmdline; ls -A "$TMPDIR"')
    (parent,) = lines("rota-1.out")
    assert "rota.node.shepherd.main" in parent


@pytest.mark.parametrize(
    ("command", "status", "code"),
    [("exit 3", 3, None), ("kill -SEGV $$", 139, "signal"), ("kill -KILL $$", 137, "signal")],
)
def test_under_a_starter_a_command_ends_as_it_would_without(plain_keeper, command, status, code):
    report = plain_keeper.run(
        f"grep ^Sig[IB] /proc/$$/status; ls /proc/$$/fd; {command}", kinds=WRAPPED
    )
    assert (report.exit_code, report.cause and report.cause.code) == (status, code)
    _, ignored, *descriptors = (line.split()[-1] for line in lines("rota-1.out"))
    assert (int(ignored, 16) & 0x7FFFFFFF, descriptors) == (0, ["0", "1", "2"])


def test_a_warning_reaches_the_command_through_a_starter(plain_keeper):
    attempt = plain_keeper.start(f"trap 'echo warned; exit' USR1; {gated('job')}", kinds=WRAPPED)
    pid_in("job.started")
    plain_keeper.send(Warn(attempt, signal.SIGUSR1))
    assert (plain_keeper.report(attempt).cause, lines("rota-1.out")) == (None, ["warned"])


def test_the_containers_wrapper_gets_the_image_as_one_word(plain_keeper):
    plain_keeper.run('echo "$IMAGE"', kinds=WRAPPED)
    assert lines("rota-1.out") == ["an image"]
    report = plain_keeper.run("true", kinds=Kinds(container=Container(b"a", "nosuch {image}")))
    assert (report.exit_code, report.cause.message) == (127, "cannot run nosuch: command not found")


def test_a_deferred_task_waits_off_the_clock_and_one_that_is_late_does_not_run(plain_keeper):
    at = time.time() + 3
    report = plain_keeper.run("date +%s.%N", kinds=Kinds(Deferral(at, 60)), time_limit=2.5)
    assert report.cause is None
    assert float(lines("rota-1.out")[0]) >= at

    report = plain_keeper.run("touch ran", kinds=Kinds(Deferral(at - 5, 1)))
    assert (report.cause.code, Path("ran").exists()) == ("missed_deferral", False)
    waiting = plain_keeper.start("touch ran", kinds=Kinds(Deferral(at + 3600, 1)))
    assert (plain_keeper.stop(waiting).cause.code, Path("ran").exists()) == ("stopped", False)


def test_a_tool_knows_the_jobs_pid_and_ends_with_it(plain_keeper):
    tool = Tool(b"echo $ROTA_JOB_PID > watched; echo $$ > tool; exec sleep 600")
    attempt = plain_keeper.start(gated("job"), kinds=Kinds(tool=tool))
    assert pid_in("watched") == pid_in("job.started")
    pid = pid_in("tool")
    open_gate("job")
    assert (plain_keeper.report(attempt).exit_code, is_alive(pid)) == (0, False)


def test_a_tool_that_goes_first_holds_the_job_until_it_is_ready(plain_keeper):
    look = b"readlink /proc/$ROTA_JOB_PID/exe; grep -c libc /proc/$ROTA_JOB_PID/maps; exit 0"
    plain_keeper.run(["echo", "running"], kinds=Kinds(tool=Tool(look, goes_first=True)))
    assert lines("rota-1.out") == [os.path.realpath(shutil.which("echo")), "0", "running"]

    report = plain_keeper.run(["touch", "ran"], kinds=Kinds(tool=Tool(b"exit 3", goes_first=True)))
    assert (report.cause.code, Path("ran").exists()) == ("tool_failed", False)


@needs("gdb")
def test_a_debugger_finds_the_job_at_its_first_instruction(plain_keeper):
    tool = Tool(b"gdb -nx -q -batch -p $ROTA_JOB_PID -ex 'info symbol $pc'", goes_first=True)
    assert plain_keeper.run(["true"], kinds=Kinds(tool=tool)).exit_code == 0
    assert any(line.startswith("_start in section") for line in lines("rota-1.out"))


@pytest.mark.parametrize("leaves", [True, False])
def test_a_signal_takes_the_checkpoint_of_a_migration_even_from_a_suspended_task(
    plain_keeper, leaves
):
    kinds = saved_by(signal="USR2", grace=600 if leaves else 3, clean_command="touch cleaned")
    attempt = plain_keeper.start(python(SAVER), kinds=kinds)
    until(Path("ready").exists)
    if leaves:
        Path("leave").touch()
    plain_keeper.send(Suspend(attempt, True))
    plain_keeper.report(attempt, StillOnHost)
    assert migrate(plain_keeper, attempt).cause.code == "migrated"
    assert not Path("cleaned").exists()

    Path("rota-checkpoint-1").rename("rota-checkpoint-2")  # the rig gives each attempt its own job
    assert plain_keeper.run(python(SAVER), kinds=kinds, rerun=True).exit_code == 0
    assert lines("rota-1.out") + lines("rota-2.out") == ["0 []", "1 ['state']"]
    assert (Path("cleaned").exists(), Path("rota-checkpoint-2").exists()) == (True, False)


@pytest.mark.parametrize("means", [{"signal": "USR2"}, {"command": "touch asked; sleep 600"}])
def test_a_task_that_finishes_within_its_checkpoint_grace_has_succeeded(plain_keeper, means):
    line = "trap 'touch asked' USR2; " + gated("job")
    attempt = plain_keeper.start(line, kinds=saved_by(**means, grace=600))
    pid_in("job.started")
    plain_keeper.send(Stop(attempt, migrate=True))
    until(Path("asked").exists)
    open_gate("job")
    report = plain_keeper.report(attempt)
    assert (report.exit_code, report.cause, Path("rota-checkpoint-1").exists()) == (0, None, False)


def test_so_has_one_that_is_known_to_go_on_after_it_saves(plain_keeper):
    line = "trap 'echo >> $ROTA_CHECKPOINT_DIR/saves' USR2; " + gated("job")
    attempt = plain_keeper.start(line, kinds=saved_by(signal="USR2", interval=0.1, grace=600))
    until(lambda: len(lines("rota-checkpoint-1/saves")) > 2)
    plain_keeper.send(Stop(attempt, migrate=True))
    plain_keeper.report(attempt, StillOnHost)
    open_gate("job")
    assert plain_keeper.report(attempt).cause is None


SAVE = "echo state > $ROTA_CHECKPOINT_DIR/{}"


@pytest.mark.parametrize(
    ("after_saving", "cause"),
    [
        (":", "migrated"),
        ("sleep 1.5", "migrated"),  # a slow shutdown
        (f"sleep 1.5; {SAVE.format('optimizer')}", "migrated"),  # a slow save
        ("sleep 1.5; echo result", None),
        ("sleep 1.5; touch result", None),
        (f"sleep 1.5; {SAVE.format('model')}", None),  # its final checkpoint
    ],
)
def test_a_task_that_saves_and_exits_with_0_has_finished_only_if_it_went_on(
    plain_keeper, after_saving, cause
):
    line = f"trap '{SAVE.format('model')}; {after_saving}; exit 0' USR2; " + gated("job")
    attempt = plain_keeper.start(line, kinds=saved_by(signal="USR2", grace=600))
    pid_in("job.started")
    plain_keeper.send(Stop(attempt, migrate=True))
    report = plain_keeper.report(attempt)
    assert (report.cause and report.cause.code) == cause
    assert lines("rota-checkpoint-1/model") == ["state"]


def test_another_jobs_checkpoint_is_moved_aside(plain_keeper):
    Path("rota-checkpoint-1").mkdir()
    Path("rota-checkpoint-1/weights").write_text("precious")
    plain_keeper.run("ls $ROTA_CHECKPOINT_DIR", kinds=saved_by())
    assert (lines("rota-1.out"), lines("rota-checkpoint-1.~1~/weights")) == ([], ["precious"])


def test_commands_take_checkpoints_at_an_interval_and_restart_from_them(plain_keeper):
    kinds = saved_by(
        interval=0.05,
        command="echo $ROTA_JOB_PID >> saves",
        migrate_command='echo state > "$ROTA_CHECKPOINT_DIR/file"',
        restart_command='cat "$ROTA_CHECKPOINT_DIR/file"; echo "$@"',
        grace=600,
        folder=str(Path("shared").absolute()),
    )
    attempt = plain_keeper.start(gated("job"), kinds=kinds)
    until(lambda: lines("saves")[:2] == [str(pid_in("job.started"))] * 2)
    assert migrate(plain_keeper, attempt).cause.code == "migrated"

    Path("shared/rota-checkpoint-1").rename("shared/rota-checkpoint-2")
    plain_keeper.run(["own", "words"], kinds=kinds, rerun=True)
    assert lines("rota-2.out") == ["state", "own words"]


def test_a_checkpoint_signal_does_not_kill_a_job_that_does_not_expect_it(plain_keeper):
    attempt = plain_keeper.start(gated("job"), kinds=saved_by(signal="USR2", interval=0.05))
    until(lambda: "no process of the job handles SIGUSR2" in "".join(lines("rota-1.out")))
    open_gate("job")
    assert plain_keeper.report(attempt).exit_code == 0


@needs("java", "javac", "jar")
def test_a_jvm_is_sized_and_charged_and_its_failures_are_told_apart(keeper):
    subprocess.run(["javac", "-d", "classes", EXAMPLES / "Primes.java"], check=True)
    subprocess.run(["jar", "cfe", "primes.jar", "Primes", "-C", "classes", "."], check=True)

    def run(*words, path=(b"classes",), memory=512 << 20):
        return keeper.run(words, kinds=Kinds(java=Java(path)), resources=Resources(1, memory))

    report = run("Primes", "100000000")
    primes, heap = (word for word in lines("rota-1.out")[0].strip("M").split() if word.isdigit())
    assert (primes, 350 < int(heap) <= 384) == ("5761455", True)
    assert (report.usage.cpu_seconds > 0.2, report.usage.max_rss > 10**8) == (True, True)
    for words, path in (("primes.jar", ()), ("primes.jar", (b"x",)), ("classes/Primes.class", ())):
        assert run(words, "9", path=path).exit_code == 0

    thrown = run("Primes", "many").cause
    assert (thrown.code, "NumberFormatException" in thrown.message) == ("java_exception", True)
    assert "OutOfMemoryError" in run("Primes", "1000000000").cause.message
    missing = run("Primes", "9", path=()).cause
    assert (missing.code, "main class Primes" in missing.message) == ("jvm_failed", True)


@needs(QEMU)
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the guest is for x86")
def test_a_guest_has_its_console_as_the_log_and_is_charged(keeper):
    subprocess.run([sys.executable, EXAMPLES / "make_guest.py", "a,guest"], check=True)
    disk = Kinds(vm=VirtualMachine("disk"))
    report = keeper.run(["a,guest"], kinds=disk, resources=Resources(1, 256 << 20))
    assert (report.exit_code, lines("rota-1.out")[-1]) == (0, "hello from the guest")
    assert report.usage.cpu_seconds > 0.5

    attempt = keeper.start(["a,guest", "-S"], kinds=disk, resources=Resources(2, 2560 << 20))
    (qemu,) = until(lambda: [p for p in keeper.inspect(attempt).processes if "-smp" in p.command])
    assert "-m 2304M -smp 2" in qemu.command
    assert (keeper.stop(attempt).cause.code, is_alive(qemu.pid)) == ("stopped", False)
    assert "cannot read" in keeper.run(["missing"], kinds=disk).cause.message


@needs(QEMU)
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the guest is for x86")
def test_a_kernel_boots(plain_keeper):
    words = 0x1BADB002, 1 << 16, -(0x1BADB002 + (1 << 16)) % 2**32, 1 << 20, 1 << 20, 0, 0, 0x100020
    header = b"".join(word.to_bytes(4, "little") for word in words)  # of Multiboot
    print_k_and_reset = bytes.fromhex("66baf803 b06b ee 66baf90c b006 ee f4")
    Path("kernel").write_bytes((header + print_k_and_reset).ljust(8192, b"\0"))
    report = plain_keeper.run(["kernel"], kinds=Kinds(vm=VirtualMachine("kernel")))
    assert (report.exit_code, lines("rota-1.out")[-1]) == (0, "k")


def test_a_task_under_a_starter_outlasts_its_keeper(plain_keeper):
    attempt = plain_keeper.start(gated("job"), kinds=saved_by(command="touch saved"))
    pid = pid_in("job.started")
    plain_keeper.kill()
    assert plain_keeper.connect().running == [attempt]
    report = migrate(plain_keeper, attempt)
    assert (report.cause.code, report.exit_code) == ("migrated", 128 + signal.SIGTERM)
    assert (Path("saved").exists(), is_alive(pid)) == (True, False)
