import pytest

from tests.support.machines import Network
from tests.support.plain_ray import PlainRay


@pytest.fixture
def plain_ray(own_cluster):
    """Not yet started. `own_cluster` has its token, and is stopped first."""
    ray = PlainRay()
    own_cluster.env |= ray.env | own_cluster.env
    yield ray
    own_cluster.close()
    ray.close()


@pytest.fixture
def network():
    if reason := Network.obstacle():
        pytest.skip(reason)
    network = Network()
    yield network
    network.close()
