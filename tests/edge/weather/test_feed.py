"""Polling, against a fake Open-Meteo server."""

import time
from unittest.mock import patch

import numpy as np
import pytest

from hazecast_edge.cli._checks import check_outlook
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.services import OutlookConfig
from hazecast_edge.config.site import Config
from hazecast_edge.data.clock import SYNCHRONIZATION_TIMEOUT
from hazecast_edge.data.outlook import encode_outlook
from hazecast_edge.data.times import DAY, HOUR, MINUTE
from hazecast_edge.net.http_client import HttpRequestError, fetch_url
from hazecast_edge.weather.open_meteo import RUN_DELAY, OpenMeteoClient
from tests.support.clocks import NOON
from tests.support.open_meteo import make_error_response
from tests.support.outlook_host import START_TIME

WEATHER_QUANTITIES = (
    "temperature",
    "dew_point",
    "humidity",
    "pressure",
    "rain",
    "wind_speed",
    "wind_direction",
)


def run_check(server):
    config = Config(outlook=OutlookConfig(latitude=52.2, longitude=21, server=server.url))
    with patch("time.time", server.get_time):
        return [*check_outlook(config)]


def test_outlook_is_issued_at_its_arrival_time(host):
    host.start_service()
    (outlook,) = host.list_outlooks()
    assert outlook.issued == START_TIME
    assert outlook.quantities == (*WEATHER_QUANTITIES, "pm25", "pm10", "no2", "o3")


def test_each_origin_sees_the_same_run_as_in_training(host):
    host.start_service(cams=False)
    host.advance_seconds(2 * DAY)
    polled = host.list_outlooks()[1:]
    assert len(polled) == 4
    client = OpenMeteoClient(host.config.outlook)
    for index, outlook in enumerate(polled):
        archived = client.fetch_archived(NOON + (index + 1) * 12 * HOUR - RUN_DELAY)
        assert archived.issued - HOUR < outlook.issued <= archived.issued  # so the first origin is the same
        np.testing.assert_array_equal(outlook.values[1:], archived.values[:-1])


def test_unchanged_run_is_not_stored_again(host, server):
    host.start_service(every_minutes=30, cams=False)
    host.advance_seconds(8 * HOUR)
    host.start_service(every_minutes=30, cams=False)
    assert len(server.queries) > 12
    assert [outlook.issued // HOUR % 24 for outlook in host.list_outlooks()] == [12, 13, 19]


@pytest.mark.parametrize(
    "response", [make_error_response(500, "Down"), (200, {"hourly": {"time": [NOON + HOUR], "ozone": [-5]}})]
)
def test_weather_is_stored_when_cams_fails(host, server, response):
    server.override_response = lambda query: query["path"] == "/v1/air-quality" and response
    host.start_service()
    assert host.list_outlooks()[0].quantities == WEATHER_QUANTITIES
    assert [status for status, _ in run_check(server)] == ["ok", "note"]


@pytest.mark.parametrize(
    "response",
    [
        make_error_response(503, "Busy"),
        make_error_response(429, "Too many concurrent requests"),
        (200, b"<html>Log in to this network"),
        (200, {"hourly": {}}),
    ],
)
def test_feed_reports_a_failure_and_retries(host, server, response):
    server.override_response = lambda query: query["path"] == "/v1/forecast" and response
    with pytest.raises(UserError, match="Outlook: Open-Meteo"):
        run_check(server)
    host.start_service()
    summary = host.get_weather_status()["summary"]
    assert "no outlook has arrived from Open-Meteo yet. The last request failed" in summary
    server.override_response = lambda _: None
    host.advance_seconds(15, step=15)
    assert len(host.list_outlooks()) == 1
    assert host.get_weather_status()["error"] is None


def test_day_long_outage_causes_few_requests(host, server):
    server.override_response = lambda _: make_error_response(429, "Daily API request limit exceeded.")
    host.start_service()
    host.advance_seconds(DAY, step=MINUTE)
    assert 8 <= len(server.queries) <= 20


def test_first_poll_waits_for_clock_synchronization(host, server):
    host.clock.unsynchronized_reason = "the time service has not synchronised the clock yet"
    host.start_service()
    assert not server.queries
    host.advance_seconds(SYNCHRONIZATION_TIMEOUT)
    assert len(host.list_outlooks()) == 1


def test_url_source_keeps_the_issue_time_of_its_message(host, server):
    served = OpenMeteoClient(OutlookConfig(0, 0, server=server.url)).fetch_latest(lambda: NOON)
    server.override_response = lambda _: (200, encode_outlook(served))
    host.start_service(url=f"{server.url}/outlook.json", latitude=None, longitude=None)
    host.advance_seconds(4 * HOUR)
    assert [outlook.issued for outlook in host.list_outlooks()] == [NOON]
    assert [query["path"] for query in server.queries[2:]] == ["/outlook.json"] * 2


def test_redirect_is_not_followed_and_error_omits_the_key(server):
    server.override_response = lambda _: (302, b"", {"Location": "/elsewhere"})
    with pytest.raises(HttpRequestError, match=r"^127\.0\.0\.1: HTTP 302$"):
        fetch_url(f"{server.url}/v1/forecast?apikey=hidden", 100)
    assert len(server.queries) == 1


@pytest.mark.parametrize("padding_length", [0, 270])
def test_error_omits_credentials_that_the_server_quotes(server, padding_length):
    server.override_response = lambda query: (
        401,
        f"{'.' * padding_length}{query['headers']['Authorization']} {query['api_key']} hidden%2Bkey".encode(),
    )
    with pytest.raises(HttpRequestError, match=r"Bearer \*\*\* \*\*\* \*\*\*$"):
        fetch_url(f"{server.url}/?a=1&api_key=hidden%2Bkey", 100, token="hidden" * 10)


def test_status_omits_a_key_that_the_server_quotes(host, server, monkeypatch):
    monkeypatch.setenv("HAZECAST_OPEN_METEO_KEY", "secret-key")
    server.override_response = lambda query: make_error_response(400, f"Invalid key {query['apikey']}")
    host.start_service()
    assert "Invalid key ***" in host.get_weather_status()["summary"]


def test_api_key_selects_the_customer_hosts(server, monkeypatch):
    monkeypatch.setenv("HAZECAST_OPEN_METEO_KEY", "abc")
    hosts, hour = [], int(time.time()) // HOUR * HOUR

    def fetch_from_fake(url, max_bytes):
        host, _, rest = url.partition("/v1/")
        hosts.append(host)
        return fetch_url(f"{server.url}/v1/{rest}", max_bytes)

    client = OpenMeteoClient(OutlookConfig(latitude=0, longitude=0), fetch_from_fake)
    client.fetch_latest(time.time)
    client.fetch_past(hour - 92 * DAY, hour, time.time)
    client.fetch_past(hour - 100 * DAY, hour - 93 * DAY, time.time)
    subdomains = ["api", "air-quality-api", "api", "historical-forecast-api"]
    assert hosts == [f"https://customer-{subdomain}.open-meteo.com" for subdomain in subdomains]
    assert server.queries[0]["apikey"] == "abc"
