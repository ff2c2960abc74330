"""Translates `#PBS` lines, with no cluster."""

import json
import os
import re
from datetime import datetime
from pathlib import Path

import pytest

from rota.model.errors import Invalid

G = 1 << 30
ONE_HOST = {"hosts": 1, "ranks_per_host": 1}


def pbs(lines):
    return "\n".join(f"#PBS {line}" for line in lines.split("\n"))


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ("-N a#b # it's a comment", {"name": "a#b"}),
        ("-q long@server -A lab -h -V", {"queue": "long", "project": "lab", "hold": True}),
        ("-lwalltime=30:00,cput=1:02:00:00", {"time": 1800, "cpu_time": 93600}),
        ("-l walltime=90, mem=1.5GB", {"time": 90, "memory": 1.5 * G}),
        ("-l vmem=8gb", {"memory": 8 * G}),
        ("-l vmem=8gb,mem=128mw", {"memory": G}),
        ("-l nodes=2:ppn=4,mem=8gb", {"hosts": 2, "ranks_per_host": 4, "memory": 4 * G}),
        ("-l nodes=2:ppn=4\n-l pmem=2gb", {"hosts": 2, "ranks_per_host": 4, "memory": 8 * G}),
        ("-l nodes=1:gpus=2:exclusive_process", ONE_HOST | {"gpus": 2}),
        (
            "-l nodes=1:ssd:big:ib",
            ONE_HOST | {"resource": [("ssd", "true"), ("features", "(big)&(ib)")]},
        ),
        ("-l nodes=a:ppn=2+b:ppn=2", {"hosts": 2, "ranks_per_host": 2, "host": ["a", "b"]}),
        ("-l procs=8,mem=8gb", {"ranks": 8, "slot_memory": G}),
        ("-l ncpus=4,ngpus=1", {"hosts": 1, "ranks_per_host": 4, "gpus": 1}),
        ("-l select=ncpus=4:mem=2gb", ONE_HOST | {"rank_cpus": 4, "memory": 2 * G}),
        ("-l select=3:ncpus=2:mem=2gb", {"ranks": 3, "rank_cpus": 2, "slot_memory": G}),
        ("-l select=3:mem=1gb -l place=pack", {"hosts": 1, "ranks_per_host": 3, "memory": 3 * G}),
        ("-l select=1+2,place=scatter:excl", ONE_HOST | {"hosts": 3, "exclusive": True}),
        ("-l select=4:ngpus=2", {"hosts": 2, "ranks_per_host": 2, "gpus": 4}),
        (
            "-l matlab=2,disk=1kb,file=1mb",
            {"resource": [("matlab", "2"), ("disk", "1024B"), ("scratch_free", "1048576B")]},
        ),
        ("-t 1-9,12%2", {"array": "1-9,12", "max_running": 2}),
        ("-J 2-7:2 -W max_run_subjobs=1", {"array": "2-6:2", "max_running": 1}),
        (
            "-W depend=afterok:1.head.org:2[],afterany:3[4].head",
            {"after": ["1", "2"], "after_any": ["3.4"]},
        ),
        ("-W depend=afternotokarray:1[],after:2", {"after_failure": ["1"], "after_start": ["2"]}),
        ("-p -1024", {"priority": -1023}),
        ("-a 210001020304.05", {"at": datetime(2100, 1, 2, 3, 4, 5).timestamp()}),
    ],
)
def test_a_line_gives_rotas_options(translate, lines, options):
    job = translate(pbs(lines))
    assert (job.asked, job.notes) == (options, [])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-I", "-I is refused: for an interactive job"),
        ("-Y", "-Y is not an option"),
        ("-N", "-N needs a value"),
        ("-N -V", "-N needs a value"),
        ("-N my job", '"job" is not an option; quote'),
        ("-N 'open", "a quotation is not closed"),
        ("\u2013N a", "comes from a word processor"),
        ("-q lung", '-q: there is no queue "lung" (did you mean "long"?)'),
        ("-l walltime=1h", '-l walltime: "1h" is not a duration'),
        ("-l waltime=1", '-l waltime is refused: rota.yaml has no such resource (did you mean "wa'),
        ("-l mem=4000", "-l mem: no process can run in 4,000 bytes"),
        ("-l ppn=4", "-l ppn is refused: it does not belong in this place"),
        ("-l nodes=0", "-l nodes: it must be at least 1"),
        ("-l nodes=1:ppn=x", '-l nodes ppn: "x" is not a whole number'),
        ("-l nodes=a+2", "-l nodes is refused: all the hosts"),
        ("-l nodes=1,select=1", "-l nodes: it cannot go with -l select"),
        ("-l nodes=2:ppn=2,ncpus=3", "-l ncpus: it differs"),
        ("-l select=1:ncpus=1+2:ncpus=4", "-l select is refused: all the hosts"),
        ("-l select", '"true" is not a number of chunks'),
        ("-l place=near", '"near" is not one of'),
        ("-t 5-1", "-t: "),
        ("-a 02301200", "-a: there is no such day"),
        ("-j both", '-j: "both" is not one of'),
        ("-m x", "-m: write n"),
        ("-m e -M /etc/x", "is not a mail address"),
        ("-o gone/log", "-o: there is no folder"),
        ("-d gone", "-d: there is no folder"),
        ("-u somebody-else", "-u is refused"),
        ("-v TMPDIR=/x", "-v: rota sets TMPDIR itself"),
        ("-W depend=beforeok:1", 'rota has no type "beforeok"'),
        ("-W depend=afterok:$ID", '"$ID" is not a job id'),
        ("-W stagein=a@b:c", "-W stagein is refused: use --stage-in"),
    ],
)
def test_a_bad_line_is_refused_with_its_place(translate, line, message):
    with pytest.raises(Invalid, match=f"^job.sh:3: .*{re.escape(message)}"):
        translate(pbs(f"-V\n{line}"))


