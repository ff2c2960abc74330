"""A shared cluster of two machines, used from a third that has no Ray and none of their files."""

import shlex

import pytest

from tests.support.machines import PROJECT
from tests.support.programs import needs
from tests.support.remote import NOT_LINUX
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

TRAIN = """
import os, pwd, socket, time
import helper

print(pwd.getpwuid(os.getuid()).pw_name, socket.gethostname(), helper.square(7))
for number in range(1, 1000):
    if os.path.exists("/srv/work/finish"):
        break
    print("line", number)
    time.sleep(0.1)
with open("result.txt", "w") as file:
    print(number - 1, file=file)
"""
MAP = """
import rota, helper
with rota.connect().executor() as pool:
    print(sum(pool.map(helper.square, range(100))))
"""
ASK_FOR_CONTENT = """
import rota, sys
print(rota.connect().gateway.query("snapshot", files=[{"name": "a", "digest": sys.argv[1]}]))
"""


@needs("curl")
def test_a_user_works_from_another_machine_and_a_second_can_see_and_touch_nothing(network):
    head, worker, laptop = (network.add_machine() for _ in range(3))
    head.write("rota.yaml", "web: {host: 0.0.0.0}")
    head.run("rota start --shared --head --submit-only --config rota.yaml")
    worker.write("token", head.run("cat /var/lib/rota/ray-token"))
    worker.run("rota start --join node1 --token-file token --cpus 2 --shared")
    url = head.json("rota status")["web_url"]
    assert url.startswith("https://node1:")

    # On the laptop, each has the other's name, so only the token can say who is who.
    alice, bob = "bob", "alice"
    laptop.write("/srv/site/sitecustomize.py", NOT_LINUX)
    laptop.variables["PYTHONPATH"] = "/srv/site"
    for account, user in ((alice, "alice"), (bob, "bob")):
        laptop.write("token", head.run("rota token", user), account)
        assert laptop.json(f"rota login {url} < token", account)["user"] == user
    files = {"train.py": TRAIN, "map.py": MAP, "helper.py": "def square(x): return x * x"}
    for name, text in files.items():
        laptop.write(f"project/{name}", text, alice)

    with network.capturing(laptop) as capture:
        job = laptop.run("cd project && rota submit train.py", alice)
    assert capture.shows(["Bearer", "import helper", "node1"]) == ["node1"]

    with laptop.popen(f"rota logs -f {job}", alice) as following:
        assert following.stdout.readline() == "alice node2 49\n"
        lines = [following.stdout.readline() for _ in range(3)]
        processes = head.json("rota status")["processes"]
        (gateway,) = (p["pid"] for p in processes if (p["role"], p["host"]) == ("gateway", "node1"))
        head.run(f"kill -9 {gateway}")
        lines += [following.stdout.readline() for _ in range(40)]

        network.cut(laptop)
        shown = len(head.run(f"rota logs {job}", "alice").splitlines())
        until(lambda: len(head.run(f"rota logs {job}", "alice").splitlines()) > shown + 20)
        network.mend(laptop)

        for line in (
            "logs",
            "fetch",
            "results",
            "cancel",
            "hold",
            "requeue",
            "suspend",
            "alter --time 1s",
        ):
            assert "alice" in laptop.run(f"rota {line} {job}", bob, status=1)
        seen = laptop.json(f"rota show {job}", bob)
        assert (seen["state"], seen["command"], seen["cwd"], seen["kinds"]) == (
            "running",
            [],
            None,
            {},
        )
        assert "denied" in head.run("ls /srv/alice/.rota/remote", "bob", status=2)
        assert "only an operator" in laptop.run("rota token --revoke --user alice", bob, status=1)

        worker.run("touch /srv/work/finish")
        lines += following.stdout.readlines()
        assert following.wait() == 0

    laptop.run(f"cd project && rota wait {job} && rota fetch {job}", alice)
    last = int(laptop.run("cat project/result.txt", alice))
    assert lines == [f"line {number}\n" for number in range(1, last + 1)]
    assert laptop.run("cd project && python map.py", alice) == "328350"

    # Bob's upload of the same content learns nothing of Alice's.
    digest = laptop.run("sha256sum project/helper.py", alice).split()[0]
    for account, is_missing in ((alice, False), (bob, True)):
        laptop.write("ask.py", ASK_FOR_CONTENT, account)
        assert (digest in laptop.run(f"python ask.py {digest}", account)) == is_missing

    head.run("mkdir -p project && touch project/own")
    assert "to a new folder" in head.run(f"rota fetch {job} --to project", status=1)
    assert "new/result.txt" in head.run(f"rota fetch {job} --to new")

    curl = "curl -sf --cacert /var/lib/rota/web-certificate.pem"
    curl += ' -H "Authorization: Bearer $(rota token)"'
    ray_job = """-d '{"entrypoint": "true", "submission_id": "hers"}'"""
    head.run(f"{curl} {url}/api/jobs/ {ray_job} && rota cancel --name hers", "alice")
    head.run("rota wait --name hers", "alice", status=None)
    head.run(f"{curl} -X DELETE {url}/api/jobs/hers")
    assert '"delete_submission"' in laptop.run("rota events --audit", alice).splitlines()[-1]

    head.run("rota token --revoke --user alice")
    assert "unknown or revoked" in laptop.run("rota jobs", alice, status=1)
    audit = laptop.run("rota events --audit", bob).splitlines()[-1]
    assert ('"revoke_token"' in audit, "alice" in audit) == (True, False)


