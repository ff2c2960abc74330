import pytest

from tests.support.keeper import KeeperRig


@pytest.fixture
def keeper(tmp_path):
    rig = KeeperRig(tmp_path / "cluster")
    yield rig
    rig.close()