def test_a_feature_is_refused_where_the_site_has_none(translate):
    with pytest.raises(Invalid, match=r'job\.sh:2: -l nodes: the feature "big" needs rota\.yaml'):
        translate(pbs("-l nodes=1:big"), site={"types": {}})


def test_options_that_only_tune_share_one_warning(translate):
    job = translate(pbs("-k oe -c n -p 5\n-l qos=high -W group_list=lab"))
    assert job.asked == {}
    assert job.notes == ["job.sh: -c, -p, -l qos, -W group_list, -k have no effect in rota"]


def test_a_line_that_has_no_effect_gets_a_note(translate):
    job = translate("#PBS -N a\n  #PBS -N b\n#pbs -h\n#PBS_O_HOST is set\n##PBS -h\ncd\n#PBS -h")
    assert job.asked == {"name": "b"}
    assert sorted(note.split(": ")[0] for note in job.notes) == ["job.sh:2", "job.sh:4", "job.sh:8"]


@pytest.mark.parametrize(
    ("line", "logs", "emptied"),
    [
        ("-N a", ["a.o{job}", "a.e{job}"], 2),
        ("-j oe -o out -e unused", ["out"], 1),
        ("-j eo", ["job.sh.e{job}"], 1),
        ("-o out -e out", ["out"], 1),
        ("-o logs -e host:$PBS_O_WORKDIR/logs/", ["logs/job.sh.o{job}", "logs/job.sh.e{job}"], 2),
        ("-N a -j oe -o ${PBS_JOBNAME}.$PBS_JOBID", ["a.{job}"], 1),
        ("-t 1-2 -o out", ["out-{task}", "job.sh.e{job}-{task}"], 2),
        ("-J 1-2 -o out.^array_index^", ["out.{task}", "job.sh.e{job}.{task}"], 2),
        ("-J 1-2 -j oe -o shared", ["shared"], 0),
        ("-d logs -j oe -o out", ["out"], 1),
    ],
)
def test_logs_are_named_as_pbs_names_them(translate, line, logs, emptied):
    os.mkdir("logs")
    job = translate(pbs(line))
    assert job.logs == logs
    assert len(json.loads(job.dialect["origin"])["emptied"]) == emptied


