import os
from pathlib import Path

import pytest

from rota.model.messages.host_orders import Stop
from tests.support.waiting import is_alive, lines, pid_in

STUBBORN_DAEMON = "(setsid env -i sh -c 'trap \"\" TERM; echo $$ >daemon; exec sleep 600' &)"
UNTIL_DAEMON = "until [ -s daemon ]; do sleep 0.01; done"


def test_exit_codes_and_signals_are_reported(keeper):
    assert (keeper.run("exit 3").exit_code, keeper.run("exit 3").cause) == (3, None)
    killed = keeper.run("kill -SEGV $$")
    assert (killed.exit_code, killed.cause.code) == (139, "signal")


def test_stop_leaves_no_process_not_even_a_daemon_that_ignores_sigterm(keeper):
    attempt = keeper.start(f"{STUBBORN_DAEMON}; sleep 600")
    daemon = pid_in("daemon")
    keeper.send(Stop(attempt))
    assert keeper.report(attempt).cause.code == "stopped"
    assert not is_alive(daemon)


def test_what_a_command_leaves_behind_ends_with_it(keeper):
    report = keeper.run(f"{STUBBORN_DAEMON}; {UNTIL_DAEMON}")
    assert (report.exit_code, report.cause) == (0, None)
    assert not is_alive(pid_in("daemon"))


def test_a_time_limit_gives_a_catchable_signal_first(keeper):
    report = keeper.run(
        "trap 'echo saved; exit 0' TERM; sleep 600 & wait", time_limit=0.5, kill_grace=60
    )
    assert report.cause.code == "time_limit"
    assert "limit of 0.5s; ask for more with --time" in report.cause.message
    assert report.ended_at - report.started_at >= 0.5
    assert lines("rota-1.out") == ["saved", f"rota: {report.cause.message}"]


def test_a_command_that_cannot_start_says_why(keeper):
    Path("data").write_text("")
    missing, forbidden = keeper.run(["no-such-program"]), keeper.run(["./data"])
    assert (missing.exit_code, missing.cause.message) == (
        127,
        "cannot run no-such-program: command not found",
    )
    assert (forbidden.exit_code, forbidden.cause.code) == (126, "cannot_start")
    assert "Permission denied" in lines("rota-2.out")[0]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cwd": "/no/such"}, "cannot enter the folder /no/such: No such file"),
        ({"stdout": b"/no/such/log"}, "cannot open the output /no/such/log: No such file"),
        ({"stdout": b"pipe"}, "No such device"),
    ],
)
def test_a_folder_or_output_that_cannot_be_opened_is_named(keeper, fields, message):
    os.mkfifo("pipe")
    report = keeper.run("true", **fields)
    assert report.cause.code == "setup_failed"
    assert message in report.cause.message
    assert keeper.run("true").exit_code == 0
