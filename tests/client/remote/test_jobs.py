import asyncio
import json
import os
import pickle
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

import rota
from rota.model import size_limits
from tests.support.remote import write_files
from tests.support.waiting import until

TRAIN = """
import os, helper
print(helper.ANSWER, os.environ.get("SECRET"))
open("results/model.txt", "w").write("trained")
"""


def files_here(folder="."):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return sorted(str(path.relative_to(folder)) for path in paths)


def test_a_script_imports_its_neighbour_and_its_results_can_be_fetched(laptop):
    write_files({"train.py": TRAIN, "helper.py": "ANSWER = 42"})
    Path("results").mkdir()
    done = laptop.rota("run", "train.py", env={"SECRET": "hunter2"})
    assert done.stdout == "42 None\n"
    assert files_here() == ["helper.py", "train.py"]

    _, command, advice = done.stderr.split("`")
    assert advice == " brings back results/model.txt\n"
    job = command.split()[-1]
    assert laptop.rota("fetch", job).stdout.split() == ["results/model.txt", f"rota-{job}.out"]
    assert Path("results/model.txt").read_text() == "trained"
    assert "here already" in laptop.rota("fetch", job).stderr

    Path("results/model.txt").write_text("my own work")
    assert "is now results/model.txt.~1~" in laptop.rota("fetch", job).stderr
    assert Path("results/model.txt.~1~").read_text() == "my own work"
    assert Path("results/model.txt").read_text() == "trained"

    Path(".gitignore").write_text("results/\n")  # The job still needs the folder.
    laptop.rota("run", "train.py")


def test_the_environment_goes_only_if_asked_and_the_token_never(laptop, link, cluster):
    def variables(*options):
        own = {"SECRET": "hunter2", "HEADER": f"Bearer {cluster.api.token()}"}
        done = laptop.rota("run", *options, "env", env=own)
        return dict(line.partition("=")[::2] for line in done.stdout.splitlines())

    plain = variables("--env", "MODE=fast")
    assert (plain["MODE"], plain["HOME"]) == ("fast", str(cluster.users_home))
    assert b"hunter2" not in link.sent
    asked = variables("--send-env")
    assert (asked["SECRET"], asked["HOME"]) == ("hunter2", str(cluster.users_home))
    assert not {"ROTA_TOKEN", "ROTA_ADDRESS", "HEADER"} & asked.keys()


@pytest.mark.parametrize(
    ("header", "folder", "asking"),
    [
        ("#SBATCH -J x", "SLURM_SUBMIT_DIR", "#SBATCH --export=ALL"),
        ("#PBS -N x", "PBS_O_WORKDIR", "#PBS -V"),
        ("#BSUB -J x", "LS_SUBCWD", "#BSUB -env all"),
        ("#$ -N x", "SGE_O_WORKDIR", "#$ -V"),
    ],
)
def test_another_schedulers_script_finds_its_folder(remote, monkeypatch, header, folder, asking):
    monkeypatch.setenv("SECRET", "hunter2")
    body = f'rm data; cd "${folder}" && ! test -e data && echo "[$SECRET]"\n'  # It is in the copy.
    write_files({"a.sh": f"#!/bin/sh\n{header}\n{body}", "b.sh": f"#!/bin/sh\n{asking}\n{body}"})
    Path("data").touch()
    jobs = [remote.submit(Path(name)) for name in ("a.sh", "b.sh")]
    remote.wait(jobs)
    assert [job.logs() for job in jobs] == ["[]\n", "[hunter2]\n"]


