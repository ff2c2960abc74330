import os
from pathlib import Path

import pytest

from rota.client.submit.submission import build_submission
from rota.dialects.headers.stored_options import check
from rota.protocol.connection import GatewayClient
from rota.protocol.options.combining import read_keywords

SITE = {
    "queues": ["short", "long"],
    "host_groups": {"@rack": ("n1", "n2")},
    "types": {
        "features": "list", "ssd": "flag", "matlab": "number", "model": "string", "disk": "size",
        "scratch_free": "size", "mem_free": "size", "mem_total": "size", "swap_free": "size",
    },
    "aliases": {},
    "has_mailer": True,
    "most_cpus": 16,
    "most_gpus": 4,
}  # fmt: skip


class Site(GatewayClient):
    """Answers the two questions that a translation asks of a cluster."""

    def __init__(self, changes):
        self._site = SITE | changes

    def query(self, op, select=None):
        if op == "site_info":
            return self._site
        return [{"id": "7"}, {"id": "8"}] if select["names"] == ["align"] else []


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(folder := tmp_path_factory.mktemp("home")))
    for name in ("OMP_NUM_THREADS", "LSF_UNIT_FOR_LIMITS"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def translate(home):
    """Returns the submission of a script that has these lines after its first."""

    def build(lines, *, first="#!/bin/bash", site=None, **options):
        Path("job.sh").write_text(f"{first}\n{lines}\ntrue\n")
        job = build_submission(
            ["job.sh"],
            read_keywords(options),
            must_exist=True,
            get_gateway=lambda: Site(site or {}),
        )
        job.dialect = job.fields.get("dialect", {})
        if job.dialect.get("name") in ("pbs", "lsf"):
            check(job.dialect["origin"])
        job.logs = [
            os.path.relpath(job.options[key]) for key in ("stdout", "stderr") if key in job.options
        ]
        job.asked = {
            name: value
            for name, value in job.options.items()
            if name not in ("stdout", "stderr")
            and (name, value) not in (("name", "job.sh"), ("rank_cpus", 1))
        }
        return job

    return build
