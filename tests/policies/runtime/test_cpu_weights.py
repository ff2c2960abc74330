import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.policies.runtime.cpu_weights import TaskSample, WeightController, nice_for


def share_a_core(tickets, rounds, used=None, bias=(1, 1, 1, 1, 1)):
    """A kernel that follows nice values, but favours some tasks by `bias`."""
    balance, totals = WeightController(), [0.0] * len(tickets)
    used = used or [0.0] * len(tickets)
    for _ in range(rounds):
        claims = {key: TaskSample(each, used[key], True) for key, each in enumerate(tickets)}
        weights = [bias[k] * 1.25 ** -nice_for(w) for k, w in balance.weights(claims, 2).items()]
        used = [2 * weight / sum(weights) for weight in weights]
        totals = [total + more for total, more in zip(totals, used, strict=True)]
    return [total / sum(totals) for total in totals]


@given(st.lists(st.integers(1, 10), min_size=2, max_size=5))
def test_use_follows_tickets(tickets):
    expected = [each / sum(tickets) for each in tickets]
    assert share_a_core(tickets, 100) == pytest.approx(expected, rel=0.03)


def test_a_task_that_the_kernel_favours_is_held_to_its_share():
    assert share_a_core([1, 1], 100, bias=(3, 1)) == pytest.approx([0.5, 0.5], rel=0.15)


def test_past_under_use_is_made_up_for_unless_the_task_was_idle():
    def weights(hungry):
        return WeightController().weights(
            {1: TaskSample(1, 2, True), 2: TaskSample(1, 0, hungry)}, 2
        )

    assert weights(hungry=True)[1] < weights(hungry=True)[2]
    assert weights(hungry=False) == {1: 1, 2: 1}


def test_no_tickets_is_the_worst_nice_value():
    weights = WeightController().weights({1: TaskSample(5, 0, True), 2: TaskSample(0, 0, True)}, 2)
    assert [nice_for(weight) for weight in weights.values()] == [0, 19]
