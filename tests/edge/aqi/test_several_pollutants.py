"""Messages, advice and alerts for sensors with other pollutants than PM2.5, as a subscriber receives them."""

import numpy as np
import pytest

from hazecast_edge.data.outlook import Outlook, encode_outlook
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.quality.health import Health
from hazecast_edge.storage.state import open_writer
from tests.support.forecasts import ORIGIN, make_forecast_set
from tests.support.service_host import FakeServiceHost

AFTERNOON_OZONE = [40] * 4 + [130] * 6 + [40]  # from 13:00 to 19:00; the clean limit is 108


@pytest.fixture
def host(tmp_path):
    with open_writer(tmp_path) as state:
        yield FakeServiceHost(state)


def publish_forecasts(host, reading, **medians):
    """Confirm `reading` at `roof`, publish a provisional forecast, and return it with the advice."""
    host.send_readings([reading] * 3)
    curves = {pollutant: {"roof": values} for pollutant, values in medians.items()}
    host.notify_services("on_forecasts", make_forecast_set(reading, provisional=True, **curves))
    return [host.list_payloads(f"hazecast/{topic}/roof")[-1] for topic in ("forecasts", "answers")]


def add_regional_ozone(host, values, issued=ORIGIN - HOUR):
    times = ORIGIN + HOUR * np.arange(1, len(values) + 1)
    outlook = Outlook(issued, times, ("o3",), np.float32(values)[:, None])
    host.state.outlooks.add_outlook(issued, encode_outlook(outlook))
    host.state.commit()


def test_message_gains_each_pollutant_and_keeps_the_pm25_fields(host):
    host.start_services(answers={"leads": [1, 24]})
    forecast, answer = publish_forecasts(
        host, {"pm25": 5, "o3": 40, "co": 400}, pm25=5, o3=[40] * 20 + [190], co=[400, 12_000]
    )
    assert forecast["pollutants"]["o3"] == {
        "mean": [44, 209],
        "p10": [24, 114],
        "p50": [40, 190],
        "p90": [68, 323],
    }
    assert forecast["pollutants"]["co"]["p90"] == [680, 20_400]
    assert forecast["pollutants"]["pm25"]["p50"] == forecast["p50"] == [5, 5]
    tomorrow = forecast["tomorrow"]
    assert (tomorrow["index"], tomorrow["category"]) == (28, "Good")
    assert [tomorrow["overall"][key] for key in ("index", "category", "pollutant")] == [
        177,
        "Unhealthy",
        "o3",
    ]
    assert forecast["overall_hours"] == {"index": [28, 116], "pollutant": ["pm25", "co"]}
    assert answer["headline"] == "The air is good now, and tomorrow looks unhealthy."


def test_station_without_pm25_gets_a_message_advice_and_its_own_entities(host):
    forecast, answer = publish_forecasts(host.start_services(), {"no2": 30}, no2=30)
    assert (forecast["now"]["pm25"], forecast["tomorrow"]["mean"], {*forecast["p50"]}) == (None, None, {None})
    assert (forecast["tomorrow"]["overall"]["indices"], [*forecast["pollutants"]]) == ({"no2": 14}, ["no2"])
    assert answer["advice"] == "A good time to open the windows: it should stay clean for days."
    entities = host.list_payloads("homeassistant/")[-1]["components"]
    assert {"forecast_no2", "tomorrow_overall_index", "air"} <= entities.keys()
    assert not {"pm25", "forecast", "forecast_o3"} & entities.keys()

    publish_forecasts(host, {"no2": 30, "pm25": 5}, no2=30, pm25=5)
    assert {"pm25", "forecast_no2"} <= host.list_payloads("homeassistant/")[-1]["components"].keys()


def test_forecast_without_pm25_replaces_no_valid_one_and_hides_no_fault(host):
    publish_forecasts(host.start_services(), {"pm25": 5, "o3": 40}, pm25=5, o3=40)
    assert publish_forecasts(host, {"o3": 40}, o3=40)[0]["p50"][0] == 5
    host.state.sensors.set_health([(Health.STUCK, 0)])
    host.notify_services("on_hour_closed", ORIGIN - HOUR)
    assert publish_forecasts(host, {"o3": 40}, o3=40)[0] == b""


def test_high_pollutant_that_is_not_forecast_withholds_the_overall_index(host):
    forecast, _ = publish_forecasts(host.start_services(), {"pm25": 5, "o3": 230}, pm25=5)
    assert (forecast["today"]["overall"], forecast["today"]["category"]) == (None, "Good")


