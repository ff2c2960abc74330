import json
import time
from pathlib import Path

import pytest

from rota.config.site_file import read_settings
from rota.dialects.slurm.importer.convert import run_import
from rota.dialects.slurm.sacct_log.columns import COMMAND
from rota.model.errors import RotaError
from rota.simulator.replay import replay
from rota.simulator.trace_files import read_log
from tests.docs.pages import PROJECT
from tests.support.cluster import run_rota

SAMPLES = Path(__file__).parent / "samples"
HISTORY = (SAMPLES / "history.txt").read_text()
GIB = 1 << 30
BRIEF = "JobID|Submit|Start|Elapsed|NCPUS"


def read(*lines, cpus=None):
    Path("log").write_text("\n".join(lines))
    return read_log("log", cpus)


def site():
    imported = run_import(SAMPLES / "slurm.conf", SAMPLES / "accounts.cfg")
    return read_settings(imported.yaml.encode(), "rota.yaml")


def waits(workload):
    schedule = replay(workload, site())
    assert (schedule.unplaced, schedule.cut_short) == ({}, 0)
    return {each.job.name: each.start - each.job.submit for each in schedule.placed}


def test_a_history_keeps_its_hosts_memory_and_gpus():
    workload = read(HISTORY)
    hosts = [(each.name, each.cpus, each.memory, len(each.gpus)) for each in workload.hosts]

    assert hosts == [
        ("gpu1", 8, 50 * GIB, 4),
        ("node01", 8, 16 * GIB, 0),
        ("node02", 8, 16 * GIB, 0),
    ]
    assert workload.dropped == {"never started": 2, "not ended": 1}
    # The array waits for its partition's hosts, and 104 for a GPU, although gpu1 has free CPUs.
    expected = {"101": 0, "102.1": 3540, "102.2": 3540, "103": 0, "104": 1700, "105": 0}
    assert waits(workload) == expected


def test_without_hosts_every_partition_may_use_the_whole_machine():
    workload = read(HISTORY, cpus=64)

    assert set(waits(workload).values()) == {0}
    assert "nodes, memory and GPUs are not replayed" in workload.notes[-1]


def test_the_command_says_what_it_leaves_out():
    Path("site.yaml").write_text(run_rota("slurm", "import", SAMPLES / "slurm.conf").stdout)
    done = run_rota("simulate", SAMPLES / "history.txt", "--config", "site.yaml", "--json")

    assert [json.loads(done.stdout)[key] for key in ("jobs", "left_out", "cpus")] == [6, 0, 24]
    assert "the owners of jobs in gpu count as members" in done.stderr
    assert "QOS, priorities" in done.stderr


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda lines: [f"{line}|" for line in lines],
        lambda lines: ["|".join(reversed(line.split("|"))) for line in lines],
        lambda lines: [f"JobName|{lines[0]}", *(f"#a|b||c|{line}" for line in lines[1:])],
        lambda lines: [f"JobName|{lines[0]}|Comment", *(f"a|b|{line}|c|d" for line in lines[1:])],
        lambda lines: [lines[0].upper(), *(f"{line}\r\n" for line in reversed(lines[1:]))],
        lambda lines: lines + lines,
    ],
    ids=["-p", "reversed", "bars in a name", "bars in two columns", "untidy", "joined"],
)
def test_other_layouts_give_the_same_jobs(rewrite):
    assert read(*rewrite(HISTORY.splitlines())).jobs == read(HISTORY).jobs


def test_steps_are_dropped_and_each_run_of_a_requeued_job_is_kept():
    lines = "7|10|20|00:05|2", "7.batch|20|20|00:05|2", "7.0|21|21|00:03|2", "7|25|40|1-00:00:01|2"
    workload = read(BRIEF, *lines, "8+1|50|50|00:01|1K")

    found = [(job.name, job.submit, job.run, job.cpus) for job in workload.jobs]
    assert found == [("7", 10, 5, 2), ("7", 25, 86401, 2), ("9", 50, 1, 1024)]
    assert workload.dropped == {"part of another record": 2}


@pytest.mark.parametrize(
    "lines",
    [
        ("JobIDRaw|Submit|ElapsedRaw|ReqCPUS|TimelimitRaw", "1|{0}|90|4|60"),
        ("JobID|Submit|Start|End|AllocCPUS|Timelimit", "1|{1}|{1}|{2}|4|01:00:00"),
        ("JobID|Submit|End|Elapsed|ReqTRES|Timelimit", "1|{0}|{2}|00:01:30|cpu=4|1:00:00"),
    ],
)
def test_each_form_of_the_times_and_cpus_is_read(lines):
    dates = (time.strftime("%FT%T", time.localtime(1700000000 + each)) for each in (0, 90))
    (job,) = read("\n".join(lines).format(1700000000, *dates)).jobs

    assert (job.submit, job.run, job.cpus, job.limit) == (1700000000, 90, 4, 3600)


def test_a_job_that_ran_for_under_a_second_is_kept_but_a_cancelled_one_is_not():
    lines = "1|5|9|00:00|1|FAILED|UNLIMITED", "2|5|9|00:00|1|CANCELLED|Partition_Limit"
    workload = read(f"{BRIEF}|State|Timelimit", *lines, "3|5|None|00:00|0|CANCELLED|INVALID")

    assert [(job.name, job.run, job.limit) for job in workload.jobs] == [("1", 1, None)]
    assert workload.dropped == {"never started": 2}


def test_a_job_that_was_divided_unevenly_does_not_enlarge_its_hosts():
    lines = "1|0|0|10:00|8|a,b", "2|0|0|10:00|7|a", "3|0|900|10:00|8|a", "4|0|900|10:00|8|b"
    assert [host.cpus for host in read(f"{BRIEF}|NodeList", *lines).hosts] == [8, 8]

    lines = "1|0|0|10:00|8|a,b", "2|0|0|10:00|8|a,b"
    assert [host.cpus for host in read(f"{BRIEF}|NodeList", *lines).hosts] == [8, 8]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("JobID|JobName|AllocCPUS|State", r"log:1: .* columns Submit, Elapsed .*: SLURM.* sacct -"),
        ("JobID   Submit\n-----   ------", 'log:1: the columns are not separated by "|"'),
        ("1|10|20|00:05|2", "log:1: the first line does not name sacct's columns"),
        (f"{BRIEF}\n1|10|20|00:05", "log:2: expected 5 columns, but the line has 4"),
        (f"{BRIEF}\n1|Ystday 10:00|20|00:05|2", 'log:2: Submit "Ystday 10:00" is not a date'),
        (f"{BRIEF}\n1||20|00:05|2", "log:2: the job has no time in the column Submit"),
        (f"{BRIEF}\n1|10|20|00:05|many", 'log:2: "many" is not a number'),
        (f"{BRIEF}|JobName|User|Comment\n1|1|2|00:05|2|a|b|c|d", "log:2: it is not clear which"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(text, message):
    with pytest.raises(RotaError, match=message.replace('"|"', r'"\|"')):
        read(text)


def test_the_manual_and_the_messages_give_the_same_command():
    assert COMMAND in (PROJECT / "docs/slurm-import.md").read_text()
    assert COMMAND.split()[-1] == HISTORY.splitlines()[0].replace("|", ",")
