import pytest

from rota.model.cluster.usage import Usage
from rota.model.jobs.request import Resources
from rota.policies.runtime.efficiency import Thresholds, UsageTotals, flags

GIB = 1 << 30


@pytest.mark.parametrize(
    ("asked", "usage", "raised"),
    [
        (Resources(1), Usage(60, 44), []),
        (Resources(1), Usage(190), ["cpu_over"]),
        (Resources(8), Usage(102), ["cpu_idle"]),
        (Resources(1), Usage(1), ["cpu_idle"]),
        (Resources(1, 64 * GIB), Usage(100, max_rss=2 * GIB), ["memory_unused"]),
        (Resources(1, GIB), Usage(100, max_rss=2 * GIB), ["memory_over"]),
        (Resources(gpus=1), Usage(100, gpu_watched_seconds=100), ["gpu_idle"]),
        (
            Resources(gpus=4),
            Usage(100, gpu_watched_seconds=400, gpu_busy_seconds=90),
            ["gpu_idle"],
        ),
        (Resources(gpus=1), Usage(100), []),  # nothing measured its GPU
    ],
)
def test_a_job_of_100_seconds_is_flagged(asked, usage, raised):
    tally = UsageTotals.of(asked, 100, usage)
    assert flags(tally, Thresholds()) == raised


def test_a_group_weighs_each_job_by_what_it_held():
    total = UsageTotals.of(Resources(9), 100, Usage(0))
    total.add(UsageTotals.of(Resources(1, GIB), 100, Usage(100, max_rss=GIB)))
    assert (total.cpu, total.memory) == (0.1, 1)


def test_a_task_of_under_a_second_is_not_called_idle():
    brief, array = UsageTotals.of(Resources(1, 1 << 30), 0.2, Usage()), UsageTotals()
    for _ in range(1000):
        array.add(brief)
    assert flags(brief, Thresholds()) == flags(array, Thresholds()) == []
    assert flags(UsageTotals.of(Resources(), 2.0, Usage()), Thresholds()) == ["cpu_idle"]
