"""Ray's dashboard, the metrics, and the Prometheus and Grafana files that go with them."""

import json
import math
import os
import re
import shutil
import socket
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

import pytest

from rota.protocol.cluster_folder import this_host
from tests.support.cluster import LiveCluster
from tests.support.machines import PROJECT
from tests.support.programs import needs
from tests.support.shared_cluster import SharedCluster
from tests.support.waiting import until

MONITORING = PROJECT / "examples/monitoring"


def get(url, **headers):
    with (
        suppress(OSError),
        urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as response,
    ):
        return response.read().decode()
    return ""


def value(text, name, **labels):
    lines = re.findall(rf"(?m)^ray_rota_{name}(?:{{(.*)}})? (\S+)$", text)
    found = [float(n) for own, n in lines if all(f'{k}="{v}"' in own for k, v in labels.items())]
    return sum(found) if found else None


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with closing(SharedCluster(tmp_path_factory.mktemp("dashboard"))) as cluster:
        cluster.start("--dashboard")
        yield cluster


@pytest.mark.xdist_group("dashboard")
def test_the_dashboard_needs_the_token_and_rays_metrics_are_served(cluster):
    status, token = cluster.api.status(), Path(cluster.home.token)
    actors, header = f"{status['dashboard_url']}/api/v0/actors", f"Bearer {token.read_text()}"
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(actors)
    assert f"gateway:{this_host()}" in get(actors, Authorization=header)
    until(lambda: "python_info" in get(status["metrics_url"], Authorization=header))
    assert token.stat().st_mode & 0o077 == 0


@pytest.mark.xdist_group("dashboard")
def test_the_dashboard_has_the_actors_by_name_and_an_admins_events_in_their_log(cluster):
    status, (host,) = cluster.api.status(), cluster.api.hosts()
    token = {"Authorization": f"Bearer {Path(cluster.home.token).read_text()}"}
    actors = json.loads(get(f"{status['dashboard_url']}/api/v0/actors?detail=1", **token))
    alive = {
        each["repr_name"]: each
        for each in actors["data"]["result"]["result"]
        if each["state"] == "ALIVE"
    }
    assert alive.keys() == {
        "rota scheduler",
        "rota share tree",
        *(f"rota {role} {host['name']}" for role in ("host", "gateway")),
    }

    cluster.api.operate("disable", "all.q", reason="a test")
    cluster.api.operate("enable", "all.q")
    log = f"{status['dashboard_url']}/api/v0/logs/file?suffix=err"
    log += f"&actor_id={alive['rota scheduler']['actor_id']}"
    until(lambda: re.search(r"disable_queue by .*all\.q.*a test", get(log, **token)))


@pytest.fixture(scope="module")
def new_cluster(tmp_path_factory):
    """It has run no job. Of the two tests that use it, only the second submits any."""
    cluster = LiveCluster(tmp_path_factory.mktemp("metrics") / "cluster")
    cluster.rota("start", "--cpus", 3, "--gpus", 1)
    yield cluster
    cluster.close()


@pytest.mark.slow
@pytest.mark.xdist_group("metrics")
def test_every_counter_is_there_at_0_from_the_start_and_for_a_new_queue(new_cluster, tmp_path):
    (tmp_path / "rota.yaml").write_text("queues: {all.q: {}, short: {}}")
    url = new_cluster.api.status()["metrics_url"]

    def assert_zeros(queue):
        text = get(url)
        for name in ("slot_seconds_total", "cpu_seconds_total", "wait_seconds_count"):
            assert value(text, name, queue=queue) == 0, name
        for state in ("succeeded", "failed", "cancelled", "error"):
            assert value(text, "ends_total", queue=queue, state=state) == 0, state
        assert value(text, "wait_seconds_bucket", queue=queue, le="+Inf") == 0
        assert value(text, "starts_total") == 0

    until(lambda: value(get(url), "up"))
    assert_zeros("all.q")
    assert_zeros("other")
    new_cluster.rota("config", "apply", tmp_path / "rota.yaml")
    assert_zeros("short")
    new_cluster.apply_config(os.devnull)


