"""Alerts from the newest readings, before any hour closes."""

import pytest

from hazecast_edge.alerts.air_quality_rules import CLEAR_HOURS, DEESCALATION_HOURS
from hazecast_edge.data.times import HOUR, MINUTE
from hazecast_edge.storage.state import open_writer
from tests.support.forecasts import ORIGIN
from tests.support.service_host import FakeServiceHost


@pytest.fixture
def host(tmp_path):
    with open_writer(tmp_path) as state:
        yield FakeServiceHost(state).start_services()


def list_air_alerts(host):
    return [alert for alert in host.list_payloads("hazecast/alerts") if alert["kind"] == "air"]


@pytest.mark.parametrize(
    ("quantity", "value", "expected"),
    [
        ("pm25", 400, "PM2.5 at roof was 400 µg/m³ at 08:15 on Sat 14 Mar: the air is hazardous."),
        (
            "pm25",
            999.9,
            "PM2.5 at roof was at least 1000 µg/m³ at 08:15 on Sat 14 Mar, or the sensor is broken.",
        ),
        ("o3", 231, "Ozone at roof was 231 µg/m³ at 08:15 on Sat 14 Mar: the air is very unhealthy."),
    ],
)
def test_three_high_readings_raise_one_alert_which_a_restart_does_not_repeat(host, quantity, value, expected):
    host.send_readings([8, value, value], quantity=quantity)
    assert list_air_alerts(host) == []
    host.send_readings([value] * 3, quantity=quantity)
    host.start_services().send_readings([value], quantity=quantity)
    assert [(alert["title"], alert["message"]) for alert in list_air_alerts(host)] == [("Poor air", expected)]


@pytest.mark.parametrize("readings", [[8, 800, 8, 8], [8, 8, 8, 800]])
def test_isolated_reading_raises_nothing_even_through_the_forecast(host, readings):
    host.send_readings(readings, interval_minutes=15)
    host.close_hour(roof=200)
    assert list_air_alerts(host) == []


def test_episode_escalates_once_per_category_and_names_the_sensor(host):
    host.send_readings([38] * 3 + [30] * 3)
    for sensor in ("yard", "shed"):
        host.send_readings([800, 810, 820, 790], sensor)
    alerts = list_air_alerts(host)
    assert [(alert["sensors"], alert["escalated"], alert["category"]) for alert in alerts] == [
        (["roof"], False, "Unhealthy for Sensitive Groups"),
        (["yard"], True, "Hazardous"),
    ]
    assert alerts[1]["title"] == "Poor air, getting worse"


def test_second_peak_of_a_long_episode_is_announced(host):
    host.send_readings([800, 810, 820, 38, 38, 38])
    for _ in range(DEESCALATION_HOURS + 1):
        host.close_hour(roof=38)
    host.send_readings([800, 810, 820])
    assert [alert["category"] for alert in list_air_alerts(host)] == ["Hazardous"] * 2


def test_saturated_sensor_does_not_mask_another(host):
    host.send_readings([999.9] * 3, "depot")
    host.send_readings([60, 61, 62])
    assert [alert["sensors"] for alert in list_air_alerts(host)] == [["depot"], ["roof"]]


def test_uploaded_batches_share_an_alert_on_arrival(host):
    for sensor in ("a", "b"):
        for index, value in enumerate([8, 300, 301, 302, 9, 8, 7]):
            host.monitor.add_reading(sensor, ORIGIN - 4 * HOUR + index * 5 * MINUTE, {"pm25": value})
    host.advance_minutes(1)
    assert [alert["sensors"] for alert in list_air_alerts(host)] == [["a", "b"]]


def test_low_pm25_forecasts_do_not_clear_an_ozone_episode(host):
    host.send_readings([231] * 3, quantity="o3")
    for _ in range(2 * CLEAR_HOURS):
        host.close_hour(roof=5)
        host.send_readings([231], quantity="o3")
    assert [alert["state"] for alert in list_air_alerts(host)] == ["raised"]
    host.send_readings([40] * 3, quantity="o3")
    host.close_hour(roof=5)
    assert [alert["state"] for alert in list_air_alerts(host)] == ["raised", "cleared"]


def test_unacknowledged_alert_survives_a_restart(host):
    host.is_acknowledging = False
    host.send_readings([90] * 4)
    host.is_acknowledging = True
    for _ in range(2):
        host.start_services().advance_minutes(2)
    first, second = list_air_alerts(host)
    assert first == second
