import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.model.views import trends
from rota.model.views.trends import STEPS, RunTotals

MOMENTS = st.floats(-10, STEPS + 10)


@given(st.lists(st.tuples(st.sampled_from("abcdefghi"), st.integers(1, 9), MOMENTS, MOMENTS)))
def test_each_step_has_the_cpus_that_were_held_in_it(runs):
    runs = [(name, cpus, *sorted(times)) for name, cpus, *times in runs]
    series = trends.cpu_use((RunTotals.of(*run) for run in runs), 0, 1)["series"]
    for step in range(STEPS):
        held = sum(
            cpus * max(min(end, step + 1) - max(start, step), 0) for _, cpus, start, end in runs
        )
        assert sum(values[step] for values in series.values()) == pytest.approx(held, abs=0.01)
