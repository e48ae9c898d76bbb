"""The vectorized calculations, checked against simple reference implementations."""

import statistics
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hazecast_edge.data.array_text import MAX_VALUE, encode_decimals, encode_integers, join_columns
from hazecast_edge.data.hourly_table import HourlyTable, compute_hourly_means
from hazecast_edge.data.neighbours import NO_GROUP, compute_neighbour_medians


@given(st.lists(st.tuples(st.integers(0, 7199), st.integers(0, 2), st.floats(0, 2000)), min_size=1))
def test_hourly_mean_is_the_mean_of_minute_means(readings):
    minutes = defaultdict(lambda: defaultdict(list))
    for second, sensor, value in readings:
        minutes[sensor, second // 3600][second // 60].append(value)
    expected = np.full((3, 2), np.nan)
    for cell, values in minutes.items():
        expected[cell] = statistics.fmean(map(statistics.fmean, values.values()))
    actual = compute_hourly_means(*map(np.array, zip(*readings, strict=True)), (3, 2), "pm25")
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


def test_wind_directions_are_averaged_as_vectors():
    actual = compute_hourly_means(
        np.array([0, 60]), np.array([0, 0]), np.array([350.0, 30.0]), (1, 1), "wind_direction"
    )
    assert actual[0, 0] == pytest.approx(10)


@given(
    arrays(np.float32, (6, 3), elements=st.sampled_from([np.nan, 0, 1, 1, 2, 5, 9])),
    arrays(int, 6, elements=st.sampled_from([NO_GROUP, 0, 0, 1])),
)
def test_neighbour_median_excludes_the_sensor_itself(values, groups):
    for (sensor, hour), actual in np.ndenumerate(compute_neighbour_medians(values, groups)):
        members = [
            index for index in range(6) if index != sensor and groups[index] == groups[sensor] != NO_GROUP
        ]
        others = [value for value in values[members, hour] if not np.isnan(value)]
        assert actual == statistics.median(others) if others else np.isnan(actual)


@given(arrays(np.float32, 5, elements=st.floats(0, 9999, width=32)), st.integers(1, 3))
def test_encoded_decimals_round_trip(values, precision):
    texts = join_columns(encode_decimals(values, precision), " ").decode().split()
    assert all(len(text.partition(".")[2]) == precision for text in texts)
    np.testing.assert_allclose([float(text) for text in texts], values, rtol=0, atol=0.5001 * 10**-precision)


@given(st.lists(st.integers(0, MAX_VALUE) | st.none()))
def test_encoded_integers_round_trip(values):
    values = [0, 9999, 10_000, *values]
    texts = join_columns(encode_integers(np.array(values, float)), " ").decode().split()
    assert texts == ["null" if value is None else str(value) for value in values]


@given(st.integers(-6, 9), st.integers(0, 9))
def test_slice_hours_pads_with_nan(start_index, length):
    table = HourlyTable(1800, ("a",), ("pm25",), np.arange(4, dtype=np.float32).reshape(1, 4, 1))
    sliced = table.slice_hours(1800 + start_index * 3600, 1800 + (start_index + length) * 3600)
    expected = [hour if 0 <= hour < 4 else np.nan for hour in range(start_index, start_index + length)]
    assert sliced.start == 1800 + start_index * 3600
    np.testing.assert_array_equal(sliced.get_column("pm25")[0], expected)
