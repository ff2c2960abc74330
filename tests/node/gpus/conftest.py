import pytest

from tests.support.fake_nvml import FakeDriver, card
from tests.support.keeper import KeeperRig


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Two idle cards, for every process that the test starts."""
    driver = FakeDriver(tmp_path / "driver")
    driver.set(card(0), card(1))
    monkeypatch.setenv("LD_LIBRARY_PATH", driver.variables["LD_LIBRARY_PATH"])
    return driver


@pytest.fixture
def gpu_keeper(tmp_path, driver):
    """It samples only when the test asks for it, so each sample shows what the test has set."""
    rig = KeeperRig(tmp_path / "cluster", gpus="01", cgroups=False, sample_interval=3600)

    def set_gpus(*cards, **options):
        driver.set(*cards, **options)
        return rig.arrange().gpus

    rig.set_gpus = set_gpus
    yield rig
    driver.set()
    rig.close()
