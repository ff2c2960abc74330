import random

import pytest

from rota.policies.backfill.timeline import Booking, Pool, PoolLabel, Window
from rota.policies.placement.slot_range_search import SlotSearch


@pytest.mark.parametrize("seed", range(20))
def test_a_pool_agrees_with_counting_second_by_second(seed):
    chance, pool, taken, booked = random.Random(seed), Pool(12, PoolLabel("", "")), [], []
    for _ in range(100):
        start, length, amount = chance.randint(0, 20), chance.randint(1, 9), chance.randint(1, 4)
        match chance.randint(0, 3):
            case 0:
                taken.append((amount, start + 1))
                pool.take(*taken[-1])
            case 1:
                booked.append(Booking(start, start + length, amount, ""))
                pool.book(booked[-1])
            case 2 if taken:
                pool.release(*taken.pop(chance.randrange(len(taken))))
            case 3 if booked:
                pool.unbook(booked.pop(chance.randrange(len(booked))))

        free = [
            12
            - sum(each for each, until in taken if second < until)
            - sum(each.amount for each in booked if each.start <= second < each.end)
            for second in range(50)
        ]
        fits = [
            second for second in range(start, 40) if min(free[second : second + length]) >= amount
        ]
        assert pool.available(Window(start, start + length), 99) == min(
            free[start : start + length]
        )
        assert pool.earliest(amount, start, length) == fits[0]
        assert pool.lower_bound(amount) <= fits[0]


@pytest.mark.parametrize(("most", "method"), [(1, "upward"), (100, "downward"), (50, "bisection")])
def test_the_search_for_slots_settles_on_the_cheapest_way(most, method):
    search = SlotSearch("auto")
    for _ in range(5):
        assert search.largest(range(1, 101), lambda slots: slots if slots <= most else None) == most
    assert search.method == method
