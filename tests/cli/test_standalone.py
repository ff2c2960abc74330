"""`rota standalone` and `rota capabilities`, which need no cluster."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from rota.cli.main import main
from rota.node import capabilities
from tests.support.cluster import ROTA, run_rota
from tests.support.programs import EXAMPLES, needs
from tests.support.waiting import is_alive, lines, pid_in


def test_a_job_on_stdin_is_limited_and_reported_and_leaves_nothing():
    job = {"command": "echo $WORD; setsid sleep 600 & echo $! > pid; wait", "time": "1s"}
    done = subprocess.run(
        [*ROTA, "standalone", "--json"],
        input=json.dumps(job | {"env": {"WORD": "hello"}}),
        capture_output=True,
        text=True,
    )
    report = json.loads(done.stdout)
    assert (done.returncode, report["reason"]) == (143, "time_limit")
    assert done.stderr == "hello\nrota: it reached its time limit of 1s; ask for more with --time\n"
    assert (os.listdir(), is_alive(pid_in("pid"))) == (["pid"], False)


def test_a_script_keeps_its_own_options_and_an_interrupt_ends_it():
    Path("job.sh").write_text("#ROTA --stdout log\necho $1 $ROTA_CPUS; echo $$ > pid; sleep 600")
    Path("job.yaml").write_text("command: [job.sh, a b]\ncpus: 3\n")
    process = subprocess.Popen([*ROTA, "standalone", "job.yaml"], stderr=subprocess.PIPE, text=True)
    pid = pid_in("pid")
    process.send_signal(signal.SIGINT)
    assert "cancelled" in process.communicate()[1]
    assert (lines("log"), is_alive(pid)) == (["a b 3"], False)


@pytest.mark.slow
def test_the_example_runs():
    done = run_rota("standalone", EXAMPLES / "job.yaml")
    assert (done.stdout, "peak memory" in done.stderr) == ("300000\n", True)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("", "job.yaml: expected `command: ...`"),
        (
            "command: a\nmemroy: 1G",
            'job.yaml:2: memroy: there is no such option (did you mean "memory"?)',
        ),
        ("command: a\n\narray: 1-3", "job.yaml:3: array: it needs a cluster"),
        ("command: a\ntime: 90", 'job.yaml:2: time: the duration "90"'),
        ("command: a\njava: perhaps", "job.yaml:2: java: expected true or false"),
        ("command: {a: b}", "job.yaml:1: a command is a shell line, or a list of words"),
        ("command: [nosuch]", 'job.yaml:1: "nosuch" is neither a file here nor a command'),
        ("command: [job.sh]", "job.sh: its option queue needs a cluster"),
    ],
)
def test_a_mistake_in_the_description_has_its_line(text, told, capsys):
    Path("job.yaml").write_text(text)
    Path("job.sh").write_text("#ROTA --queue long\ntrue")
    assert main(["standalone", "job.yaml"]) == 2
    assert told in capsys.readouterr().err


def test_capabilities_follow_the_host_and_what_is_slow_to_learn_is_cached(tmp_path, monkeypatch):
    def program(name, text):
        (path := tmp_path / "bin" / name).parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)

    program("java", f"echo >> {tmp_path}/asked; exit 1")
    program("rota-transfer-tape", "")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert (capabilities.known()[1], lines(tmp_path / "asked")) == (False, [])

    found = json.loads(run_rota("capabilities", "--json").stdout)
    assert (found["has_java"], found["has_vm"], found["has_mpi"]) == (False, False, False)
    assert {"tape", "https", "ftp"} <= set(found["transfer_schemes"].split(","))
    ad = run_rota("capabilities", "--classad").stdout.splitlines()
    assert {"HasJava = false", f'RotaVersion = "{found["rota_version"]}"'} <= set(ad)
    assert len(lines(tmp_path / "asked")) == 1
    program("java", "another")
    assert not capabilities.known()[1]


@needs("java", "javac")
def test_a_real_jvm_is_described_and_measured():
    found = json.loads(run_rota("capabilities", "--json", "--refresh").stdout)
    version = subprocess.check_output([shutil.which("java"), "--version"], text=True)
    assert found["java_version"] in version
    assert found["java_version"].startswith(f"{found['java_specification']:g}")
    assert found["java_vendor"]
    assert found["java_mflops"] > 1
