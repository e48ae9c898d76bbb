"""The backfill of past weather, against a fake Open-Meteo server."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.config.site import Config
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.outlook import MAX_TIME_COUNT
from hazecast_edge.data.times import DAY, HOUR, format_time
from hazecast_edge.storage.status import summarize_state
from hazecast_edge.weather.past_weather import (
    MAX_PAST_DAYS,
    add_interval,
    find_next_request,
    get_recent_start,
)
from hazecast_trainer.readers import read_outlooks
from hazecast_trainer.training.outlook_statistics import crop_outlooks
from tests.support.clocks import NOON
from tests.support.commands import hazecast_edge
from tests.support.open_meteo import make_error_response
from tests.support.outlook_host import START_TIME

MIDNIGHT = NOON - 12 * HOUR


def make_table(start, hour_count=1):
    return HourlyTable(start, ("roof",), ("pm25",), np.ones((1, hour_count, 1), np.float32))


def import_hour(host, hour):
    host.state.hours.merge_raw(make_table(hour), overwrite=False)
    host.state.commit()


def list_past_queries(server):
    return [query for query in server.queries if "past_days" in query or "start_date" in query]


def list_complete_hours(host):
    """Return the hours for which some stored past weather has every quantity."""
    outlooks = host.list_outlooks(is_forecast=False)
    assert all(outlook.times[-1] < outlook.issued for outlook in outlooks)
    return sorted(
        {time for outlook in outlooks for time in outlook.times[~np.isnan(outlook.values).any(axis=1)]}
    )


def test_new_device_fetches_92_days_in_one_request_and_never_again(host, server):
    host.start_service()
    assert list_complete_hours(host) == [*range(MIDNIGHT - 92 * DAY, NOON + 1, HOUR)]
    assert summarize_state(host.state)["outlook_issued"] == format_time(START_TIME)
    host.advance_seconds(2 * DAY, step=HOUR)
    host.start_service()
    assert [query["past_days"] for query in list_past_queries(server)] == ["92"]


def test_imported_history_extends_past_weather_to_the_learning_limit(host, server):
    host.start_service()
    import_hour(host, NOON - 1090 * DAY)
    host.start_service()
    assert list_complete_hours(host) == [*range(MIDNIGHT - MAX_PAST_DAYS * DAY, NOON + 1, HOUR)]
    host.start_service()
    assert len(list_past_queries(server)) == 12


def test_gap_after_downtime_is_filled(host, server):
    host.start_service()
    host.clock.advance(5 * DAY)
    host.start_service()
    gap = host.list_outlooks(is_forecast=False)[-1]
    assert (gap.times[0], gap.times[-1]) == (NOON + 36 * HOUR, NOON + 5 * DAY)
    assert list_past_queries(server)[-1]["past_days"] == "3"


def test_days_missing_from_the_forecast_api_come_from_the_historical_api(host, server):
    server.retained_days = 60
    host.start_service()
    assert list_complete_hours(host) == [*range(MIDNIGHT - 92 * DAY, NOON + 1, HOUR)]


def test_transient_failure_is_retried(host, server):
    server.override_response = lambda query: "past_days" in query and make_error_response(429, "Minutely")
    host.start_service()
    assert "Some past weather is missing" in host.get_weather_status()["summary"]
    server.override_response = lambda _: None
    host.advance_seconds(15, step=15)
    assert len(list_complete_hours(host)) > 92 * 24
    assert host.get_weather_status()["error"] is None


def test_standard_key_gets_92_days_and_one_refusal(host, server):
    server.override_response = lambda query: "start_date" in query and make_error_response(403, "Forbidden")
    import_hour(host, NOON - 400 * DAY)
    host.start_service()
    host.advance_seconds(DAY, step=HOUR)
    assert list_complete_hours(host)[0] == MIDNIGHT - 92 * DAY
    assert len(list_past_queries(server)) == 2
    assert "Professional plan" in host.get_weather_status()["summary"]


def test_corrected_coordinates_replace_past_weather(host, server):
    host.start_service(latitude=21, longitude=52.2)
    host.clock.advance(HOUR)
    host.start_service(latitude=52.2, longitude=21)
    host.start_service(latitude=52.23, longitude=21.01)
    assert [query["latitude"] for query in list_past_queries(server)] == ["21.0", "52.2"]
    (past,) = host.list_outlooks(is_forecast=False)
    assert past.issued > START_TIME + HOUR


def test_exported_past_weather_is_not_a_training_outlook(host, tmp_path):
    host.start_service()
    hazecast_edge("export", "outlooks", "--state", tmp_path, "--out", tmp_path / "outlooks.csv")
    outlooks = read_outlooks(tmp_path / "outlooks.csv", Config())
    assert [(outlook.issued, outlook.is_forecast) for outlook in outlooks] == [
        (START_TIME, True),
        (START_TIME + 1, False),
    ]
    cropped = crop_outlooks(outlooks, make_table(NOON - 30 * DAY, 40 * 24))
    assert [outlook.issued for outlook in cropped] == [START_TIME]


@given(
    st.lists(st.tuples(st.integers(-1200 * DAY, DAY), st.integers(1, 200 * DAY)), max_size=6),
    st.integers(0, 1500 * 24),
)
def test_requests_cover_the_needed_period_within_the_size_limit(offsets, history_hours):
    covered, first_hour = [], NOON - history_hours * HOUR
    for offset, length in offsets:
        covered = add_interval(covered, (START_TIME + offset, START_TIME + offset + length))
    for _ in range(25):
        if not (period := find_next_request(covered, first_hour, START_TIME)):
            break
        start, end = period
        assert start % HOUR == 0
        assert start < end <= min(START_TIME, start + (MAX_TIME_COUNT - 1) * HOUR)
        assert not start < get_recent_start(START_TIME) < end
        covered = add_interval(covered, period)
    assert period is None
    needed_start = max(min(first_hour, MIDNIGHT - 92 * DAY), MIDNIGHT - MAX_PAST_DAYS * DAY)
    assert any(start <= needed_start and end >= START_TIME for start, end in covered)
