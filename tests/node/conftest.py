import pytest

from tests.support.keeper import KeeperRig


@pytest.fixture
def plain_keeper(tmp_path, request):
    """A keeper without cgroups, unless pytest was given `--cgroups`."""
    rig = KeeperRig(tmp_path / "cluster", cgroups=request.config.getoption("cgroups"))
    yield rig
    rig.close()


@pytest.fixture(params=["sampling", pytest.param("cgroups", marks=pytest.mark.slow)])
def keeper(request, plain_keeper):
    is_wanted = request.param == "cgroups"
    if plain_keeper.arrange(cgroups=is_wanted).memory_enforcement == "sampling" and is_wanted:
        pytest.skip("this user cannot have cgroups here")
    return plain_keeper
