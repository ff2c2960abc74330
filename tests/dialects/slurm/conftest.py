import os
from contextlib import closing
from pathlib import Path

import pytest

from rota.dialects.command_links import link
from tests.support import run_order
from tests.support.programs import run_line
from tests.support.shared_cluster import ClusterOnDemand


def pytest_collection_modifyitems(items):
    """The conformance tests are slow. Their files are kept as they ran on Slurm."""
    for item in items:
        if item.path.parent == Path(__file__).with_name("conformance"):
            item.add_marker(pytest.mark.slow)
        if "conforming_cluster" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("slurm"))


@pytest.fixture(scope="session")
def linked(tmp_path_factory):
    link(folder := tmp_path_factory.mktemp("s commands"), "slurm")
    return folder


def _put_on_path(linked, cluster, monkeypatch):
    monkeypatch.setenv("PATH", f"{linked}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("ROTA_HOME", cluster.env["ROTA_HOME"])
    for name in [name for name in os.environ if name.startswith(("SLURM", "SBATCH_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def on_path(cluster, linked, monkeypatch):
    """The s* commands come first on PATH, for the shared cluster."""
    _put_on_path(linked, cluster, monkeypatch)


@pytest.fixture(scope="session")
def _conforming_cluster(tmp_path_factory):
    with closing(ClusterOnDemand(tmp_path_factory, gpus=0, memory="4G")) as shared:
        yield shared


@pytest.fixture
def conforming_cluster(_conforming_cluster, linked, monkeypatch, request):
    """The same for the cluster that the conformance suite expects: 4 CPUs, 4G and no GPUs."""
    _put_on_path(linked, cluster := _conforming_cluster.get(), monkeypatch)
    yield cluster
    if run_order.ENDS_ITS_GROUP in request.node.stash:
        _conforming_cluster.close()


@pytest.fixture
def s(on_path):
    return run_line
