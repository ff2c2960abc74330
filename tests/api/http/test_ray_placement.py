"""Label selectors and Ray's own resources choose a submission's hosts as they do in Ray."""

import pytest

from tests.api.http.test_ray_jobs import client_of
from tests.support.cluster import LiveCluster
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400), pytest.mark.xdist_group("placement")]

NODES = {
    "east": {"labels": {"zone": "east"}},
    "west": {"labels": {"zone": "west"}, "num_gpus": 1, "resources": {"accelerator_type:T4": 1}},
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The head has no zone."""
    folder = tmp_path_factory.mktemp("site")
    cluster = LiveCluster(folder / "cluster")
    cluster.env["HOME"] = str(folder)
    cluster.rota("start", "--cpus", 1)
    for name, parameters in NODES.items():
        cluster.add_node(name, 1, **parameters)
    until(lambda: list(cluster.host_states().values()) == ["up"] * 3, timeout=120)
    yield cluster
    cluster.close()


def hosts_for(site, **wishes):
    """Each host has room for one job, so three equal jobs take all the hosts that suit them."""
    client = client_of(site)
    names = [client.submit_job(entrypoint="sleep 600", **wishes) for _ in range(3)]
    jobs = [site.api.job(client.get_job_info(name).job_id) for name in names]

    def is_settled(job):
        codes = {reason["code"] for reason in site.json("why", job.id)["reasons"]}
        return job.record().hosts or "in_line" not in codes

    until(lambda: jobs[0].record().hosts and all(map(is_settled, jobs)))
    found = {host for job in jobs for host in job.record().hosts}
    site.rota("cancel", "--mine")
    site.api.wait(jobs)
    return {host if host in NODES else "head" for host in found}


@pytest.mark.parametrize(
    ("selector", "hosts"),
    [
        ({"zone": "east"}, {"east"}),
        ({"zone": "!east"}, {"west", "head"}),
        ({"zone": "in(east, west)"}, {"east", "west"}),
        ({"zone": "in(north,west)"}, {"west"}),
        ({"zone": "!in(east,west)"}, {"head"}),
        ({"zone": "west", "unheard-of": "!in(a,b)"}, {"west"}),
        ({"ray.io/accelerator-type": "in(T4,A100)"}, {"west"}),
    ],
)
def test_a_label_selector_takes_the_hosts_that_ray_would(site, selector, hosts):
    assert hosts_for(site, entrypoint_label_selector=selector) == hosts


@pytest.mark.parametrize(
    ("resource", "gpus", "hosts"),
    [
        ("accelerator_type:T4", 0, {"west"}),
        ("accelerator_type:T4", 1, {"west"}),
        ("node:__internal_head__", 0, {"head"}),
        ("node:127.0.0.1", 0, {"head", "east", "west"}),
    ],
)
def test_rays_own_resources_take_the_hosts_that_have_them(site, resource, gpus, hosts):
    wishes = {"entrypoint_resources": {resource: 0.001}, "entrypoint_num_gpus": gpus}
    assert hosts_for(site, **wishes) == hosts


def test_a_node_can_be_selected_by_its_id(site, tmp_path):
    site.on_ray(f"""
        (east,) = (node["NodeID"] for node in ray.nodes() if node["NodeName"] == "east")
        open({str(tmp_path / "id")!r}, "w").write(east)
    """)
    selector = {"ray.io/node-id": (tmp_path / "id").read_text()}
    assert hosts_for(site, entrypoint_label_selector=selector) == {"east"}


def test_what_no_host_has_is_refused_with_the_cause(site):
    for wishes, told in [
        ({"entrypoint_resources": {"node:192.0.2.1": 1}}, "no host has node:192.0.2.1"),
        ({"entrypoint_resources": {"accelerator_type:H100": 1}}, "no host has accelerator_type"),
        ({"entrypoint_label_selector": {"zone": "in(north,south)"}}, "no host could ever"),
    ]:
        with pytest.raises(RuntimeError, match=f"status code 400: .*{told}"):
            client_of(site).submit_job(entrypoint="true", **wishes)
