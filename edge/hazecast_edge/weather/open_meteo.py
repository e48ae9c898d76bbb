"""A client for Open-Meteo: the latest forecast and past weather for the agent, archived runs for training.

The agent and the trainer use the same two models, and by default the same runs at the same age.
"""

import random
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime
from urllib.parse import urlencode

import msgspec

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.services import OutlookConfig
from hazecast_edge.data.outlook import MAX_BYTES, Outlook, decode_json
from hazecast_edge.data.times import DAY, HOUR, MINUTE
from hazecast_edge.net.http_client import HttpRequestError, fetch_url
from hazecast_edge.storage.feed_state import Attribution
from hazecast_edge.weather.provider import LICENCE, Provider, Series, build_forecast, tabulate_series

ATTRIBUTION_TEXT = "Weather data by Open-Meteo.com (CC BY 4.0), from ECMWF IFS and Copernicus CAMS."
RUN_INTERVAL = 12 * HOUR  # both models have runs at 00 and 12 UTC
# The archive has no publication times. Open-Meteo gives 4-6 hours as typical; a later time avoids leakage.
RUN_DELAY = 12 * HOUR
FIRST_WEATHER_RUN = 1_710_374_400  # 2024-03-14
FIRST_CAMS_RUN = 1_775_088_000  # 2026-04-02
RECENT_DAYS = 92  # the Forecast API's limit on `past_days`

# Open-Meteo's variable names, mapped to quantities.
WEATHER_VARIABLES = {
    "temperature_2m": "temperature",
    "dew_point_2m": "dew_point",
    "relative_humidity_2m": "humidity",
    "surface_pressure": "pressure",
    "precipitation": "rain",
    "wind_speed_10m": "wind_speed",
    "wind_direction_10m": "wind_direction",
}
CAMS_VARIABLES = {"pm2_5": "pm25", "pm10": "pm10", "nitrogen_dioxide": "no2", "ozone": "o3"}

_WEATHER_MODEL, _CAMS_MODEL = "ecmwf_ifs", "cams_global"
_FORECAST_DAYS = 7
_POLL_WINDOW = 30 * MINUTE  # starts an hour before a run's issue time in the archive
_CAMS_ATTRIBUTION = Attribution(
    "Contains modified Copernicus Atmosphere Monitoring Service information",
    "https://atmosphere.copernicus.eu/",
)


class _Response(msgspec.Struct):
    hourly: dict[str, list[float | None]]


