"""Jobs of an ordinary user over machines that share no folder. The head runs none."""

import os
import textwrap
import threading
from contextlib import suppress

import psutil
import pytest
from cryptography import x509

from tests.support import soak
from tests.support.machines import USERS, Network
from tests.support.programs import EXAMPLES, needs
from tests.support.terminal import Terminal
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400), pytest.mark.xdist_group("machines")]


class Site:
    def __init__(self, network):
        self.network = network
        self.head, *self.workers = (network.add_machine() for _ in range(3))
        self.head.run(f"rota start --shared --head --submit-only --config {EXAMPLES}/rota.yaml")
        self.head.run("rota gridengine link /srv/q && rota slurm link /srv/s")
        for worker in self.workers:
            worker.write("token", self.head.run("cat /var/lib/rota/ray-token"))
            worker.run("rota start --shared --join node1 --token-file token --cpus 2")
            worker.run("rota gridengine link /srv/q")

    def run(self, line, status=0):
        return self.head.run(line, "alice", status)

    def show(self, job):
        return self.head.json(f"rota show {job}", "alice")

    def processes(self):
        return [each for machine in (self.head, *self.workers) for each in machine.processes()]

    def alices(self, running=None):
        """The processes of her jobs, on any of these machines, or those `running` some words."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                is_hers = process.uids().real == USERS["alice"]
                if (
                    is_hers
                    and "ROTA_JOB_ID" in process.environ()
                    and running in (None, process.cmdline())
                ):
                    found.append(process)
        return found


@pytest.fixture(scope="module")
def site():
    if reason := Network.obstacle():
        pytest.skip(reason)
    network = Network()
    try:
        yield Site(network)
    finally:
        network.close()


@needs("mpirun", "mpicc")
def test_plain_mpirun_spans_two_hosts_and_every_rank_is_charged_stopped_and_ended(site):
    site.run(f"mpicc {EXAMPLES}/ranks.c -o ranks")
    submit = "rota submit --time 1m --pe mpi --cpus 4 --stage-in ranks -- mpirun ./ranks"
    job = site.run(f"{submit} 2")
    *ranks, total = site.run(f"rota wait {job} >&2; rota logs {job}").split("\n")
    assert sorted(line.split()[-1] for line in ranks) == ["node2", "node2", "node3", "node3"]
    assert 8 <= float(total.split()[-2]) <= site.show(job)["cpu_seconds"] + 0.05 < 20

    job = site.run(f"{submit} 600")
    until(lambda: site.run(f"rota logs {job} 2>&1; true").count("of 4 on") == 4)
    families = site.show(job)["families"]
    commands = [[each["command"] for each in family["processes"]] for family in families]
    assert [each.count("./ranks 600") for each in commands] == [2, 2]

    site.run(f"rota suspend {job}")
    until(lambda: {process.status() for process in site.alices()} == {"stopped"})
    site.run(f"rota resume {job}")
    until(lambda: "stopped" not in {process.status() for process in site.alices()})
    site.run(f"rota cancel {job}; rota wait {job}", status=1)
    assert (site.show(job)["state"], site.alices()) == ("cancelled", [])


def test_exec_and_qrsh_inherit_pass_streams_variables_and_status(site):
    script = """#!/bin/sh
        export WORD='a  $b'
        far=${ROTA_HOSTS#*,}
        seen=$(rota exec $far -- sh -c 'echo $ROTA_HOST $(hostname) "$WORD"')
        [ "$seen" = "$far $far $WORD" ] && echo same
        head -c 20000000 /dev/urandom > "$TMPDIR/a"
        rota exec $far cat < "$TMPDIR/a" | cmp - "$TMPDIR/a" && echo whole
        rota exec $far yes | head -n 1
        rota exec $far nosuch 2> /dev/null; echo $?
        /srv/q/qrsh -inherit -nostdin -V $far 'id -un; setsid sleep 600 >&- 2>&- & exit 3'
        echo $?
    """
    site.head.write("job.sh", script, "alice")
    assert site.run("rota run --time 1m --hosts 2 job.sh").split() == [
        "same",
        "whole",
        "y",
        "127",
        "alice",
        "3",
    ]
    assert site.alices() == []


# Like PyTorch Lightning, this finds its peers from nothing but Slurm's variables.
TRAIN = """
import os, re, socket, time

rank, size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
leader = re.sub(r"\\[(.*?)[,-].*\\]", r"\\1", os.environ["SLURM_NODELIST"]).split(",")[0]
address = leader, 15000 + int(os.environ["SLURM_JOB_ID"][-4:])
place = os.environ["SLURM_NODEID"], os.environ["SLURM_LOCALID"], socket.gethostname()
assert place[2] == os.environ["SLURMD_NODENAME"] == os.environ["ROTA_HOST"]
if rank == 0:
    server = socket.create_server(("", address[1]))
    peers = [server.accept()[0].makefile().read() for _ in range(size - 1)]
    print(*sorted(peers), sep=",")
else:
    while (peer := socket.socket()).connect_ex(address):
        time.sleep(0.05)
    peer.sendall(f"{rank} {place[0]} {place[1]} {place[2] == leader}".encode())
"""


def sbatch(site, body, options="-N 2 --ntasks-per-node=2 -t 2"):
    site.head.write("job.sh", f"#!/bin/bash\n{textwrap.dedent(body)}", "alice")
    return site.run(f"/srv/s/sbatch --parsable {options} job.sh")


def log_of(site, job, status=0):
    site.run(f"rota wait {job}", status)
    return site.run(f"rota logs {job}").split("\n")


def test_srun_starts_ranks_on_two_hosts_that_find_each_other_and_are_charged(site):
    for worker in site.workers:
        worker.write("train.py", TRAIN, "alice")
    job = sbatch(
        site,
        """
        srun python train.py
        echo shared | srun -l -n 2 cat | sort
        far=$(scontrol show hostnames | tail -n 1)
        head -c 20000000 /dev/urandom > "$TMPDIR/a"
        srun -n 1 -w $far cat < "$TMPDIR/a" | cmp - "$TMPDIR/a" && echo whole
        TMPDIR=/var/tmp srun printenv TMPDIR | uniq; head -c 400M /dev/zero | srun -n 2 wc -c
        srun -m cyclic -l printenv SLURM_NODEID | sort | xargs
        srun -n 1 -w $far python -c 'import time
        while time.process_time() < 1: pass'
        srun -K sh -c '[ $SLURM_PROCID = 3 ] && exit 4; sleep 600' 2> /dev/null; echo $?
        """,
        "-N 2 --ntasks-per-node=2 -t 4 --mem=250M",
    )
    assert log_of(site, job) == [
        "1 0 1 True,2 1 0 False,3 1 1 False",
        "0: shared",
        "1: shared",
        "whole",
        "/var/tmp",
        *[str(400 << 20)] * 2,
        "0: 0 1: 1 2: 0 3: 1",
        "4",
    ]
    shown = site.show(job)
    assert [len(step["hosts"]) for step in shown["steps"]] == [2, 2, 1, 2, 2, 2, 1, 2]
    busy = shown["steps"][6]
    assert 1 <= busy["user_cpu"] + busy["system_cpu"] + 0.05 < shown["cpu_seconds"]
    assert site.alices() == []


def test_signals_reach_each_rank_on_each_host_once_and_a_killed_srun_leaves_nothing(site):
    job = sbatch(
        site,
        """
        srun sh -c 'echo up; exec sleep 600' > started &
        until [ $(wc -l < started) = 4 ]; do sleep 0.1; done
        kill -KILL $!
        srun sh -c 'trap "echo USR1" USR1; trap "echo TERM; sleep 1; exit" TERM
            echo ready; while :; do sleep 0.1; done 2> /dev/null'
        """,
    )

    def count(word):
        return site.run(f"rota logs {job} 2>&1; true").split("\n").count(word)

    until(lambda: count("ready") == 4)
    until(lambda: not site.alices(running=["sleep", "600"]))
    site.run(f"/srv/s/scancel --signal=USR1 {job}")
    until(lambda: count("USR1") == 4)
    site.run(f"/srv/s/scancel {job}; rota wait {job}", status=1)
    assert [step["state"] for step in site.show(job)["steps"]] == ["cancelled"] * 2
    assert (count("USR1"), count("TERM"), site.alices()) == (4, 4, [])


def test_a_step_on_two_hosts_goes_on_after_a_suspension_and_a_restart_of_the_head(site):
    rank = "echo ready; until [ -e go ]; do sleep 0.1; done; rm go; echo done"
    job = sbatch(site, f"srun sh -c '{rank}'", "-N 2 -t 4")
    until(lambda: site.run(f"rota logs {job} 2>&1; true").count("ready") == 2)
    site.run(f"rota suspend {job}")
    until(lambda: {process.status() for process in site.alices()} == {"stopped"})
    site.head.run("rota stop && rota start --shared --head --submit-only")
    until(lambda: [each["state"] for each in site.head.json("rota hosts")].count("up") >= 2, 200)
    site.run(f"rota resume {job}")
    for worker in site.workers:
        worker.write("go", "", "alice")
    assert log_of(site, job) == ["ready", "ready", "done", "done"]


def test_salloc_and_srun_reach_the_hosts_from_a_machine_outside_the_job(site):
    line = "salloc -Q -n 3 sh -c 'srun id -un | uniq -c; srun hostname | sort -u | wc -l'"
    assert site.run(f"PATH=/srv/s:$PATH {line}").split() == ["3", "alice", "2"]
    assert sorted(site.run("/srv/s/srun -N 2 hostname").split()) == ["node2", "node3"]


@needs("mpirun", "mpicc")
def test_an_mpi_program_spans_two_hosts_under_mpirun_and_under_srun(site):
    for worker in site.workers:
        worker.run(f"mpicc {EXAMPLES}/ranks.c -o ranks", "alice")
    job = sbatch(site, "mpirun ./ranks 0 && srun ./ranks 0 && srun -N 1 -n 2 ./ranks 0", "-n 4")
    places = [
        line.split(" of ")[1] for line in log_of(site, job) if " of " in line and "node" in line
    ]
    everywhere = ["4 on node2", "4 on node2", "4 on node3", "4 on node3"]
    assert sorted(places[:4]) == sorted(places[4:8]) == everywhere
    assert places[8:] in (["2 on node2"] * 2, ["2 on node3"] * 2)


def test_each_host_runs_the_command_with_its_rank_and_one_failure_ends_all(site):
    script = """
import os, socket
rank, place = os.environ["RANK"], (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if rank == "0":
    other = socket.create_server(place).accept()[0].recv(9).decode()
    print("0 of", os.environ["WORLD_SIZE"], "heard", other)
else:
    while (link := socket.socket()).connect_ex(place): pass
    link.send(rank.encode())
"""
    site.head.write("meet.py", script, "alice")
    assert site.run("rota run --time 1m --hosts 2 --each-host meet.py") == "0 of 2 heard 1"
    line = "[ $RANK = 0 ] && exec sleep 600; echo from afar; exit 4"
    told = site.run(f"rota run --hosts 2 --each-host --shell '{line}'", status=4)
    assert "from afar" in told
    assert (", it exited with status 4" in told, site.alices()) == (True, [])


@pytest.mark.soak
def test_a_large_file_goes_there_and_back_in_flat_memory(site):
    size = soak.size("400M", full="1G")
    peaks, is_over = {}, threading.Event()

    def own_memory():
        for process in site.processes():
            with suppress(psutil.Error):
                title = " ".join(process.cmdline())
                if title.startswith("ray::Gateway") or "staging.worker" in title:
                    yield process.pid, process.memory_info().rss

    def watch():
        while not is_over.wait(0.5):
            for pid, rss in own_memory():
                peaks[pid] = max(rss, peaks.get(pid, 0))

    folder = f"/var/tmp/rota-test-{os.getpid()}"  # on disk, and covered on the workers
    site.head.run(f"install -d -o alice {folder}")
    try:
        for worker in site.workers:
            worker.run(f"mount -t tmpfs -o mode=0 none {folder}")
        site.run(f"cd {folder}; head -c {size} /dev/urandom > big")
        before = dict(own_memory())
        threading.Thread(target=watch).start()
        options = "--stage-in big --stage-out back --encrypt back --memory 96M"
        job = site.run(f"cd {folder}; rota submit {options} mv big back")
        site.run(f"cd {folder}; rota wait {job} && cmp big back")
    finally:
        is_over.set()
        for worker in site.workers:
            worker.run(f"umount {folder}", status=None)
        site.head.run(f"rm -r {folder}")
    assert len(peaks) >= 4
    assert max(rss - before.get(pid, 0) for pid, rss in peaks.items()) < 256 << 20
    assert site.show(job)["max_rss"] < 256 << 20


@needs("iptables")
@pytest.mark.parametrize("verdict", ["ACCEPT", "DROP"])
def test_large_files_go_on_encrypted_streams_or_through_ray_behind_a_firewall(site, verdict):
    worker, size = site.workers[0], 20 << 20
    site.run(f"yes staged-words | head -c {size} > words; rm -f back")
    worker.run(f"iptables -A OUTPUT -m owner --uid-owner alice -j {verdict}")
    try:
        with site.network.capturing(worker) as link:
            site.run(
                f"rota run --host {worker.name} --stage-in words --stage-out back mv words back"
            )
        sent_by_alice = int(worker.run("iptables -nvxL OUTPUT 1").split()[1])
    finally:
        worker.run("iptables -F OUTPUT")
    assert site.run("cmp words back && stat -c %U back; rm words back") == "alice"
    assert (link.shows(["staged-words"]), link.openings() - {"TLS"}) == ([], set())
    assert (sent_by_alice > 0, sent_by_alice > size) == (True, verdict == "ACCEPT")


def test_a_transfer_goes_on_when_both_gateways_are_killed(site):
    worker = site.workers[0]
    site.run("head -c 60M /dev/urandom > slow")
    worker.run("tc qdisc add dev eth0 root tbf rate 20mbit burst 256k latency 100ms")
    try:
        options = f"--host {worker.name} --stage-in slow --stage-out arrived"
        job = site.run(f"rota submit {options} mv slow arrived")
        until(lambda: site.run("find . -path './.rota-draft-*' -name arrived"))
        for each in site.head.json("rota status")["processes"]:
            if each["role"] == "gateway" and each["host"] in (site.head.name, worker.name):
                psutil.Process(each["pid"]).kill()
    finally:
        worker.run("tc qdisc delete dev eth0 root", status=None)
    site.run(f"rota wait {job} && cmp slow arrived && rm slow arrived")
    assert ".rota-draft" not in site.run("ls -A")


def test_files_are_read_and_written_as_their_owner_and_for_nobody_else(site):
    site.head.write("/srv/work/secret", "root's")
    site.head.run("chmod 600 /srv/work/secret")
    told = site.run("rota run --stage-in /srv/work/secret cat secret", status=1)
    assert "Permission denied" in told

    job = site.run("touch mine; rota submit --stage-out mine --encrypt '*' mkdir mine")
    assert "a file already" in site.run(f"rota wait {job}; rota why {job}")
    assert "mine" not in site.head.run(f"rota show {job} --json; rota why {job}", "bob")
    assert "is alice's" in site.head.run(f"rota deliver {job}", "bob", status=1)
    asking = f"import rota; rota.Cluster().gateway.query('carry', id='{job}')"
    assert "so are its files" in site.head.run(f'python -c "{asking}" 2>&1 | tail -n 1', "bob")
    assert site.run(f"rm mine; rota deliver {job} && stat -c %U:%F mine") == "alice:directory"


def test_a_checkpointed_job_moves_to_another_host_and_goes_on_from_where_it_was(site):
    site.run(f"cp {EXAMPLES}/count.py .; touch data")
    job = site.run("rota submit --checkpoint usr2 --stage-in data count.py 100")
    first = until(lambda: site.run(f"rota logs {job} 2> /dev/null; true")).split()[1]
    site.head.run(f"rota drain {first} --reason test")
    site.run(f"rota wait {job}")
    site.head.run(f"rota drain --undo {first}")
    begun, told, resumed, reached = map(str.split, site.run(f"rota logs {job}").split("\n"))
    assert told[0] == "rota:"
    assert {begun[1], resumed[1]} == {"node2", "node3"}
    assert (begun[-1], 0 < int(resumed[-1]) < 100, reached[-1]) == ("0", True, "100")
    assert "checkpoint" not in site.run("ls -A")


def test_qlogin_gives_a_terminal_on_the_granted_host(site):
    terminal = Terminal(site.head.words("/srv/q/qlogin -l hostname=node3", "alice"))
    terminal.type("echo $(id -un) on $(hostname) $(stty size); exit 5\n")
    terminal.expect("alice on node3 31 97")
    assert terminal.process.wait() == 5
    terminal.close()


def test_a_ray_program_has_a_cluster_of_its_own_over_two_hosts(site):
    site.run(f"cp {EXAMPLES.parent}/ray_program/driver.py .")
    submit = "rota submit --ray --hosts 2 --cpus 1 --time 3m --stage-in driver.py python driver.py"
    charged = []
    for seconds in (0, 8):
        with site.network.capturing(site.workers[0]) as link:
            job = site.run(f"{submit} {seconds}")
            told = site.run(f"rota wait {job} >&2; rota logs {job}").split("\n")
        assert told[-2:] == ["the cluster has 2 CPUs", "they are on node2 node3"], told
        assert (link.shows(["they are on", "Bearer"]), link.openings()) == ([], {"TLS"})
        charged.append(site.show(job)["cpu_seconds"])
    assert charged[1] > 16
    assert charged[1] - charged[0] > 10

    job = site.run(f"{submit} 600")
    until(lambda: site.run(f"rota show {job}").count("ray::Worker.work") == 2, timeout=120)
    authorities = []
    for worker in site.workers:
        keys = f"{worker.runtime_folder()}/user-*/*/ray-keys"
        assert worker.run(f"stat -c %U:%a {keys} {keys}/*.key") == "alice:700\nalice:600"
        for folder in (keys, f"/var/lib/rota/hosts/{worker.name}/ray-keys"):
            pem = worker.run(f"cat {folder}/authority.crt").encode()
            authorities.append(x509.load_pem_x509_certificate(pem).public_key())
    assert authorities[0] == authorities[2] != authorities[1] == authorities[3]
    site.run(f"rota cancel {job}; rota wait {job}", status=1)
    assert (site.show(job)["state"], site.alices()) == ("cancelled", [])
    for worker in site.workers:  # Ray's workers overwrite their environment with their title
        left = "pgrep -u alice --ns $$ --nslist uts; ls -A /dev/shm; "
        left += f"ls -d {worker.runtime_folder()}/user-*/*/ray"
        assert worker.run(left, status=None) == ""


def test_two_users_of_rays_client_share_the_cluster_and_are_refused_each_others_jobs(site):
    def with_client(code, user):
        start = "from ray.job_submission import JobSubmissionClient; c = JobSubmissionClient()"
        site.head.write("client.py", f"{start}\n{code}", user)
        return site.head.run('eval "$(rota token --env)"; python client.py 2>&1 | tail -n 40', user)

    site.head.run("rota queues disable all.q")
    submit = (
        "c.submit_job(entrypoint='id -un', submission_id=f'{}{{n}}', metadata={{'hosts': '2'}}, "
    )
    submit += "entrypoint_num_cpus=2)"
    for user, count in (("alice", 2), ("bob", 2)):
        with_client(f"for n in range({count}): {submit.format(user)}", user)
    for call in ("get_job_info", "get_job_logs", "stop_job"):
        told = with_client(f"c.{call}('alice0')", "bob")
        assert "AuthenticationError" in told
        assert "is alice's" in told
    assert with_client("print(*(job.submission_id for job in c.list_jobs()))", "bob") == "bob0 bob1"

    site.head.run("rota shares --reset /; rota queues enable all.q")
    jobs = site.head.json("rota wait --name 'alice?' --name 'bob?'")
    order = [job["user"] for job in sorted(jobs, key=lambda job: job["started_at"])]
    assert order[:2] in (["alice", "bob"], ["bob", "alice"]), order
    assert with_client("print(c.get_job_logs('bob1'))", "bob").split()[-1] == "bob"


def test_a_preempted_ray_program_keeps_its_nodes_while_it_saves_its_work(site):
    driver = """
        import signal, sys, time, ray

        def save(*_):
            time.sleep(3)
            print("saved with", sum(node["Alive"] for node in ray.nodes()), "nodes")
            sys.exit()

        ray.init()
        signal.signal(signal.SIGUSR1, save)
        print("working", flush=True)
        time.sleep(600)
    """
    site.run(f"cat >saving.py <<'END'{textwrap.dedent(driver)}END")
    teams = "shares: {tree: {vision: {guarantee: {cpus: 4}}}}\n"
    site.head.write("teams.yaml", (EXAMPLES / "rota.yaml").read_text() + teams)
    site.head.run("rota config apply teams.yaml")
    job = site.run(
        "rota submit --preemptible --ray --hosts 2 --stage-in saving.py python saving.py"
    )
    try:
        until(lambda: "working" in site.run(f"rota logs {job} || true"), timeout=120)
        site.run("rota run --project vision --cpus 2 --cwd / --stdout /dev/null true")
        assert "saved with 2 nodes" in site.run(f"rota logs {job}")
    finally:
        site.run(f"rota cancel {job}; rota wait {job} || true")
        site.head.run(f"rota config apply {EXAMPLES}/rota.yaml")
