import re
from contextlib import closing

import pytest
import ray
from packaging.version import Version

from tests.support.machines import Network
from tests.support.programs import needs
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

SCRIPT = """#!/bin/sh
id -un; id -Gn; stat -c %U "$TMPDIR" "$TMPDIR/.rota-script.sh"
touch "$TMPDIR/litter"
kill -0 $PPID 2> /dev/null && echo "it can signal its shepherd"
for file in ray-token hosts/node2/ray-keys/host.key rota.db rota.db-wal rota.db.ledger; do
    cat "$ROTA_HOME/$file" > /dev/null 2>&1 && echo "it can read $file"
done
echo end
"""


PORT_OF_RAYS_METRICS = """
import ray, sys
ray.init(sys.argv[1], log_to_driver=False)
print("{NodeManagerAddress}:{MetricsExportPort}".format(**ray.nodes()[0]))
"""


@pytest.fixture(scope="module")
def machines():
    """The head of a shared cluster, which runs no jobs, and a worker."""
    if reason := Network.obstacle():
        pytest.skip(reason)
    with closing(Network()) as network:
        head, worker = network.add_machine(), network.add_machine()
        head.run("rota start --shared --head --submit-only && rota gridengine link /srv/q")
        worker.write("token", head.run("cat /var/lib/rota/ray-token"))
        join = "rota start --join node1 --token-file token --cpus 2"
        assert "add --shared" in worker.run(join, status=1)
        worker.run(f"{join} --shared")
        yield head, worker


@needs("curl")
@pytest.mark.xdist_group("users")
def test_only_a_token_shows_names_and_only_the_owners_shows_values(machines):
    head, _ = machines
    head.write("rota.yaml", "shares: {tree: {secretproject: {shares: 1}}}")
    head.run("rota config apply rota.yaml")
    job = head.run("rota submit --project secretproject --sweep key=hunter2,x sleep 0.1", "alice")
    head.run(f"rota wait {job} && rota run sleep 0.1", "alice")
    status = head.json("rota status")
    metrics, with_token = status["metrics_url"], 'curl -s -H "Authorization: Bearer $(rota token)"'
    for path in ("/secretproject", "/alice"):
        until(lambda path=path: path in head.run(f"{with_token} {metrics}", "bob"))

    head.write("port.py", PORT_OF_RAYS_METRICS)
    assert "only root may" in head.run("rota ray-env", "bob", status=1)
    login = 'eval "$(rota ray-env)";'
    port = head.run(f"{login} python port.py {status['ray_address']}").split()[-1]
    as_ray = f'{login} curl -s -H "Authorization: Bearer $(cat "$RAY_AUTH_TOKEN_PATH")"'
    for line, user, sign in (
        (f"curl -s {metrics}", "bob", "ray_rota_cpus"),
        (f"curl -s -H 'Authorization: Bearer wrong' {metrics}", "bob", "ray_rota_cpus"),
    ):
        text = head.run(line, user)
        assert (sign in text, "alice" in text, "secretproject" in text) == (True, False, False)
    text = head.run(f"{as_ray} http://{port}/metrics || true")  # A site may open this port.
    assert ("python_info" in text) == (Version(ray.__version__) >= Version("2.61"))
    assert ("alice" in text, "secretproject" in text) == (False, False)

    ports = set(re.findall(r":(\d+) ", head.run("ss -Hltn")))
    assert len(ports) > 5
    urls = " ".join(f"http://{head.ip}:{each}/metrics" for each in ports)
    assert head.run(f"curl -s -m 2 {urls} | grep -ac '^# HELP' || true", "bob") == "0"

    for path in (f"/jobs/{job}", f"/jobs/{job}.1"):
        seen = [head.run(f"{with_token} {status['web_url']}{path}", u) for u in ("alice", "bob")]
        assert [("succeeded" in each, "hunter2" in each) for each in seen] == [
            (True, True),
            (True, False),
        ]
    head.run("rota config apply /dev/null")


