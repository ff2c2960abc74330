from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.model.errors import Busy, Refused
from rota.model.jobs.attempts import Attempt, Grant
from rota.model.jobs.request import Ranks, ResourceRequest, Resources
from rota.model.jobs.steps import Step, StepRequest
from rota.policies.placement.step_layout import lay_out


def task(*cpus, ranks=None, gpus=0):
    devices = tuple(map(str, range(gpus)))
    grants = tuple(Grant(h, "q", Resources(n), devices) for h, n in zip("abcd", cpus, strict=False))
    return Attempt(1, 1, 0, ResourceRequest(ranks=ranks), grants)


def start(attempt, **request):
    parts, rank_cpus = lay_out(attempt, wanted := StepRequest("step", **request))
    attempt.steps += (Step(1, len(attempt.steps), "step", 0, parts, rank_cpus, wanted.overlap),)
    return {part.host: part.ranks for part in parts}


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, {"a": 3, "b": 2}),
        ({"ranks": 2}, {"a": 1, "b": 1}),
        ({"ranks": 1}, {"a": 1}),
        ({"host_count": 1}, {"a": 3}),
        ({"ranks_per_host": 1}, {"a": 1, "b": 1}),
        ({"ranks": 2, "ranks_per_host": 2}, {"a": 2}),
        ({"hosts": ("b",)}, {"b": 2}),
        ({"ranks": 1, "excluded_hosts": ("a",)}, {"b": 1}),
        ({"ranks": 12}, {"a": 6, "b": 6}),
        ({"ranks": 40, "overlap": True}, {"a": 20, "b": 20}),
    ],
)
def test_what_a_step_leaves_open_follows_from_its_job(asked, expected):
    assert start(task(6, 6, ranks=Ranks(5, 2)), **asked) == expected


def test_a_job_without_ranks_runs_one_on_each_host():
    assert start(task(4, 4, 4)) == {"a": 1, "b": 1, "c": 1}


def test_steps_fill_the_hosts_in_turn_and_then_wait_unless_they_overlap():
    attempt = task(2, 1)
    assert [start(attempt, ranks=1) for _ in range(3)] == [{"a": 1}, {"a": 1}, {"b": 1}]
    with pytest.raises(Busy, match=r"other steps \(0, 1, 2\)"):
        start(attempt, ranks=1)
    assert start(attempt, ranks=3, overlap=True) == {"a": 2, "b": 1}


def test_steps_get_different_gpus():
    attempt = task(8, gpus=3)
    start(attempt, ranks=2, rank_gpus=1)
    start(attempt, ranks=1, gpus=1)
    assert [step.parts[0].gpus for step in attempt.steps] == [(0, 1), (2,)]
    with pytest.raises(Busy):
        start(attempt, ranks=1, gpus=1)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"ranks": 5}, "needs 5 ranks with 1 CPU each, but it can use only 4 CPUs on 2 hosts"),
        ({"ranks": 1, "rank_cpus": 3}, "needs 1 rank with 3 CPUs"),
        ({"host_count": 3, "ranks": 3}, "on 3 hosts"),
        ({"gpus": 1}, "4 CPUs and 0 GPUs"),
        ({"hosts": ("z",)}, 'no host "z"; it has a, b'),
        ({"excluded_hosts": ("a", "b")}, "excludes every host"),
    ],
)
def test_a_step_that_could_never_fit_is_refused_and_does_not_wait(asked, message):
    with pytest.raises(Refused, match=message) as refusal:
        start(task(2, 2), **asked)
    assert not isinstance(refusal.value, Busy)


count = st.none() | st.integers(1, 5)
requests = st.fixed_dictionaries(
    {
        **dict.fromkeys(("ranks", "rank_cpus", "ranks_per_host", "host_count"), count),
        **dict.fromkeys(("gpus", "rank_gpus"), st.sampled_from([0, 0, 0, 1])),
        "hosts": st.sampled_from([(), (), ("a",), ("b", "a")]),
    }
)


@given(st.lists(st.integers(1, 8), min_size=1, max_size=4), st.lists(requests, max_size=8))
def test_steps_get_what_they_ask_for_and_never_hold_more_than_the_task_has(cpus, asked):
    attempt = task(*cpus, gpus=2)
    for request in asked:
        try:
            counts = start(attempt, **request)
        except Refused:
            continue
        assert 0 < min(counts.values()) <= max(counts.values()) <= (request["ranks_per_host"] or 99)
        assert request["ranks"] in (None, sum(counts.values()))
    parts = [(step, part) for step in attempt.steps for part in step.parts]
    held = Counter()
    for step, part in parts:
        held[part.host] += part.ranks * step.rank_cpus
    assert all(held[grant.host] <= grant.resources.cpus for grant in attempt.grants)
    devices = [(part.host, gpu) for _, part in parts for gpu in part.gpus]
    assert len(devices) == len(set(devices))
