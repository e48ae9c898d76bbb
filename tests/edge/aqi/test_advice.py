"""The advice and the published forecast, as an MQTT subscriber receives them."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.aqi.index import compute_sub_index, get_category_position
from hazecast_edge.aqi.limits import get_pollutant_limits
from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.aqi.tracker import LevelTracker
from hazecast_edge.config.services import AnswersConfig
from hazecast_edge.data.times import HOUR
from hazecast_edge.quality.health import Health
from hazecast_edge.storage.state import open_writer
from tests.support.forecasts import ORIGIN, make_forecast_batch
from tests.support.service_host import FakeServiceHost

PM25_LIMITS = get_pollutant_limits(AnswersConfig())["pm25"]


@pytest.fixture
def host(tmp_path):
    with open_writer(tmp_path) as state:
        yield FakeServiceHost(state)


def start_with_forecast(host, medians=5, observed=5, **settings):
    """Start the services with a provisional forecast for `roof`, whose one reading is `observed`."""
    host.start_services(**settings).send_readings([observed], interval_minutes=1)
    batch = make_forecast_batch({"roof": medians}, observed=observed, provisional=True)
    host.notify_forecast(batch)


def get_answer(host):
    return host.list_payloads("hazecast/answers/roof")[-1]


def get_forecast(host):
    return host.list_payloads("hazecast/forecasts/roof")[-1]


@pytest.mark.parametrize("name", STANDARDS)
def test_category_bounds_agree_with_the_index_of_every_pollutant(name):
    standard = STANDARDS[name]
    for pollutant, limits in get_pollutant_limits(AnswersConfig(standard=name)).items():
        values = [bound + step for bound in limits.category_bounds if bound < 1e6 for step in (0, 0.1)]
        expected = get_category_position(standard, compute_sub_index(standard, values, pollutant))
        assert [*map(limits.get_category_position, values)] == expected.tolist()


@given(st.lists(st.tuples(st.integers(1, 4000), st.sampled_from([2, 8, 20, 36, 70, 800])), max_size=60))
def test_high_newest_reading_is_confirmed_or_unconfirmed_but_an_isolated_one_is_never_confirmed(steps):
    tracker, time, previous = LevelTracker(PM25_LIMITS), 0, 0
    for interval, value in steps:
        was_high = tracker.is_high
        tracker.add_sample(time := time + interval, value)
        if value > PM25_LIMITS.alert:
            assert tracker.is_high or tracker.is_unconfirmed
        if not was_high and min(value, previous) <= PM25_LIMITS.alert:
            assert not tracker.is_high
        previous = value


@pytest.mark.parametrize(("interval", "expected_seconds"), [(1, 600), (60, 600), (300, 600), (900, 900)])
def test_step_is_confirmed_within_the_same_time_at_any_cadence(interval, expected_seconds):
    tracker = LevelTracker(PM25_LIMITS)
    for time in range(-HOUR, expected_seconds + 1, interval):
        assert not tracker.is_high or time > 9 * 60
        tracker.add_sample(time, 8 if time < 0 else 400)
    assert (tracker.is_high, tracker.level) == (True, 400)


@pytest.mark.parametrize("smoke", [400, 800, 999.9])
def test_smoke_withdraws_good_news_at_once_and_the_forecast_starts_from_it(host, smoke):
    start_with_forecast(host)
    assert (get_answer(host)["status"], get_forecast(host)["now"]["category"]) == ("good", "Good")
    host.send_readings([smoke])
    answer, forecast = get_answer(host), get_forecast(host)
    assert (answer["status"], answer["unconfirmed"], answer["readings"]) == ("unknown", True, {"pm25": smoke})
    assert (forecast["now"]["category"], forecast["clean_window"]) == (None, None)
    host.send_readings([smoke + 1, smoke])
    answer, forecast = get_answer(host), get_forecast(host)
    assert (answer["status"], answer["category"], answer["saturated"]) == (
        "poor",
        "Hazardous",
        smoke == 999.9,
    )
    assert ("at least" in answer["headline"]) == answer["saturated"]
    assert answer["advice"].startswith("Keep the windows shut")
    assert "clean spell" not in answer["advice"]
    assert (forecast["now"]["pm25"], forecast["now"]["category"]) == (smoke, "Hazardous")
    assert forecast["p10"][0] < 0.8 * smoke < forecast["p50"][0] < smoke < forecast["p90"][0]
    assert forecast["today"]["chance"] > 0.5


def test_good_news_returns_after_an_isolated_reading(host):
    start_with_forecast(host)
    expected = get_forecast(host)
    host.send_readings([800, 5])
    assert (get_answer(host)["status"], get_forecast(host)) == ("good", expected)


def test_one_dropout_in_smoke_gives_no_good_news(host):
    host.start_services().send_readings([300, 310, 305, 0, 300])
    assert {answer["status"] for answer in host.list_payloads("hazecast/answers/")} == {"unknown", "poor"}


def test_ozone_decides_the_advice_and_the_clean_window(host):
    start_with_forecast(host, answers={"standard": "cn-2012"})
    host.send_readings([{"pm25": 5, "o3": 231}] * 3)
    answer, forecast = get_answer(host), get_forecast(host)
    assert answer["headline"] == "The air is lightly polluted now, going by ozone."
    assert answer["advice"] == "Keep the windows shut: ozone is 231 µg/m³."
    assert (forecast["clean_window"], forecast["overall"]["pollutant"]) == (None, "o3")
    host.send_readings([5] * 9)
    assert (get_answer(host)["status"], get_answer(host)["headline"]) == (
        "unknown",
        "Ozone is no longer reported.",
    )


@pytest.mark.parametrize(
    ("pm25", "status", "category"), [(150, "poor", "Very poor"), (80, "fair", "Moderately polluted")]
)
def test_present_concentration_overrides_a_daily_index(host, pm25, status, category):
    start_with_forecast(host, answers={"standard": "in"})
    host.send_readings([pm25] * 3)
    host.notify_forecast(make_forecast_batch({"roof": pm25}, [20] * 47 + [pm25], provisional=True))
    forecast = get_forecast(host)
    assert (get_answer(host)["status"], get_answer(host)["category"]) == (status, category)
    assert (forecast["now"]["category"], forecast["index_period"]) == (category, "newest readings")


def test_answer_is_renewed_while_readings_arrive_and_unknown_after_they_stop(host):
    host.start_services().send_readings([5] * 24)
    assert {answer["status"] for answer in host.list_payloads("hazecast/answers/")} == {"good"}
    assert get_answer(host)["expires"] > "2026-03-14T10:00"
    host.advance_minutes(31)
    assert (get_answer(host)["status"], get_answer(host)["expires"]) == ("unknown", None)


def test_sparse_sensor_has_an_index_and_a_forecast_that_lasts_until_its_next_reading(host, monkeypatch):
    host.start_services().send_readings([5, 6], interval_minutes=179)
    rows = [row._replace(cadence=3 * HOUR) for row in host.state.sensors.list_rows()]
    monkeypatch.setattr(host.state.sensors, "list_rows", lambda: rows)
    host.notify_services("on_connect")
    batch = make_forecast_batch({"roof": 6}, [5, math.nan, math.nan, 6], ORIGIN + 3 * HOUR)
    host.notify_forecast(batch)
    assert (get_forecast(host)["now"]["index"], get_forecast(host)["expires"]) == (
        33,
        "2026-03-14T18:00:00+00:00",
    )


@pytest.mark.parametrize(("pm25", "expected"), [(5, "unknown"), (60, "poor")])
def test_stuck_sensor_has_no_forecast_and_gives_only_bad_news(host, pm25, expected):
    start_with_forecast(host, observed=pm25)
    host.send_readings([pm25] * 3)
    host.state.sensors.set_health([(Health.STUCK, 0)])
    host.notify_services("on_hour_closed", ORIGIN - HOUR)
    host.advance_minutes(1)
    assert (get_forecast(host), get_answer(host)["status"]) == (b"", expected)
    assert Health.STUCK.reason in get_answer(host)["advice"]


@pytest.mark.parametrize(
    ("settings", "reading", "expected"),
    [
        ({"calibration": "epa"}, {"pm25": 40, "humidity": 50}, ("fair", 27.6)),
        ({}, {"pm25": 100, "pm25_b": 120}, ("poor", 110)),
        ({}, {"pm25": 0, "pm25_b": 300}, ("unknown", None)),
        ({"channel": "a"}, {"pm25": 4, "pm25_b": 300}, ("good", 4)),
        ({"exclude": [{"from": "2026-03-14T00:00:00Z"}]}, {"pm25": 300}, ("unknown", None)),
    ],
)
def test_advice_applies_the_sensor_settings(host, settings, reading, expected):
    host.start_services(sensors={"roof": settings}).send_readings([reading] * 3)
    host.notify_services("on_connect")
    host.advance_minutes(1)
    assert (get_answer(host)["status"], get_answer(host)["concentration"]) == expected


def test_restart_restores_the_level_and_a_clock_set_back_hides_no_reading(host):
    host.start_services().send_readings([300] * 3)
    host.start_services().advance_minutes(1)
    assert get_answer(host)["status"] == "poor"
    host.clock.now -= 5 * HOUR
    host.send_readings([5])
    assert get_answer(host)["status"] == "good"


@pytest.mark.parametrize(
    ("now", "medians", "expected"),
    [
        (5, [5], "it should stay clean for days"),
        (5, [5] * 16 + [30], "it should stay clean until 01:00 tomorrow"),
        (5, [30], "A good time to open the windows, but it may not stay clean for long."),
        (30, [30] * 5 + [5], "Open the windows from 14:00 today on"),
        (30, [30, 5, 5, 5, 30], "Open the windows from 10:00 to 13:00 today"),
        (30, [30, 15, 15] + [30] * 50 + [5], "expected at 14:00 on Monday. Until then, the best time"),
        (30, [30] * 14 + [15, 15, 30], "from 23:00 today to 01:00 tomorrow, at about 15 µg/m³"),
        (20, [20], "not expected to settle under 9 µg/m³. Now is as good a time"),
        (200, [200], "Keep the windows shut"),
        (200, [200, 90, 90, 200], "should be about 90 µg/m³, from 10:00 to 12:00 today"),
    ],
)
def test_advice_names_the_best_window(host, now, medians, expected):
    start_with_forecast(host, medians, now)
    host.send_readings([now] * 3)
    assert expected in get_answer(host)["advice"]


@pytest.mark.parametrize(
    ("standard", "observed", "expected"),
    [
        ("us-2024", 5, "The air is good now, and tomorrow looks very unhealthy."),
        ("us-2024", 180, "The air is very unhealthy now."),
        ("cn-2026", 50, "The air is good now, and tomorrow looks heavily polluted."),
        ("uk", 5, "The air is low in pollution now, and tomorrow looks very high in pollution."),
    ],
)
def test_headline_describes_now_and_tomorrow(host, standard, observed, expected):
    start_with_forecast(host, 180, observed, answers={"standard": standard})
    host.send_readings([observed] * 3)
    assert get_answer(host)["headline"] == expected
