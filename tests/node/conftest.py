import pytest

from tests.support.keeper import KeeperRig


@pytest.fixture
def plain_keeper(tmp_path):
    rig = KeeperRig(tmp_path / "cluster", cgroups=False)
    yield rig
    rig.close()


@pytest.fixture(params=["sampling", pytest.param("cgroups", marks=pytest.mark.slow)])
def keeper(request, plain_keeper):
    if request.param == "cgroups":
        enforcement = plain_keeper.arrange(cgroups=True).memory_enforcement
        if enforcement == "sampling":
            pytest.skip("this user cannot have cgroups here")
    return plain_keeper
