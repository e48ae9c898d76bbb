import numpy as np
import pytest

from hazecast_edge.quality.health import Health
from hazecast_edge.quality.screening import screen_hours
from tests.support.screening import make_table, parse_config, screen_series


def test_healthy_sensors_are_unchanged(group_pm25):
    table, health = screen_hours(make_table(group_pm25), parse_config(""))
    assert not health.any()
    np.testing.assert_array_equal(table.get_column("pm25"), group_pm25.astype(np.float32))


def test_failed_channel_is_flagged_and_not_averaged():
    pm25, health = screen_series([60, 100, 1, 0, np.nan], pm25_b=[0, 120, 4, 0, 9])
    assert health == [Health.CHANNELS_DISAGREE, *[Health.OK] * 4]
    np.testing.assert_array_equal(pm25, [np.nan, 110, 2.5, 0, 9])


@pytest.mark.parametrize(("channel", "expected"), [("a", 60), ("b", 0)])
def test_channel_setting_selects_one_channel(channel, expected):
    assert screen_series([60], f'sensors.a.channel = "{channel}"', pm25_b=[0]) == ([expected], [Health.OK])


def test_sds011_range_limit_is_saturated_immediately():
    table, health = screen_hours(
        make_table([8, 999.9, 999.9], pm10=[12, 1999.9, 1999.9], humidity=40), parse_config("")
    )
    assert health[0].tolist() == [Health.OK, Health.SATURATED, Health.SATURATED]
    np.testing.assert_array_equal(table.values[0, 1], [np.nan, np.nan, 40])


def test_repeated_extreme_value_is_saturated():
    assert screen_series([400, 700, 985, 985, 985])[1][-2:] == [Health.OK, Health.SATURATED]


def test_regional_smoke_at_the_range_limit_is_kept():
    assert screen_series([[500, 999.9], [550, 999.9], [480, 870]])[1] == [Health.OK, Health.OK]


def test_sds011_below_one_for_days_is_flat():
    _, health = screen_series(np.random.default_rng(0).uniform(0.2, 0.8, 200).round(2))
    assert set(health[:48]) == {Health.OK}
    assert set(health[72:]) == {Health.FLAT}


def test_neighbours_flag_a_zero_sensor_within_hours(group_pm25):
    group_pm25[0, 100:] = 0
    assert set(screen_series(group_pm25)[1][103:]) == {Health.FLAT}


def test_sustained_zero_is_kept():
    pm25, health = screen_series(np.zeros(200))
    assert (pm25 == 0).all()
    assert (health[24], health[-1]) == (Health.OK, Health.NEAR_ZERO)


@pytest.mark.parametrize(("sensor_count", "share_of_ones"), [(1, 0.1), (4, 0.1), (2, 0.4)])
def test_integer_readings_in_clean_air_are_kept(sensor_count, share_of_ones):
    means = np.random.default_rng(0).binomial(30, share_of_ones, (sensor_count, 120)) / 30
    pm25, health = screen_series(means)
    assert not np.isnan(pm25).any()
    assert health[-1] == Health.NEAR_ZERO


def test_indoor_sensor_is_never_flat():
    low_pm25 = np.random.default_rng(0).uniform(0.2, 0.8, 200)
    assert set(screen_series(low_pm25, "sensors.a.indoor = true")[1]) == {Health.OK}


@pytest.mark.parametrize(("value", "hours"), [(76, 6), (6, 12), (3, 24)])
def test_repeated_value_is_stuck_until_it_changes(group_pm25, value, hours):
    group_pm25[0, 100:] = value
    _, health = screen_series(group_pm25[0])
    assert health.index(Health.STUCK) == 100 + hours - 1
    assert health[-1] == Health.STUCK


def test_integer_monitor_in_clean_air_is_not_stuck():
    assert set(screen_series(np.repeat([3, 4, 3, 2, 4, 3, 1, 2], [4, 6, 9, 8, 20, 30, 40, 10]))[1]) == {
        Health.OK
    }


