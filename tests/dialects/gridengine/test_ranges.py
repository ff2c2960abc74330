"""Ranges of tasks and slots. The refusals have the words of Grid Engine 8.1.9."""

import pytest

from rota.dialects.gridengine.errors import CommandError
from rota.dialects.gridengine.options.parser import OptionParser

ZERO_STEP = "Negative or zero step in range is not allowed"


def held(q, options=""):
    return q(f"qsub -terse -h {options} -b y true").stdout.strip().partition(".")[0]


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("-t 1-3:0", ZERO_STEP),
        ("-t 3-3:0", ZERO_STEP),
        ("-t 1-3:-1", ZERO_STEP),
        ("-t 1-3-2", 'Range specifier "3-2" has unknown trailer "-2"'),
        ("-t 1:3-2", 'Range specifier "3-2" has unknown trailer "-2"'),
        ("-t 1-3x", 'Range specifier "3x" has unknown trailer "x"'),
        ("-t 1-3:", 'string "" contains no decimal number'),
        ("-t 1-3,5", "-t option only allows one range specification"),
        ("-pe smp 1-4:2", 'Range specifier "4:2" has unknown trailer ":2"'),
        ("-pe smp 1-2-3", 'Range specifier "2-3" has unknown trailer "-3"'),
        ("-tc -1", 'invalid task concurrency number "-1"'),
    ],
)
def test_a_malformed_range_is_refused(line, told):
    with pytest.raises(CommandError, match=told) as caught:
        OptionParser().parse_words(line.split())
    assert caught.value.status == 7


@pytest.mark.parametrize(
    ("text", "tasks"),
    [
        ("5-1:2", [1, 5, 2]),
        ("1:3:2", [1, 3, 2]),
        ("1,3", [1, 3, 2]),
        ("1-3,4-6", [1, 6, 1]),
        ("1-3,2-5", [1, 5, 1]),
        ("1,,2", [1, 2, 1]),
    ],
)
def test_an_odd_range_that_grid_engine_takes_is_read_alike(text, tasks):
    reader = OptionParser()
    reader.parse_words(["-t", text])
    assert reader.given["t"] == tasks


def test_a_job_never_gets_a_number_of_slots_that_its_list_leaves_out(q, cluster):
    assert cluster.api.job(held(q, "-pe smp 8,2,3")).record().slots == [2, 3]


def test_a_malformed_range_of_tasks_changes_no_job(q, cluster):
    job = held(q, "-t 1-3")
    for line, status, told in [
        ("qsub -t 1-3:0 -b y true", 7, ZERO_STEP),
        (f"qdel {job} -t 1-3:0", 1, ZERO_STEP),
        (f"qdel -t '' {job}", 1, "no decimal number"),
        (f"qdel -t 1 {job}.2", 1, "names its tasks"),
        (f"qdel {job}.1-3:0", 1, "invalid job-task identifier"),
        (f"qdel {job}.2-", 1, "invalid job-task identifier"),
        (f"qrls {job} -t 1-3-2", 7, "unknown trailer"),
        (f"qalter -h U {job} -t 1-3:0", 7, ZERO_STEP),
        (f"qacct -j {job} -t 1-3:0", 1, "invalid list of task id ranges"),
    ]:
        assert told in q(line, status=status).stderr
    assert [cluster.api.job(f"{job}.{task}").state for task in (1, 2, 3)] == ["held"] * 3


def test_a_job_that_is_no_array_has_only_task_1(q, cluster):
    job = held(q)
    assert f'job "{job}" task "3" does not exist' in q(f"qdel {job}.3", status=1).stdout
    q(f"qrls {job} -t 2-4", status=3)
    assert cluster.api.job(job).state == "held"
    q(f"qdel {job}.1")
    assert cluster.api.job(job).state == "cancelled"


def test_the_tasks_that_are_named_for_one_job_add_up(q, cluster):
    job = held(q, "-t 1-4")
    q(f"qdel {job}.1 -t 2 -t 4")
    states = [cluster.api.job(f"{job}.{task}").state for task in (1, 2, 3, 4)]
    assert states == ["cancelled", "cancelled", "held", "cancelled"]
