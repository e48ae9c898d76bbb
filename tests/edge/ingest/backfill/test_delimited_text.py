import io
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.ingest.backfill.delimited_text import (
    AmbiguousNumberError,
    detect_decimal_marks,
    parse_number,
    read_head,
)


@given(
    st.integers(-(10**9), 10**9),
    st.integers(0, 4),
    st.sampled_from([(".", ","), (",", "."), (",", "\u00a0"), (".", "'"), (",", ""), (".", "")]),
)
def test_number_round_trips_in_any_locale(digits, precision, marks):
    number = digits / 10**precision
    formatted = f"{number:,.{precision}f}".translate({ord("."): marks[0], ord(","): marks[1]})
    assert detect_decimal_marks([formatted]) <= {marks[0]}
    assert parse_number(formatted, {marks[0]}) == number


@pytest.mark.parametrize("cell", ["−3.5", "(3.5)", "3.5-", "-3,5", " -35e-1 "])
def test_negative_number_formats(cell):
    assert parse_number(cell) == -3.5


@pytest.mark.parametrize("cell", ["", "-", "NA", "n/a", "#DIV/0!", "NaN", "-inf", "unavailable", "No data"])
def test_missing_value_tokens_parse_as_nan(cell):
    assert math.isnan(parse_number(cell))


@pytest.mark.parametrize("cell", ["1.2.3", "12 5", "<2", "1_000", "0x10", "3-4", "()"])
def test_non_numeric_cell_is_rejected(cell):
    with pytest.raises(ValueError):  # noqa: PT011
        parse_number(cell)


def test_three_digits_after_a_comma_need_a_known_decimal_mark():
    with pytest.raises(AmbiguousNumberError):
        parse_number("1,234")
    assert (parse_number("0,234"), parse_number("1.234"), parse_number("1.234", {","})) == (
        0.234,
        1.234,
        1234,
    )


@pytest.mark.parametrize(
    ("text", "separator"),
    [
        ("Air, hourly\nNorth, south\ntime;pm25\nx;1,5\ny;2,5\n", ";"),
        ('time,remark,pm25\nx,a;b,1\ny,"a;b",2\n', ","),
        ("time\tPM2,5\nx\t1,5\n", "\t"),
    ],
)
def test_separator_is_detected(text, separator):
    assert read_head(io.StringIO(text), "file")[1] == separator
