import json
import os
import shutil
from pathlib import Path

import psutil
import pytest

from rota.model.jobs.job import Resources
from rota.model.settings.site import Sensor
from tests.support.keeper import KeeperRig
from tests.support.waiting import gated, is_alive, pid_in, until


def test_a_host_reports_its_load(plain_keeper):
    load = plain_keeper.arrange()
    assert 0 < load.memory_available < psutil.virtual_memory().total
    assert load.scratch_free == pytest.approx(
        shutil.disk_usage(plain_keeper.spool.runtime).free, rel=0.1
    )
    assert (load.problems, load.memory_enforcement) == ((), "sampling")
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


@pytest.fixture
def gpu_keeper(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).parents[2] / "support/fake_nvml/pynvml.py", tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    rig = KeeperRig(tmp_path / "cluster", cgroups=False)

    def set_gpus(*devices):
        (tmp_path / "draft").write_text(json.dumps(devices))
        (tmp_path / "draft").replace(tmp_path / "gpus.json")
        return rig.arrange(has_gpus=True).gpus

    rig.set_gpus = set_gpus
    yield rig
    rig.close()


def test_gpu_use_goes_to_the_task_whose_processes_are_on_the_device(gpu_keeper):
    half = {"resources": Resources(gpus=0.5), "gpus": ("0",)}
    busy, idle = gpu_keeper.start(gated("a"), **half), gpu_keeper.start(gated("b"), **half)
    pid_in("b.started")
    ours = {"percent": 40, "users": [[pid_in("a.started"), 1000]]}
    loads = gpu_keeper.set_gpus(ours, {"percent": 90, "users": [[os.getpid(), 5]]}, {})
    assert [(load.percent, load.outside_pids) for load in loads] == [
        (40, ()),
        (90, (os.getpid(),)),
        (None, ()),
    ]

    assert gpu_keeper.inspect(busy).live.current.gpu_percent == 40
    usages = [gpu_keeper.stop(attempt).usage for attempt in (busy, idle)]
    assert [each.gpu_busy_seconds / each.gpu_watched_seconds for each in usages] == pytest.approx(
        [0.8, 0]
    )
    assert [each.max_gpu_memory for each in usages] == [1000, 0]


def test_in_a_container_unknown_pids_on_a_held_device_are_the_holders(gpu_keeper):
    attempt = gpu_keeper.start(gated("a"), resources=Resources(gpus=1), gpus=("GPU-0a",))
    pid_in("a.started")
    unknown = {"percent": 70, "users": [[2**22 + 1, 1000]]}
    assert [bool(load.outside_pids) for load in gpu_keeper.set_gpus(unknown, unknown)] == [
        False,
        True,
    ]
    assert gpu_keeper.inspect(attempt).live.current.gpu_memory == 1000


def test_the_real_library_has_every_call_that_the_stand_in_has():
    import pynvml

    from tests.support.fake_nvml import pynvml as stand_in

    names = [name for name in vars(stand_in) if name.lower().startswith("nvml")]
    assert [name for name in names if not hasattr(pynvml, name)] == []
    assert len(names) > 8
