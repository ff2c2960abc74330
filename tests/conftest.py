import os
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import run_order
from tests.support.cluster import LiveCluster
from tests.support.scenario import Scenario
from tests.support.shared_cluster import ClusterOnDemand

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--cgroups", action="store_true", help="let every test's keeper use cgroups")


@pytest.hookimpl(trylast=True)  # after -m and -k have chosen the tests
def pytest_collection_modifyitems(items):
    run_order.arrange(items)


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_users_own_cluster(tmp_path_factory, worker_id):
    # The workers share one cache, so that they do not each measure Java's speed.
    own_folder = tmp_path_factory.getbasetemp()
    cache = (own_folder if worker_id == "master" else own_folder.parent) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("ROTA_", "RAY_", "OMP_"))]:
            patch.delenv(name)
        for name in ("PYTHONUNBUFFERED", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
            patch.delenv(name, raising=False)  # It could hide a fault.
        if os.path.exists("/dev/nvidiactl"):  # A library that cannot load hides the real GPUs.
            (hiding := tmp_path_factory.mktemp("no-gpus") / "libnvidia-ml.so.1").touch()
            patch.setenv("LD_LIBRARY_PATH", str(hiding.parent), prepend=os.pathsep)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("XDG_CACHE_HOME", str(cache))
        patch.setenv("ROTA_SHARED_HOME", str(tmp_path_factory.mktemp("machine") / "rota"))
        yield


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def scenario(tmp_path):
    scenario = Scenario(tmp_path)
    scenario.store._database.execute("PRAGMA synchronous = OFF")  # no test here cuts the power
    yield scenario
    scenario.store.close()


@pytest.fixture(scope="session")
def _shared_cluster(tmp_path_factory):
    with closing(ClusterOnDemand(tmp_path_factory)) as shared:
        yield shared


@pytest.fixture
def cluster(_shared_cluster, request):
    """An idle cluster of 4 CPUs, 2 GPUs and 8G, which other tests have used before."""
    yield (cluster := _shared_cluster.get())
    if run_order.ENDS_ITS_GROUP in request.node.stash:
        _shared_cluster.close()
        return
    try:
        cluster.cancel_all()
    except BaseException:
        _shared_cluster.close()  # so that one broken cluster does not fail the whole group
        raise


@pytest.fixture
def disposable_cluster(_shared_cluster):
    """The same cluster, for a test that leaves it unfit for others and so runs after them."""
    yield _shared_cluster.get()
    _shared_cluster.close()


@pytest.fixture
def own_cluster(tmp_path):
    """A cluster that has not been started. A start is costly, so prefer the `cluster` fixture."""
    cluster = LiveCluster(tmp_path / "cluster")
    yield cluster
    cluster.close()


@pytest.fixture
def configure(cluster):
    def apply(text):
        Path("rota.yaml").write_text(text)
        cluster.apply_config("rota.yaml")

    before = Path("before.yaml").absolute()
    before.write_text(cluster.rota("config", "show").stdout)
    yield apply
    cluster.apply_config(before)
