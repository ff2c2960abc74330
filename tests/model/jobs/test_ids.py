import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.model.errors import Invalid
from rota.model.jobs.ids import TaskIds, parse_id

ranges = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 20), st.integers(1, 4)), min_size=1)


def test_ids_name_a_job_a_task_or_several():
    assert [parse_id(text) for text in ("12", "12.3", "12.3-9")] == [
        (12, None),
        (12, (3, 3)),
        (12, (3, 9)),
    ]


@pytest.mark.parametrize("text", ["", "x", "12.", "12.9-3", "-1", "1" * 30, "١٢"])
def test_a_malformed_id_is_refused(text):
    with pytest.raises(Invalid):
        parse_id(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("9-3", "backwards"),
        ("1-5:0", "step of 0"),
        ("1,,2", "not a range"),
        ("0-9999999999", "past"),
    ],
)
def test_a_malformed_range_is_refused(text, cause):
    with pytest.raises(Invalid, match=cause):
        TaskIds.parse(text)


@given(ranges, st.integers(0, 90), st.integers(0, 90))
def test_task_ids_act_as_the_sorted_set(parts, first, last):
    ids = TaskIds.parse(",".join(f"{a}-{a + length}:{step}" for a, length, step in parts))
    expected = sorted({n for a, length, step in parts for n in range(a, a + length + 1, step)})

    assert list(ids) == [ids[index] for index in range(len(ids))] == expected
    assert list(ids.part(ids.span(first, last))) == [n for n in expected if first <= n <= last]
    assert str(ids) == str(TaskIds.parse(",".join(map(str, expected))))
