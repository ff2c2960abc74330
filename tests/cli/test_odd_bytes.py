"""What people give a job arrives unchanged, up to the limits, by every way in."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import rota
from rota.cli.output import export
from rota.dialects.command_links import link
from rota.model import size_limits
from tests.support.cluster import ROTA
from tests.support.programs import needs
from tests.support.waiting import gated, open_gate, until
from tests.support.web import call

ODD = os.fsdecode(b"caf\xe9 \xc3\xa9 'a\" \n\t\\ $PATH `b` %s \x1b[31m")
TELL = b'#!/bin/sh\nprintf "%s|" "$1" "$ODD" "$(pwd -P)"\n'


@pytest.fixture
def command(cluster, tmp_path):
    def run(name, *words, status=0, **variables):
        start = ROTA if name == "rota" else [tmp_path / "bin" / name]
        environment = os.environ | cluster.env | {"HOME": str(tmp_path)} | variables
        done = subprocess.run([*start, *words], env=environment, capture_output=True)
        assert (done.returncode, b"Traceback" in done.stderr) == (status, False), done.stderr
        return os.fsdecode(done.stderr if status else done.stdout)

    link(tmp_path / "bin", "gridengine")
    return run


@pytest.fixture(params=["rota", "qsub", "python"])
def submit(request, cluster, command, monkeypatch):
    """Gives the job, or with `refused` the message."""

    def by_command(script, words, variables=(), refused=False):
        start, status = {
            "rota": (["rota", "submit", "--stdout", f"{ODD}.out"], 2),
            "qsub": (["qsub", "-terse", "-cwd", "-V", "-j", "y", "-o", f"{ODD}.out"], 1),
        }[request.param]
        said = command(*start, script, *words, status=status * refused, **dict(variables))
        return said if refused else cluster.api.job(said.strip())

    def by_python(script, words, variables=(), refused=False):
        try:
            return cluster.api.submit([script, *words], env=dict(variables), stdout=f"{ODD}.out")
        except rota.Invalid as error:
            return str(error)

    Path(ODD).mkdir()
    monkeypatch.chdir(ODD)
    return by_python if request.param == "python" else by_command


def test_odd_arguments_paths_and_variables_reach_the_job_unchanged(submit, command):
    Path(f"{ODD}.sh").write_bytes(TELL)
    job = submit(f"{ODD}.sh", [ODD], {"ODD": ODD})
    assert job.wait().state == "succeeded"
    told = f"{ODD}|{ODD}|{os.getcwd()}|"
    assert os.fsdecode(Path(f"{ODD}.out").read_bytes()) == command("rota", "logs", job.id) == told


@pytest.mark.slow
def test_an_odd_job_shows_in_every_listing(cluster, submit, command):
    Path(f"{ODD}.sh").write_text(gated("odd", 'echo "$1"'))
    job = submit(f"{ODD}.sh", [ODD], {"ODD": ODD})
    until(Path("odd.started").exists)
    strict = {"PYTHONIOENCODING": "ascii:strict"}  # as in a locale that lacks these characters

    def check(*lines):
        for line in lines:
            said = command(*line.format(job.id).split(), **strict)
            assert "\x1b" not in said, line
            assert said, line
        for path in ("/", "/jobs", f"/jobs/{job.id}", "/hosts"):
            assert call(cluster, "GET", path)[0] == 200
        assert job._repr_html_().encode()

    check("rota jobs", "rota show {}", "rota why {}", "qhost -j")
    check("qstat", "qstat -r", "qstat -f", "qstat -xml", "qstat -j {}", "qstat -xml -j {}")
    open_gate("odd")
    assert job.wait().state == "succeeded"
    check("rota jobs --all", "rota show {} --json", "rota logs {} --json", "rota events")
    check("rota efficiency {} --csv", "rota usage --swf", "qacct -j {}")
    command("rota", "report", "--out", "report.html")


@needs("localedef")
def test_bytes_are_kept_in_a_locale_that_is_not_utf8(command, tmp_path):
    if subprocess.run(["localedef", "-f", "ISO-8859-1", "-i", "C", tmp_path / "old"]).returncode:
        pytest.skip("needs the sources of locales")
    locale = {"LOCPATH": str(tmp_path), "LC_ALL": "old", "PYTHONUTF8": "0"}
    code = "import sys; print(sys.getfilesystemencoding())"
    assert b"8859" in subprocess.check_output([sys.executable, "-c", code], env=locale)

    Path("tell.sh").write_bytes(TELL)
    told = command("rota", "run", "tell.sh", ODD, ODD=ODD, **locale)
    assert told == f"{ODD}|{ODD}|{os.getcwd()}|"


@pytest.mark.slow
def test_a_job_just_under_the_limits_runs_and_one_past_them_is_refused(submit):
    Path("large.sh").write_bytes(b"echo ${#1} ${#V0}\n".ljust(size_limits.SCRIPT.maximum, b"#"))
    word = "x" * size_limits.WORD.maximum
    usual = sum(len(name) + len(value) + 10 for name, value in os.environb.items())
    count, rest = divmod(size_limits.COMMAND.maximum - 2 * usual - 4096 - len(word), len(word) + 9)
    variables = {f"V{n:x}": word[3:] for n in range(count)} | {"REST": "x" * rest}
    assert submit("large.sh", [word], variables).wait().state == "succeeded"
    assert Path(f"{ODD}.out").read_text() == f"{len(word)} {len(word) - 3}\n"

    refusal = submit("large.sh", [word, "x" * (2 * usual + 8192)], variables, refused=True)
    assert f"the command with its environment is over the limit of {size_limits.COMMAND}" in refusal
    with open("large.sh", "ab") as script:
        script.write(b"#")
    assert "the script large.sh is over the limit of 8M" in submit("large.sh", [], refused=True)


def test_an_array_past_the_limit_is_refused(command):
    tasks, limit = (
        f"1-{size_limits.ARRAY.maximum + 1}",
        f"the array is over the limit of {size_limits.ARRAY}",
    )
    assert limit in command("rota", "submit", "--array", tasks, "true", status=2)
    assert limit in command("qsub", "-t", tasks, "-b", "y", "true", status=1)


@pytest.mark.parametrize(
    ("fields", "status", "bound"),
    [
        ({"entrypoint": "x" * (size_limits.WORD.maximum + 1)}, 400, size_limits.WORD),
        ({"runtime_env": {"env_vars": {"A": "x" * (100 << 10)}}}, 400, size_limits.RUNTIME_ENV),
        (
            {"metadata": {"a": "x" * size_limits.HTTP_REQUEST.maximum}},
            413,
            size_limits.HTTP_REQUEST,
        ),
    ],
)
def test_the_limits_hold_over_http(cluster, fields, status, bound):
    body = json.dumps({"entrypoint": "true"} | fields).encode()
    answer = call(cluster, "POST", "/api/jobs/", body)
    assert (answer[0], f"over the limit of {bound}" in answer[1]) == (status, True)


@pytest.mark.slow
def test_a_job_just_under_the_limits_runs_over_http(cluster):
    size = size_limits.RUNTIME_ENV.maximum - 100
    fields = {"entrypoint": "echo length ${#A} ".ljust(size_limits.WORD.maximum, "#")}
    fields["runtime_env"] = {"env_vars": {"A": "x" * size}}
    name = json.loads(call(cluster, "POST", "/api/jobs/", json.dumps(fields).encode())[1])["job_id"]
    job = cluster.api.job(json.loads(call(cluster, "GET", f"/api/jobs/{name}")[1])["job_id"])
    assert (job.wait().state, f"length {size}" in job.logs()) == ("succeeded", True)


@pytest.mark.parametrize(
    "words", ["usage", "usage --by user,day", "efficiency --all", "efficiency --by user"]
)
def test_csv_has_the_fields_of_the_json_even_with_no_rows(cluster, words):
    cluster.api.submit("true").wait()
    (header,) = csv.reader(cluster.rota(*words.split(), "--csv", "--project", "no").stdout.split())
    assert header == list(cluster.json(*words.split())[0])


def test_csv_names_idle_gpus_by_host_and_id():
    row = {"idle_gpus": [{"host": "node1", "gpu": gpu} for gpu in "02"]}
    assert export.csv_text([row], ["idle_gpus"]) == "idle_gpus\nnode1:0 node1:2"
