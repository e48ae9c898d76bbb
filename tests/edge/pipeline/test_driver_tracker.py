"""Drivers on their way from the engine, through the state, into published forecasts."""

from datetime import UTC, datetime
from unittest.mock import patch

import numpy as np

from hazecast_edge.common.steps import run_steps
from hazecast_edge.config.site import Config
from hazecast_edge.data.drivers import DriverReport, WeatherHours
from hazecast_edge.data.forecasts import ForecastSet
from hazecast_edge.data.outlook import encode_outlook
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.drivers import DriverAnalysis
from hazecast_edge.inference.model_file import load_model
from hazecast_edge.pipeline import driver_tracker
from hazecast_edge.pipeline.forecast_engine import ForecastEngine
from hazecast_edge.quality.screening import screen_hours
from hazecast_edge.sinks.published_forecasts import ForecastPresenter
from hazecast_edge.storage.driver_cache import load_cache_entry
from tests.support.weather_towns import START, simulate_town

FIRST_ORIGIN = START + 40 * DAY


def close_hours(state, town, hour_offsets):
    """Start an engine, and close the hours at `hour_offsets` from FIRST_ORIGIN."""
    engine = ForecastEngine(state, Config(), load_model("starter"), UTC)
    for offset in hour_offsets:
        hour = FIRST_ORIGIN + offset * HOUR
        run_steps(
            engine.process_hour(screen_hours(town.table.slice_hours(hour, hour + HOUR), Config()).table)
        )


def store_town(state, sensor_count):
    town = simulate_town("wind_speed", 42, seed=11, sensor_count=sensor_count)
    state.hours.merge_raw(town.table, overwrite=False)
    state.hours.save_screened(town.table)
    for outlook in town.outlooks:
        state.outlooks.add_outlook(outlook.issued, encode_outlook(outlook))
    return town


def test_drivers_are_computed_once_per_outlook_across_restarts(state):
    town = store_town(state, 1)
    with patch.object(driver_tracker, "DriverAnalysis", wraps=DriverAnalysis) as analysis:
        close_hours(state, town, range(8))
        close_hours(state, town, range(8, 24))
    assert [call.args[2] for call in analysis.call_args_list] == [FIRST_ORIGIN, FIRST_ORIGIN + 12 * HOUR]
    last_origin = FIRST_ORIGIN + 23 * HOUR
    columns = load_cache_entry(state.values, WeatherHours).select_times(
        range(last_origin, last_origin + 98 * HOUR, HOUR)
    )
    assert [value is None for value in columns["rain"]] == [False] * 97 + [True]


def test_sensors_past_the_limit_get_the_median_response(state, monkeypatch):
    monkeypatch.setattr(driver_tracker, "MAX_ANALYSED_SENSORS", 3)
    close_hours(state, store_town(state, 5), [0])
    report, (batch,) = (
        load_cache_entry(state.values, DriverReport),
        state.forecasts.iter_batches(FIRST_ORIGIN),
    )
    assert [*report.sensors] == ["sensor-0", "sensor-2", "sensor-4"]
    now = datetime.fromtimestamp(FIRST_ORIGIN + HOUR, UTC)
    messages = (
        ForecastPresenter(Config(), now, lambda _: {}, lambda _: 0, {}, report)
        .present_forecasts(ForecastSet.from_batches([batch]))
        .messages
    )
    drivers = [message.tomorrow.drivers[0] for message in messages]
    assert {driver.input for driver in drivers} == {"wind_speed"}
    assert drivers[1].effect == drivers[3].effect == np.median([driver.effect for driver in drivers[::2]])
