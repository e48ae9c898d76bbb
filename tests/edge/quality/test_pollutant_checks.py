"""The checks of gases and PM10, and the health of a station without PM2.5."""

import numpy as np
import pytest

from hazecast_edge.config.sensors import SensorConfig
from hazecast_edge.config.site import Config
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import HOUR
from hazecast_edge.quality.health import Health
from hazecast_edge.quality.screening import LOOKBACK_HOURS, screen_hours

HOUR_COUNT = 120
VARYING = 20 + np.arange(HOUR_COUNT) % 7


def make_table(**columns):
    values = np.float32([np.broadcast_to(column, HOUR_COUNT) for column in columns.values()]).T[None]
    return HourlyTable(1000 * HOUR, ("station",), tuple(columns), values)


def screen_station(**columns):
    table, health = screen_hours(make_table(**columns), Config())
    return table, health[0].tolist()


def test_a_station_without_pm25_is_ok_while_it_reports():
    no2 = np.where(np.arange(HOUR_COUNT) < 100, VARYING, np.nan)
    _, health = screen_station(no2=no2, temperature=VARYING)
    assert health == [Health.OK] * 100 + [Health.STALE] * 20


def test_a_station_that_loses_its_pm25_is_stale_for_the_lookback_and_keeps_its_gases():
    table, health = screen_station(pm25=np.where(np.arange(HOUR_COUNT) < 10, VARYING, np.nan), no2=VARYING)
    assert health == [Health.OK] * 10 + [Health.STALE] * LOOKBACK_HOURS + [Health.OK] * 38
    assert table.get_column("no2")[0].tolist() == VARYING.tolist()


@pytest.mark.parametrize(
    ("other_columns", "expected"),
    [
        ({}, Health.STUCK),
        ({"o3": VARYING}, Health.POLLUTANT_STUCK),
        ({"pm25": VARYING}, Health.POLLUTANT_STUCK),
    ],
)
def test_only_the_stuck_gas_is_withheld(other_columns, expected):
    table, health = screen_station(no2=41, **other_columns)
    assert health == [Health.OK] * 11 + [expected] * (HOUR_COUNT - 11)
    assert np.isnan(table.values[0]).any(axis=0).tolist() == [
        name not in other_columns for name in table.quantities
    ]
    assert np.isnan(table.get_column("no2")[0]).tolist() == [False] * 11 + [True] * (HOUR_COUNT - 11)


def test_peaks_and_detection_limits_are_kept():
    peak = np.where(np.arange(HOUR_COUNT) // 5 == 20, 1900, VARYING)
    table, health = screen_station(no2=peak, pm10=peak, o3=2, so2=3, co=300)
    assert set(health) == {Health.OK}
    assert not np.isnan(table.values[..., 1:]).any()


def test_faulty_optics_leave_the_gases():
    table, health = screen_station(pm25=50, pm10=VARYING + 50, o3=VARYING)
    assert health[-1] == Health.STUCK
    assert np.isnan(table.values[0, -1]).tolist() == [True, True, False]


def test_skip_checks_applies_to_gases():
    config = Config(sensors={"station": SensorConfig(skip_checks=("stuck",))})
    assert not np.isnan(screen_hours(make_table(no2=41), config).table.get_column("no2")).any()


def test_a_dust_storm_at_the_range_limit_is_kept_for_two_days():
    _, health = screen_station(pm10=np.where(np.arange(HOUR_COUNT) < 30, VARYING, 1000))
    assert health == [Health.OK] * (30 + 47) + [Health.STUCK] * 43
