import sqlite3
from dataclasses import replace

import numpy as np
import pytest

from hazecast_edge.common.errors import UserError
from hazecast_edge.common.steps import run_steps
from hazecast_edge.config.sensors import LinearCalibration, SensorConfig
from hazecast_edge.config.site import Config, RetentionConfig
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import DAY, HOUR, MICROSECONDS_PER_SECOND
from hazecast_edge.storage.database import DATABASE_FILE
from hazecast_edge.storage.rescreening import rescreen_hours, rescreen_if_reconfigured
from hazecast_edge.storage.retention import prune_state
from hazecast_edge.storage.state import open_reader, open_writer
from tests.support.forecasts import ORIGIN, make_forecast_batch


@pytest.fixture
def state(state):
    state.sensors.register_name("a")
    state.sensors.register_name("b")
    return state


def add_hours(state, start, values, overwrite=True):
    table = HourlyTable(start, ("a",), ("pm25",), np.float32(values).reshape(1, -1, 1))
    changed_hours = state.hours.merge_raw(table, overwrite)
    rescreen_hours(state, Config(), changed_hours)
    return changed_hours


def add_forecast(state, origin=ORIGIN):
    state.forecasts.add_batch(make_forecast_batch({"a": 5}, origin=origin), "sha")


def list_origins(state):
    return [batch.origin for batch in state.forecasts.iter_batches()]


def test_a_forecast_round_trips_and_is_never_replaced(state):
    batch = make_forecast_batch({"a": [5, 6], "b": 50})
    model_median = batch.model_median + np.float32([[0], [1]])
    batch = replace(batch, fallback=np.array([False, True]), model_median=model_median)
    assert state.forecasts.add_batch(batch, "sha") == 2
    assert state.forecasts.add_batch(make_forecast_batch({"a": 99}), "sha") == 0
    (stored_batch,) = state.forecasts.iter_batches()
    np.testing.assert_equal(vars(stored_batch), vars(batch))


def test_a_key_is_written_only_when_assigned_a_different_value(state):
    state.values.alarms["disk"] = "mutating the returned copy saves nothing"
    assert state.values.alarms == {}
    state.values.closed_hour = ORIGIN
    state.commit()
    state.values.closed_hour = ORIGIN
    assert (state.values.closed_hour, state.has_uncommitted_changes) == (ORIGIN, False)


def test_only_a_changed_hour_returns_to_the_outbox(state):
    add_hours(state, ORIGIN, [5, 6, np.nan])
    *_, (cursor, _) = state.hours.read_after(0, 10)
    assert add_hours(state, ORIGIN, [9, 9, np.nan], overwrite=False) == []
    assert add_hours(state, ORIGIN, [5, 7, np.nan]) == [ORIGIN + HOUR]
    assert [table.get_column("pm25").item() for _, table in state.hours.read_after(cursor, 10)] == [7]


def test_a_new_calibration_changes_past_screened_values_but_not_raw_values(state):
    rescreen_if_reconfigured(state, Config())
    add_hours(state, ORIGIN, [10])
    calibrated_sensor = SensorConfig(calibration=LinearCalibration(slope=0.5))
    rescreen_if_reconfigured(state, Config(sensors={"a": calibrated_sensor}))
    tables = [state.hours.read_range(stage, ORIGIN, ORIGIN + HOUR) for stage in ("raw", "screened")]
    assert [table.get_column("pm25")[0, 0] for table in tables] == [10, 5]


def test_expired_rows_are_pruned_unless_they_are_unsent(state):
    expired_origins = [ORIGIN - 100 * DAY, ORIGIN - 99 * DAY]
    for origin in (*expired_origins, ORIGIN):
        add_forecast(state, origin)
        state.readings.add_reading(origin * MICROSECONDS_PER_SECOND, 0, {"pm25": 5})
    state.outbox.set_target("influx")
    state.outbox.set_cursor("forecasts", 1)
    run_steps(prune_state(state, RetentionConfig(), ORIGIN))
    assert list_origins(state) == [expired_origins[1], ORIGIN]
    assert list(state.readings.iter_sensor_hours(0, ORIGIN + HOUR)) == [(0, ORIGIN)]
    assert state.outbox.count_pending() == 2


def test_one_hour_in_the_far_future_expires_nothing(state):
    add_hours(state, ORIGIN, np.arange(10) + 5)
    add_forecast(state)
    add_hours(state, future_hour := ORIGIN + 3650 * DAY, [5])
    run_steps(prune_state(state, RetentionConfig(), future_hour))
    assert list_origins(state) == [ORIGIN]


def test_unsent_rows_are_dropped_at_the_size_limit_and_counted(state):
    state.outbox.set_target("influx")
    for hour_index in range(1000):
        add_forecast(state, ORIGIN + hour_index * HOUR)
    run_steps(prune_state(state, RetentionConfig(max_megabytes=1), newest_origin := ORIGIN + 999 * HOUR))
    remaining_origins = list_origins(state)
    assert remaining_origins[-1] == newest_origin
    assert 0 < state.counters.get_totals()["outbox_dropped"] == 1000 - len(remaining_origins)


@pytest.mark.parametrize(
    ("pragma", "message"),
    [("PRAGMA user_version = 99", "newer Hazecast"), ("PRAGMA application_id = 7", "another program")],
)
def test_a_newer_or_foreign_database_is_rejected(state, pragma, message):
    state.commit()
    with sqlite3.connect(state.directory / DATABASE_FILE) as db:
        db.execute(pragma)
    for open_state in (open_reader, open_writer):
        with pytest.raises(UserError, match=message), open_state(state.directory):
            pass


def test_the_state_is_private_in_an_existing_directory(tmp_path):
    for _ in range(2):  # a new database, then one that an earlier release left world-readable
        with open_writer(tmp_path) as state:
            state.sensors.register_name("a")
            assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
        (tmp_path / DATABASE_FILE).chmod(0o644)


def test_settings_that_do_not_affect_screening_rescreen_nothing(state, monkeypatch):
    rescreen_if_reconfigured(state, Config(sensors={"a": SensorConfig(indoor=True)}))
    monkeypatch.setattr("hazecast_edge.storage.rescreening.rescreen_hours", pytest.fail)
    sensors = {"a": SensorConfig(indoor=True, clock="+02:00"), "b": SensorConfig(clock="arrival")}
    rescreen_if_reconfigured(state, Config(sensors=sensors, timezone="UTC"))
    assert state.values.screening_settings == {"sensors": {"a": {"indoor": True}}}


def test_hours_with_different_sensors_and_quantities_round_trip(state):
    rng = np.random.default_rng(0)
    raw = np.float32(np.where(rng.random((2, 40, 2)) < 0.5, np.nan, rng.random((2, 40, 2))))
    screened = np.float32(np.where(rng.random(raw.shape) < 0.5, np.nan, raw))  # empties some whole hours
    table = HourlyTable(ORIGIN, ("a", "b"), ("pm25", "pm10"), raw)
    state.hours.merge_raw(table, overwrite=False)
    state.hours.save_screened(replace(table, values=screened))
    for stage, expected in (("raw", raw), ("screened", screened)):
        np.testing.assert_array_equal(state.hours.read_range(stage, table.start, table.end).values, expected)
    query = "SELECT count(*) FROM hours WHERE screened_quantities = '' AND screened = x''"
    emptied = np.isnan(screened).all(axis=(0, 2)) & ~np.isnan(raw).all(axis=(0, 2))
    assert state.db.execute(query).fetchone()[0] == emptied.sum() > 0
