from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.data.arrays import create_nan_array
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.times import HOUR, create_fixed_zone
from hazecast_edge.inference.inputs import SensorWindows, build_inputs, get_origin_weather
from hazecast_edge.inference.metadata import ModelMetadata
from hazecast_edge.inference.outlook_blending import MAX_OUTLOOK_AGE
from hazecast_edge.pipeline.table_replay import WeatherReplay

ORIGIN = 1_750_000_000 // HOUR * HOUR


def make_outlook(age=0, leads=(1, 2), **columns):
    times = ORIGIN + (np.array(leads) * HOUR).astype(int)
    return Outlook(ORIGIN - age, times, tuple(columns), np.float32([*columns.values()]).T)


def get_outlook_input(issues, *channels, decay_hours=0):
    metadata = ModelMetadata(outlook_channels=channels, outlook_memory=decay_hours)
    record = WeatherReplay(issues, 0).advance_to(ORIGIN + HOUR)  # holds issues after the origin too
    return get_origin_weather(record, metadata, "pm25", ORIGIN)[1:]


@given(st.integers(10**9, 3 * 10**9), st.sampled_from([-28_800, 0, 19_800, 20_700]))
def test_the_calendar_input_is_in_local_time(origin, utc_offset):
    history, metadata = create_nan_array(1, 672, 1), ModelMetadata(utc_offset=utc_offset)
    windows = SensorWindows(np.array([origin]), np.array([0]), history[..., 0], history, history)
    inputs = build_inputs(metadata, "pm25", windows, create_nan_array(1, 96, 0), create_nan_array(1, 96, 4))
    hour, weekday, day_of_year = inputs.calendar[0]
    local_time = datetime.fromtimestamp(origin, create_fixed_zone(utc_offset))
    assert (hour, weekday) == (local_time.hour, local_time.weekday())
    assert abs((day_of_year - local_time.timetuple().tm_yday + 183) % 365 - 183) < 3


def test_an_outlook_is_interpolated_to_the_leads_and_not_extrapolated():
    outlook = make_outlook(leads=(0.5, 2.5, 4.5), temperature=[0, 4, 8], wind_direction=[350, 30, 30])
    values, _ = get_outlook_input([outlook], "wind_direction", "rain", "temperature")
    assert values[:4, 2].tolist() == [1, 3, 5, 7]
    assert values[:2, 0].tolist() == [0, 20]  # along the shorter arc, through north
    assert np.isnan(values[4:]).all()
    assert np.isnan(values[:, 1]).all()


@pytest.mark.parametrize("age", [-1, MAX_OUTLOOK_AGE + 1])
def test_a_future_or_expired_outlook_is_not_used(age):
    values, issued = get_outlook_input([make_outlook(age, rain=[1, 1])], "rain")
    assert np.isnan(values).all()
    assert issued is None


def test_earlier_issues_get_less_weight_and_future_issues_none():
    issues = [
        make_outlook(-1, rain=[99, 99]),
        make_outlook(rain=[1, 1]),
        make_outlook(12 * HOUR, leads=(0, 1), rain=[5, 5]),
    ]
    values, issued = get_outlook_input(issues, "rain", decay_hours=12)
    assert values[:2, 0] == pytest.approx([(1 + 5 / np.e) / (1 + 1 / np.e), 1])
    assert issued == ORIGIN
    assert get_outlook_input(issues, "rain")[0][:2, 0].tolist() == [1, 1]


def test_winds_are_averaged_as_vectors():
    west = make_outlook(12 * HOUR, wind_speed=[4, 4], wind_direction=[270, np.nan])
    north = make_outlook(wind_speed=[3, 2], wind_direction=[0, np.nan])
    values, _ = get_outlook_input([west, north], "wind_speed", "wind_direction", decay_hours=10**6)
    assert values[0] == pytest.approx([2.5, 306.87], abs=0.01)
    assert values[1, 0] == pytest.approx(3, abs=0.01)


@given(st.lists(st.floats(-40, 40, width=32), min_size=1, max_size=40), st.integers(0, 96))
def test_a_blend_lies_within_the_range_of_its_issues(temperatures, decay_hours):
    issues = [
        make_outlook(index * 3 * HOUR, temperature=[value] * 2) for index, value in enumerate(temperatures)
    ]
    values, _ = get_outlook_input(issues, "temperature", decay_hours=decay_hours)
    assert min(temperatures) - 1e-4 <= values[0, 0] <= max(temperatures) + 1e-4


def test_a_blend_does_not_depend_on_how_often_the_source_is_polled():
    def blend_polls(interval):
        ages = range(0, 48 * HOUR, interval)
        issues = [make_outlook(age, temperature=[age // (12 * HOUR)] * 2) for age in ages]
        return get_outlook_input(issues, "temperature", decay_hours=24)[0][0, 0]

    assert blend_polls(15 * 60) == pytest.approx(blend_polls(6 * HOUR), abs=0.4)
    assert blend_polls(6 * HOUR) == blend_polls(12 * HOUR) > 0.8
