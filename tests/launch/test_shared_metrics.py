"""What the metrics and the page of a shared cluster show, and to whom."""

import pytest

from tests.support.programs import needs
from tests.support.waiting import until

PORT_OF_RAYS_METRICS = """
import ray, sys
ray.init(sys.argv[1], log_to_driver=False)
print("{NodeManagerAddress}:{MetricsExportPort}".format(**ray.nodes()[0]))
"""


@needs("curl")
@pytest.mark.timeout(400)
def test_only_a_token_shows_names_and_only_the_owners_shows_values(network):
    head = network.add_machine()
    head.write("rota.yaml", "shares: {tree: {secretproject: {shares: 1}}}")
    head.run("rota start --shared --head --cpus 1 --config rota.yaml")
    head.run("rota submit --project secretproject --sweep key=hunter2,x sleep 0.1", "alice")
    head.run("rota wait 1 && rota run sleep 0.1", "alice")
    status = head.json("rota status")
    metrics, with_token = status["metrics_url"], 'curl -s -H "Authorization: Bearer $(rota token)"'
    for path in ("/secretproject", "/alice"):
        until(lambda path=path: path in head.run(f"{with_token} {metrics}", "bob"))

    head.write("port.py", PORT_OF_RAYS_METRICS)
    login = "RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=/var/lib/rota/ray-token"
    port = head.run(f"{login} python port.py {status['ray_address']}").split()[-1]
    as_ray = 'curl -s -H "Authorization: Bearer $(cat /var/lib/rota/ray-token)"'
    for line, user, sign in (
        (f"curl -s {metrics}", "bob", "ray_rota_cpus"),
        (f"curl -s -H 'Authorization: Bearer wrong' {metrics}", "bob", "ray_rota_cpus"),
        (f"{as_ray} http://{port}/metrics", "root", "python_info"),  # a site may open this port
    ):
        text = head.run(line, user)
        assert (sign in text, "alice" in text, "secretproject" in text) == (True, False, False)

    for path in ("/jobs/1", "/jobs/1.1"):
        seen = [head.run(f"{with_token} {status['web_url']}{path}", u) for u in ("alice", "bob")]
        assert [("succeeded" in each, "hunter2" in each) for each in seen] == [
            (True, True),
            (True, False),
        ]
