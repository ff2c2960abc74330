import os
import shutil

import psutil
import pytest

from rota.model.settings.site import Sensor
from tests.support.waiting import is_alive, pid_in, until


def test_a_host_reports_its_load(plain_keeper):
    load = plain_keeper.arrange()
    assert 0 < load.memory_available < psutil.virtual_memory().total
    assert load.scratch_free == pytest.approx(
        shutil.disk_usage(plain_keeper.spool.runtime).free, rel=0.1
    )
    assert load.problems == ()
    assert "/no/such cannot be used" in plain_keeper.arrange(scratch="/no/such").problems[0]


def test_bad_sensors_are_reported_and_harm_nothing(plain_keeper):
    hangs = Sensor(f"sleep 600 & echo $! >{os.getcwd()}/hung; wait", timeout=0.5)
    commands = [
        "echo licences=4; echo 'rack = b 2'",
        "echo Segfault",
        "yes",
        "exit 3",
        "echo x=nan",
    ]
    plain_keeper.arrange(sensors=(hangs, *map(Sensor, commands)))
    assert plain_keeper.run("true").exit_code == 0

    load = until(lambda: len((load := plain_keeper.arrange()).problems) == 5 and load)
    assert load.sensors == {"licences": 4, "rack": "b 2"}
    for words in (
        "not finish in 0.5s",
        "'Segfault', which is not",
        "more than",
        "status 3",
        "value nan",
    ):
        assert words in "\n".join(load.problems)
    until(lambda: not is_alive(pid_in("hung")))
    assert plain_keeper.arrange(sensors=()).sensors == {}