@pytest.mark.xdist_group("users")
def test_each_user_runs_as_itself_and_is_refused_the_others_jobs(machines):
    """This is the last test on these machines, since it stops the cluster."""
    head, worker = machines
    for user, groups in (("alice", "alice lab"), ("bob", "bob")):
        head.write("job.sh", SCRIPT, user)
        assert head.run("rota run job.sh", user).split("\n") == [user, groups, user, user, "end"]
    assert "root may not run jobs" in head.run("rota submit true", status=1)
    assert worker.run("rota run id -un", "bob") == "bob"
    program = "import os, rota; print(rota.connect().executor().submit(os.getuid).result())"
    assert head.run(f"python -c '{program}'", "bob") == "59002"

    # Files are opened as the user, when they are written and when they are read.
    head.run("chown bob /srv/work")
    job = head.run("rota submit --stdout /srv/work/planted true", "bob")
    until(lambda: worker.json("rota jobs --mine", "bob")[0]["state"] == "error")
    for command in ("jobs", f"show {job}", f"why {job}", f"wait {job}", "jobs --json"):
        assert "planted" not in head.run(f"rota {command} 2>&1; true", "alice")
    assert "planted" in head.run(f"rota why {job}", "bob")
    lure = head.run("rota submit --stdout lure ln -sf /var/lib/rota/ray-token lure", "bob")
    assert "Permission denied" in head.run(f"rota wait {lure}; rota logs {lure}", "bob", status=1)

    line = "-terse -cwd -v KEY=hunter2 -b y 'echo hunter2; sleep 600'"
    job = head.run(f"/srv/q/qsub {line}", "alice")
    until(lambda: head.run(f"rota logs {job}", "alice") == "hunter2")
    for command in (f"rota show {job}", f"rota show {job} --json", f"/srv/q/qstat -j {job}"):
        assert "hunter2" in head.run(command, "alice")
        assert "hunter2" not in head.run(command, "bob")
    for action in (
        "cancel",
        "hold",
        "suspend",
        "requeue",
        "logs",
        "alter --retries 1",
        "charge --pid 1",
    ):
        assert "is alice's" in head.run(f"rota {action} {job}", "bob", status=1)
    for command in ("qdel", "qresub", "qalter -v A=1", "qmod -sj"):
        head.run(f"! /srv/q/{command} {job}", "bob")
    head.run("rota cancel --state running", "bob", status=None)
    folders = f"/var/lib/rota {head.runtime_folder()} {worker.runtime_folder()}"
    assert worker.run(f"find -L {folders} -readable -type f -size +0; true", "bob") == ""

    head.write("/srv/work/rota.yaml", "access: {operators: [bob]}")
    for action in (
        "config apply /srv/work/rota.yaml",
        "drain node2",
        "queues disable all.q",
        "shares --reset /",
        "reserve --time 1h",
        "submit --priority 1 true",
    ):
        assert "only an operator" in head.run(f"rota {action}", "bob", status=1)
    assert "only root may stop" in head.run("rota stop", "bob", status=1)
    assert head.json(f"rota show {job}", "alice")["state"] == "running"

    head.run("rota config apply /srv/work/rota.yaml")
    head.run(f"rota cancel {job}", "bob")
    head.run("rota stop")
    assert "is not running" in head.run("rota submit true", "alice", status=1)


def test_an_ordinary_users_cluster_serves_only_those_it_trusts_and_runs_all_as_that_user(network):
    machine, rota = network.add_machine(), "ROTA_HOME=/srv/work/alice/cluster rota"
    machine.run("install -d -o alice /srv/work/alice && chmod 1777 /srv/work")
    assert "cannot enter /srv/alice" in machine.run("rota start --shared", "alice", status=1)
    assert "whose jobs run as alice" in machine.run(f"{rota} start --shared 2>&1", "alice")
    assert "bob is not one" in machine.run(f"{rota} jobs", "bob", status=1)

    machine.write("rota.yaml", "access: {trusted_users: [bob]}", "alice")
    machine.run(f"{rota} config apply", "alice")
    assert machine.run(f"cd /srv/work && {rota} run id -un", "bob") == "alice"
    assert machine.json(f"{rota} show 1", "bob")["user"] == "bob"
    machine.run(f"{rota} stop", "alice")
