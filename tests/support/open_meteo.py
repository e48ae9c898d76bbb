"""A fake of Open-Meteo on loopback, written from its documentation and source. One port serves every API."""

from datetime import UTC, datetime

import pytest

from tests.support.http_fake import FakeHttpApi

HOUR, DAY = 3600, 86_400
RUN_INTERVAL, PUBLICATION_DELAY = 6 * HOUR, 7 * HOUR  # of the live forecast
CONSTANT_VALUES = {
    "dew_point_2m": 4.0,
    "relative_humidity_2m": 70,
    "surface_pressure": 1002.5,
    "wind_direction_10m": 250,
}
CAMS_VALUES = {"pm2_5": 17.5, "pm10": 26.0, "nitrogen_dioxide": 21.0, "ozone": 64.0}
PAST_TEMPERATURE = -1.0


class FakeOpenMeteo(FakeHttpApi):
    """Temperature is a tenth of the hours since the run. It rains in the hour that ends at 15:00 UTC."""

    retained_days = 92  # older hours of `past_days` are null

    def make_response(self, query):
        now = int(self.get_time())
        run_time, today = (now - PUBLICATION_DELAY) // RUN_INTERVAL * RUN_INTERVAL, now // DAY * DAY
        past_days, retained_start = int(query.get("past_days", 0)), 0
        if past_days > 92:
            return make_error_response(
                400, f"Past days is invalid. Allowed range 0 to 92. Given {past_days}."
            )
        if "start_date" in query:
            if "past_days" in query or "forecast_days" in query:
                return make_error_response(400, "Parameter is mutually exclusive with 'start_date'")
            start, end = _parse_time(query["start_date"]), _parse_time(query["end_date"]) + DAY
        elif "run" in query:
            start = run_time = _parse_time(query["run"])
            end = start + int(query["forecast_days"]) * DAY
        else:
            start, end = today - past_days * DAY, today + int(query["forecast_days"]) * DAY
            retained_start = today - self.retained_days * DAY
        times = range(start, end, HOUR)
        hourly = {
            name: [
                _get_value(name, time, run_time, query) if time >= retained_start else None for time in times
            ]
            for name in query["hourly"].split(",")
        }
        is_unixtime = query.get("timeformat") == "unixtime"
        return 200, {
            "hourly": {"time": [time if is_unixtime else "2026-01-01T00:00" for time in times], **hourly}
        }


@pytest.fixture
def weather_server():
    with FakeOpenMeteo() as server:
        yield server


def make_error_response(status, reason):
    return status, {"error": True, "reason": reason}


def make_missing_run_response(query):
    return make_error_response(
        400, f"The requested model run is not available. Model: x, run: {query['run']}Z"
    )


def _parse_time(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


def _get_value(name, time, run_time, query):
    if name in CAMS_VALUES:
        return CAMS_VALUES[name] if time <= run_time + 120 * HOUR else None
    if name == "temperature_2m":
        return (time - run_time) / HOUR / 10 if time >= run_time else PAST_TEMPERATURE
    if name == "precipitation":
        return None if "run" in query and time == run_time else 2.0 * (time % DAY == 15 * HOUR)
    if name == "wind_speed_10m":
        return 5.0 if query.get("wind_speed_unit") == "ms" else 18.0
    return CONSTANT_VALUES[name]
