"""Sweeps, snapshots, and finding one's way back to a job."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import rota
from rota.protocol.requests import TASK_PAGE
from tests.support.machines import PROJECT
from tests.support.waiting import lines

AWKWARD = """two  "words" $(touch ran)"""


def test_each_line_and_a_sweep_make_an_array_whose_failures_can_be_run_again(cluster):
    Path("lines").write_bytes(f"\ufeffplain\r\n\r\n{AWKWARD}\r\n".encode())
    line = "echo {n}:{line} >> seen; [ {n} = 1 ] || [ -e mended ]"
    job = cluster.submit("--each-line", "lines", "--sweep", 'n=1,"2,5"', "--shell", line)
    assert job.wait().tasks["failed"] == 2
    assert sorted(lines("seen")) == sorted(
        f"{n}:{x}" for n in ("1", "2,5") for x in ("plain", AWKWARD)
    )

    failed = cluster.json("jobs", job.id, "--tasks", "--state", "failed")
    assert [(each["id"], each["exit_code"]) for each in failed] == [
        (f"{job.id}.{n}", 1) for n in (2, 4)
    ]
    assert failed[1]["parameters"] == cluster.json("show", f"{job.id}.4")["parameters"]
    assert failed[1]["parameters"] == {"line": AWKWARD, "n": "2,5"}
    table = cluster.rota("jobs", job.id, "--tasks").stdout.splitlines()
    assert table[0].split()[:4] == ["ID", "line", "n", "STATE"]

    Path("mended").touch()
    cluster.rota("requeue", job.id, "--failed")
    assert job.wait().state == "succeeded"
    assert ([each.attempts for each in job.tasks()], Path("ran").exists()) == ([1, 2, 1, 2], False)


def test_a_script_gets_its_values_as_arguments_and_variables(cluster):
    Path("job.sh").write_text('#ROTA --sweep a=x\necho "$1" "$ROTA_SWEEP_A" {a}')
    job = cluster.submit("--sweep", "b=$HOME", "job.sh", "-c{b}")
    assert (job.wait().state, job.logs()) == ("succeeded", "-c$HOME x {a}\n")


def test_the_tasks_of_a_large_array_come_in_pages(cluster):
    job = cluster.api.submit(["echo", "{n}"], sweep={"n": range(TASK_PAGE + 2)}, hold=True)
    assert [each.parameters["n"] for each in job.tasks()] == list(map(str, range(TASK_PAGE + 2)))
    cluster.api.job(f"{job.id}.{TASK_PAGE + 2}").cancel()
    assert [each.reason for each in job.tasks("cancelled")] == ["cancelled"]


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"sweep": "lr"}, "has no values"),
        ({"sweep": "lr=1,,2"}, "has an empty value"),
        ({"sweep": "task=1"}, "cannot be a name"),
        ({"sweep": ["a=1", "a=2"]}, "given twice"),
        ({"sweep": {"a": "text"}}, "expected a list of values"),
        ({"sweep": "a=1", "array": "1-3"}, "cannot go with --array"),
        (
            {"sweep": "a=1", "name": "run-{a}"},
            "--name is shared by all tasks; it cannot have {a}",
        ),
        ({"ray": True, "runtime_env": "{1: 5}"}, "unknown key"),
        ({"sweep": {"a": range(4000), "b": range(4000)}}, "16,000,000 tasks"),
        ({"each_line": "/dev/null"}, "has no lines"),
        ({"each_line": "nothing"}, "cannot read nothing"),
        ({"runtime_env": "{pip: []}"}, "needs --ray"),
        ({"ray": True, "runtime_env": "{workingdir: .}"}, 'did you mean "working_dir"'),
        ({"ray": True, "runtime_env": {"working_dir": "nothing"}}, "cannot read .*nothing"),
        ({"ray": True, "runtime_env": "{env_vars: {A: 1}}"}, "put numbers in quotes"),
        ({"ray": True, "runtime_env": "{a: [}"}, "the text:1: "),
    ],
)
def test_a_mistake_is_refused_before_the_cluster_is_asked(options, told):
    with pytest.raises(rota.Invalid, match=told):
        rota.Cluster("nowhere").submit("true", **options)


@pytest.mark.parametrize("is_repository", [True, False])
def test_a_snapshot_keeps_later_edits_and_ignored_files_out(cluster, is_repository):
    files = {"main.py": "import lib.part, os; print(*sorted(os.listdir()))", "ignored": ""}
    files |= {"lib/part.py": "print('before')", ".gitignore": "ignored\n__pycache__"}
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    Path("out").mkdir()
    if is_repository:
        subprocess.run("git init -q && git add lib && git init -q lib", shell=True, check=True)
    first, second = (cluster.submit("--snapshot", "--hold", "main.py") for _ in "12")
    Path("lib/part.py").write_text("print('after')")
    for job in (first, second):
        job.release()
        assert (job.wait().state, job.logs()) == (
            "succeeded",
            "before\n.gitignore lib main.py out\n",
        )
    assert Path(f"rota-{first.id}.out").exists()

    cluster.rota("submit", "--snapshot", "--cpus", "99", "true", status=1)
    copies = [Path(job.record().snapshot).name for job in (first, second)]
    assert sorted(path.name for path in Path(".rota-snapshots").glob("*/")) == sorted(copies)


@pytest.mark.parametrize("is_by_finder", [False, True])
def test_a_snapshot_keeps_later_edits_out_of_an_editable_install(cluster, is_by_finder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    (site,), package = Path("env").glob("lib/*/site-packages"), Path("src/lab").absolute()
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("from . import built; print('before')")
    (package / "built.py").write_text("")
    Path(".gitignore").write_text("env\nbuilt.py\n__pycache__")
    if is_by_finder:
        finder = f"MAPPING: dict[str, str] = {{'lab': '{package}'}}\n"
        finder += f"import sys; sys.path.append('{package.parent}')"
        (site / "__editable___lab_finder.py").write_text(finder)
    line = "import __editable___lab_finder" if is_by_finder else package.parent
    (site / "lab.pth").write_text(f"{line}\n")

    job = cluster.submit("--snapshot", "--hold", "env/bin/python", "-c", "import lab")
    (package / "__init__.py").write_text("print('after')")
    job.release()
    assert (job.wait().state, job.logs()) == ("succeeded", "before\n")


def test_show_says_that_it_leaves_out_early_attempts(cluster):
    job = cluster.submit("--retries", 102, "false")
    job.wait()
    assert "and 3 earlier attempts" in cluster.rota("show", job.id).stdout


def test_logs_and_an_empty_listing_lead_to_the_latest_job(cluster):
    job = cluster.api.submit("echo latest; exit 3")
    job.wait()
    assert cluster.rota("logs").stdout == "latest\n"
    listing = cluster.rota("jobs")
    assert (listing.stdout, f"job {job.id} failed: it exited with status 3" in listing.stderr) == (
        "",
        True,
    )


@pytest.mark.slow
def test_the_example_sweep_finds_a_good_model_after_running_its_failures_again(cluster):
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    told = subprocess.check_output(
        PROJECT / "examples/sweep/run.sh", env=os.environ | cluster.env | path, text=True
    )
    print(told)
    assert told.count("memory limit") == 2
    assert float(told.rpartition("the best: ")[2].split()[0]) > 0.95
