from datetime import UTC

import numpy as np
import pytest

from hazecast_edge.aqi.monitor import ConditionsMonitor
from hazecast_edge.config.site import Config
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.adaptation import create_adaptation_state
from hazecast_edge.quality.health import Health
from hazecast_edge.web.api import build_sensor_list
from hazecast_edge.web.sensor_detail import build_sensor_detail
from hazecast_edge.web.site_snapshot import LiveState, SiteSnapshot
from tests.support.clocks import FakeClock
from tests.support.forecasts import ORIGIN, make_forecast_batch

NOW = ORIGIN + HOUR


@pytest.fixture
def state(state):
    state.values.closed_hour = ORIGIN
    return state


def add_history(state, values, end=NOW):
    table = HourlyTable(end - len(values) * HOUR, ("roof",), ("pm25",), np.float32(values)[None, :, None])
    state.hours.merge_raw(table, overwrite=True)
    state.hours.save_screened(table)
    state.sensors.set_last_seen([(end, 0)])


def take_snapshot(state, newest_pm25=None):
    monitor = ConditionsMonitor(Config(), FakeClock(NOW))
    if newest_pm25:
        monitor.add_reading("roof", NOW, {"pm25": newest_pm25})
    return SiteSnapshot(state, LiveState(Config(), UTC, monitor, 0), NOW)


def test_unconfirmed_reading_is_charted_at_its_true_height(state):
    add_history(state, [8, 8])
    detail = build_sensor_detail(take_snapshot(state, 800), "roof")
    assert (detail["hours"]["newest"][-1], detail["answer"].unconfirmed) == (800, True)


@pytest.mark.parametrize(("health", "has_forecast"), [(Health.OK, True), (Health.STUCK, False)])
def test_stuck_sensor_has_no_forecast_or_day_cards(state, health, has_forecast):
    add_history(state, [8, 8])
    state.forecasts.add_batch(make_forecast_batch({"roof": 8}, origin=ORIGIN - HOUR), "")
    state.sensors.set_health([(health, 0)])
    state.sensors.set_adaptation("pm25", [0], create_adaptation_state(1))
    site = take_snapshot(state, 8)
    detail, (summary,) = build_sensor_detail(site, "roof"), build_sensor_list(site)["sensors"]
    assert [*map(bool, (detail["forecast"], detail["days"], summary["forecast"]))] == [has_forecast] * 3


def test_long_silent_sensor_counts_as_broken_and_shows_its_last_history(state):
    add_history(state, [7, 8, 9], end=NOW - 30 * DAY)
    site = take_snapshot(state)
    assert build_sensor_list(site)["broken"] == 1
    assert build_sensor_detail(site, "roof")["hours"]["observed"][-4:-1] == [7, 8, 9]


def test_broker_outage_is_not_blamed_on_the_sensor(state):
    add_history(state, [8], end=NOW - DAY)
    assert build_sensor_detail(take_snapshot(state), "roof")["headline"] == "This sensor has gone quiet."
    state.values.set_alarm("broker mqtt://localhost:1883", "Lost the broker.")
    assert "has lost its broker" in build_sensor_detail(take_snapshot(state), "roof")["headline"]
