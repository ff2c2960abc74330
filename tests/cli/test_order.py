import os
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from tests.support.waiting import gated, lines, open_gate, pid_in

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_shares_shows_the_tree_survives_a_crash_and_can_be_reset(cluster, configure):
    configure("shares: {tree: {physics: {shares: 3}, biology: {children: {default: }}}}")
    record = cluster.submit("--project", "physics", "--cpus", 2, "sleep", "0.3").wait()

    def physics():
        return next(row for row in cluster.json("shares") if row["path"] == "/physics")

    assert {"path", "shares", "target", "usage", "actual"} <= physics().keys()
    assert physics()["usage"] == pytest.approx(2 * (record.ended_at - record.started_at), rel=1e-3)
    cluster.kill("share_tree"), cluster.kill("scheduler")
    assert physics()["usage"] == pytest.approx(2 * (record.ended_at - record.started_at), rel=1e-3)
    assert re.search(r"^physics +3 ", cluster.rota("shares").stdout, re.MULTILINE)

    cluster.rota("shares", "--reset", "/physics")
    assert physics()["usage"] == 0


def test_show_breaks_a_priority_into_its_parts_and_first_reorders(cluster, configure):
    configure("{order: {weights: {}}, urgency: {cpus: 1000}}")
    cluster.submit("--cpus", 4, "--shell", gated("a"))
    jobs = [cluster.submit("--cpus", 4, "--shell", f"echo {name} >>order") for name in "xyz"]
    cluster.rota("alter", jobs[0].id, "--override-tickets", 50)
    shown = cluster.rota("show", jobs[0].id).stdout
    assert re.search(r"weighted priority 0\.\d+ = 0\.50000 submitted \+ 0\.05000 urgency \+", shown)
    assert "+ 50 override" in shown
    assert "4,000 for its request" in shown

    cluster.rota("alter", jobs[0].id, "--override-tickets", 0)
    cluster.rota("alter", jobs[2].id, "--first")
    open_gate("a")
    cluster.api.wait(jobs)
    assert lines("order") == ["z", "x", "y"]


def test_a_bad_config_leaves_the_running_one(cluster, configure):
    configure("shares: {tree: {physics: {shares: 3}}}")
    Path("bad.yaml").write_text("shares:\n  tree:\n    physics: {shares: -3}\n")
    assert "bad.yaml:3: " in cluster.rota("config", "apply", "bad.yaml", status=1).stderr
    assert cluster.json("config", "show")["shares"]["tree"]["physics"]["shares"] == 3


@pytest.mark.slow
def test_the_example_order_is_found_by_its_entry_point(own_cluster, tmp_path):
    example = EXAMPLES / "site_order"
    (entry,) = tomllib.loads((example / "pyproject.toml").read_text())["project"]["entry-points"][
        "rota.orders"
    ].items()
    installed = tmp_path / "site" / "site_order-1.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: site-order\nVersion: 1\n")
    points = f"[rota.orders]\n{' = '.join(entry)}\nbroken = math:sqrt\n"
    (installed / "entry_points.txt").write_text(points)
    shutil.copy(example / "site_order.py", installed.parent)
    own_cluster.env["PYTHONPATH"] = os.fspath(installed.parent)

    Path("rota.yaml").write_text(f"order: {{policy: {entry[0]}}}")
    own_cluster.rota("start", "--cpus", 1, "--config", "rota.yaml")
    own_cluster.api.submit(gated("a"))
    pid_in("a.started")
    jobs = [own_cluster.api.submit(f"echo {limit} >>order", time=limit) for limit in ("9h", "1m")]
    open_gate("a")
    own_cluster.api.wait(jobs)
    assert lines("order") == ["1m", "9h"]

    Path("rota.yaml").write_text("order: {policy: broken}")
    own_cluster.rota("config", "apply")
    own_cluster.api.submit(["sleep", "600"], array=range(2))
    assert 'the order "broken" failed' in own_cluster.rota("status").stdout
