"""What earlier releases wrote and said is still understood.

`formats/` has a sample of each format. A change that fails here needs a new `FORMAT` or `VERSION`,
code that reads the old one, and a new sample beside the old: `python -m tests.node.test_formats`.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import get_args

import pytest
from msgspec import msgpack

from rota.model.cluster.usage import CurrentUsage, HostLoad, LiveUsage, Usage
from rota.model.jobs import kinds
from rota.model.jobs.attempts import Grant
from rota.model.jobs.job import Cause
from rota.model.jobs.launch import Launch
from rota.model.jobs.limits import Limits
from rota.model.jobs.request import Resources
from rota.model.messages import host_orders, host_reports
from rota.model.settings.site import ExecutionSettings, Sensor
from rota.node import processes, spool
from rota.node.keeper import framing
from rota.node.kinds.base import StarterInput
from rota.node.shepherd import protocol
from rota.node.spool import Spool
from rota.node.usage.task_meter import Meter
from rota.protocol.cluster_folder import ClusterFolder
from tests.support.keeper import KeeperRig
from tests.support.waiting import gated, is_alive, pid_in

FOLDER = Path(__file__).with_name("formats")
CURRENT = FOLDER / f"spool-{spool.FORMAT}-shepherd-{protocol.VERSION}-keeper-{framing.VERSION}.json"
SAMPLES = sorted(FOLDER.glob("*.json"))
BEGAN = 1_700_000_000.0


def start(attempt):
    return host_orders.Start(
        attempt=attempt,
        job=3,
        task=4,
        launch=b"digest",
        resources=Resources(2, 1 << 30),
        queue_width=0,
        kill_grace=10.0,
        queue_timeout=0.5,
        time_limit=60.0,
        limits=Limits(cpu_time=30.0),
        queue="all",
        grants=(Grant("node", "all", Resources(2)),),
        scripts=host_orders.QueueScripts("true", None, 5.0),
        user="ada",
        kinds=kinds.Kinds(
            container=kinds.Container(b"image", "run {image}"),
            checkpoint=kinds.Checkpointing("site", kinds.CheckpointEnvironment(signal="USR2")),
        ),
    )


USAGE = Usage(user_cpu=1.5, max_rss=1 << 25)
LIVE = LiveUsage(9, 40.0, USAGE, CurrentUsage(50.0, 1 << 24))
ENDED = host_reports.Ended(7, BEGAN, BEGAN + 2, 143, USAGE, Cause("time_limit", "words"))
ORDERS = [
    start(7),
    host_orders.Recall(7),
    host_orders.Stop(7, migrate=True),
    host_orders.Suspend(7, True),
    host_orders.Warn(7, 10),
    host_orders.SendSignal(7, 10, "steps", 2),
    host_orders.SetTimeLimit(7, 90.0),
    host_orders.UpdateTickets({7: 2.0}),
    host_orders.ApplySettings(
        ExecutionSettings(scratch="/scratch", sensors=(Sensor("true", 1, 2),))
    ),
    host_orders.RenewLeases(100.0),
    host_orders.LiftLeases([7]),
    host_orders.CacheBlob(b"digest", b"content"),
    host_orders.ClearBlobCache(),
    host_orders.Acknowledge([7]),
]
REPORTS = [
    ENDED,
    host_reports.Returned(7),
    host_reports.StillOnHost(7),
    host_reports.Sampled(
        HostLoad(BEGAN, (1.0, 2.0, 3.0), 4.0, 5, 6, 7, 8, "sampling", "nice"), [LIVE]
    ),
    host_reports.Probed({"has_java": True}),
]
VALUES = {
    "orders": (ORDERS, list[host_orders.HostOrder]),
    "reports": (REPORTS, list[host_reports.HostReport]),
    "hello": (
        framing.Hello(1, host_reports.Inventory("id/boot", [9], [ENDED], [9], 5), "r"),
        framing.Hello,
    ),
    "launch": (Launch((b"job.sh",), b"/work", b"digest", 0o22, b"log", script=b"s"), Launch),
    "brief": (
        StarterInput(start(7), "node", [b"job"], b"/work", "/scratch/7", "/bin"),
        StarterInput,
    ),
    "meters": ({9: Meter(100.0, 140.0, LIVE, {(1, 1)})}, dict[int, Meter]),
}


def load(sample):
    return {name: bytes.fromhex(text) for name, text in json.loads(sample.read_text()).items()}


def shape(value):
    return {key: shape(each) for key, each in value.items()} if isinstance(value, dict) else None


def test_there_is_a_sample_of_the_present_format_with_every_order_and_report():
    assert CURRENT in SAMPLES
    assert set(map(type, ORDERS)) == set(get_args(host_orders.HostOrder))
    assert set(map(type, REPORTS)) == set(get_args(host_reports.HostReport))


@pytest.mark.parametrize("name", VALUES)
def test_stored_messages_mean_what_they_did(name):
    value, kind = VALUES[name]
    for sample in SAMPLES if name in ("launch", "brief", "meters") else [CURRENT]:
        assert msgpack.decode(load(sample)[name], type=kind) == value


def test_a_shepherd_writes_all_that_the_sample_has(plain_keeper):
    written = shape(plain_keeper.shepherd_of(plain_keeper.run("true").attempt))
    stored = shape(protocol.first(load(CURRENT)["status of an ended task"]))
    assert written.keys() >= stored.keys()
    assert written["result"].keys() >= stored["result"].keys()


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_a_stored_spool_is_taken_over_after_a_reboot_and_its_pids_are_left_alone(tmp_path, sample):
    stored, old = load(sample), Spool(ClusterFolder(tmp_path / "cluster"), "node")
    old.shepherds.mkdir(parents=True)
    old.journal.write_bytes(stored["journal"])
    old.meters.write_bytes(stored["meters"])
    (old.shepherds / "ended").write_bytes(stored["status of an ended task"])
    Path(old.home.runtime_link("node")).symlink_to(os.getcwd())  # its name is another's by now
    Path("9").mkdir()

    with subprocess.Popen(["sleep", "600"], start_new_session=True) as stranger:
        try:
            status = protocol.first(stored["status of a running task"])
            born = processes.find(stranger.pid).started / processes.TICKS_PER_SECOND
            status |= {"shepherd": stranger.pid, "pid": stranger.pid}
            status |= {"since_boot": (born - 1, born + 1), "scratch": os.path.abspath("9")}
            (old.shepherds / "running").write_bytes(protocol.pack(status))
            assert not old.is_busy

            keeper = KeeperRig(tmp_path / "cluster", cgroups=False)
            ended = {report.attempt: report for report in keeper.inventory.ended}
            keeper.close()
            assert (is_alive(stranger.pid), os.listdir()) == (True, ["9"])
        finally:
            stranger.kill()
    assert (ended[7], ended[8].exit_code) == (ENDED, 5)
    assert (ended[9].cause.code, ended[9].usage.user_cpu) == ("host_lost", 1.5)
    assert "rebooted" in ended[9].cause.message
    assert ended[9].ended_at - ended[9].started_at == pytest.approx(40)  # up to its last sample


def make_sample():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        keeper = KeeperRig(Path(folder, "cluster"), cgroups=False)
        attempt = keeper.start(gated("job"))
        pid_in("job.started")
        statuses = {"an ended": (8, keeper.shepherd_of(keeper.run("exit 5").attempt))}
        statuses["a running"] = 9, keeper.shepherd_of(attempt)
        keeper.close()

    sample = {name: msgpack.encode(value) for name, (value, _) in VALUES.items()}
    sample["journal"] = framing.frame(ENDED)
    for name, (number, status) in statuses.items():
        status |= {"boot": "an earlier one", "attempt": number, "started": 100.0}
        status |= {"order": msgpack.encode(start(number)), "scratch": f"/scratch/{number}"}
        sample[f"status of {name} task"] = protocol.pack(status)
    with open(CURRENT, "x") as file:
        print(json.dumps({name: each.hex() for name, each in sample.items()}, indent=1), file=file)


if __name__ == "__main__":
    make_sample()