@pytest.mark.slow
@pytest.mark.xdist_group("metrics")
def test_the_metrics_have_the_right_values_and_need_no_token_here(new_cluster):
    api = new_cluster.api
    api.submit("exit $ROTA_TASK_ID", array="0-2").wait()
    api.submit("sleep 600", cpus=2, gpus=1)
    api.submit("true", cpus=3, array="1-7")
    wanted = [
        ("jobs", {"state": "pending", "queue": "all.q"}, 1),
        ("tasks", {"state": "pending"}, 7),
        ("tasks", {"state": "running"}, 1),
        ("starts_total", {}, 4),
        ("ends_total", {"state": "failed"}, 2),
        ("wait_seconds_count", {}, 3),
        ("cpus_used", {}, 2),
        ("gpus_used", {}, 1),
        ("slots", {"queue": "all.q"}, 3),
        ("hosts", {"state": "up"}, 1),
        ("hosts", {"state": "down"}, 0),
        ("share_actual", {}, 1),
    ]

    def seen():
        text = get(api.status()["metrics_url"])
        return [(name, labels, value(text, name, **labels)) for name, labels, _ in wanted]

    with suppress(AssertionError):
        until(lambda: seen() == wanted)
    assert seen() == wanted


@pytest.mark.skipif(os.getuid() != 0 or not shutil.which("curl"), reason="needs root and curl")
@pytest.mark.xdist_group("dashboard")
def test_a_personal_clusters_metrics_name_its_user_to_no_other_account(cluster):
    cluster.api.submit("sleep 0.1").wait()
    url = cluster.api.status()["metrics_url"]
    until(lambda: value(get(url), "share_actual") is not None)
    text = subprocess.check_output(["curl", "-sq", url], user=65534, cwd="/", text=True)
    assert (value(text, "cpus"), value(text, "share_actual")) == (4, None)


@pytest.mark.xdist_group("dashboard")
def test_the_dashboard_shows_what_runs_on_each_host_and_leads_to_the_page(cluster):
    status, (host,) = cluster.api.status(), cluster.api.hosts()
    token = {"Authorization": f"Bearer {Path(cluster.home.token).read_text()}"}

    def shown():
        found = json.loads(get(f"{status['dashboard_url']}/events", **token))["data"]["events"]
        return "\n".join(each["message"] for events in found.values() for each in events)

    job = cluster.api.submit("sleep 600 # hunter2", name="align\\njob 0", array="1-2", cpus=2)
    until(lambda: f"rota runs 2 tasks on {host['name']}:\njob {job.id} align" in shown())
    assert f"2 tasks running on 4 CPUs, {status['web_url']}/jobs/{job.id}" in shown()
    assert f"Its own page is {status['web_url']}/ " in shown()
    assert [each for each in ("hunter2", "key=", "\njob 0") if each in shown()] == []
    assert "rota web" in get(f"{status['dashboard_url']}/api/jobs/", **token)

    job.cancel()
    until(lambda: f"rota runs nothing on {host['name']}" in shown())
    assert "align" not in shown()


def plotted(address, query):
    """Asks as Grafana does, and returns the lines that have a finite point. A bad query raises."""
    now = time.time()
    span = {"start": now - 60, "end": now, "step": 1}
    asked = urllib.parse.urlencode({"query": query.replace("$__rate_interval", "1m"), **span})
    with urllib.request.urlopen(f"http://{address}/api/v1/query_range?{asked}") as response:
        answer = json.load(response)
    assert "warnings" not in answer, query
    lines = answer["data"]["result"]
    return [line for line in lines if any(math.isfinite(float(y)) for _, y in line["values"])]


@needs("prometheus")
@pytest.mark.xdist_group("dashboard")
def test_prometheus_scrapes_them_and_every_query_of_the_dashboard_has_data(cluster):
    place = urllib.parse.urlsplit(cluster.api.status()["metrics_url"]).netloc
    config = (MONITORING / "prometheus.yml").read_text()
    Path("rota-token").write_text(cluster.rota("token").stdout)
    Path("config.yml").write_text(config.replace("127.0.0.1:8266", place).replace("10s", "2s"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    words = [
        "--config.file=config.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    left = {each["expr"]: each["legendFormat"] for panel in panels for each in panel["targets"]}
    assert len(left) >= len(panels) > 0

    def work_and_ask():
        cluster.api.submit("sleep 0.5").wait()
        for query, legend in list(left.items()):
            if lines := plotted(address, query):
                labels = set(re.findall(r"{{(\w+)}}", legend))
                assert all(line["metric"].keys() == labels for line in lines), query
                del left[query]
        return not left

    with subprocess.Popen(["prometheus", *words], stderr=subprocess.DEVNULL) as prometheus:
        try:
            until(lambda: get(f"http://{address}/-/ready"))
            until(work_and_ask)
        except AssertionError as error:
            error.add_note(f"These queries are left: {list(left)}")
            raise
        finally:
            prometheus.kill()
