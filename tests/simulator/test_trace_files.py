import gzip
import lzma
from pathlib import Path

import pytest

from rota.model.errors import RotaError
from rota.simulator.trace_files import read_log


def record(number, submit=0, run=10, cpus=2, limit=60, status=1):
    return f"{number} {submit} -1 {run} {cpus} -1 -1 -1 {limit} -1 {status} 7 3 -1 -1 -1 -1 -1"


RECORDS = [record(1), record(2), record(3, submit=5, run=99)]
CLEAN = "\n".join(["; MaxProcs: 4", *RECORDS, ""])


def read(content, cpus=None):
    Path("log").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_log("log", cpus)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("\n", "  \n\n   "),
        CLEAN.replace(" 10 2 ", " 10.0 2.00 "),
        "\n".join([*reversed(RECORDS), ";MaxProcs:4"]),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode()),
        lzma.compress(CLEAN.encode()),
    ],
    ids=range(10),
)
def test_an_untidy_or_packed_log_reads_as_the_clean_one(content):
    assert read(content) == read(CLEAN)


def test_what_cannot_be_replayed_is_dropped_and_counted():
    odd = [
        record(4, run=0),
        record(5, cpus=-1),
        record(7, cpus=5),
        record(8, submit=-1),
    ]
    workload = read(CLEAN + "\n".join(odd))
    assert [(job.run, job.user, job.project) for job in workload.jobs] == [(10, "7", "3")] * 2 + [
        (99, "7", "3")
    ]
    assert list(workload.dropped) == [
        "no run time",
        "no CPUs",
        "wider than the machine",
        "no submit time",
    ]
    assert len(read(CLEAN + odd[2], cpus=5).jobs) == 4


@pytest.mark.parametrize("limit", [-1, 0])
def test_a_record_with_no_time_limit_is_kept_among_others_that_have_one(limit):
    workload = read(CLEAN + record(4, submit=9, run=5000, limit=limit))
    last = workload.jobs[-1]
    assert (last.name, last.run, last.limit, workload.dropped) == ("4", 5000, None, {})


def test_a_job_with_lines_for_the_parts_of_its_run_counts_once():
    lines = [record(4, 9, run=30), record(4, 9, run=10, status=2), record(4, 9, run=20, status=3)]
    workload = read(CLEAN + "\n".join(lines))
    assert [job.run for job in workload.jobs if job.name == "4"] == [30]
    assert workload.dropped == {"part of another record": 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "log: the log has no jobs"),
        ("; MaxProcs: 4\n", "log: the log has no jobs"),
        (RECORDS[0], "log: the log gives no machine size"),
        ("; MaxProcs: many\n" + RECORDS[0], 'log:1: "many" is not a number'),
        (CLEAN + "\n4 0 -1 10\n", "log:6: expected 18 fields, but the line has 4"),
        (CLEAN + record(4, run="1O"), 'log:5: "1O" is not a number'),
        (CLEAN + record(4, run="nan"), 'log:5: "nan" is not a number'),
        (gzip.compress(CLEAN.encode())[:-12], "cannot read log"),
    ],
    ids=range(8),
)
def test_a_bad_log_is_refused_with_its_line(content, message):
    with pytest.raises(RotaError, match=message):
        read(content)


def accounted(job, start, end, slots=1, task=0, category="-u ada", part="NONE", submit=100):
    usage = ":0" * 17
    return (
        f"all.q:n1:staff:ada:x:{job}:sge:0:{submit}:{start}:{end}:0:0:0{usage}"
        f":genome:dept:NONE:{slots}:{task}:0:0:0:{category}:0:{part}:0:0:0"
    )


def test_a_grid_engine_accounting_file_is_a_log_too():
    lines = [
        "# Version: 8.1.9",
        accounted(1, 100, 160, slots=4, category="-l h_rt=1:00:00,arch=x"),
        accounted(1, 100, 150, part="1.n2"),
        accounted(2, 110, 110, task=3, category="-l h_rt=90"),
        accounted(3, 0, 0),
    ]
    workload = read("\n".join(lines))
    found = [(job.name, job.run, job.cpus, job.limit, job.project) for job in workload.jobs]
    assert found == [("1", 60, 4, 3600, "genome"), ("2.3", 1, 1, 90, "genome")]
    assert (workload.cpus, workload.dropped) == (5, {"no run time": 1, "part of a parallel job": 1})
    assert "gives no machine size" in workload.notes[0]


def test_an_accounted_job_is_kept_whole_past_a_soft_limit_or_with_no_submit_time():
    lines = [accounted(1, 100, 400, category="-l s_rt=60"), accounted(2, 150, 160, submit=0)]
    found = [(job.submit, job.run, job.limit) for job in read("\n".join(lines)).jobs]
    assert found == [(100, 300, None), (150, 10, None)]
