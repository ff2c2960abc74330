import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.model.settings.ordering import UsageWeights
from rota.policies.order.usage_decay import AttemptUsage, Ledger, decayed


def test_usage_halves_in_a_half_life():
    fresh = decayed(4, 0, 10, now=10, half_life=1e6)
    assert fresh == pytest.approx(40, rel=1e-4)
    assert decayed(4, 0, 10, now=10 + 1e6, half_life=1e6) == pytest.approx(fresh / 2)


@given(st.lists(st.floats(0, 1000), min_size=1), st.floats(1, 1e6))
def test_charging_in_pieces_equals_charging_at_once(pieces, half_life):
    ledger = Ledger()
    for length in pieces:
        start = ledger.at
        ledger.advance(start + length, half_life)
        ledger.charge(AttemptUsage("ada", "", start, ledger.at, 3, 0), half_life)
    usage = ledger.weighted(UsageWeights()).get(("ada", ""), 0)
    assert usage == pytest.approx(decayed(3, 0, ledger.at, ledger.at, half_life))


@given(st.lists(st.floats(0, 1000), min_size=1), st.floats(10, 1e6))
def test_decay_in_many_steps_equals_decay_in_one(steps, half_life):
    stepped, at_once = (Ledger(usage={("ada", ""): [1e30] * 5}) for _ in range(2))
    for step in steps:
        stepped.advance(stepped.at + step, half_life)
    at_once.advance(stepped.at, half_life)
    assert stepped.usage["ada", ""] == pytest.approx(at_once.usage["ada", ""])


def test_usage_is_a_weighted_sum():
    ledger = Ledger(at=10)
    ledger.charge(AttemptUsage("ada", "", 0, 10, 2, 0.5, 7, 3 << 30, 4 << 30), half_life=1e12)
    weighted = ledger.weighted(UsageWeights(slots=1, gpus=10, cpu=100, memory=1000, io=10000))
    assert weighted["ada", ""] == pytest.approx(20 + 50 + 700 + 3000 + 40000)
