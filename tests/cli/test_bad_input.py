"""Mistakes that are caught with no cluster: one line, and the personal cluster is not started."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from rota.cli.main import COMMANDS, main
from tests.support.cluster import run_rota


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("submit --cpu 2 true", 'unknown option "--cpu" (did you mean "--cpus"?)'),
        ("submit --cpus 0 true", '--cpus: "0" is not a number of CPUs'),
        ("submit --cpus 0.0005 true", "or any multiple of 0.001"),
        ("submit --gpus 1 --gpu-type A100, true", '--gpu-type: "A100," has an empty type'),
        ("submit --gpu-memory 20 true", '--gpu-memory: "20" has no unit'),
        ("submit --time 90 true", '--time: the duration "90" could mean several things'),
        ("submit --memory 512 true", '--memory: "512" has no unit'),
        ("submit --array 9-1 true", '--array: the range "9-1" runs backwards'),
        ("submit --at teatime true", '--at: "teatime" is not a time'),
        ("submit --after last true", '--after: "last" is not a job id'),
        ("submit --env NAME true", "write it as NAME=VALUE"),
        ("submit missing.sh", '"missing.sh" is neither a file here nor a command on PATH'),
        ("submit ./missing", "./missing does not exist"),
        ("submit --stdout nodir/x.log true", "--stdout: there is no folder"),
        ("submit --stdout /dev/stdout true", "cannot write to this command's /dev/stdout"),
        ("submit --stdout o.{task} true", "{task} is for arrays"),
        ("submit --env CUDA_VISIBLE_DEVICES=1 true", "ask for GPUs with --gpus"),
        ("submit --cwd nodir true", "--cwd: there is no folder"),
        ("submit --shell true false", "--shell takes one line"),
        ("submit --stage-in nothing true", "--stage-in: there is no"),
        ("submit --stage-out ../up true", "must be a relative path with no '..' in it"),
        ("submit --stage-in http://host/ true", "write it as NAME=URL"),
        ("submit --defer 2001-01-01T00:00 true", "has passed"),
        ("submit --vm floppy image", 'expected "disk" or "kernel"'),
        ("submit --java missing.jar", "missing.jar does not exist"),
        ("exec host", "there is no command to run"),
        ("submit", "there is no command to run"),
        ("cancel", "say which jobs"),
        ("show 1.x", '"1.x" is not a job id'),
        ("usage --by colour", "invalid choice"),
        ("job", 'there is no command "job" (did you mean "jobs"?)'),
    ],
)
def test_a_mistake_gets_one_clear_line(words, message, capsys, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", os.getcwd())
    assert main(words.split()) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert message in printed.err
    assert os.listdir(os.environ["XDG_STATE_HOME"]) == []


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_an_example(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"example:\n  rota {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    "words", ["jobs", "jobs --json", "submit true", "hosts", "wait 1", "status"]
)
def test_a_stopped_cluster_is_never_an_empty_queue_and_is_not_started(words):
    done = run_rota(*words.split(), status=1, env={"ROTA_HOME": "elsewhere"})
    assert (done.stdout, "is not running" in done.stderr) == ("", True)
    assert not Path("elsewhere").exists()


def test_config_check_needs_no_cluster():
    Path("rota.yaml").write_text("shares:\n  half_life: 1d\n")
    assert "rota.yaml is valid" in run_rota("config", "check").stderr
    Path("rota.yaml").write_text("shares:\n  halflife: 1d\n")
    for words in (["config", "check"], ["start", "--config", "rota.yaml"]):
        assert 'rota.yaml:2: shares: unknown key "halflife"' in run_rota(*words, status=1).stderr


def test_another_system_is_told_so_at_once(monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert main(["submit", "true"]) == 1
    assert "runs only on Linux" in capsys.readouterr().err


def test_the_client_and_the_commands_load_nothing_heavy():
    code = "import sys, rota.cli.commands.jobs.submit, rota.cli.commands.jobs.wait; "
    code += "rota.connect; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"ray", "pydantic", "msgspec", "numpy", "rich", "asyncio"} & set(loaded)
