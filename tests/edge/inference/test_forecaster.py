"""The forecaster with the starter model, as a device with one sensor runs it."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.data.forecasts import CHANCE, MEAN, P10, P90
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.forecaster import Forecaster, build_day_mask
from hazecast_edge.inference.model_file import Model, load_model
from hazecast_edge.pipeline.backtesting import run_backtest
from tests.support.clocks import NOON
from tests.support.models import build_tiny_model

MODEL = load_model("starter")
WARSAW = ZoneInfo("Europe/Warsaw")


def forecast_series(values, origin=NOON, threshold=None):
    history = np.float32(values).reshape(1, -1, 1)
    table = HourlyTable(origin - (len(values) - 1) * HOUR, ("a",), ("pm25",), history)
    return next(run_backtest(Forecaster(MODEL, UTC, threshold), table, np.zeros(1, int), origin))


def simulate_series(level):
    return level * np.exp(0.4 * np.sin(np.arange(600) / 17) + np.random.default_rng(0).normal(0, 0.15, 600))


@given(st.lists(st.floats(0, 2000) | st.just(np.nan), max_size=200), st.floats(0, 2000))
def test_any_history_gives_finite_ordered_nonnegative_forecasts(earlier_values, last_value):
    batch = forecast_series([*earlier_values, last_value])
    for values in (batch.curve, batch.days[..., :CHANCE]):
        assert np.isfinite(values).all()
        assert (values >= 0).all()
        assert (np.diff(values[..., P10:]) >= 0).all()
    assert 0 <= batch.exceedance_probability.min() <= batch.exceedance_probability.max() <= 1
    assert batch.history_hours.tolist() == [1 + np.isfinite(earlier_values).sum()]


@pytest.mark.parametrize("reading", [3, 20, 150])
def test_a_single_reading_gives_a_forecast_that_starts_from_it(reading):
    _, p10, p50, p90 = forecast_series([reading]).curve[0].T
    assert p50[0] == pytest.approx(reading, rel=0.15)
    assert p90[48] - p10[48] > 1.5 * (p90[0] - p10[0])


def test_a_history_of_zeros_gives_a_median_near_zero():
    assert forecast_series(np.zeros(600)).median.max() < 1


def test_the_daily_cycle_persists_to_the_last_day():
    daily_cycle = np.exp(0.5 * np.cos(2 * np.pi * (np.arange(600) - 599) / 24))
    median = forecast_series(simulate_series(20) * daily_cycle).median[0]
    assert median[95] > 1.8 * median[83]


@pytest.mark.parametrize(("hour_count", "smoke_level"), [(3, 300), (12, 150), (72, 900)])
def test_a_smoke_episode_is_forecast_to_decay_slowly(hour_count, smoke_level):
    _, _, p50, p90 = forecast_series([*simulate_series(6), *[smoke_level] * hour_count]).curve[0].T
    assert p50[5] > 0.85 * smoke_level
    assert p50[23] > 0.6 * smoke_level
    assert p90[47] > smoke_level


@pytest.mark.parametrize("hour_count", [2, 30, 90])
def test_a_step_to_smoke_in_polluted_air_is_held_for_six_hours(hour_count):
    assert forecast_series([*simulate_series(50), *[200] * hour_count]).median[0, :6] == pytest.approx(
        200, 0.01
    )


def test_a_gradual_rise_in_polluted_air_is_not_held():
    assert forecast_series([*simulate_series(50), *range(60, 201, 10)]).median[0, 5] != pytest.approx(
        200, 0.01
    )


def test_a_one_hour_spike_is_not_forecast_to_last_for_days():
    assert forecast_series([*simulate_series(6), 300]).median[0, 47] < 30


def test_a_daily_interval_is_narrower_than_its_hours_and_matches_the_exceedance_probability():
    batch = forecast_series(simulate_series(20))
    tomorrow, hourly_average = batch.days[0, 1], batch.curve[0, 11:35].mean(axis=0)
    assert batch.first_day == date(2026, 3, 14)
    assert tomorrow[MEAN] == pytest.approx(hourly_average[MEAN], rel=1e-4)
    assert hourly_average[P10] < tomorrow[P10] < tomorrow[P90] < hourly_average[P90]
    for quantile, expected in zip(tomorrow[P10:CHANCE], (0.9, 0.5, 0.1), strict=True):
        probabilities = forecast_series(simulate_series(20), threshold=float(quantile)).exceedance_probability
        assert probabilities[0, 1] == pytest.approx(expected, abs=0.01)


def test_the_first_day_includes_its_observed_hours():
    batch = forecast_series([*simulate_series(20), *[50] * 22, 20], origin=NOON + 10 * HOUR)
    assert batch.days[0, 0, P10:CHANCE] == pytest.approx([47.7] * 3, abs=1.5)


@pytest.mark.parametrize(
    ("origin", "expected_first_day", "expected_lengths"),
    [
        (datetime(2026, 3, 27, 23, tzinfo=WARSAW), date(2026, 3, 28), [24, 23, 24, 24]),
        (datetime(2026, 10, 23, 23, tzinfo=WARSAW), date(2026, 10, 24), [24, 25, 24]),
        (datetime(2026, 10, 25, 22, tzinfo=WARSAW), date(2026, 10, 25), [25, 24, 24, 24]),
    ],
)
def test_days_are_complete_and_follow_daylight_saving_time(origin, expected_first_day, expected_lengths):
    first_day, day_mask = build_day_mask(int(origin.timestamp()), WARSAW)
    assert (first_day, day_mask.sum(axis=1).tolist()) == (expected_first_day, expected_lengths)


def test_origins_that_a_backtest_skips_are_adapted_as_the_others_are():
    # A model that starts far below the level has its curve anchored, which the intervals then learn from.
    forecaster = Forecaster(Model(build_tiny_model(offset=-150)), UTC)
    table = HourlyTable(NOON, ("a",), ("pm25",), np.full((1, 31, 1), 200, np.float32))
    hourly, sparse = (
        [*run_backtest(forecaster, table, np.zeros(1, int), NOON, every=every)] for every in (1, 30)
    )
    np.testing.assert_array_equal(hourly[-1].curve, sparse[-1].curve)
