"""The engine's learned state is a cache: whatever happens to it, forecasts equal the backtest's."""

from dataclasses import replace
from datetime import UTC

import numpy as np
import pytest

from hazecast_edge.common.steps import run_steps
from hazecast_edge.config.site import Config
from hazecast_edge.data.outlook import encode_outlook
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.model_file import load_model
from hazecast_edge.pipeline.forecast_engine import ForecastEngine
from hazecast_edge.pipeline.table_replay import TableWindows, predict_origins
from hazecast_trainer.demo.simulation import simulate_site
from tests.support.stored_hours import store_hours

MODEL = load_model("starter")
SITE = simulate_site(days=20, sensor_count=2, gap_fraction=0)
TABLE = SITE.table.select_quantities(["pm25"])
FIRST_HOUR = 16 * 24


@pytest.fixture
def state(state):
    store_hours(state, TABLE, 0, FIRST_HOUR)
    return state


def store_outlooks(state, outlooks):
    for outlook in outlooks:
        state.outlooks.add_outlook(outlook.issued, encode_outlook(outlook))


def assert_hour_matches_backtest(engine, state, hour, outlooks=SITE.outlooks):
    hours = store_hours(state, TABLE, hour, hour + 1)
    run_steps(engine.process_hour(hours))
    windows = TableWindows(TABLE, np.zeros(2, int), MODEL.info, "pm25")
    expected = predict_origins(MODEL, windows, outlooks, np.arange(2), np.full(2, hour))
    _, median = state.forecasts.read_curves(hours.start, "pm25", np.arange(2), MODEL.sha256)
    np.testing.assert_allclose(median, expected[..., 2], atol=0.002)


def test_forecasts_equal_the_backtest_across_days_and_a_restart(state):
    store_outlooks(state, SITE.outlooks)
    for first_hour in (FIRST_HOUR, FIRST_HOUR + 10):
        engine = ForecastEngine(state, Config(), MODEL, UTC)
        for hour in range(first_hour, first_hour + 10):
            assert_hour_matches_backtest(engine, state, hour)
    assert state.values.weather_usage == {"in_use": True, "learned_days": 16, "is_supported": True}


def test_outlooks_that_arrive_out_of_order_are_learned_from(state):
    engine = ForecastEngine(state, Config(), MODEL, UTC)
    assert_hour_matches_backtest(engine, state, FIRST_HOUR, ())
    assert state.values.weather_usage == {"in_use": False, "learned_days": 0, "is_supported": True}
    store_outlooks(state, SITE.outlooks[30:])
    assert_hour_matches_backtest(engine, state, FIRST_HOUR + 1, SITE.outlooks[30:])
    store_outlooks(state, SITE.outlooks)
    assert_hour_matches_backtest(engine, state, FIRST_HOUR + 2)


def test_late_hours_are_learned_from(state):
    store_outlooks(state, SITE.outlooks)
    store_hours(state, SITE.table.select_quantities(["pm10"]), 100, 200)  # as if PM2.5 was missing
    engine = ForecastEngine(state, Config(), MODEL, UTC)
    run_steps(engine.process_hour(store_hours(state, TABLE, FIRST_HOUR, FIRST_HOUR + 1)))
    engine.invalidate_from(store_hours(state, TABLE, 100, 200).start)
    assert_hour_matches_backtest(engine, state, FIRST_HOUR + 1)


def test_a_provisional_forecast_uses_an_outlook_from_the_open_hour(state):
    outlook = next(outlook for outlook in SITE.outlooks if outlook.issued == TABLE.start + FIRST_HOUR * HOUR)
    late_outlook = replace(outlook, issued=outlook.issued + 600)
    store_outlooks(state, [late_outlook])
    engine = ForecastEngine(state, Config(), MODEL, UTC)
    open_hours, results = TABLE.slice_hours(outlook.issued - HOUR, outlook.issued + HOUR), []
    run_steps(engine.forecast_open_hour(open_hours, np.arange(2), results.append))
    (forecasts,) = results
    assert forecasts.batches["pm25"].outlook_issued == late_outlook.issued
    assert_hour_matches_backtest(engine, state, FIRST_HOUR, ())
