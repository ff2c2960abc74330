from contextlib import closing

import pytest

from tests.support.keeper import KeeperRig


@pytest.fixture
def plain_keeper(tmp_path, request):
    """A keeper without cgroups, unless pytest was given `--cgroups`."""
    rig = KeeperRig(tmp_path / "cluster", cgroups=request.config.getoption("cgroups"))
    yield rig
    rig.close()


@pytest.fixture(params=["sampling", pytest.param("cgroups", marks=pytest.mark.slow)])
def keeper(tmp_path, request):
    is_wanted = request.param == "cgroups"
    with closing(KeeperRig(tmp_path / "cluster", cgroups=is_wanted)) as rig:
        if is_wanted and rig.arrange().memory_enforcement == "sampling":
            pytest.skip("this user cannot have cgroups here")
        yield rig