@pytest.mark.slow
def test_the_commands_of_slurm_and_grid_engine_work(cluster, link, tmp_path):
    for dialect in ("slurm", "gridengine"):
        cluster.rota(dialect, "link", tmp_path / "bin")
    write_files({"job.sh": "#!/bin/sh\ncat data\n", "data": "from here\n"})
    variables = {"ROTA_ADDRESS": link.url, "ROTA_TOKEN": cluster.api.token()}
    variables["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"

    def run(line):
        return subprocess.check_output(line, shell=True, env=os.environ | variables, text=True)

    for line in ("sbatch --parsable --wait job.sh", "qsub -terse -sync y job.sh"):
        job = cluster.api.job(run(line).split()[0])
        assert (job.logs(), job.record().kinds["remote"]) == ("from here\n", os.getcwd())
    assert run("srun cat data") == run("qrsh cat data") == "from here\n"
    held = run("qsub -terse -h job.sh").strip()
    assert held in run("squeue --me")
    assert "has deleted job" in run(f"qdel {held}")


def test_a_content_is_sent_once_and_each_job_keeps_its_own(remote, link):
    Path("large").write_bytes(os.urandom(size := 2 * size_limits.UPLOAD.maximum + 5))
    line = "cat version; cksum <large"
    checksum = subprocess.check_output("cksum <large", shell=True, text=True)
    jobs, sent = [], []
    for version in ("one", "one", "two"):
        Path("version").write_text(f"{version}\n")
        link.sent.clear()
        jobs.append(remote.submit(line, hold=True))
        sent.append(len(link.sent))
    assert sent[0] > size
    assert max(sent[1:]) < 10_000

    for job in jobs:
        job.release()
    remote.wait(jobs)
    assert [job.logs() for job in jobs] == [f"{each}\n{checksum}" for each in ("one", "one", "two")]


def test_only_the_projects_own_files_are_sent(remote, tmp_path):
    write_files(
        {
            ".gitignore": "data/\nlogs/\n",
            "data/set.csv": "",
            "data/wanted.csv": "",
            "logs/old.txt": "",
            "venv/pyvenv.cfg": "",
            "venv/lib/package.py": "",
            "code/__pycache__/a.pyc": "",
            "code/é x.py": "",
            "tool": "#!/bin/sh\nfind . -type f | sort\n",
            tmp_path / "private": "",
            tmp_path / "extra": "",
        }
    )
    Path("tool").chmod(0o755)
    Path("outside").symlink_to(tmp_path / "private")
    Path("inside").symlink_to("code")
    with pytest.warns(UserWarning, match="links that lead out of the folder are not sent: outside"):
        job = remote.submit(
            "./tool", stdout="logs/job.txt", stage_in=["data/wanted.csv", tmp_path / "extra"]
        )
    assert job.wait().state == "succeeded"
    sent = [".gitignore", "code/é x.py", "data/wanted.csv", "extra", "inside/é x.py", "tool"]
    assert job.logs().splitlines() == [f"./{name}" for name in sent]


def test_a_home_folder_is_never_sent_whole(laptop, monkeypatch):
    monkeypatch.chdir(laptop.env["HOME"])
    write_files({".ssh/id_rsa": "", "diary.txt": "", "helper.py": "", "input.txt": ""})
    done = laptop.rota("run", "find", ".", "input.txt", "-type", "f")
    assert sorted(done.stdout.split()) == ["./helper.py", "./input.txt", "input.txt"]
    assert "is not a project's folder" in done.stderr
    write_files({"sub/main.py": "import beside", "sub/beside.py": "print('found')"})
    assert laptop.rota("run", "python", "sub/main.py").stdout == "found\n"


def test_what_cannot_work_is_refused_before_anything_is_sent(remote, link, tmp_path):
    with pytest.raises(rota.Invalid, match=r"--stdout: .* is outside"):
        remote.submit("true", stdout=tmp_path / "log")
    with open("checkpoint", "wb") as file:
        file.truncate(size_limits.REMOTE_FOLDER.maximum + 1)
    with pytest.raises(rota.Invalid, match=r"checkpoint has 1G, and can be put in \.gitignore"):
        remote.submit("true")
    assert b"/upload" not in link.sent


def test_a_dry_run_uploads_nothing(remote, link):
    Path("data").write_text(os.urandom(8).hex())
    assert remote.dry_run("cat data")["expected_start"] is not None
    assert b"/upload" not in link.sent


def test_a_job_can_run_in_a_folder_of_the_cluster(remote, cluster, link):
    (cluster.users_home / "project").mkdir(exist_ok=True)
    Path("data").write_text(os.urandom(8).hex())
    job = remote.submit("pwd; ls data", remote_cwd="~/project")
    assert (job.wait().state, b"/upload" in link.sent) == ("failed", False)
    assert job.logs().splitlines()[0] == str(cluster.users_home / "project")
    with pytest.raises(rota.Refused, match="nothing to fetch"):
        job.fetch()


def test_a_file_of_the_same_name_here_is_not_taken_for_the_log(remote, cluster, monkeypatch):
    """The two machines may have the same paths, as with /home/ada."""
    job = remote.submit("echo real")
    job.wait()
    monkeypatch.setattr("rota.client.jobs.output.read_excerpt", lambda *_: (b"local", 5))
    assert (job.logs(), job.results()[0].result) == ("real\n", "real")
    assert cluster.api.job(job.id).logs() == "local"


def test_an_arrays_tasks_share_a_folder_and_lose_no_file(remote):
    job = remote.submit("echo {task} > own-{task}; echo {task} > same", array="1-2")
    job.wait()
    job.fetch("out")
    logs = [f"rota-{job.id}.{task}.out" for task in (1, 2)]
    assert set(files_here("out")) - set(logs) == {"own-1", "own-2", "same", "same.~1~"}


def test_a_job_finds_what_the_jobs_that_it_waits_for_have_written(remote, cluster):
    write_files({"data/clean": "stale\n", "data/raw": "raw\n"})
    prepare = remote.submit("echo fresh > data/clean; mkdir parts; echo 1 >parts/1; echo 2 >big")
    train = remote.submit("cat data/* > model", after=prepare)
    test = remote.submit("cat model data/clean", after=train)
    choosy = remote.submit("ls -d */* big", after=prepare, stage_in="parts")
    unrelated = remote.submit("cat data/clean", hold=True)
    notes = cluster.rota("alter", unrelated.id, "--after", prepare.id).stderr
    assert "still gets the files of the jobs that it waited for when it was submitted" in notes
    remote.wait([test, choosy])

    assert test.logs() == "fresh\nraw\nfresh\n"
    assert choosy.logs().splitlines()[1:] == ["data/clean", "data/raw", "parts/1"]
    assert train.fetch("out") == ["out/model", f"out/rota-{train.id}.out"]


def test_an_edit_after_a_job_has_ended_wins_over_what_that_job_wrote(remote):
    write_files({"a": "sent\n", "b": "sent\n"})
    first = remote.submit("echo written | tee a > b; touch -d 2020-01-01 a b")
    first.wait()
    write_files({"a": "edited\n", "b": "sent\n"})  # The second is as after a new checkout.
    second = remote.submit("cat a b", after=first, stage_in="a")
    second.wait()
    assert second.logs() == "edited\nwritten\n"


def test_the_later_of_two_jobs_that_wrote_a_file_wins(remote):
    later, earlier = remote.submit("echo later > a", hold=True), remote.submit("echo earlier > a")
    earlier.wait()
    later.release()
    last = remote.submit("cat a", after=[later, earlier], encrypt="*")
    last.wait()
    assert last.logs() == "later\n"


def test_a_job_that_submits_its_successor_hands_its_results_on(remote):
    script = """#!/bin/sh
        number=$(cat state)
        [ $number = 2 ] && echo done || rota submit --after $ROTA_JOB_ID chain.sh
        echo $((number + 1)) > state
    """
    write_files({"chain.sh": script, "state": "0"})
    job = remote.submit(Path("chain.sh"))
    for _ in range(2):
        job.wait()
        job = remote.job(job.logs().strip())
    assert (job.wait().kinds["remote"], job.logs()) == (os.getcwd(), "done\n")


def test_a_retry_finds_what_the_earlier_attempt_wrote(remote):
    job = remote.submit("cat saved 2>/dev/null || { echo resumed > saved; exit 1; }", retries=1)
    assert (job.wait().state, job.logs().splitlines()[-1]) == ("succeeded", "resumed")


def test_files_keep_their_times_and_modes_both_ways(remote):
    write_files({"new": "same", "old": "same"})
    os.utime("old", (1000, 1000))
    Path("old").chmod(0o700)
    job = remote.submit("stat -c '%a %Y' old; [ new -nt old ] && cp -p old copy")
    assert (job.wait().state, job.logs()) == ("succeeded", "700 1000\n")
    job.fetch()
    assert (os.stat("copy").st_mode & 0o777, os.stat("copy").st_mtime) == (0o700, 1000)


def test_a_job_needs_no_file_of_this_machine_once_it_is_submitted(remote, tmp_path, monkeypatch):
    write_files({"a/project/.gitignore": "build/\n", "a/x.txt": "x\n", "a/y.txt": "y\n"})
    monkeypatch.chdir("a/project")
    Path("build").mkdir()
    shutil.copy(shutil.which("cat"), "build/cat")
    sweep = {"input": [os.path.abspath("../x.txt"), "../y.txt"]}
    jobs = [
        remote.submit(["build/cat", os.path.abspath(".gitignore")], hold=True),
        remote.submit('cat "$(basename {input})"', sweep=sweep, stage_in="{input}", hold=True),
    ]
    (tmp_path / "work/a").rename(tmp_path / "work/gone")
    for job in jobs:
        job.release()
    remote.wait(jobs)
    assert [job.logs() for job in jobs] == ["build/\n", "x\ny\n"]


def test_two_inputs_that_would_get_one_name_are_refused(remote, monkeypatch):
    write_files({"a/in.csv": "", "b/in.csv": "", "project/job.py": ""})
    monkeypatch.chdir("project")
    with pytest.raises(rota.Invalid, match=r"would both be sent as in\.csv"):
        remote.submit("cat in.csv", sweep={"x": ["a", "b"]}, stage_in="../{x}/in.csv")


def test_a_job_that_a_remote_job_submits_has_a_folder_of_its_own(remote):
    Path("data").write_text("sent\n")
    parent = remote.submit("echo made > more; rota submit --hold --shell 'cat data more > both'")
    parent.wait()
    child = remote.job(parent.logs().strip())
    child.release()
    child.wait()
    child.fetch()
    assert Path("both").read_text() == "sent\nmade\n"


def test_a_fetch_spares_the_repository_and_the_environment_here(remote):
    line = "mkdir .git .venv; echo theirs | tee .git/HEAD .venv/pyvenv.cfg result"
    jobs = remote.submit(line), remote.submit(line, stage_out=".git")
    remote.wait(jobs)
    write_files({".git/HEAD": "mine"})
    assert jobs[0].fetch() == ["result", f"rota-{jobs[0].id}.out"]
    with pytest.raises(rota.Refused, match=r"would change \.git"):
        jobs[1].fetch()


def test_a_fetch_writes_nothing_outside_its_folder(remote, tmp_path):
    job = remote.submit("mkdir results; echo a > a; echo b > results/b")
    job.wait()
    (tmp_path / "elsewhere").mkdir()
    Path("results").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(rota.Refused, match="through a link"):
        job.fetch()
    assert (os.listdir(), files_here(tmp_path / "elsewhere")) == (["results"], [])
    with pytest.raises(rota.Invalid, match="not a path inside the folder"):
        remote.gateway.query("job_file", id=job.id, name="../x", inode=1, offset=0)


def test_a_requeue_notices_an_edited_script(remote):
    Path("job.sh").write_text("#!/bin/sh\necho old\n")
    job = remote.submit(Path("job.sh"))
    job.wait()
    Path("job.sh").write_text("#!/bin/sh\necho new\n")
    with pytest.raises(rota.Refused, match=r"job\.sh has changed"):
        job.requeue()
    job.requeue(script="new")
    job.wait()
    assert job.logs() == "old\nnew\n"


def test_functions_and_an_executor_import_from_the_folder(laptop):
    program = """
import rota, helper
cluster = rota.connect()
print(cluster.submit(helper.double, args=[21]).result())
with cluster.executor(max_workers=2) as pool:
    print(sum(pool.map(helper.double, range(1000))))
    pool.submit(print, "from a worker").result()
    print(repr(pool.submit(helper.double, None).exception())[:9])
"""
    write_files({"src/main.py": program, "src/helper.py": "def double(x): return 2 * x"})
    lines = laptop.python("src/main.py").stdout.splitlines()
    assert lines == ["42", "999000", "from a worker", "TypeError"]


def test_a_function_is_refused_if_the_clusters_python_is_another(remote):
    remote.gateway.identity["python_version"] = "3.0"
    for call in (lambda: remote.submit(print), remote.executor):
        with pytest.raises(rota.Refused, match=r"the cluster has Python 3\.0, and this is 3\."):
            call()
    path = {"PATH": os.path.dirname(sys.executable)}
    assert remote.submit(abs, args=[-1], env=path).result() == 1


def test_lost_replies_lose_and_repeat_nothing(remote, cluster, link, tmp_path):
    Path("data").write_bytes(os.urandom(100))
    requests, name = count(), f"lossy-{os.urandom(4).hex()}"
    link.loses = lambda _: next(requests) % 2 == 0
    job = remote.submit("seq 400000; cp data copy", name=name)
    job.wait()
    assert job.logs().split() == list(map(str, range(1, 400_001)))
    job.fetch()
    assert Path("copy").read_bytes() == Path("data").read_bytes()
    assert cluster.api.jobs(name=name, all=True) == [cluster.api.job(job.id)]

    def record(number, path=str(tmp_path / "calls")):
        with open(path, "a") as file:
            print(number, file=file)
        return number

    with remote.executor(max_workers=2) as pool:
        assert [pool.submit(record, number).result() for number in range(20)] == list(range(20))
    assert (tmp_path / "calls").read_text().split() == list(map(str, range(20)))
    assert link.lost > 20
    remote.token("lossy")
    assert remote.revoke_token(name="lossy")


@pytest.mark.slow
def test_a_run_and_an_executor_ride_out_a_restart_of_the_gateway(laptop, remote, cluster, tmp_path):
    gate = tmp_path / "gate"
    line = f"seq 5; until [ -e {gate} ]; do sleep 0.05; done; seq 6 10; exit 3"

    def wait_for_gate(path=str(gate)):
        import time

        Path(f"{path}.reached").touch()
        while not os.path.exists(path):
            time.sleep(0.05)
        return "done"

    with laptop.start("-m", "rota", "run", "--shell", line) as run, remote.executor() as pool:
        future = pool.submit(wait_for_gate)
        first = [run.stdout.readline() for _ in range(5)]
        until(Path(f"{gate}.reached").exists)
        cluster.kill("gateway")
        gate.touch()
        assert first + run.stdout.readlines() == [f"{number}\n" for number in range(1, 11)]
        assert (run.wait(), future.result(), pool.submit(abs, -1).result()) == (3, "done", 1)


def test_a_job_can_be_awaited_and_a_pickle_has_no_token(remote, cluster, monkeypatch):
    async def wait(job):
        return await job

    job = remote.submit("true")
    assert asyncio.run(wait(job)).state == "succeeded"
    pickled = pickle.dumps(job)
    assert cluster.api.token().encode() not in pickled
    with pytest.raises(rota.RotaError, match="there is no token for"):
        pickle.loads(pickled).record()
    monkeypatch.setenv("ROTA_TOKEN", cluster.api.token())
    assert pickle.loads(pickled).state == "succeeded"


@pytest.mark.slow
def test_every_command_works_or_says_that_it_needs_the_clusters_machine(laptop, cluster):
    done = laptop.rota("submit", "--name", "from-laptop", "echo", "hello").stdout.strip()
    held = laptop.rota("submit", "--hold", "true").stdout.strip()
    waiting = laptop.rota("submit", "--after", held, "true").stdout.strip()
    assert "queues:" in laptop.rota("config", "show").stdout
    working = [
        f"wait {done}", "jobs --all", f"show {done}", f"why {held}", f"logs -f {done}",
        f"results {done}", f"fetch {done}", f"alter {held} --name other", f"hold {waiting}",
        f"cancel {held}", f"requeue {done}", "hosts", "queues", "resources", "quotas",
        "reservations", "cycles", "usage", "shares", "efficiency", "web", "events", "token",
        "status", "doctor", "completion bash", "logout", "wait --name from-laptop",
    ]  # fmt: skip
    for line in working:
        laptop.rota(*line.split())
    assert json.loads(laptop.rota("status", "--json").stdout)["healthy"]
    for name in ("start", "stop", "backup", "restore", "ray-env", "step", "exec", "standalone"):
        assert "only on Linux" in laptop.rota(name, status=1).stderr
    on_linux = cluster.env | {"PYTHONPATH": ""}
    assert "only on a machine of the cluster" in laptop.rota("stop", env=on_linux, status=1).stderr
    assert cluster.home.is_running
