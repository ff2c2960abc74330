"""Makes device nodes in /dev, so it runs only in the VM of `scripts/test-vm`, as root."""

import os
import stat
from pathlib import Path

import pytest

from rota.model.jobs.request import Resources
from tests.support.fake_nvml import FakeDriver, card
from tests.support.keeper import KeeperRig
from tests.support.waiting import lines

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.getuid() != 0 or not Path("/etc/rota-test-vm").exists(), reason="needs root in the VM"
    ),
]
# Opening a node that has no driver fails too, but with another error than a refusal.
TRY_ALL = """
for name in nvidia0 nvidia1 nvidiactl; do
    (: </dev/$name) 2>&1 | grep -q 'not permitted' || printf '%s ' $name
done; echo
"""


@pytest.fixture
def keeper(tmp_path, monkeypatch):
    nodes = {Path("/dev/nvidia0"): 0, Path("/dev/nvidia1"): 1, Path("/dev/nvidiactl"): 255}
    for path, minor in nodes.items():
        os.mknod(path, stat.S_IFCHR | 0o666, os.makedev(195, minor))
    driver = FakeDriver(tmp_path / "driver")
    driver.set(card(0), card(1))
    monkeypatch.setenv("LD_LIBRARY_PATH", driver.variables["LD_LIBRARY_PATH"])
    rig = KeeperRig(tmp_path / "cluster", gpus="01")
    yield rig
    rig.close()
    for path in nodes:
        path.unlink()


def test_a_task_can_open_only_the_gpus_that_it_was_granted(keeper):
    def can_open(*ids):
        report = keeper.run(TRY_ALL, resources=Resources(gpus=len(ids)), gpus=ids)
        return lines(f"rota-{report.attempt}.out")[0].split()

    assert can_open("1") == ["nvidia1", "nvidiactl"]
    assert can_open() == ["nvidiactl"]
    assert can_open("0") == ["nvidia0", "nvidiactl"]
    assert can_open("0", "1") == ["nvidia0", "nvidia1", "nvidiactl"]
