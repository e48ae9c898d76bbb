from datetime import UTC

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.quality.screening import screen_hours
from hazecast_trainer.demo.scenario import MAX_SENSORS, create_recorded_scenario, create_simulated_scenario
from hazecast_trainer.demo.simulation import START, simulate_site
from hazecast_trainer.readers import History

TABLE = simulate_site(days=60, sensor_count=14).table


def test_simulation_is_deterministic_and_passes_screening():
    np.testing.assert_array_equal(simulate_site(days=60, sensor_count=14).table.values, TABLE.values)
    before, after = (
        np.isnan(table.get_column("pm25")).mean() for table in (TABLE, screen_hours(TABLE, Config()).table)
    )
    assert 0.01 < before <= after < before + 0.005


def test_simulated_town_has_coordinates_and_ozone_that_passes_screening():
    scenario = create_simulated_scenario(Config(timezone="UTC"), START)
    assert len(set(scenario.coordinates.values())) == len(scenario.table.sensors)
    table = scenario.table.slice_hours(scenario.replay_start, scenario.table.end)
    assert np.isnan(screen_hours(table, Config()).table.get_column("o3")).mean() < 0.05


@given(st.integers(3, TABLE.length), st.integers(START, START + 900 * DAY))
def test_history_is_shifted_to_now_and_a_long_one_keeps_its_hours_of_day(hour_count, now):
    scenario = create_recorded_scenario(
        History(TABLE.slice_hours(START, START + hour_count * HOUR), UTC), Config(), now
    )
    assert scenario.table.end - HOUR <= now < scenario.table.end
    assert scenario.table.start <= scenario.replay_start <= scenario.table.end - 3 * HOUR
    assert hour_count <= 48 or scenario.table.start % DAY == START % DAY
    assert len(scenario.table.sensors) == MAX_SENSORS


def test_two_hour_history_is_rejected():
    with pytest.raises(UserError, match="needs 3 valid hours"):
        create_recorded_scenario(History(TABLE.slice_hours(START, START + 2 * HOUR), UTC), Config(), START)
