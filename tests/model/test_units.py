from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.model.errors import Invalid
from rota.model.units import format_duration, format_size, parse_duration, parse_moment, parse_size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("5m", 300), ("1h30m", 5400), ("7d", 604800), ("1:30:00", 5400), ("1.5H", 5400)],
)
def test_durations_are_read(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["90", "1:30"])
def test_a_duration_that_schedulers_disagree_on_is_refused(text):
    with pytest.raises(Invalid, match="could mean several things"):
        parse_duration(text)


@pytest.mark.parametrize("text", ["", "-5m", "5x", "1h30", "1:99:00", "nans", "m"])
def test_other_text_is_no_duration(text):
    with pytest.raises(Invalid, match="not a duration"):
        parse_duration(text)


@given(st.integers(0, 10**10))
def test_an_exact_duration_reads_back(milliseconds):
    seconds = milliseconds / 1000
    assert parse_duration(format_duration(seconds, exact=True)) == pytest.approx(seconds)


def test_durations_and_sizes_are_shown_briefly():
    shown = [format_duration(seconds) for seconds in (0.123, 4.56, 59, 61, 3600, 3661, 90061)]
    assert shown == ["0.12s", "4.6s", "59s", "1m1s", "1h", "1h1m", "1d1h"]
    assert [format_size(size) for size in (0, 1023, 1536, 8 << 30)] == ["0B", "1023B", "1.5K", "8G"]


@pytest.mark.parametrize("text", ["4G", "4g", "4GB", "4GiB", "4096M", "4 GiB"])
def test_every_size_is_binary(text):
    assert parse_size(text) == 4 << 30


@pytest.mark.parametrize("text", ["512", "4X", "-1G", "G", "1,5G"])
def test_a_size_needs_a_number_and_a_unit(text):
    with pytest.raises(Invalid, match="write it as 512M"):
        parse_size(text)


def test_a_time_of_day_is_its_next_occurrence():
    noon = datetime(2030, 1, 31, 12).timestamp()
    assert parse_moment("13:30", noon) == noon + 5400
    assert parse_moment("11:00", noon) == datetime(2030, 2, 1, 11).timestamp()
    assert parse_moment("+2h", noon) == noon + 7200
    assert parse_moment("1970-01-02T00:00Z", noon) == 86400


@given(st.text(alphabet="0123456789:.-+ hmsdGiBT"))
def test_any_text_gives_a_value_or_a_clear_error(text):
    for parse in (parse_duration, parse_size, lambda text: abs(parse_moment(text, 0))):
        try:
            value = parse(text)
        except Invalid:
            continue
        assert value >= 0
