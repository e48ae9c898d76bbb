"""`hazecast outlook`, against a fake Open-Meteo server."""

from datetime import UTC

import numpy as np
import pytest

from hazecast_edge.config.site import Config
from hazecast_edge.data.times import DAY, HOUR, parse_time
from hazecast_trainer.readers import outlook_archive, read_outlooks
from tests.support.commands import hazecast
from tests.support.open_meteo import make_error_response, make_missing_run_response


@pytest.fixture
def server(tmp_path, monkeypatch, weather_server):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(outlook_archive, "RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setattr(outlook_archive, "RATE_LIMIT_DELAY_SECONDS", 0)
    monkeypatch.chdir(tmp_path)
    return weather_server


def run_outlook_command(server, start="2025-05-01", until="2025-05-03", lat=52.2, status=0):
    options = "--lat", lat, "--lon", -0.1, "--server", server.url
    return hazecast("outlook", *options, "--from", start, "--until", until, status=status)


def test_issue_time_is_when_the_run_became_available(server, tmp_path):
    assert "Open-Meteo.com (CC BY 4.0)" in run_outlook_command(server)
    outlooks = read_outlooks(tmp_path / "outlook.csv", Config())
    start = parse_time("2025-05-01", UTC)
    assert [outlook.issued for outlook in outlooks] == list(range(start, start + 2 * DAY + 1, 12 * HOUR))
    assert server.queries[0]["run"] == "2025-04-30T12:00"
    first = outlooks[0]
    columns = dict(zip(first.quantities, first.values.T, strict=True))
    assert (first.times[0], columns["temperature"][0]) == (start, np.float32(1.2))
    assert columns["wind_speed"][0] == 5
    assert first.times[columns["rain"] > 0][0] == start + 14 * HOUR


@pytest.mark.parametrize(("missing_run", "request_count"), [(None, 6), ("2026-05-01T12:00", 7)])
def test_cams_uses_newest_archived_run(server, tmp_path, missing_run, request_count):
    server.override_response = lambda query: (
        (query["models"], query["run"]) == ("cams_global", missing_run) and make_missing_run_response(query)
    )
    output = run_outlook_command(server, "2026-05-01", "2026-05-02")
    assert "3 outlooks to outlook.csv, 3 of them with CAMS" in output
    assert len(server.queries) == request_count
    for outlook in read_outlooks(tmp_path / "outlook.csv", Config()):
        for quantity, expected in {"pm25": 17.5, "pm10": 26, "no2": 21, "o3": 64}.items():
            assert (outlook.values[:97, outlook.quantities.index(quantity)] == expected).all()


def test_standard_key_error_names_the_plan_and_the_alternative(server, monkeypatch):
    monkeypatch.setenv("HAZECAST_OPEN_METEO_KEY", "standard-key")
    server.override_response = lambda _: make_error_response(403, "Not included in this subscription")
    output = run_outlook_command(server, status=1)
    assert "Professional plan" in output
    assert "export outlooks" in output
    assert "again later" not in output
    assert len(server.queries) == 1


def test_met_norway_configuration_sends_no_request(server, tmp_path):
    settings = (
        f'latitude = 1\nlongitude = 2\nprovider = "met-norway"\ncontact = "a@b.org"\nserver = "{server.url}"'
    )
    (tmp_path / "site.toml").write_text(f"[outlook]\n{settings}")
    assert "no archive" in hazecast("outlook", "--config", "site.toml", "--from", "2025-05-01", status=1)
    assert not server.queries


def test_reports_missing_run_count(server):
    server.override_response = lambda query: (
        query["run"] == "2025-05-01T00:00" and make_missing_run_response(query)
    )
    assert "Wrote 4 outlooks" in (output := run_outlook_command(server))
    assert "lacks 1 more" in output


def test_resumes_from_cache_after_daily_limit(server, tmp_path):
    server.override_response = lambda _: (
        len(server.queries) > 2 and make_error_response(429, "Daily API request limit exceeded.")
    )
    assert "Daily API request limit" in run_outlook_command(server, status=1)
    assert len(server.queries) == 3
    assert not (tmp_path / "outlook.csv").exists()
    server.override_response = lambda _: None
    assert "Wrote 5 outlooks" in run_outlook_command(server)
    assert len(server.queries) == 6


def test_cache_is_separate_for_each_location(server):
    run_outlook_command(server), run_outlook_command(server, lat=0)
    assert [query["latitude"] for query in server.queries] == ["52.2"] * 5 + ["0.0"] * 5


@pytest.mark.parametrize(
    "error_response",
    [
        make_error_response(429, "Minutely API request limit exceeded."),
        make_error_response(429, "Too many concurrent requests"),
        make_error_response(503, "Busy"),
    ],
)
def test_retries_after_transient_error(server, error_response):
    server.override_response = lambda _: len(server.queries) == 2 and error_response
    assert "Wrote 5 outlooks" in run_outlook_command(server)


def test_period_before_archive_sends_no_request(server):
    assert "begins on 2024-03-14" in run_outlook_command(server, "2016-01-01", "2017-01-01", status=1)
    assert not server.queries
