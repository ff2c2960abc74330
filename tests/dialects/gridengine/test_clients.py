"""What workflow tools need of the q* commands, and four of those tools themselves."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.imports import modules_loaded_by
from tests.support.waiting import gated, open_gate, until

CLIENTS = Path(__file__).parent / "clients"


def submit(q, options):
    return q(f"qsub -terse -cwd {options}").stdout.strip()


def test_qsub_prints_only_the_id_and_copies_the_script_first(q, cluster):
    Path("job.sh").write_text("#$ -l h_fsize=1G\necho ran\n")
    done = q("qsub -terse -cwd -h -o out job.sh")
    Path("job.sh").unlink()
    assert (done.stdout.strip().isdigit(), "warning" in done.stderr) == (True, True)
    q(f"qrls {done.stdout}")
    cluster.api.wait([done.stdout])
    assert Path("out").read_text() == "ran\n"


def test_qstat_has_two_header_lines_then_one_plain_line_for_each_job(q, cluster):
    assert q("qstat").stdout == ""
    jobs = [submit(q, "-b y sleep 60"), submit(q, "-h -b y true"), submit(q, "-pe smp 4 -b y true")]
    jobs.append(cluster.submit("--hold", "--name", "a b\nc", "true").id)
    first, second, *lines = q("qstat").stdout.splitlines()
    assert (first[:6], second[:4]) == ("job-ID", "----")
    assert {line.split()[0]: line.split()[4] for line in lines} == dict(
        zip(jobs, ["r", "hqw", "qw", "hqw"], strict=True)
    )
    assert len(lines) == len(jobs)


def test_a_job_is_in_qacct_the_moment_it_leaves_qstat_and_is_never_in_transfer(q):
    job, states = submit(q, "-b y 'sleep 0.2; exit 3'"), set()

    def has_left():
        states.update(line.split()[4] for line in q("qstat").stdout.splitlines()[2:])
        return "Following jobs do not exist" in q(f"qstat -j {job}", status=None).stderr

    until(has_left)
    assert re.findall(
        r"^(?:failed|exit_status) +(\S+)", q(f"qacct -j {job}").stdout, re.MULTILINE
    ) == ["0", "3"]
    assert states <= {"qw", "r"}


@pytest.mark.parametrize("line", ["qstat", "qstat -j 1", "qstat -xml", "qacct -j 1", "qdel 1"])
def test_an_unreachable_cluster_never_looks_empty(q, monkeypatch, line):
    monkeypatch.setenv("ROTA_HOME", os.path.abspath("stopped"))
    done = q(line, status=1)
    assert (done.stdout, "unable to contact" in done.stderr, "do not exist" in done.stderr) == (
        "",
        True,
        False,
    )


def test_a_job_that_never_started_has_an_exit_status(q, cluster):
    done = q("qsub -terse -cwd -o nodir/x.log -b y true")
    assert "there is no folder" in done.stderr
    cluster.api.wait([done.stdout])
    assert re.findall(
        r"^(?:failed|exit_status) +(\d+)", q(f"qacct -j {done.stdout}").stdout, re.MULTILINE
    ) == ["26", "1"]


@pytest.mark.parametrize(
    ("options", "cpus", "memory"),
    [
        ("-l vf=1G,h_vmem=1G,h_rss=1G,mem_free=2G,m_mem_free=1G", 1, 2 << 30),
        ("-pe smp 4 -l h_rss=4096M,mem_free=4096M", 4, 4 << 30),
        ("-pe threaded 4 -l h_vmem=1G,mem_free=1G", 4, 4 << 30),
        ("-l slots=3 -l m_mem_free=2gb", 3, 2 << 30),
        ("-l h_data=1g", 1, 10**9),
    ],
)
def test_names_for_memory_reserve_it_and_do_not_add_up(q, cluster, options, cpus, memory):
    submit(q, f"{options} -b y '{gated('go')}'")
    assert [(host["cpus_used"], host["memory_used"]) for host in cluster.api.hosts()] == [
        (cpus, memory)
    ]
    open_gate("go")


def test_the_commands_import_nothing_that_is_slow_to_load(q, linked):
    job = submit(q, "-h -b y true")
    for line in (["qsub", "-verify", "-b", "y", "true"], ["qstat", "-j", job], ["qdel", job]):
        loaded = modules_loaded_by(linked / line[0], *line[1:])
        assert not loaded & {
            "argparse",
            "typing",
            "dataclasses",
            "pathlib",
            "subprocess",
            "socket",
            "shutil",
        }


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dask", "parsl", "snakemake", "toil"])
def test_a_workflow_tool_runs_unchanged(tools, on_path, monkeypatch, name):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{tools}")
    done = subprocess.run(
        [tools / "python", CLIENTS / f"{name}_client.py"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