class OpenMeteoClient(Provider):
    name = "Open-Meteo"

    def __init__(self, settings: OutlookConfig, fetch: Callable[[str, int], bytes] = fetch_url) -> None:
        super().__init__(settings)
        self._api_key, self._fetch = settings.read_api_key(), fetch
        self.attribution = (
            Attribution("Weather data by Open-Meteo.com, from ECMWF", "https://open-meteo.com/"),
            LICENCE,
            *([_CAMS_ATTRIBUTION] if settings.cams else []),
        )

    def get_poll_delay(self, now: float) -> float:
        """Unless `every_minutes` is set, poll within the hour before each issue time of the archive.

        The newest run is then that of 00 or 12 UTC, and its first origin is the same as in training.
        """
        if self.settings.every_minutes:
            return super().get_poll_delay(now)
        return RUN_INTERVAL - (now - RUN_DELAY + HOUR) % RUN_INTERVAL + random.uniform(MINUTE, _POLL_WINDOW)

    def fetch_latest(self, clock: Callable[[], float]) -> Outlook:
        """Return the current outlook, issued at its arrival by `clock`. A CAMS failure only omits CAMS."""
        series = self._query_weather("api", forecast_days=_FORECAST_DAYS)
        build_forecast(int(clock()), series)  # raises if there is no weather, which CAMS values would mask
        self.warning = None
        if self.settings.cams:
            options = {"domains": _CAMS_MODEL, "forecast_days": _FORECAST_DAYS}
            try:
                combined = series | self._query_api("air-quality-api", "air-quality", CAMS_VARIABLES, options)
                return build_forecast(int(clock()), combined)
            except (HttpRequestError, BadMessageError) as error:
                self.warning = f"The outlook omits the CAMS forecast of pollutants: {error}"
        return build_forecast(int(clock()), series)

    def fetch_past(self, start: int, end: int, clock: Callable[[], float]) -> Outlook | None:
        """Return the weather from the hour `start` to `end` in rows before `issued`; None if there is none.

        The period lies either within `RECENT_DAYS`, or before them, in the Historical Forecast API.
        """
        today = int(clock()) // DAY
        if (past_days := today - start // DAY) > RECENT_DAYS:
            series = self._query_history(start, end)
        else:
            series = self._query_weather("api", past_days=past_days, forecast_days=2)
            first_time = min(series.get("temperature", [end]))
            if first_time > start + DAY:  # the server may keep fewer days than `past_days` accepts
                with suppress(HttpRequestError, BadMessageError):
                    older = self._query_history(start, min(first_time, end))
                    series = {name: older.get(name, {}) | series.get(name, {}) for name in older | series}
        issued = int(clock())
        times = range(start, min(end + 1, issued), HOUR)
        has_values = any(time in values for values in series.values() for time in times)
        return tabulate_series(issued, times, series) if has_values else None

    def fetch_archived(self, run_time: int) -> Outlook | None:
        """Return the run that started at `run_time`, issued `RUN_DELAY` later; None if it isn't archived."""
        if not (series := self._query_run(run_time, WEATHER_VARIABLES, _WEATHER_MODEL)):
            return None
        if self.settings.cams and run_time >= FIRST_CAMS_RUN:
            cams_series = self._query_run(run_time, CAMS_VARIABLES, _CAMS_MODEL)
            series |= cams_series or self._query_run(run_time - RUN_INTERVAL, CAMS_VARIABLES, _CAMS_MODEL)
        return build_forecast(run_time + RUN_DELAY, series)

    def _query_run(self, run_time: int, variables: dict[str, str], model: str) -> Series:
        run = f"{datetime.fromtimestamp(run_time, UTC):%Y-%m-%dT%H:%M}"
        options = {"models": model, "run": run, "forecast_days": _FORECAST_DAYS}
        try:
            return self._query_api("single-runs-api", "forecast", variables, options)
        except HttpRequestError as error:
            if error.status == 400 and "run is not available" in str(error):
                return {}
            raise

    def _query_history(self, start: int, end: int) -> Series:
        return self._query_weather(
            "historical-forecast-api", start_date=_to_date(start), end_date=_to_date(end)
        )

    def _query_weather(self, subdomain: str, **options: object) -> Series:
        return self._query_api(
            subdomain, "forecast", WEATHER_VARIABLES, {"models": _WEATHER_MODEL, **options}
        )

    def _query_api(
        self, subdomain: str, path: str, variables: dict[str, str], options: dict[str, object]
    ) -> Series:
        host = f"{'customer-' if self._api_key else ''}{subdomain}.open-meteo.com"
        server = self.settings.server or f"https://{host}"
        query = {
            "latitude": self.settings.latitude,
            "longitude": self.settings.longitude,
            "hourly": ",".join(variables),
            "timeformat": "unixtime",
            "wind_speed_unit": "ms",
            **options,
            **({"apikey": self._api_key} if self._api_key else {}),
        }
        body = self._fetch(f"{server.rstrip('/')}/v1/{path}?{urlencode(query)}", MAX_BYTES)
        hourly = decode_json(body, _Response).hourly
        series: Series = {}
        for variable, quantity in variables.items():
            # Open-Meteo labels an hour's rain with the hour's end; Hazecast uses its start.
            shift = HOUR if quantity == "rain" else 0
            pairs = zip(hourly.get("time", ()), hourly.get(variable, ()), strict=False)
            if values := {int(time) - shift: value for time, value in pairs if time and value is not None}:
                series[quantity] = values
        return series


def _to_date(time: int) -> date:
    return datetime.fromtimestamp(time, UTC).date()
