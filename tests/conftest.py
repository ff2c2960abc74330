import os
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import run_order
from tests.support.cluster import LiveCluster
from tests.support.scenario import Scenario

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
        for name in ("PYTHONUNBUFFERED", "CUDA_VISIBLE_DEVICES"):  # which could hide a fault
            patch.delenv(name, raising=False)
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


class SharedCluster:
    """It starts when a test needs it, and can be closed until the next one does."""

    def __init__(self, tmp_path_factory):
        self._tmp_path_factory = tmp_path_factory
        self._cluster = None

    def get(self):
        if self._cluster is None:
            folder = self._tmp_path_factory.mktemp("shared")
            (folder / "rota.yaml").write_text("jobs: {kill_grace: 1s}\n")
            # This path is too long for a socket, and has a space and an accent.
            self._cluster = LiveCluster(folder / ("a long path é " * 10).strip())
            sizes = ["--cpus", 4, "--gpus", 2, "--memory", "8G"]
            self._cluster.rota("start", *sizes, "--config", folder / "rota.yaml")
        return self._cluster

    def close(self):
        cluster, self._cluster = self._cluster, None
        if cluster is not None:
            cluster.close()


@pytest.fixture(scope="session")
def _shared_cluster(tmp_path_factory):
    with closing(SharedCluster(tmp_path_factory)) as shared:
        yield shared


@pytest.fixture
def cluster(_shared_cluster, request):
    """An idle cluster of 4 CPUs, 2 GPUs and 8G, which other tests have used before."""
    yield (cluster := _shared_cluster.get())
    try:
        cluster.cancel_all()
    except BaseException:
        _shared_cluster.close()  # so that one broken cluster does not fail the whole group
        raise
    if run_order.ENDS_ITS_GROUP in request.node.stash:
        _shared_cluster.close()


@pytest.fixture
def own_cluster(tmp_path):
    """A cluster that has not been started."""
    cluster = LiveCluster(tmp_path / "cluster")
    yield cluster
    cluster.close()


@pytest.fixture
def configure(cluster):
    Path("before.yaml").write_text(cluster.rota("config", "show").stdout)

    def apply(text):
        Path("rota.yaml").write_text(text)
        cluster.rota("config", "apply")

    yield apply
    cluster.rota("config", "apply", "before.yaml")