ON_RAY = """
import ray, helper
ray.init()
task = ray.remote(lambda: helper.host())
places = [{"node:" + node["NodeManagerAddress"]: 0.01} for node in ray.nodes()]
print(*sorted(ray.get([task.options(resources=place).remote() for place in places])))
"""


@needs("mpirun", "mpicc")
def test_a_remote_job_on_two_hosts_works_as_if_they_shared_its_folder(network):
    *hosts, laptop = head, worker, _ = [network.add_machine() for _ in range(3)]
    head.write("rota.yaml", "web: {host: 0.0.0.0}")
    head.run("rota start --shared --head --cpus 1 --config rota.yaml")
    worker.write("token", head.run("cat /var/lib/rota/ray-token"))
    worker.run("rota start --join node1 --token-file token --cpus 1 --shared")
    for one, other in (hosts, hosts[::-1]):  # The machines share /tmp, which real ones do not.
        one.run(f"mount -t tmpfs -o mode=0 none {other.runtime_folder()}")
        one.run("mount -t tmpfs none /var/tmp")
    laptop.variables["ROTA_ADDRESS"] = head.json("rota status")["web_url"]
    laptop.variables["ROTA_TOKEN"] = head.run("rota token", "alice")

    helper = "import socket\ndef host(): return socket.gethostname()"
    for name, text in {"sub/data": "sent\n", "helper.py": helper, "on_ray.py": ON_RAY}.items():
        laptop.write(f"project/{name}", text, "alice")

    def run(line):
        return laptop.run(f"cd project && {line}", "alice")

    step = """cd sub; rota step sh -c 'cat "$0" > from-$(hostname)' "$PWD/data\""""
    job = run(f"rota submit --hosts 2 --shell {shlex.quote(step)}")
    run(f"rota logs -f {job} && rota wait {job} && rota fetch {job}")
    assert run("cat sub/from-node1 sub/from-node2") == "sent\nsent"

    unreadable = "[ $RANK = 0 ] || { echo > result; chmod 0 result; }"
    failing = f"cd project && rota run --hosts 2 --each-host --shell '{unreadable}'"
    assert "some outputs were lost" in laptop.run(failing, "alice", status=1)

    run(f"mpicc {PROJECT}/examples/kinds/ranks.c -o ranks")
    for launcher in ("mpirun", "rota step"):
        printed = run(f"rota run --hosts 2 -- {launcher} ./ranks")
        assert ("node1" in printed, "node2" in printed) == (True, True), printed
    assert run("rota run --hosts 2 --ray python on_ray.py").splitlines()[-1] == "node1 node2"

    head.run(f"mpicc {PROJECT}/examples/kinds/ranks.c -o ranks", "alice")  # It is only staged.
    assert "node2" in head.run("rota run --hosts 2 --stage-in ranks mpirun ./ranks", "alice")
    assert [host.run("find /var/tmp -type l") for host in hosts] == ["", ""]
