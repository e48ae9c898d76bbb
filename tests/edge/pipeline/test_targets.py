"""Each measured pollutant is forecast as its backtest forecasts it, and only for the sensors that have it."""

from dataclasses import replace
from datetime import UTC

import numpy as np
import pytest

from hazecast_edge.common.steps import run_steps
from hazecast_edge.config.site import Config
from hazecast_edge.data.forecasts import TARGETS
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.forecaster import Forecaster
from hazecast_edge.inference.model_file import Model, load_model
from hazecast_edge.pipeline import forecast_engine
from hazecast_edge.pipeline.backtesting import run_backtest
from hazecast_edge.pipeline.forecast_engine import ForecastEngine
from hazecast_edge.pipeline.target_sensors import TargetSensors
from hazecast_trainer.demo.simulation import simulate_site
from tests.support.models import build_tiny_model
from tests.support.pollutants import add_gases
from tests.support.stored_hours import store_hours

STARTER = load_model("starter")
TABLE = add_gases(simulate_site(days=4, sensor_count=3, gap_fraction=0).table)
FIRST_HOUR = 60


def process_hours(state, table, first, last, model=STARTER, **settings):
    """Process the hours with a new engine, as after a restart, and return it."""
    engine = ForecastEngine(state, Config(**settings), model, UTC)
    for hour in range(first, last):
        run_steps(engine.process_hour(store_hours(state, table, hour, hour + 1)))
    return engine


def test_a_gas_equals_its_backtest_across_a_restart_and_changing_sensors(state):
    table = TABLE.select_quantities(["pm25", "no2"])
    no2 = table.get_column("no2")
    no2[0, : FIRST_HOUR + 3] = no2[1] = np.nan  # the first sensor gets its row after the third
    no2[:, FIRST_HOUR + 9 : FIRST_HOUR + 11] = np.nan  # absent at the restart, while forecasts await scoring
    store_hours(state, table, 0, FIRST_HOUR)
    process_hours(state, table, FIRST_HOUR, FIRST_HOUR + 9, targets=("no2",))
    process_hours(state, table, FIRST_HOUR + 9, FIRST_HOUR + 16, targets=("no2",))

    table = table.slice_hours(table.start, table.start + (FIRST_HOUR + 16) * HOUR)
    forecaster = Forecaster(STARTER, UTC, target="no2")
    expected = run_backtest(forecaster, table, np.zeros(3, int), table.start + FIRST_HOUR * HOUR)
    for batch, expected_batch in zip(state.forecasts.iter_batches(target="no2"), expected, strict=True):
        assert (batch.origin, batch.sensors) == (expected_batch.origin, expected_batch.sensors)
        np.testing.assert_allclose(batch.curve, expected_batch.curve, atol=0.002)
    assert state.sensors.read_adaptation("no2").keys() == {0, 2}
    assert state.sensors.list_adapted_targets() == ["no2"]


def test_a_target_has_rows_only_for_its_sensors(state):
    table = TABLE.select_quantities(["pm25", "o3"])
    table.get_column("o3")[:2] = table.get_column("o3")[2, 5:] = np.nan
    store_hours(state, table, 0, FIRST_HOUR)
    sensors = TargetSensors(state, "o3", table.start + FIRST_HOUR * HOUR)
    assert sensors.list_names() == [table.sensors[2]]
    np.testing.assert_equal(sensors.read_hours(table.start, table.start + 9 * HOUR), table.values[2:, :9, 1])


def test_the_starter_serves_the_targets_that_a_format_1_model_lacks(state):
    process_hours(state, TABLE, 0, 1, Model(build_tiny_model(7)), threshold=12)
    (forecasts,) = state.forecasts.iter_sets()
    assert list(forecasts.batches) == list(TARGETS)
    np.testing.assert_allclose(forecasts.batches["pm25"].median[:, -1], TABLE.values[:, 0, 0] + 7)
    np.testing.assert_allclose(forecasts.batches["co"].median[:, 0], TABLE.get_column("co")[:, 0], rtol=0.3)
    assert (forecasts.batches["pm25"].threshold, forecasts.batches["co"].threshold) == (12, 4000)
    assert state.counters.get_totals()["forecasts_issued"] == 3


def test_the_target_with_most_sensors_is_left_out_beyond_the_limit(state, monkeypatch):
    monkeypatch.setattr(forecast_engine, "MAX_OTHER_SERIES", 3)
    table = TABLE.select_quantities(["pm25", "pm10", "o3"])
    table.get_column("o3")[1:] = np.nan
    engine = process_hours(state, table, 0, 1)
    assert list(next(state.forecasts.iter_sets()).batches) == ["pm25", "o3"]
    assert engine.format_limit_alarm().startswith("Not forecasting pm10:")


def test_a_set_is_read_whole_and_a_late_target_joins_the_earlier_ones(state):
    table = TABLE.select_quantities(["pm25", "pm10", "o3"])
    late_table = replace(table, values=table.values.copy())
    table.get_column("o3")[:] = np.nan
    engine = process_hours(state, table, 0, 1)
    last_id, (forecasts,) = state.forecasts.read_after(0, 3)
    assert (last_id, forecasts.sensors, list(forecasts.batches)) == (
        4,
        [*table.sensors[:2]],
        ["pm25", "pm10"],
    )

    open_hours = late_table.slice_hours(table.start - HOUR, table.start + HOUR)
    run_steps(engine.forecast_open_hour(open_hours, np.array([1]), engine.store_forecasts))
    last_id, (forecasts,) = state.forecasts.read_after(6, 3)
    assert (last_id, forecasts.sensors) == (state.forecasts.get_last_id(), [table.sensors[1]])
    assert list(forecasts.batches) == list(state.forecasts.get_newest_set(table.sensors[1]).batches)
    assert list(forecasts.batches) == ["pm25", "pm10", "o3"]
    assert state.forecasts.get_newest(table.sensors[0], "o3") is None
    assert state.counters.get_totals()["forecasts_issued"] == 3


@pytest.mark.parametrize("targets", [(), ("pm25", "pm1"), ("NO2",)])
def test_invalid_targets_are_refused_with_the_valid_names(targets):
    with pytest.raises(ValueError, match="pm25, pm10, no2, o3, so2, co"):
        Config(targets=targets)
