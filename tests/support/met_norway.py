"""A fake of MET Norway's Locationforecast 2.0 on loopback. It enforces the documented terms of service."""

import re
from datetime import UTC, datetime
from email.utils import formatdate

from tests.support.http_fake import FakeHttpApi

HOUR = 3600
ALTITUDE = 500  # metres
UPDATE_INTERVAL, EXPIRY_SECONDS = 6 * HOUR, 1800
HOURLY_STEP_COUNT = 60  # then the steps are 6 hours


class FakeMetNorway(FakeHttpApi):
    """Temperature is 10 °C plus a tenth of the update's UTC hour. Rain falls at 0.5 mm an hour."""

    def make_response(self, query):
        now, request_headers = int(self.get_time()), query["headers"]
        if query["path"] != "/weatherapi/locationforecast/2.0/complete":
            return 404, b"Not Found"
        if not re.fullmatch(r"\S+ .*\w\.\w.*", request_headers["User-Agent"]):
            return 403, b"Missing identification"
        if not all(re.fullmatch(r"-?\d+(\.\d{1,4})?", query[name]) for name in ("lat", "lon")):
            return 403, b"Too many decimals"
        updated = now // UPDATE_INTERVAL * UPDATE_INTERVAL
        headers = {
            "Last-Modified": formatdate(updated, usegmt=True),
            "Expires": formatdate(now + EXPIRY_SECONDS, usegmt=True),
        }
        if request_headers["If-Modified-Since"] == headers["Last-Modified"]:
            return 304, b"", headers
        hourly_end = updated + HOURLY_STEP_COUNT * HOUR
        times = [*range(updated, hourly_end, HOUR), *range(hourly_end, updated + 216 * HOUR, 6 * HOUR)]
        steps = [_make_step(time, updated, time < hourly_end, time == times[-1]) for time in times]
        geometry = {"type": "Point", "coordinates": [float(query["lon"]), float(query["lat"]), ALTITUDE]}
        properties = {"meta": {"updated_at": _format_time(updated), "units": {}}, "timeseries": steps}
        return 200, {"type": "Feature", "geometry": geometry, "properties": properties}, headers


def _format_time(time):
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _make_step(time, updated, is_hourly, is_last):
    details = {
        "air_pressure_at_sea_level": 1013.2,
        "air_temperature": 10 + updated // HOUR % 24 / 10,
        "cloud_area_fraction": 58.0,
        "dew_point_temperature": 4.5,
        "relative_humidity": 65.0,
        "wind_from_direction": 315.0,
        "wind_speed": 2.5,
    }
    data = {"instant": {"details": details}}
    if not is_last:
        data["next_12_hours"] = {"summary": {"symbol_code": "rain"}}
        data["next_6_hours"] = {"summary": {"symbol_code": "rain"}, "details": {"precipitation_amount": 3.0}}
    if is_hourly:  # all of a 6-hour period's rain falls in its first hour
        amount = 3.0 if time % (6 * HOUR) == 0 else 0.0
        data["next_1_hours"] = {
            "summary": {"symbol_code": "rain"},
            "details": {"precipitation_amount": amount},
        }
    return {"time": _format_time(time), "data": data}
