import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.policies.decay import Ledger, decayed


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
        ledger.charge("ada", 3, start, ledger.at, half_life)
    assert ledger.usage["ada"] == pytest.approx(decayed(3, 0, ledger.at, ledger.at, half_life))
