import csv
from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.hourly_csv import format_csv_cell
from hazecast_edge.data.sensor_names import from_cell, from_topic_level, get_name_error, to_topic_level
from hazecast_edge.data.times import (
    get_grid_offset,
    get_standard_offset,
    parse_time,
    parse_zone,
    round_down_to_hour,
)

VALID_NAMES = (st.text() | st.text("=+-@'\",/#% a\\")).filter(lambda name: not get_name_error(name))


@given(VALID_NAMES)
def test_name_round_trips_through_one_topic_level(name):
    level = to_topic_level(name)
    assert not set(level) & set("/+#")
    assert from_topic_level(level) == name


@given(st.lists(st.sampled_from(["%", "25", "2F", "23", "20", "a"])).map("".join))
def test_topic_level_round_trips_through_a_name(level):
    assert to_topic_level(from_topic_level(level)) == level
    assert from_topic_level(to_topic_level(level)) == level


@given(VALID_NAMES)
def test_name_round_trips_through_a_cell_that_is_not_a_formula(name):
    (cell, _), *other_rows = csv.reader([f"{format_csv_cell(name)},1"])
    assert not other_rows
    assert cell[0] not in "=+-@"
    assert from_cell(cell) == name


@pytest.mark.parametrize(
    ("zone", "offset", "minute"),
    [
        ("Europe/Warsaw", 3600, 0),
        ("Asia/Kolkata", 19_800, 30),
        ("Asia/Kathmandu", 20_700, 15),
        ("-03:30", -12_600, 30),
    ],
)
def test_hour_grid_ignores_daylight_saving_time(zone, offset, minute):
    summer_time = parse_time("2026-07-01T12:50", UTC)
    assert get_standard_offset(parse_zone(zone), summer_time) == offset
    assert round_down_to_hour(summer_time, get_grid_offset(offset)) == parse_time(
        f"2026-07-01T12:{minute:02}", UTC
    )


@pytest.mark.parametrize("zone", ["Mars/Olympus", "", "../etc", "+25:00", "Europe"])
def test_unknown_zone_error_gives_an_example(zone):
    with pytest.raises(UserError, match="Europe/Warsaw"):
        parse_zone(zone)
