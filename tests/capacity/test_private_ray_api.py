"""What happens when a later Ray changes its private API, and where rota may use that API."""

import re
import sys
import tomllib
from pathlib import Path

import pytest
import ray

from rota.capacity import private_ray_api, ray_nodes
from rota.launch.join_check import RayHead
from rota.launch.ray_node import RayNode
from rota.launch.start_options import StartOptions
from tests.support.machines import PROJECT

PRIVATE_IMPORT = re.compile(
    r"\bray(\.\w+)*\._[a-z]|\bray\.(core|dashboard|experimental)\b|from ray\S* import .*\b_[a-z]"
)


def test_only_the_listed_modules_import_rays_private_api():
    sources = [*PROJECT.glob("rota/**/*.py"), *PROJECT.glob("actors/*.py")]
    users = {path.resolve() for path in sources if PRIVATE_IMPORT.search(path.read_text())}
    assert {str(path.relative_to(PROJECT)) for path in users} == {
        "rota/capacity/private_ray_api.py",
        "rota/launch/job_ray/infeasible.py",
        "rota/launch/job_ray/private_node.py",
    }


def test_ray_has_no_upper_bound_and_errors_recommend_the_locked_version():
    needs = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
    (requirement,) = (each for each in needs if each.startswith("ray["))
    assert re.fullmatch(r"ray\[default\]>=[\d.]+; sys_platform == 'linux'", requirement)
    assert f"\nray=={private_ray_api.NEWEST_TESTED}." in (PROJECT / "requirements.lock").read_text()


def test_a_feature_that_rota_can_do_without_is_dropped_and_logged_once(monkeypatch, caplog):
    monkeypatch.setattr(private_ray_api, "_logged", set())
    monkeypatch.setitem(sys.modules, "ray._private.state", None)
    for _ in range(2):
        assert (ray_nodes.draining_nodes(), ray_nodes.free_in_ray()) == ({}, {})
    drained, free = caplog.messages
    assert f"cannot see which nodes are being drained with Ray {ray.__version__}" in drained
    assert "cannot see what is free on each node" in free


def test_a_name_that_rota_needs_gives_an_error_with_the_cause_and_the_cure(monkeypatch):
    monkeypatch.setattr("rota.launch.join_check.is_listening", lambda address: True)
    monkeypatch.delattr("ray._raylet.GcsClient")
    told = r"cannot reach the head of a Ray with Ray .*'GcsClient'.*; install a newer rota, or Ray"
    with pytest.raises(private_ray_api.UnsupportedRay, match=told):
        RayHead("127.0.0.1:9")


def test_a_changed_signature_gives_the_same_error(monkeypatch):
    monkeypatch.setattr("ray._private.parameter.RayParams", lambda: None)
    with pytest.raises(private_ray_api.UnsupportedRay, match="cannot start a Ray node with Ray"):
        RayNode(Path.cwd(), StartOptions("local"))
