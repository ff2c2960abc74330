"""A queue's prolog and epilog."""

from pathlib import Path

import pytest

from rota.model.messages.host_orders import QueueScripts
from tests.support.waiting import until


def output(attempt):
    return Path(f"rota-{attempt}.out").read_text().split()


@pytest.mark.parametrize(
    ("prolog", "code", "fault"),
    [
        ("exit 7", "prolog_failed", "the prolog exited with status 7"),
        ("sleep 60", "prolog_failed", "the prolog took over 0.5s"),
        ("exit 100", "setup_failed", None),
    ],
)
def test_after_a_failed_prolog_nothing_runs(keeper, prolog, code, fault):
    report = keeper.run("echo ran", scripts=QueueScripts(prolog, "echo after", 0.5))
    assert (report.cause.code, report.queue_fault, output(report.attempt)) == (code, fault, [])


def test_a_failed_epilog_blames_the_queue_and_leaves_the_outcome(keeper):
    report = keeper.run("true", scripts=QueueScripts(None, "exit 2", 9))
    assert (report.exit_code, report.cause) == (0, None)
    assert report.queue_fault == "the epilog exited with status 2"


def test_the_time_limit_is_the_commands_alone_and_the_epilog_follows_it(keeper):
    scripts = QueueScripts("sleep 0.6; echo x > $TMPDIR/note", "echo after $ROTA_EXIT_CODE", 9)
    report = keeper.run("cat $TMPDIR/note; sleep 60", scripts=scripts, time_limit=0.5)
    assert (report.cause.code, output(report.attempt)[:4]) == (
        "time_limit",
        ["x", "after", "143", "rota:"],
    )


def test_a_task_that_is_stopped_in_its_prolog_skips_its_command(keeper):
    attempt = keeper.start(
        "echo ran", scripts=QueueScripts("touch began; sleep 60", "echo after", 99)
    )
    until(Path("began").exists)
    report = keeper.stop(attempt)
    assert (report.cause.code, report.queue_fault, output(attempt)[0]) == ("stopped", None, "after")
