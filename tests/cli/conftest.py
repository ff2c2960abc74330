from pathlib import Path

import pytest


@pytest.fixture
def configure(cluster):
    Path("before.yaml").write_text(cluster.rota("config", "show").stdout)

    def apply(text):
        Path("rota.yaml").write_text(text)
        cluster.rota("config", "apply")

    yield apply
    cluster.rota("config", "apply", "before.yaml")
