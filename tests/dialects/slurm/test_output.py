"""Formats, states and layouts, with a gateway that gives fixed answers."""

import shlex
import time
from importlib import import_module
from types import SimpleNamespace

import pytest

from rota.dialects.slurm.errors import CommandError
from rota.dialects.slurm.output import units
from rota.model.errors import Unreachable

NOW = time.time()


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs a command in this process. `run.answers` has the gateway's answer to each request."""

    def query(op, **fields):
        if op == "find_numbers":
            return list(map(str, fields["numbers"]))
        if isinstance(answer := run.answers[op], Exception):
            raise answer
        if op == "attempts":
            return {"jobs": [dict(job) for job in answer], "next": None, "ranked": run.ranked}
        return answer

    def change(op, **fields):
        run.changes.append((op, fields))
        return {"changed": {"1": 1}, "unaffected": [], "problems": [], "notes": []}

    def run(line):
        name, *words = shlex.split(line)
        module = import_module(f"rota.dialects.slurm.commands.{name}")
        cluster = SimpleNamespace(gateway=SimpleNamespace(query=query, change=change))
        monkeypatch.setattr(module, "Cluster", lambda: cluster)
        assert module.main(words) == 0
        return capsys.readouterr().out

    monkeypatch.setattr(time, "time", lambda: NOW)
    run.answers, run.changes, run.ranked = {"resources": [], "reservations": []}, [], []
    return run


def job(number, *rows, **more):
    usual = {"name": "job", "user": "ada", "submitted_at": NOW - 100, "request": {"queue": "main"}}
    return {"id": number, "rows": rows, **usual, **more}


def attempt(state, reason=None, **more):
    usual = {"queue": "main", "hosts": ["n1"], "cpus": 1, "started_at": NOW - 50}
    ended = {} if state == "running" else {"ended_at": NOW - 10}
    return {"state": state, "reason": reason, **usual, **ended, **more}


def host(name, state="up", used=0, cpus=4, reason=None, gpus=()):
    return {
        "name": name, "state": state, "reason": reason, "running": used, "cpus": cpus,
        "cpus_used": used, "memory": 1 << 30, "load": None, "gpu_types": dict(enumerate(gpus)),
    }  # fmt: skip


def queue(name, hosts, closed=()):
    state = [{"code": "disabled", "message": "it is disabled"}]
    instances = [{"host": each, "states": state * (each in closed)} for each in hosts]
    return {"name": name, "default": name == "main", "max_time": None, "instances": instances}


def test_durations_and_sizes_are_written_as_slurm_does():
    seconds = (0, 59, 600, 3600, 36000, 90061, None)
    assert list(map(units.short_duration, seconds)) == [
        "0:00", "0:59", "10:00", "1:00:00", "10:00:00", "1-01:01:01", "UNLIMITED",
    ]  # fmt: skip
    assert list(map(units.cpu_time, (0, 61.5, 3600.2))) == ["00:00:00", "01:01.500", "01:00:00"]
    assert [units.size(each << 20) for each in (0, 1500, 1536, 2048)] == [
        "0",
        "1500M",
        "1.50G",
        "2G",
    ]
    assert units.size(500 << 20, "G") == "0.49G"


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (attempt("failed", "exit_code", exit_code=137), "FAILED|137:0 FAILED|137:0"),
        (attempt("failed", "signal", exit_code=139), "FAILED|0:11 CANCELLED|0:11"),
        (attempt("failed", "time_limit", exit_code=143), "TIMEOUT|0:0 CANCELLED|0:15"),
        (attempt("failed", "memory_limit"), "OUT_OF_MEMORY|0:125 OUT_OF_MEMORY|0:125"),
        (attempt("failed", "host_lost"), "NODE_FAIL|0:0 CANCELLED|0:0"),
        (attempt("failed", "setup_failed"), "FAILED|1:0 FAILED|1:0"),
        (attempt("cancelled", "cancelled", exit_code=143), "CANCELLED|0:0 CANCELLED|0:15"),
        ({"state": "cancelled", "reason": "dependency_failed"}, "CANCELLED|0:0"),
        ({"state": "error", "reason": "host_fault"}, "PENDING|0:0"),
    ],
)
def test_each_end_has_slurms_state_and_exit_code(run, row, expected):
    run.answers["attempts"] = [job(1, row)]
    assert run("sacct -nP -j 1 -o state,exitcode").split() == expected.split()


def test_the_batch_line_has_the_cpu_time_that_no_step_has(run):
    step = {
        "number": 0, "name": "work", "state": "succeeded", "hosts": ["n1", "n2"], "ranks": 4,
        "cpus": 4, "started_at": NOW - 40, "ended_at": NOW - 20, "exit_code": 0, "signal": None,
        "user_cpu": 50.0, "system_cpu": 10.0, "max_rss": 1 << 30,
    }  # fmt: skip
    usage = {"user_cpu": 52.0, "system_cpu": 11.0}
    row = attempt("succeeded", hosts=["n1", "n2"], cpus=4, usage=usage, steps=[step])
    run.answers["attempts"] = [job(1, row)]
    assert run("sacct -np --delimiter ';' -j 1 -o jobid,ncpus,nodelist,totalcpu").split() == [
        "1;4;n[1-2];01:03.000;", "1.batch;2;n1;00:03.000;", "1.0;4;n[1-2];01:00.000;",
    ]  # fmt: skip
    assert run("sacct -nP -j 1.0 --units=M -o jobid,maxrss") == "1.0|1024M\n"


