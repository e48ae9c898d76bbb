"""The MET Norway provider, against a fake that enforces its terms of service."""

import msgspec
import numpy as np
import pytest

from hazecast_edge.config.services import OutlookConfig
from hazecast_edge.data.times import DAY, HOUR, MINUTE
from hazecast_edge.inference.outlook_blending import interpolate_outlook
from tests.support.clocks import NOON
from tests.support.met_norway import EXPIRY_SECONDS, FakeMetNorway

SETTINGS = {
    "provider": "MET Norway",
    "contact": "air@example.org",
    "latitude": 59.9138688,
    "longitude": -1e-7,
}


@pytest.fixture
def server():
    with FakeMetNorway() as fake:
        yield fake


def test_request_follows_the_terms_and_status_has_the_attribution(host, server):
    host.start_service(**SETTINGS)
    (query,) = server.queries  # nothing is requested from Open-Meteo's paths
    assert (query["lat"], query["lon"]) == ("59.9139", "0.0000")
    assert query["headers"]["User-Agent"].endswith(" air@example.org")
    assert query["headers"]["Accept-Encoding"] == "gzip"
    texts = [attribution["text"] for attribution in host.get_weather_status()["attribution"]]
    assert texts == ["Based on weather data from MET Norway", "CC BY 4.0"]


def test_pressure_is_at_the_surface_and_rain_is_hourly(host):
    host.start_service(**SETTINGS)
    (outlook,) = host.list_outlooks()
    times = NOON + HOUR * np.arange(120)
    pressure, rain, direction = interpolate_outlook(outlook, times, ("pressure", "rain", "wind_direction")).T
    np.testing.assert_allclose(pressure, 954.6, atol=0.5)  # the standard atmosphere at 500 m
    np.testing.assert_array_equal(rain, [3, 0, 0, 0, 0, 0] * 10 + [0.5] * 60)
    assert (direction == 315).all()


def test_no_request_is_sent_before_expiry_even_after_a_restart(host, server):
    host.start_service(**SETTINGS, every_minutes=1)
    host.start_service(**SETTINGS, every_minutes=1)
    host.advance_seconds(EXPIRY_SECONDS, step=MINUTE)
    assert len(server.queries) == 1
    host.advance_seconds(2 * MINUTE, step=MINUTE)
    assert server.queries[1]["headers"]["If-Modified-Since"] == "Sat, 14 Mar 2026 12:00:00 GMT"
    assert len(host.list_outlooks()) == 1
    assert host.get_weather_status()["error"] is None


def test_polls_are_scattered_and_store_each_update_once(host, server):
    request_times = []
    server.override_response = lambda _: request_times.append(host.clock.now)
    host.start_service(**SETTINGS)
    host.advance_seconds(DAY, step=MINUTE)
    intervals = np.diff(request_times)
    assert intervals.min() >= 3 * HOUR
    assert len(set(intervals)) > 2
    assert len(host.list_outlooks()) == len({time // (6 * HOUR) for time in request_times})


@pytest.mark.parametrize("status", [403, 429])
def test_throttled_feed_waits_half_an_hour(host, server, status):
    server.override_response = lambda _: (status, b"Slow down")
    host.start_service(**SETTINGS)
    host.advance_seconds(30 * MINUTE, step=MINUTE)
    assert len(server.queries) == 1
    assert f"HTTP {status} Slow down" in host.get_weather_status()["error"]


@pytest.mark.parametrize("is_same_origin", [True, False])
def test_redirect_is_followed_only_within_the_origin(host, server, is_same_origin):
    with FakeMetNorway() as other_server:
        origin = server.url if is_same_origin else other_server.url
        location = f"{origin}/weatherapi/locationforecast/2.0/complete?lat=60&lon=0"
        server.override_response = lambda query: (
            query["lat"] != "60" and (301, b"Moved", {"Location": location})
        )
        host.start_service(**SETTINGS)
    assert len(host.list_outlooks()) == is_same_origin
    assert not other_server.queries


def test_deprecation_is_logged(host, server, caplog):
    server.override_response = lambda query: (203, *server.make_response(query)[1:])
    host.start_service(**SETTINGS)
    assert len(host.list_outlooks()) == 1
    assert "deprecated" in caplog.text


def test_size_limit_applies_after_decompression(host, server):
    server.override_response = lambda _: (200, b" " * 3_000_000)
    host.start_service(**SETTINGS)
    assert "larger than 1 MB" in host.get_weather_status()["error"]


@pytest.mark.parametrize("contact", [None, "", "me", "a@b.org\r\nX-Other: 1", "łukasz@example.org"])
def test_invalid_contact_is_rejected(contact):
    with pytest.raises(msgspec.ValidationError, match="email address or website"):
        msgspec.convert(SETTINGS | {"contact": contact}, OutlookConfig)
