import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.cluster import LiveCluster
from tests.support.scenario import Scenario

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_users_own_cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("ROTA_", "RAY_", "OMP_"))]:
            patch.delenv(name)
        for name in ("PYTHONUNBUFFERED", "CUDA_VISIBLE_DEVICES"):  # which could hide a fault
            patch.delenv(name, raising=False)
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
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
    """Its folder has a path that is too long for a socket, with a space and an accent."""
    folder = tmp_path_factory.mktemp("shared")
    (folder / "rota.yaml").write_text("jobs: {kill_grace: 1s}\n")
    cluster = LiveCluster(folder / ("a long path é " * 10).strip())
    sizes = ["--cpus", 4, "--gpus", 2, "--memory", "8G"]
    cluster.rota("start", *sizes, "--config", folder / "rota.yaml")
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(_shared_cluster):
    """An idle cluster of 4 CPUs, 2 GPUs and 8G, which other tests have used before."""
    yield _shared_cluster
    jobs = _shared_cluster.api.jobs()
    if jobs:
        _shared_cluster.rota("cancel", *(job.id for job in jobs), status=None)
    _shared_cluster.api.wait(jobs, timeout=60)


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
