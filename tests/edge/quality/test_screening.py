from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.data.times import HOUR
from hazecast_edge.quality import rolling, screening
from hazecast_edge.quality.health import Health
from hazecast_edge.quality.screening import LOOKBACK_HOURS, screen_hours
from tests.support.screening import make_table, parse_config

CONFIG = parse_config(
    """
    timezone = "UTC"
    sensors.a.calibration = "epa"
    sensors.b.exclude = [{ from = 2026-03-04, until = 2026-03-05 }]
    """
)
HOUR_COUNT = 400


def make_faulty_table(seed):
    """Return nine sensors with gaps, fog and every kind of fault, at times determined by `seed`."""
    generator = np.random.default_rng(seed)
    true_pm25 = np.exp(3.5 + np.convolve(generator.normal(0, 0.25, HOUR_COUNT + 11), np.ones(12), "valid"))
    pm25 = np.rint(true_pm25 * np.exp(generator.normal(0, 0.1, (9, HOUR_COUNT))))
    for slope, offset in (0, 999.9), (0, 4), (0, 0.5), (0, 0), (4, 0), (0.2, 0), (1, 600), (0, np.nan):
        start = generator.integers(HOUR_COUNT)
        hours = np.s_[generator.integers(9), start : start + generator.integers(1, 110)]
        pm25[hours] = pm25[hours] * slope + offset
    pm25[generator.random(pm25.shape) < 0.05] = np.nan
    channel_b = np.where(generator.random(pm25.shape) < 0.02, true_pm25, np.nan)
    return make_table(pm25, pm25_b=channel_b, humidity=np.clip(generator.normal(80, 20, pm25.shape), 0, 100))


def assert_screened_equal(actual, expected, cells):
    np.testing.assert_array_equal(actual.health, expected.health[cells])
    np.testing.assert_array_equal(actual.table.values, expected.table.values[cells])


@given(st.integers(0, 10**6), st.integers(1, HOUR_COUNT), st.integers(1, 3))
def test_result_depends_only_on_the_lookback(seed, end, last_hours):
    raw, last_hours = make_faulty_table(seed), min(last_hours, end)
    window = raw.slice_hours(
        raw.start + max(end - last_hours - LOOKBACK_HOURS, 0) * HOUR, raw.start + end * HOUR
    )
    assert_screened_equal(
        screen_hours(window, CONFIG, last_hours), screen_hours(raw, CONFIG), np.s_[:, end - last_hours : end]
    )


@pytest.mark.parametrize("seed", range(3))
def test_incremental_screening_equals_batch_screening(seed):
    raw = make_faulty_table(seed)
    expected = screen_hours(raw, CONFIG)
    assert len(set(expected.health.ravel())) >= 7
    for hour in range(HOUR_COUNT):
        closed = screen_hours(raw.slice_hours(raw.start, raw.start + (hour + 1) * HOUR), CONFIG, last_hours=1)
        assert_screened_equal(closed, expected, np.s_[:, hour : hour + 1])


@given(st.integers(0, 10**6), st.integers(1, 8))
def test_sensor_without_values_equals_an_absent_sensor(seed, sensor_count):
    raw = make_faulty_table(seed)
    raw.values[sensor_count:] = np.nan
    subset = replace(raw, sensors=raw.sensors[:sensor_count], values=raw.values[:sensor_count])
    assert_screened_equal(screen_hours(subset, CONFIG), screen_hours(raw, CONFIG), np.s_[:sensor_count])


@given(st.integers(0, 10**6))
def test_pm25_is_nan_exactly_where_broken_and_input_is_unmodified(seed):
    raw = make_faulty_table(seed)
    table, health = screen_hours(raw, CONFIG)
    broken = np.isin(health, [state for state in Health if state.broken])
    np.testing.assert_array_equal(np.isnan(table.get_column("pm25")), broken)
    np.testing.assert_array_equal(raw.values, make_faulty_table(seed).values)


def test_chunked_screening_equals_unchunked(monkeypatch):
    expected = screen_hours(make_faulty_table(0), CONFIG)
    monkeypatch.setattr(screening, "_CHUNK_CELLS", 1)
    assert_screened_equal(screen_hours(make_faulty_table(0), CONFIG), expected, np.s_[:])


@pytest.mark.parametrize("shape", [(0, 5), (2, 0)])
def test_empty_table_keeps_its_shape(shape):
    assert screen_hours(make_table(np.zeros(shape)), CONFIG).health.shape == shape


@given(st.lists(st.integers(0, 3) | st.just(np.nan), min_size=1, max_size=40), st.integers(1, 30))
def test_rolling_mean_ignores_nan(series, hours):
    windows = [
        [value for value in series[max(end - hours + 1, 0) : end + 1] if value >= 0]
        for end in range(len(series))
    ]
    expected = [sum(window) / len(window) if window else np.nan for window in windows]
    np.testing.assert_allclose(
        rolling.compute_mean(np.array([series], np.float32), hours)[0], expected, rtol=1e-6
    )


@pytest.mark.long
def test_checks_keep_reference_monitor_data_and_detect_injected_faults(data_directory):
    from benchmarks import health

    tables = health.read_sets(data_directory)
    assert max(share for table in tables.values() for share in health.compute_losses(table)) < 0.005
    beijing = tables["beijing"].select_quantities(["pm25"])
    cases = [case for fault in health.FAULTS.values() for case in health.inject_fault(beijing, fault, seed=1)]
    assert np.mean([case.any() for case in cases]) >= 0.9


def test_silent_sensors_change_no_result(group_pm25):
    recent = group_pm25[:, -80:].copy()
    recent[0, -1] = 900
    expected = screen_hours(make_table(recent), CONFIG)
    table = make_table(recent)
    values = np.concatenate([table.values, np.full((200, *table.values.shape[1:]), np.nan, np.float32)])
    sensors = (*table.sensors, *(f"silent-{index}" for index in range(200)))
    actual = screen_hours(replace(table, sensors=sensors, values=values), CONFIG)
    np.testing.assert_array_equal(actual.table.values[: len(recent)], expected.table.values)
    np.testing.assert_array_equal(actual.health[: len(recent)], expected.health)
    assert (actual.health[len(recent) :] == Health.STALE).all()