def test_the_job_starts_at_home_unless_something_names_a_folder(translate, home):
    here = os.getcwd()
    os.mkdir("sub")
    assert translate(pbs("-V")).cwd == str(home)
    assert translate(pbs("-l wd")).cwd == translate(pbs("-V"), snapshot=True).cwd == here
    assert translate(pbs("-d gone"), cwd="sub").cwd == f"{here}/sub"
    for option, workdir in (("-d", here), ("-w", f"{here}/sub")):
        job = translate(pbs(f"{option} sub"))
        assert (job.cwd, job.dialect["variables"]["PBS_O_WORKDIR"]) == (f"{here}/sub", workdir)


def test_variables_mail_and_the_mask_reach_the_request(translate, monkeypatch):
    monkeypatch.setenv("MINE", "1")
    variables = """-v A=1,B='x,y',MINE -v "C='a,b', D=c d" """
    job = translate(pbs(f"{variables}\n-m be -M a@b.org -r y -W umask=27"))
    given = {name: job.environment[name] for name in ("A", "B", "C", "D", "MINE")}
    assert given == {"A": "1", "B": "x,y", "C": "a,b", "D": "c d", "MINE": "1"}
    assert (job.dialect["mail_on"], job.dialect["mail_to"]) == ("abeo", ["a@b.org"])
    assert (job.dialect["rerunnable"], job.fields["umask"]) == (True, 0o27)
    (note,) = translate(pbs("-m e"), site={"has_mailer": False}).notes
    assert "no mail will be sent" in note


@pytest.mark.parametrize(
    ("chunk", "threads", "cpus"),
    [("ncpus=8", "8", "8"), ("ncpus=8:mpiprocs=4", "2", "8"), ("ncpus=8:ompthreads=3", "3", "3")],
)
def test_a_chunk_sets_the_number_of_threads(translate, chunk, threads, cpus):
    variables = translate(pbs(f"-l select=2:{chunk}")).dialect["variables"]
    assert (variables["OMP_NUM_THREADS"], variables["NCPUS"]) == (threads, cpus)


@pytest.mark.parametrize(
    ("first", "line", "shell"),
    [
        ("", "-V", "/bin/zsh"),
        ("", "-S /bin/csh@other,/bin/ksh", "/bin/ksh"),
        ("#!/bin/sh", "-V", "/bin/sh"),
        ("#!/bin/sh", "-S /bin/bash", "/bin/bash"),
        ("#!/usr/bin/perl", "-S /bin/bash", "/usr/bin/perl"),
    ],
)
def test_the_interpreter_is_the_one_that_pbs_would_reach(
    translate, monkeypatch, first, line, shell
):
    monkeypatch.setenv("SHELL", "/bin/zsh")
    assert translate(pbs(line), first=first).fields["interpreter"] == [shell]


def test_rotas_own_options_replace_the_lines(translate):
    lines = pbs("-N a -q gone -l nodes=2:ppn=4,mem=8gb,walltime=60")
    job = translate(lines, name="b", queue="short", hosts=1, time="1h")
    replaced = {"name": "b", "queue": "short", "hosts": 1, "time": 3600}
    assert job.asked == replaced | {"ranks_per_host": 4, "memory": 8 * G}
    assert (job.logs[0], job.dialect["variables"]["PBS_JOBNAME"]) == ("b.o{job}", "b")

    job = translate(pbs("-l select=1:ncpus=8:mpiprocs=8"), cpus=2, stdout="log")
    assert (job.asked, job.options["stdout"]) == ({"cpus": 2, "hosts": 1}, str(Path.cwd() / "log"))
    assert job.logs == ["log"]
    assert json.loads(job.dialect["origin"]) == {"emptied": [], "rank_processes": 1}
    assert "NCPUS" not in job.dialect["variables"]
