from datetime import UTC
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.alerts.air_quality_rules import CLEAR_HOURS, AirQualityRules
from hazecast_edge.alerts.alert_state import AlertState
from hazecast_edge.alerts.sensor_fault_rules import RECOVERY_HOURS, SensorFaultRules
from hazecast_edge.aqi.monitor import ConditionsMonitor
from hazecast_edge.config.site import Config
from hazecast_edge.data.times import HOUR
from hazecast_edge.quality.health import Health
from tests.support.clocks import FakeClock
from tests.support.forecasts import ORIGIN, make_forecast_batch

STALE, STUCK = Health.STALE, Health.STUCK


def replay_hours(hours, evaluate, **settings):
    """Return (hour offset, alert) pairs. Simulates a restart every hour, from the serialized state."""
    config, stored, alerts = msgspec.convert(settings, Config), b"{}", []
    for offset, hour_input in enumerate(hours):
        state = msgspec.json.decode(stored, type=AlertState)
        alerts += [(offset, alert) for alert in evaluate(state, config, ORIGIN + offset * HOUR, hour_input)]
        stored = msgspec.json.encode(state)
    return alerts


def evaluate_air_quality(state, config, hour, medians):
    rules = AirQualityRules(state.air, config, UTC, ConditionsMonitor(config, FakeClock(hour)))
    for sensor in medians:
        rules.add_batch(make_forecast_batch({sensor: medians[sensor]}, origin=hour))
    return rules.evaluate_hour(hour)


def evaluate_sensor_faults(state, config, hour, health):
    return SensorFaultRules(state.faults, config).evaluate_hour(hour, health)


def list_transitions(alerts):
    return [(hour, alert.state) for hour, alert in alerts]


def test_episode_raises_one_alert_with_the_worst_sensor_and_peak_time():
    (_, raised), (_, cleared) = alerts = replay_hours(
        [{"a": 10, "b": 10}, *[{"a": [10, 40], "b": [10, 10, 50, 90, 10]}] * 5, *[{"a": 10, "b": 10}] * 9],
        evaluate_air_quality,
    )
    assert list_transitions(alerts) == [(1, "raised"), (5 + CLEAR_HOURS, "cleared")]
    assert raised.sensors == ["b", "a"]
    assert raised.message == (
        "PM2.5 at b should reach 50 µg/m³ at 12:00 on Sat 14 Mar, and should peak at 90 µg/m³ "
        "around 13:00 on Sat 14 Mar. Also at a."
    )
    assert cleared.title == "The air has improved"


def test_forecast_near_the_limit_does_not_flap():
    assert list_transitions(
        replay_hours(
            [{"a": level} for level in [36, 34, 33, 31, 30, 36, 20, 20, 30] * 5], evaluate_air_quality
        )
    ) == [(0, "raised")]


def test_missing_forecasts_do_not_clear_an_alert():
    assert list_transitions(replay_hours([{"a": 90}, *[{}] * 100, {"a": 90}], evaluate_air_quality)) == [
        (0, "raised")
    ]


def test_silent_sensor_delays_clearing_by_a_day_and_is_named():
    alerts = replay_hours([{"a": 90, "b": 10}, *[{"b": 10}] * 40], evaluate_air_quality)
    assert list_transitions(alerts) == [(0, "raised"), (24 + CLEAR_HOURS, "cleared")]
    assert "There is no word from a." in alerts[1][1].message


def test_groups_and_indoor_sensors_have_separate_episodes():
    sensors = {"kitchen": {"indoor": True}, "quay": {"group": "port"}}
    hours = [{"kitchen": 90, "quay": 10, "roof": 10}, {"kitchen": 90, "quay": 90, "roof": 90}]
    titles = [alert.title for _, alert in replay_hours(hours, evaluate_air_quality, sensors=sensors)]
    assert titles == ["Poor air (indoors)", "Poor air (port)", "Poor air"]


def test_episode_is_dropped_when_its_sensors_change_group():
    state = AlertState()
    evaluate_air_quality(state, Config(), ORIGIN, {"a": 90})
    evaluate_air_quality(
        state, msgspec.convert({"sensors": {"a": {"group": "port"}}}, Config), ORIGIN + HOUR, {"a": 90}
    )
    assert [*state.air] == ["port"]


@pytest.mark.parametrize(
    ("answers", "medians", "expected"),
    [
        ({}, [35.4], None),
        ({}, [10] * 24 + [99], None),
        ({"alerts": {"within_hours": 48}}, [10] * 24 + [99], "should reach 99 µg/m³"),
        ({"alerts": {"level": 20}}, [21], "should reach 21 µg/m³"),
        ({"standard": "in"}, [80], None),
        ({"alerts": {"chance": 0.4}}, [10, 200, 10], None),
        (
            {"alerts": {"chance": 0.4}},
            [35],
            "50% chance that the mean PM2.5 at a passes 35 µg/m³ on Sun 15 Mar",
        ),
    ],
)
def test_settings_determine_when_an_alert_is_raised(answers, medians, expected):
    messages = [
        alert.message for _, alert in replay_hours([{"a": medians}], evaluate_air_quality, answers=answers)
    ]
    assert [expected in message for message in messages] == ([True] if expected else [])


@given(st.lists(st.sampled_from([None, 5, 5, 5, 30, 80]), max_size=25))
def test_alerts_alternate_and_clear_only_after_low_forecasts(levels):
    alerts = list_transitions(
        replay_hours([{"a": level} if level else {} for level in levels], evaluate_air_quality)
    )
    assert all(previous != current for (_, previous), (_, current) in pairwise([(0, "cleared"), *alerts]))
    assert bool(alerts) == (80 in levels)
    for hour, state in alerts:
        if state == "cleared":
            assert [level for level in levels[: hour + 1] if level][-CLEAR_HOURS:] == [5] * CLEAR_HOURS


def test_simultaneous_faults_share_an_alert_and_do_not_mask_later_faults():
    alerts = replay_hours(
        [{"a": STALE, "b": STUCK}] * 10 + [{"a": STALE, "c": STALE}] * 10, evaluate_sensor_faults
    )
    assert [(hour, alert.state, alert.sensors) for hour, alert in alerts] == [
        (2, "raised", ["a", "b"]),
        (12, "raised", ["c"]),
        (9 + RECOVERY_HOURS, "cleared", ["b"]),
    ]
    assert alerts[0][1].title == "2 sensors stopped working"
    assert alerts[0][1].message == f"a: {STALE.reason}\nb: {STUCK.reason}"


def test_short_faults_warnings_and_exclusions_raise_no_alert():
    assert (
        replay_hours(
            [{"a": STALE, "b": Health.FOG, "c": Health.EXCLUDED}] * 2
            + [{"b": Health.FOG, "c": Health.EXCLUDED}] * 3,
            evaluate_sensor_faults,
        )
        == []
    )


def test_intermittent_fault_is_one_episode():
    assert list_transitions(replay_hours(([{"a": STALE}] * 4 + [{}] * 4) * 5, evaluate_sensor_faults)) == [
        (2, "raised")
    ]


def test_site_wide_gap_does_not_count_as_broken_hours():
    rules = SensorFaultRules({}, Config())
    assert (
        rules.evaluate_hour(ORIGIN, {"a": Health.SPIKE})
        + rules.evaluate_hour(ORIGIN + 9 * HOUR, {"a": STALE})
        == []
    )
