"""A client for MET Norway's Locationforecast 2.0: free for commercial use, but with no past weather."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from hazecast_edge.data.outlook import MAX_BYTES, Outlook, decode_json
from hazecast_edge.data.times import HOUR, MINUTE
from hazecast_edge.net.http_client import USER_AGENT, HttpRequestError, HttpResponse, send_request
from hazecast_edge.storage.feed_state import Attribution, CacheHeaders
from hazecast_edge.weather.provider import LICENCE, Provider, Series, build_forecast

DEFAULT_SERVER = "https://api.met.no"
THROTTLE_SECONDS = 30 * MINUTE  # after a 403 or 429; the terms require an immediate reduction of traffic

# MET Norway's instantaneous variables, mapped to quantities.
_VARIABLES = {
    "air_temperature": "temperature",
    "dew_point_temperature": "dew_point",
    "relative_humidity": "humidity",
    "air_pressure_at_sea_level": "pressure",
    "wind_speed": "wind_speed",
    "wind_from_direction": "wind_direction",
}
_LAPSE_RATE = 0.0065  # K/m, in the standard atmosphere
_BAROMETRIC_EXPONENT = 5.257


class _Period(Struct):
    details: dict[str, float | None] = {}


class _StepData(Struct):
    instant: _Period
    next_1_hours: _Period | None = None
    next_6_hours: _Period | None = None


class _Step(Struct):
    time: Annotated[datetime, Meta(tz=True)]
    data: _StepData


class _Properties(Struct):
    timeseries: list[_Step]


class _Geometry(Struct):
    coordinates: list[Annotated[float, Meta(ge=-500, le=9000)]]  # longitude, latitude, altitude in metres


class _Response(Struct):
    geometry: _Geometry
    properties: _Properties


class MetNorwayClient(Provider):
    name = "MET Norway"
    attribution = (Attribution("Based on weather data from MET Norway", "https://api.met.no/"), LICENCE)

    def fetch_latest(self, clock: Callable[[], float]) -> Outlook | None:
        """Return the current outlook, issued at its arrival by `clock`; None if it has not been modified."""
        try:
            response = self._send_request()
        except HttpRequestError as error:
            if error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
                self.cache_headers = replace(self.cache_headers, expires=clock() + THROTTLE_SECONDS)
            raise
        self.cache_headers = replace(self.cache_headers, expires=_parse_expiry(response, clock()))
        if response.status == HTTPStatus.NOT_MODIFIED:
            return None
        outlook = build_forecast(int(clock()), _convert_response(decode_json(response.body, _Response)))
        self.cache_headers = CacheHeaders(response.headers["Last-Modified"], self.cache_headers.expires)
        is_deprecated = response.status == HTTPStatus.NON_AUTHORITATIVE_INFORMATION
        self.warning = (
            "MET Norway has deprecated this API version. Upgrade Hazecast." if is_deprecated else None
        )
        return outlook

    def _send_request(self) -> HttpResponse:
        settings = self.settings
        headers = {"User-Agent": f"{USER_AGENT} {settings.contact}", "Accept-Encoding": "gzip"}
        if last_modified := self.cache_headers.last_modified:
            headers["If-Modified-Since"] = last_modified
        # Only the `complete` product has the dew point. More than four decimals are refused with 403.
        url = (
            f"{(settings.server or DEFAULT_SERVER).rstrip('/')}/weatherapi/locationforecast/2.0/complete"
            f"?lat={settings.latitude:z.4f}&lon={settings.longitude:z.4f}"
        )
        return send_request(url, MAX_BYTES, headers, follow_redirects=True)


def _parse_expiry(response: HttpResponse, now: float) -> float:
    """Return the Expires header as a time on the local clock, which may differ from the server's."""
    try:
        expires, date = response.headers["Expires"], response.headers["Date"]
        server_time = parsedate_to_datetime(date).timestamp() if date else now
        return now + parsedate_to_datetime(expires or "").timestamp() - server_time
    except ValueError, OverflowError:  # HTTP treats an invalid date as already expired
        return now


def _convert_response(response: _Response) -> Series:
    """Return surface values. Rain is hourly; other quantities keep the source's 1- or 6-hour steps."""
    altitude = (*response.geometry.coordinates[2:], 0.0)[0]
    series: Series = defaultdict(dict)
    for step in sorted(response.properties.timeseries, key=lambda step: step.time):
        time, details = int(step.time.timestamp()), step.data.instant.details
        for variable, quantity in _VARIABLES.items():
            if (value := details.get(variable)) is not None:
                series[quantity][time] = value
        if time in series["pressure"]:
            temperature = series["temperature"].get(time, 15.0)
            series["pressure"][time] = _to_surface_pressure(series["pressure"][time], altitude, temperature)
        # A period starts at `time`. A shorter or later one overwrites a 6-hour mean.
        for hour_count, period in ((6, step.data.next_6_hours), (1, step.data.next_1_hours)):
            if period and (amount := period.details.get("precipitation_amount")) is not None:
                hours = range(time, time + hour_count * HOUR, HOUR)
                series["rain"] |= dict.fromkeys(hours, round(amount / hour_count, 3))
    return {quantity: values for quantity, values in series.items() if values}


def _to_surface_pressure(sea_level_pressure: float, altitude: float, temperature: float) -> float:
    """Return hPa at `altitude` metres, where the air has `temperature` °C, by the barometric formula."""
    kelvin = max(temperature, -100) + 273.15
    ratio: float = (kelvin / (kelvin + _LAPSE_RATE * altitude)) ** _BAROMETRIC_EXPONENT
    return round(sea_level_pressure * ratio, 1)
