from contextlib import closing

import pytest

import rota
from tests.support.remote import Laptop, Link


@pytest.fixture
def link(cluster):
    with closing(Link(cluster.api.status()["web_url"])) as link:
        yield link


@pytest.fixture
def remote(cluster, link):
    return rota.connect(link.url, token=cluster.api.token())


@pytest.fixture
def laptop(cluster, link, tmp_path):
    return Laptop(tmp_path / "laptop", link.url, cluster.api.token())
