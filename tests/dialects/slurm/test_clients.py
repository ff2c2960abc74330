"""Workflow tools that call Slurm's commands."""

import getpass
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.waiting import until

CLIENTS = Path(__file__).parent / "clients"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dask", "parsl", "snakemake", "submitit", "submitit_requeue"])
def test_a_workflow_tool_runs_unchanged(tools, on_path, monkeypatch, name):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{tools}")
    done = subprocess.run(
        [tools / "python", CLIENTS / f"{name}_client.py"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_commands_that_nextflows_slurm_executor_issues(s, monkeypatch):
    """The header, the commands and the parsing are those of its `SlurmExecutor`."""

    def submit(folder, body):
        os.mkdir(folder := Path(folder).absolute())
        header = [f"-J nf-{folder.name}_(1)", f"-o {folder}/.command.log", "--no-requeue"]
        header += ["--signal B:USR2@30", "-c 2", "-t 00:10:00", "--mem 512M", "-p all.q"]
        lines = ["#!/bin/bash", *(f"#SBATCH {option}" for option in header), body]
        (folder / ".command.run").write_text("\n".join(lines) + "\n")
        with monkeypatch.context() as patch:
            patch.chdir(folder)
            done = s("sbatch .command.run")
        assert done.stderr == ""
        return re.fullmatch(r"Submitted batch job (\d+)\n", done.stdout)[1]

    def states(*jobs):
        text = s(f"squeue --noheader -o '%i %t' -t all -p all.q -u {getpass.getuser()}").stdout
        found = dict(re.split(r"\s+", line) for line in text.splitlines())
        return [found.get(job) for job in jobs]

    on_exit = "trap 'echo -n $? > .exitcode' EXIT"
    good = submit("good", f"{on_exit}; echo 42")
    bad = submit("bad", f"{on_exit}; exit 3")
    endless = submit(
        "endless", "trap 'touch ended; exit 143' TERM USR2; touch up; sleep 600 & wait"
    )
    until(lambda: states(good, bad, endless) == ["CD", "F", "R"] and os.path.exists("endless/up"))
    s(f"scancel {good} {endless}")
    until(lambda: states(endless) == ["CA"])
    files = ["good/.command.log", "good/.exitcode", "bad/.exitcode", "endless/ended"]
    assert [Path(name).read_text() for name in files] == ["42\n", "0", "3", ""]