def test_confirmed_high_gas_raises_its_own_curve(host):
    publish_forecasts(host.start_services(), {"pm25": 5, "no2": 20}, pm25=5, no2=20)
    host.send_readings([{"pm25": 5, "no2": 900}] * 3)
    forecast = host.list_payloads("hazecast/forecasts/roof")[-1]
    assert (forecast["pollutants"]["no2"]["p50"][0] > 700, forecast["p50"][0]) == (True, 5)
    assert forecast["today"]["overall"]["category"] == "Unhealthy"  # 361 to 649 ppb


@pytest.mark.parametrize(
    ("reading", "pm25", "ozone", "expected"),
    [
        ((5, 40), 5, AFTERNOON_OZONE, "it should stay clean until 13:00 today."),
        ((5, 130), 5, [130] * 10 + [40], "Open the windows from 19:00 today on"),
        ((20, 40), [20] * 4 + [5], AFTERNOON_OZONE, "Open the windows from 19:00 today on"),
        ((5, 130), 5, 130, "No clean spell is expected. Now is as good a time"),
        (
            (5, 200),
            5,
            [200] * 10 + [40],
            "ozone is 200 µg/m³. The next clean spell is expected at 19:00 today.",
        ),
    ],
)
def test_window_advice_allows_for_every_forecast_pollutant(host, reading, pm25, ozone, expected):
    reading = dict(zip(("pm25", "o3"), reading, strict=True))
    assert expected in publish_forecasts(host.start_services(), reading, pm25=pm25, o3=ozone)[1]["advice"]


def test_regional_ozone_shortens_the_advised_window_and_is_labelled(host):
    add_regional_ozone(host, AFTERNOON_OZONE)
    forecast, answer = publish_forecasts(host.start_services(), {"pm25": 5}, pm25=5)
    assert answer["advice"] == (
        "A good time to open the windows: it should stay clean until 13:00 today. "
        "A regional forecast has ozone raised from 13:00 to 19:00 today."
    )
    assert (forecast["tomorrow"]["overall"]["indices"].keys(), forecast["clean_window"]["end"][:10]) == (
        {"pm25"},
        "2026-03-18",
    )


def test_regional_ozone_that_is_raised_now_withholds_the_advice_to_ventilate(host):
    add_regional_ozone(host, [150] * 3 + [40])
    assert publish_forecasts(host.start_services(), {"pm25": 5}, pm25=5)[1]["advice"] == (
        "What this sensor measures is clean, but air the rooms only briefly. "
        "A regional forecast has ozone raised until 12:00 today."
    )


@pytest.mark.parametrize(
    ("reading", "issued"), [({"pm25": 5, "o3": 40}, ORIGIN), ({"pm25": 5}, ORIGIN - 2 * DAY)]
)
def test_regional_ozone_is_ignored_if_measured_or_stale(host, reading, issued):
    add_regional_ozone(host, AFTERNOON_OZONE, issued)
    advice = publish_forecasts(host.start_services(), reading, **reading)[1]["advice"]
    assert advice == "A good time to open the windows: it should stay clean for days."


def close_hour(host, **medians):
    host.closed_hour += HOUR
    host.send_readings([dict.fromkeys(medians, 5)], interval_minutes=0)
    host.clock.advance(HOUR)
    curves = {pollutant: {"roof": values} for pollutant, values in medians.items()}
    host.notify_services("on_forecasts_stored", make_forecast_set(origin=host.closed_hour, **curves))
    host.notify_services("on_hour_stored", host.closed_hour)
    return [alert for alert in host.list_payloads("hazecast/alerts") if alert["kind"] == "air"]


def test_forecast_ozone_raises_an_alert_that_clears(host):
    (alert,) = close_hour(host.start_services(), pm25=5, o3=[40, 150, 230, 40])
    assert (alert["pollutant"], alert["category"]) == ("o3", "Very Unhealthy")
    assert alert["message"].startswith("Ozone at roof should reach 150 µg/m³ at 10:00")
    states = [close_hour(host, pm25=5, o3=40)[-1]["state"] for _ in range(3)]
    assert states == ["raised", "raised", "cleared"]


def test_clean_gas_does_not_clear_the_alert_of_a_silent_particle_sensor(host):
    close_hour(host.start_services(), pm25=200, o3=40)
    assert {close_hour(host, o3=40)[-1]["state"] for _ in range(5)} == {"raised"}
