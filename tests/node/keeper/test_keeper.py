import os
import signal

import pytest

from rota.model.messages.host_orders import Acknowledge, ApplySettings, Recall, Stop
from rota.model.messages.host_reports import Returned, StillOnHost
from rota.model.settings.site import ExecutionSettings
from tests.support.waiting import gated, is_alive, lines, open_gate, pid_in, until


def test_a_start_queue_runs_in_order_and_no_wider_than_told(keeper):
    line = "mkdir slot && echo $ROTA_JOB_ID >>order && rmdir slot"
    attempts = [keeper.start(line, queue_width=1) for _ in range(30)]
    assert [keeper.report(attempt).exit_code for attempt in attempts] == [0] * 30
    assert lines("order") == list(map(str, attempts))


def test_only_a_task_that_has_not_started_can_be_recalled(keeper):
    running, waiting = (
        keeper.start(gated("a"), queue_width=1),
        keeper.start("touch ran", queue_width=1),
    )
    keeper.send(Recall(running), Recall(waiting))
    assert keeper.report(running, StillOnHost)
    assert keeper.report(waiting, Returned)
    open_gate("a")
    assert keeper.report(running).exit_code == 0
    assert keeper.run("test ! -e ran", queue_width=1).exit_code == 0


def test_look_ahead_behind_a_long_task_is_given_back(keeper):
    keeper.start(gated("a"), queue_width=1)
    assert keeper.report(keeper.start("true", queue_width=1, queue_timeout=0.1), Returned)


def test_an_end_is_kept_until_it_is_acknowledged(keeper):
    first, second = keeper.run("exit 1"), keeper.run("exit 2")
    keeper.send(Acknowledge([first.attempt]), Recall(0))
    keeper.report(0, StillOnHost)
    assert keeper.connect().ended == [second]
    keeper.kill()
    assert second in keeper.connect().ended


def test_a_new_keeper_adopts_what_runs_and_collects_what_ended(keeper):
    ends, runs = keeper.start(gated("ends", "exit 5")), keeper.start(gated("runs", "exit 6"))
    pid = pid_in("ends.started")
    pid_in("runs.started")
    keeper.kill()
    open_gate("ends")
    until(lambda: not is_alive(pid) and keeper.spool.is_busy)

    inventory = keeper.connect()
    ended = inventory.ended or [keeper.report(ends)]
    assert [(report.attempt, report.exit_code) for report in ended] == [(ends, 5)]
    assert runs in inventory.running
    keeper.send(Stop(runs))
    assert keeper.report(runs).cause.code == "stopped"


@pytest.mark.parametrize("with_keeper", [False, True])
def test_the_task_of_a_dead_shepherd_fails_and_is_killed(keeper, with_keeper):
    attempt = keeper.start("setsid sleep 600 & echo $! >child; echo $PPID >shepherd; sleep 600")
    shepherd = pid_in("shepherd")
    if with_keeper:
        keeper.kill()
    os.kill(shepherd, signal.SIGKILL)
    until(lambda: not is_alive(shepherd))

    (report,) = keeper.connect().ended if with_keeper else [keeper.report(attempt)]
    assert report.cause.code == "shepherd_lost"
    assert not is_alive(pid_in("child"))


def test_a_keeper_with_no_host_actor_leaves_after_its_last_task(keeper):
    keeper.start(gated("a", "exit 4"))
    pid_in("a.started")
    keeper.hang_up()
    open_gate("a")
    until(lambda: not is_alive(keeper.inventory.keeper_pid))
    assert [report.exit_code for report in keeper.connect().ended] == [4]


def test_an_idle_keeper_exits_when_its_host_sends_settings_and_hangs_up_at_once(plain_keeper):
    pid = plain_keeper.inventory.keeper_pid
    os.kill(pid, signal.SIGSTOP)  # It then reads the settings and the end together.
    plain_keeper.send(ApplySettings(ExecutionSettings(cgroups=False)))
    plain_keeper.hang_up()
    os.kill(pid, signal.SIGCONT)
    until(lambda: not is_alive(pid))