def test_sacct_takes_a_state_at_a_moment_or_in_a_period(run):
    held, ended = {"state": "held", "reason": "held"}, attempt("succeeded")
    run.answers["attempts"] = [job(1, ended), job(2, attempt("running")), job(3, held)]
    expected = {
        "": "1 2", "-s PD": "3", "-s CD -S now-60 -E now": "1", "-s CD -S now-60 -E now-30": "",
        "-s R -S now-30": "1 2", "-s R -S now-70": "", "-s PD -S now-70": "1 2 3",
    }  # fmt: skip
    assert {it: " ".join(run(f"sacct -nX -o jobid {it}").split()) for it in expected} == expected


def test_squeue_lists_waiting_jobs_in_the_schedulers_order(run):
    waiting, held = {"state": "pending", "reason": "cpus"}, {"state": "held", "reason": "held"}
    jobs = [job(1, attempt("running")), job(2, held), job(3, waiting), job(10, waiting)]
    run.answers["attempts"], run.ranked = jobs, [10, 3]
    assert run("squeue -h -o %i").split() == ["10", "3", "2", "1"]
    assert run("squeue -h -o %i -S -i").split() == ["10", "3", "2", "1"]
    assert run("squeue -h -o %i --sort=t,i").split() == ["2", "3", "10", "1"]


def test_array_ranges_are_written_so_that_submitit_reads_them(run):
    row = {"state": "pending", "tasks": [[0, 4, 2], [10, 12, 1]]}
    run.answers["attempts"] = [job(7, row, max_running=2, has_task_numbers=True)]
    assert run("squeue -h -o '%i %A'") == "7_[0,2,4,10-12%2] 7\n"
    assert run("squeue -h -r -o %i:%A").split()[:2] == ["7_0:8", "7_2:10"]


def test_formats_come_from_variables_and_keep_a_name_on_one_line(run, monkeypatch):
    run.answers["attempts"] = [job(1, attempt("running"), name="two\nlines")]
    assert run("squeue -h -O 'jobid:|,name:.12;,state:0'") == "1|  two\\nlines;RUNNING\n"
    monkeypatch.setenv("SQUEUE_FORMAT", "100%% %.3i")
    monkeypatch.setenv("SACCT_FORMAT", "jobid%-3,jobn%5")
    assert run("squeue") == "100% JOB\n100%   1\n"
    assert run("sacct -X") == "Job JobNa \n--- ----- \n1   two\\+ \n"


def test_sinfo_groups_nodes_that_are_alike(run):
    hosts = [host("n10"), host("n9", cpus=8), host("n1", used=1, gpus=["a100"] * 2)]
    hosts += [host("n2", "down"), host("n3", "draining", used=4, reason="disk")]
    names = [each["name"] for each in hosts]
    queues = [queue("main", names), queue("off", ["n9"], ["n9"]), queue("b", names[:2], ["n9"])]
    run.answers |= {"hosts": hosts, "queues": queues}
    assert run("sinfo -h -o '%P %a %D %t %N %c'").splitlines() == [
        "main* up 1 down* n2 4", "main* up 1 drng n3 4", "main* up 1 mix n1 4",
        "main* up 2 idle n[9-10] 4+", "off down 1 idle n9 8", "b up 1 drain n9 8",
        "b up 1 idle n10 4",
    ]  # fmt: skip
    assert run("sinfo -h -o '%F %C' -p main,off") == "2/2/1/5 5/15/4/24\n"
    assert run("sinfo -he -o %c -t idle").split() == ["4", "8"]
    assert run("sinfo -hR -p main -o '%E %N'") == "Not responding n2\ndisk n3\n"
    assert run("sinfo -hN -n 'n[1,10]' -p main -o '%N %G'") == "n1 gpu:a100:2\nn10 (null)\n"


def test_scancel_spares_what_a_second_or_a_broad_cancellation_would_destroy(run):
    ending = attempt("running", stop_reason="cancel", task=1)
    array = job(1, ending, {"state": "pending", "tasks": [[2, 5, 1]]})
    run.answers["attempts"] = [array, job(2, {"state": "error", "reason": "undelivered"})]
    run("scancel -u ada")
    assert [fields["select"]["ids"] for _, fields in run.changes] == [["1.2-5"]]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("squeue -o %~", "Invalid job format specification: ~"),
        ("squeue -O colour", "Invalid job format specification: colour"),
        ("squeue -S '~'", "Invalid sort specification"),
        ("squeue -t busy", "Invalid job state specified: busy"),
        ("squeue --qos high", "--qos is refused"),
        ("squeue -i soon", "--iterate=soon"),
        ("sacct -o colour", 'Invalid field requested: "colour"'),
        ("sacct -S soon", "Invalid time specification: soon"),
        ("sacct -S now -E now-1hour", "is after end time"),
        ("sacct --units=X", "Invalid unit type"),
        ("sinfo -t busy", "Invalid node state specified: busy"),
        ("scancel", "No job identification provided"),
        ("scancel -u ''", "--user is empty"),
        ("scancel --me ''", "Invalid job id"),
        ("scancel -s LOUD 1", "Unknown job signal: LOUD"),
        ("scontrol update JobId=1 NumCPUs=4", "not supported: numcpus=4"),
        ("scontrol update NodeName=n1 State=DRAIN", "You must specify a reason"),
        ("scontrol reconfigure", "rota config apply"),
        ("sacctmgr add user bob", "has only `show`"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(run, line, words):
    run.answers["attempts"] = [job(1, attempt("running"))]
    with pytest.raises(CommandError, match=words):
        run(line)
    assert run.changes == []


@pytest.mark.parametrize("line", ["squeue", "sacct", "sinfo", "sshare", "scancel --me"])
def test_a_cluster_that_does_not_answer_never_looks_empty(run, capsys, line):
    run.answers = dict.fromkeys(("attempts", "resources", "accounts"), Unreachable("no answer"))
    with pytest.raises(Unreachable):
        run(line)
    assert capsys.readouterr().out == ""