def test_hour_with_weather_but_no_pm25_is_stale():
    assert screen_series([6, np.nan], humidity=50)[1] == [Health.OK, Health.STALE]


def test_fog_is_flagged_and_its_value_kept():
    pm25, health = screen_series([8, 9, 7, 45, 8], humidity=[60, 70, 80, 98, 98])
    assert health == [Health.OK, Health.OK, Health.OK, Health.FOG, Health.OK]
    assert pm25[3] == 45


def test_stuck_hygrometer_is_ignored_by_fog_check_and_calibration(group_pm25):
    pm25, health = screen_series(group_pm25[0], "sensors.a.calibration = { humidity = -0.1 }", humidity=99.9)
    assert set(health[24:]) == {Health.OK}
    assert pm25[-1] == pytest.approx(group_pm25[0, -1] - 5)


def test_isolated_spike_is_removed():
    assert screen_series([8, 9, 900, 7])[1] == [Health.OK, Health.OK, Health.SPIKE, Health.OK]


def test_jump_above_pm10_is_a_spike():
    assert screen_series([8, 9, 150, 400], pm10=[12, 14, 13, 15])[1][2:] == [Health.SPIKE, Health.OK]


def test_smoke_is_accepted_from_its_second_hour():
    np.testing.assert_array_equal(screen_series([8, 9, 900, 850, 1200])[0], [8, 9, np.nan, 850, 1200])


@pytest.mark.parametrize(
    "evidence",
    [
        {"pm25": [8, 9, 900], "pm25_b": [8, 9, 800]},
        {"pm25": [[8, 9, 900], [7, 8, 600]]},
        {"pm25": [8, 9, 900], "config": "sensors.a.indoor = true"},
        {"pm25": [8, 9, 900], "config": 'sensors.a.skip_checks = ["spike"]'},
        {"pm25": [8, 9, 200]},
    ],
)
def test_confirmed_or_unchecked_jump_is_accepted_immediately(evidence):
    assert set(screen_series(**evidence)[1]) == {Health.OK}


def test_local_smoke_is_flagged_and_kept(group_pm25):
    group_pm25[0, 100:160] += 300 * np.exp(np.sin(np.arange(60) / 2.3))
    pm25, health = screen_series(group_pm25)
    assert not np.isnan(pm25[101:]).any()
    assert health[130] == Health.ABOVE_NEIGHBOURS


@pytest.mark.parametrize("fault", [lambda pm25: pm25 * 4, lambda pm25: pm25 / 4, lambda pm25: pm25 + 150])
def test_drifting_sensor_stays_adrift_without_affecting_its_neighbours(group_pm25, fault):
    group_pm25[0, 100:] = fault(group_pm25[0, 100:])
    health = screen_hours(make_table(group_pm25), parse_config("")).health
    assert set(health[0, 130:]) == {Health.ADRIFT}
    assert not health[1:].any()


@pytest.mark.parametrize("setting", ['group = "hills"', "indoor = true", "calibration.slope = 4"])
def test_configuration_can_explain_a_difference(group_pm25, setting):
    group_pm25[0] /= 4
    assert set(screen_series(group_pm25, f"sensors.a.{setting}")[1]) == {Health.OK}


def test_broken_sensors_are_not_used_as_references(group_pm25):
    group_pm25[1:4], group_pm25[4:] = 999.9, 0.3
    assert set(screen_series(group_pm25)[1][12:]) == {Health.OK}


def test_group_of_two_flags_no_outlier(group_pm25):
    assert set(screen_series(group_pm25[:2] * [[4], [1]])[1]) == {Health.OK}


def test_health_states_are_contiguous_and_have_distinct_reasons():
    assert [*map(int, Health)] == [*range(len(Health))]
    assert len({state.reason for state in Health}) == len(Health)
