"""What the conformance suite leaves out of the commands that list and control jobs."""

import re
import time
from pathlib import Path

from tests.support.imports import modules_loaded_by

SITE = """
queues:
  main: {default: true}
  short: {max_time: 1h, default_time: 10m}
resources:
  fast: {type: flag, hosts: {"*": true}}
  matlab: {type: number, consumable: true, cluster: 3}
shares:
  tree:
    science: {shares: 3, children: {physics: {shares: 2}, chemistry: {shares: 1}}}
    arts: {shares: 1}
"""


def submit(s, options="", command="sleep 600"):
    return s(f"sbatch --parsable {options} --wrap '{command}'").stdout.strip()


def until(s, line, expected):
    deadline = time.monotonic() + 60
    while (found := s(line).stdout.split()) != expected.split():
        assert time.monotonic() < deadline, (line, found)
        time.sleep(0.05)


def test_update_changes_a_waiting_job_and_says_what_it_cannot(s, configure):
    configure(SITE)
    running, job = submit(s, "-t 5"), submit(s, "--hold -t 5 -C fast -L matlab:1")
    changes = "TimeLimit+=5 Partition=short Nice=10 Comment=hi MinMemoryNode=1G Account=arts"
    s(f"scontrol update JobId={job} {changes} Features= Dependency=afterok:{running}")
    assert s(f"squeue -h -j {job} -o '%l %P %y %k %m %a %f %W %E'").stdout.split() == [
        "10:00", "short", "10", "hi", "1G", "arts", "(null)", "matlab:1",
        f"afterok:{running}(unfulfilled)",
    ]  # fmt: skip
    refusal = s(f"scontrol update JobId={job} TimeLimit=2:00:00", status=1).stderr
    assert "allows at most" in refusal
    assert "Requested time limit is invalid" in refusal

    until(s, f"squeue -h -j {running} -o %t", "R")
    refusal = s(f"scontrol update JobId={running} Nice=5", status=1).stderr
    assert "Job is no longer pending execution" in refusal
    s(f"scontrol update JobId={running} TimeLimit=7")
    assert s(f"squeue -h -j {running} -o '%t %l'").stdout == "R 7:00\n"
    assert s(f"scontrol write batch_script {running} -").stdout.endswith("sleep 600\n")
    assert "Total=3 Used=0 Free=3" in s("scontrol show licenses").stdout


def test_suspend_requeue_and_hold(s):
    job, fixed = submit(s), submit(s, "--no-requeue")
    state = f"squeue -h -t all -j {job} -O statecompact,reason,restartcnt"
    until(s, f"squeue -h -j {job},{fixed} -o %t", "R R")
    assert "presently disabled" in s(f"scontrol requeue {fixed}", status=1).stderr
    s(f"scontrol suspend {job}")
    until(s, state, "S None 0")
    s(f"scontrol resume {job}")
    s(f"scontrol requeuehold {job}")
    until(s, state, "PD JobHeldUser 1")
    assert s(f"sacct -nXD -j {job} -o state").stdout.split() == ["REQUEUED", "PENDING"]

    s(f"scancel {job}")
    assert "Job has already finished" in s(f"scontrol hold {job}", status=1).stderr
    s(f"scontrol requeuehold {job}")
    until(s, state, "PD JobHeldUser 1")
    s(f"scontrol release {job}")
    until(s, state, "R None 1")


def test_one_step_is_listed_and_cancelled_and_its_job_goes_on(s):
    job = submit(s, "--mem=200M", "srun sleep 600; echo after")
    until(s, f"squeue -h -s -j {job} -o %i", f"{job}.0 {job}.batch")
    assert f"StepId={job}.0 " in s(f"scontrol show step {job}.0").stdout
    s(f"scancel {job}.0")
    until(s, f"sacct -nP -j {job} -o state,exitcode", "COMPLETED|0:0 COMPLETED|0:0 CANCELLED|0:9")
    assert Path(f"slurm-{job}.out").read_text().endswith("after\n")
    report = s(f"seff {job}").stdout
    assert "State: COMPLETED (exit code 0)" in report
    assert re.search(r"Memory Efficiency: \d+\.\d\d% of 200.00 MB", report)


def test_nodes_are_drained_and_partitions_closed(s, configure):
    configure(SITE)
    node = s("sinfo -h -o %N").stdout.strip()
    try:
        s(f"scontrol update NodeName={node} State=DRAIN Reason='bad disk'")
        assert s("sinfo -hR -o '%E|%T'").stdout == "bad disk|drained\n"
        assert "State=IDLE+DRAIN" in s(f"scontrol show node {node}").stdout
    finally:
        s(f"scontrol update NodeName={node} State=RESUME")
    try:
        s("scontrol update PartitionName=short State=DOWN")
        assert s("sinfo -h -o %P:%a:%l:%f").stdout.split() == [
            "main*:up:infinite:fast", "short:down:1:00:00:fast",
        ]  # fmt: skip
        job = submit(s, "-p short")
        until(s, f"squeue -h -j {job} -o %r", "PartitionDown")
    finally:
        s("scontrol update PartitionName=short State=UP")
    until(s, f"squeue -h -j {job} -o %t", "R")


def test_accounts_are_the_projects_of_the_share_tree(s, configure):
    configure(SITE)
    lines = s("sshare -nP -o account,user,rawshares").stdout.splitlines()
    assert [line for line in lines if "||" in line][:5] == [
        "root||", " science||3", "  physics||2", "  chemistry||1", " arts||1",
    ]  # fmt: skip
    accounts = s("sacctmgr -n -s list user format=account%256").stdout.split()
    assert {"arts", "chemistry", "physics"} <= set(accounts)


def test_rotas_own_jobs_are_listed_and_cancelled(s, cluster):
    job = cluster.submit("--name", "own", "--array", "1-2", "--gpus", "2", "sleep", "600").id
    listing = f"squeue -h -j {job} -o %i:%A:%t:%b"
    until(s, listing, f"{job}_2:{job}_2:PD:gres:gpu:2 {job}_1:{job}_1:R:gres:gpu:2")
    assert "(IDX:" in s(f"scontrol -d show job {job}_1").stdout
    s("scancel --name own --state PENDING")
    until(s, listing, f"{job}_1:{job}_1:R:gres:gpu:2")


def test_the_commands_import_nothing_that_is_slow_to_load(s, linked):
    job = submit(s, "--hold")
    lines = ["squeue", f"sacct -j {job}", "sinfo", f"scontrol show job {job}", "sshare"]
    for line in [*lines, f"scontrol update JobId={job} Nice=1", f"seff {job}", f"scancel {job}"]:
        name, *words = line.split()
        loaded = modules_loaded_by(linked / name, *words)
        assert not loaded & {"argparse", "typing", "dataclasses", "pathlib", "subprocess"}, line
