"""Unedited Ray programs inside a `--ray` job, and the files that they write."""

import json
import os
import subprocess
import sys
import sysconfig
import tarfile
import textwrap
from pathlib import Path

import pytest

from tests.support.waiting import until

pytestmark = pytest.mark.slow

# Ray by itself gives up on its agent after 15 s.
SLOW_AGENT = """
import sys, time
if any(word.endswith("dashboard/agent.py") for word in sys.orig_argv[:4]):
    time.sleep(17)
"""


def submit(cluster, code, python=sys.executable, **options):
    command = [python, "-c", f"import json, os, ray\n{textwrap.dedent(code)}"]
    return cluster.api.submit(command, ray=True, **options)


def printed(job):
    """The program's lines of JSON."""
    assert job.wait().state == "succeeded", job.logs()
    return [json.loads(line) for line in job.logs().splitlines() if line.startswith("[")]


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@pytest.fixture
def python_without_rota(tmp_path):
    """A `.pth` file adds the packages' folder, but not the `.pth` files in it, which find rota."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "own"], check=True)
    (packages,) = (tmp_path / "own").glob("lib/*/site-packages")
    (packages / "ray.pth").write_text(sysconfig.get_path("purelib"))
    return str(tmp_path / "own/bin/python")


@pytest.fixture
def app():
    Path("app").mkdir()
    Path("app/helper.py").write_text("NAME = 'helper'")
    Path("app/notes").write_text("before")
    return {"working_dir": "app"}


def test_ray_init_gets_what_it_asks_for_up_to_the_allocation(cluster, python_without_rota):
    Path("lib").mkdir()
    Path("lib/sitecustomize.py").write_text("WORD = 'mine'")
    code = """
        import sitecustomize
        for arguments in [
            {"num_cpus": 64, "num_gpus": 8},
            {"num_cpus": 1, "resources": {"disk": 3}, "object_store_memory": 100 << 20},
            {"address": "local", "num_cpus": 2, "_temp_dir": "/tmp/mine"},
        ]:
            ray.init(**arguments)
            has = ray.cluster_resources()
            answer = ray.get(ray.remote(lambda: sitecustomize.WORD).remote())
            store = has["object_store_memory"] == 100 << 20
            print(json.dumps([has["CPU"], has["GPU"], has.get("disk"), store, answer]))
            ray.shutdown()
    """
    env = {"PYTHONPATH": str(Path("lib").absolute())}
    job = submit(cluster, code, python_without_rota, cpus=2, gpus=1, env=env)
    assert printed(job) == [
        [2, 1, None, False, "mine"],
        [1, 1, 3, True, "mine"],
        [2, 1, None, False, "mine"],
    ]
    assert [line for line in job.logs().splitlines() if line.startswith("rota:")] == [
        "rota: ray.init was given num_cpus=64, but the job has --cpus 2, so it gets 2",
        "rota: ray.init was given num_gpus=8, but the job has --gpus 1, so it gets 1",
        "rota: ray.init was given _temp_dir=/tmp/mine, but a job's Ray keeps its files in $TMPDIR",
    ]


def test_a_ray_with_the_programs_own_settings_has_the_runtime_environment(cluster, app):
    code = """
        ray.init(labels={"own": "yes"}, _system_config={"task_retry_delay_ms": 7}, _node_name="n")

        @ray.remote(label_selector={"own": "yes"})
        def work():
            import helper
            open("result", "w").write(helper.NAME)
            return os.environ["WORD"]

        print(json.dumps([ray.get(work.remote()), ray.nodes()[0]["NodeName"]]))
    """
    job = submit(cluster, code, runtime_env=app | {"env_vars": {"WORD": "word"}})
    assert printed(job) == [["word", "n"]]
    assert contents(f"rota-{job.id}.files") == {"result": "helper"}


def test_a_task_that_needs_more_than_the_job_has_fails_and_others_wait_their_turn(cluster):
    code = """
        ray.init(num_cpus=4)
        group = ray.util.placement_group([{"CPU": 1}])
        ray.get(group.ready())
        waiting = ray.remote(lambda: "ran").remote()
        try:
            ray.get(ray.remote(num_cpus=4)(lambda: None).remote())
        except ray.exceptions.TaskUnschedulableError:
            ray.util.remove_placement_group(group)
            print(json.dumps([ray.get(waiting)]))
    """
    assert printed(submit(cluster, code, time=120)) == [["ran"]]


def test_what_the_driver_and_its_tasks_write_is_kept_apart_from_all_else(cluster, app):
    code = """
        os.makedirs("models/best")
        open("models/best/weights", "w").write("weights")
        open("notes", "a").write(" and after")
        import helper
        ray.get(ray.remote(lambda: open("of a task", "w").write(helper.NAME)).remote())
        raise SystemExit(3)
    """
    job = submit(cluster, code, runtime_env=app, hold=True)
    kept = Path(f"rota-{job.id}.files").absolute()
    kept.mkdir()
    (kept / "notes").write_text("of another cluster's job")
    job.release()

    assert job.wait().exit_code == 3, job.logs()
    made = {"models/best/weights": "weights", "notes": "before and after", "of a task": "helper"}
    assert contents(kept) == made
    assert contents(f"{kept}.~1~") == {"notes": "of another cluster's job"}
    assert Path("app/notes").read_text() == "before"
    assert str(kept) in cluster.rota("show", job.id).stdout


def test_each_attempt_of_a_job_that_is_stopped_keeps_its_own_files(cluster, app):
    code = """
        import time
        count = os.path.join(os.environ["ROTA_SUBMIT_DIR"], "attempts")
        open(count, "a").write("x")
        open("checkpoint", "w").write(open(count).read())
        print("saved", open(count).read())
        time.sleep(600)
    """
    job = submit(cluster, code, runtime_env=app)
    until(lambda: "saved x" in job.logs(), timeout=90)
    cluster.rota("requeue", job.id)
    until(lambda: "saved xx" in job.logs(), timeout=90)
    job.cancel()
    assert job.wait().state == "cancelled"
    assert contents(f"rota-{job.id}.files") == {"checkpoint": "xx"}
    assert contents(f"rota-{job.id}.files.~1~") == {"checkpoint": "x"}


def test_a_job_that_hits_a_limit_keeps_its_files(cluster, app):
    code = "open('checkpoint', 'w').write('saved'); held = [b'x' * (1 << 20) for _ in range(3000)]"
    job = submit(cluster, f"{code}; import time; time.sleep(600)", runtime_env=app, memory="1500M")
    assert job.wait().reason == "memory_limit"
    assert contents(f"rota-{job.id}.files") == {"checkpoint": "saved"}


def test_files_in_a_working_folder_that_ray_init_names_are_kept_too(cluster, app):
    code = f"""
        ray.init(runtime_env={app})
        ray.get(ray.remote(lambda: open("result", "w").write("made")).remote())
    """
    job = submit(cluster, code)
    assert job.wait().state == "succeeded", job.logs()
    assert contents(f"rota-{job.id}.files") == {"result": "made"}


def test_files_that_the_jobs_folder_cannot_take_are_kept_where_its_record_says(cluster, app):
    code, here = "open('result', 'w').write('made')", Path.cwd()
    options = {"cwd": "/proc", "stdout": here / "log", "env": {"HOME": str(here)}}
    record = submit(cluster, code, runtime_env=app, **options).wait()
    assert record.reason == "missing_output"
    assert contents(record.message.rpartition(" in ")[2]) == {"result": "made"}


def test_a_staged_job_brings_back_the_files_that_it_names(cluster, app):
    job = submit(cluster, "open('model', 'w').write('made')", runtime_env=app, stage_out="model")
    assert (job.wait().state, Path("model").read_text()) == ("succeeded", "made")


def test_a_slow_ray_is_waited_for_and_shows_its_metrics_to_nobody_without_its_token(cluster):
    Path("slow").mkdir()
    Path("slow/sitecustomize.py").write_text(SLOW_AGENT)
    code = """
        import socket, time, urllib.request
        ray.init()
        (node,) = ray.nodes()
        # The agent opens this port after the one for metrics.
        while socket.socket().connect_ex(("127.0.0.1", node["MetricsAgentPort"])):
            time.sleep(0.2)
        try:
            urllib.request.urlopen("http://127.0.0.1:{MetricsExportPort}/metrics".format(**node))
        except OSError:
            print(json.dumps(["refused"]))
    """
    job = submit(cluster, code, env={"PYTHONPATH": os.path.abspath("slow")})
    assert printed(job) == [["refused"]]


def test_tar_files_are_a_working_folder_and_modules(cluster, app):
    Path("app/link").symlink_to("notes")
    with tarfile.open("my app.tgz", "w:gz") as archive:
        archive.add("app", ".", filter=lambda each: None if "helper" in each.name else each)
    with tarfile.open("modules.tar.xz", "w:xz") as archive:
        archive.add("app/helper.py", "helper.py")
        archive.add("app/notes", "README")
    code = "import helper; print(json.dumps([helper.NAME, open('link').read()]))"
    runtime_env = {"working_dir": "my app.tgz", "py_modules": ["modules.tar.xz"]}
    job = submit(cluster, code, runtime_env=runtime_env)
    assert printed(job) == [["helper", "before"]]
    assert not Path(f"rota-{job.id}.files").exists()
