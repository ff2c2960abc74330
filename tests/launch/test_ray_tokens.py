"""Ray asks for its token on every supported version, though their defaults differ."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rota.launch import job_ray
from rota.launch.token_check import require_token_authentication
from rota.model.errors import Refused


def test_a_ray_with_a_token_passes_the_check(cluster):
    require_token_authentication(cluster.api.status()["ray_address"])


@pytest.mark.slow
def test_an_open_ray_is_not_shared_even_by_somebody_who_has_a_token(plain_ray, own_cluster):
    plain_ray.start("--num-cpus=1", RAY_AUTH_MODE="disabled")
    with pytest.raises(Refused, match="anybody can use this Ray"):
        require_token_authentication(plain_ray.address)

    if os.getuid() == 0:  # Only root's cluster runs jobs as their submitters.
        own_cluster.env["ROTA_HOME"] = f"{plain_ray.folder}/rota"
        os.chmod(plain_ray.folder, 0o711)
        assert own_cluster.env["RAY_AUTH_MODE"] == "token"
        words = ["start", "--shared", "--address", plain_ray.address]
        told = own_cluster.rota(*words, status=1).stderr
        # From 2.61 on, an open Ray itself refuses a client that sends a token.
        assert "anybody can use this Ray" in told or "does not take this machine's token" in told


def test_a_job_is_refused_a_ray_that_is_too_old_to_have_a_token():
    Path("ray.py").write_text("__version__ = '2.51.2'")
    words = [sys.executable, os.path.dirname(job_ray.__file__), json.dumps({"head": "127.0.0.1"})]
    environment = os.environ | {"PYTHONPATH": os.getcwd(), "ROTA_HOST": "node1"}
    node = subprocess.run(words, env=environment, capture_output=True, text=True)
    assert node.returncode == 1
    assert "Ray 2.51.2 has no token authentication" in json.loads(node.stdout)["failure"]
