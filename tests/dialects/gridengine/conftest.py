import os
from pathlib import Path

import pytest

from rota.dialects.command_links import link
from tests.support.programs import run_line


def pytest_collection_modifyitems(items):
    """The conformance tests are slow. Their files are kept as they ran on Grid Engine."""
    for item in items:
        if item.path.parent == Path(__file__).with_name("conformance"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def linked(tmp_path_factory):
    link(folder := tmp_path_factory.mktemp("q commands"), "gridengine")
    return folder


@pytest.fixture
def on_path(cluster, linked, tmp_path, monkeypatch):
    """The q* commands come first on PATH, for the shared cluster, and HOME is an empty folder."""
    (tmp_path / "own home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "own home"))
    monkeypatch.setenv("PATH", f"{linked}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("ROTA_HOME", cluster.env["ROTA_HOME"])


@pytest.fixture
def q(on_path):
    return run_line
