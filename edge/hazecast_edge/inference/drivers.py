"""Finds the drivers of a forecast by running the model with one weather input at its usual value."""

import warnings
from collections.abc import Sequence
from datetime import timedelta, tzinfo

import numpy as np

from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.drivers import Driver, DriversByDay
from hazecast_edge.data.forecasts import LEADS, P50, RECENT_HOURS
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.forecaster import build_day_mask
from hazecast_edge.inference.inputs import OriginWeather, SensorWindows
from hazecast_edge.inference.predictor import Predictor
from hazecast_edge.inference.weather_features import WEATHER_CHANNELS, convert_to_channels
from hazecast_edge.inference.weather_record import WeatherRecord

# The smallest daily departure from the usual value that is named, in each input's unit. That of humidity is
# in °C of dew-point depression.
MIN_ANOMALIES = {
    "wind_speed": 0.15,
    "wind_direction": 20.0,
    "rain": 0.02,
    "temperature": 1.5,
    "humidity": 1.0,
    "pressure": 3.0,
}
USUAL_DAYS = 56  # before the window; fewer hold too few showers
MIN_EFFECT = 0.05  # in log(1 + concentration)
MAX_DRIVER_COUNT = 3  # for one day

_COMPASS_POINTS = ("north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west")
_CAUSES = {  # below and above the usual value
    "wind_speed": ("the wind drops", "{article} {direction} wind picks up"),
    "wind_direction": ("the wind comes from the {direction}",) * 2,
    "rain": ("it is drier than usual", "it rains"),
    "temperature": ("it is colder than usual", "it is warmer than usual"),
    "humidity": ("the air is drier than usual", "the air is more humid than usual"),
    "pressure": ("the pressure is low", "the pressure is high"),
}

_Weather = dict[str, Floats]  # [lead - 1] for each quantity


class DriverAnalysis:
    """The weather of the leads from `origin`, beside its usual values. `record` must cover that origin."""

    def __init__(self, record: WeatherRecord, window: Floats, origin: int, zone: tzinfo) -> None:
        self._first_day, day_mask = build_day_mask(origin, zone)
        lead_mask = day_mask[:, RECENT_HOURS:]
        self._day_weights = lead_mask / lead_mask.sum(axis=1, keepdims=True)  # [day, lead - 1]
        channels = window[:, : len(WEATHER_CHANNELS)]
        self._actual = convert_to_quantities(channels[-LEADS:])
        self._usual = _compute_usual_weather(record, channels, origin)

    def compute_effects(
        self, predictor: Predictor, windows: SensorWindows, weather: OriginWeather, channels: Sequence[str]
    ) -> Floats:
        """Return [sensor, day, input]: the log ratio of the forecast to that with a usual input.

        `channels` names the columns of `weather.outlook`.
        """
        variants = [weather, *(self._build_variant(name, weather, channels) for name in MIN_ANOMALIES)]
        variant_rows, sensor_rows = np.indices((len(variants), len(windows.sensors))).reshape(2, -1)
        repeated = windows.select_rows(sensor_rows)
        medians = predictor.predict(repeated, variants, variant_rows)[..., P50]
        day_logs = np.log1p(medians.reshape(len(variants), -1, LEADS) @ self._day_weights.T)
        effects: Floats = day_logs[0] - day_logs[1:]
        return effects.transpose(1, 2, 0)

    def select_drivers(self, effects: Floats) -> list[DriversByDay]:
        """Return each sensor's drivers: the inputs that are unusual, and to which its forecast responds."""
        causes, results = self._describe_causes(), list[DriversByDay]()
        for sensor_effects in effects.tolist():
            results.append({})
            for day, (day_effects, day_causes) in enumerate(zip(sensor_effects, causes, strict=True)):
                ranked = sorted(
                    zip(MIN_ANOMALIES, day_effects, day_causes, strict=True), key=lambda item: -abs(item[1])
                )
                drivers = [
                    Driver(name, round(float(np.expm1(effect)), 2), cause)
                    for name, effect, cause in ranked
                    if cause and abs(effect) >= MIN_EFFECT
                ]
                if drivers:
                    results[-1][self._first_day + timedelta(day)] = tuple(drivers[:MAX_DRIVER_COUNT])
        return results

    def _build_variant(self, name: str, weather: OriginWeather, channels: Sequence[str]) -> OriginWeather:
        """Return `weather` with the input `name` at its usual value at every lead that has one."""
        actual, usual = self._actual, self._usual
        changes = {name: usual[name]}
        if name == "temperature":  # the dew point follows, so that the humidity stays
            changes["dew_point"] = usual["temperature"] - _get_depression(actual)
        elif name == "humidity":
            changes["dew_point"] = actual["temperature"] - _get_depression(usual)
        changes = {key: np.where(np.isnan(values), actual[key], values) for key, values in changes.items()}
        window, outlook = weather.window, weather.outlook.copy()
        if window is not None:
            window = window.copy()
            _replace_present(window[-LEADS:, : len(WEATHER_CHANNELS)], convert_to_channels(actual | changes))
        for quantity in changes.keys() & channels:
            _replace_present(outlook[:, channels.index(quantity)], changes[quantity])
        return OriginWeather(window, outlook, weather.issued)

    def _describe_causes(self) -> list[list[str | None]]:
        """Return [day][input]: a clause for the departure from the usual value; None if it is small."""
        actual, usual = self._actual, self._usual
        anomalies = {name: actual[name] - usual[name] for name in MIN_ANOMALIES}
        anomalies["wind_direction"] = np.abs((anomalies["wind_direction"] + 180) % 360 - 180)
        anomalies["humidity"] = _get_depression(usual) - _get_depression(actual)
        day_anomalies = self._day_weights @ np.nan_to_num([*anomalies.values()]).T
        wind = self._day_weights @ np.nan_to_num(convert_to_channels(actual)[:, -2:])
        causes = []
        for row, (wind_u, wind_v) in zip(day_anomalies, wind, strict=True):
            direction = _COMPASS_POINTS[round(float(_get_direction(wind_u, wind_v)) / 45) % 8]
            words = {"direction": direction, "article": "an" if direction == "east" else "a"}
            if not (wind_u or wind_v):  # the source gives no direction
                words = {"direction": "", "article": "the"}
            causes.append(
                [
                    " ".join(_CAUSES[name][int(anomaly > 0)].format(**words).split())
                    if abs(anomaly) >= min_anomaly
                    else None
                    for (name, min_anomaly), anomaly in zip(MIN_ANOMALIES.items(), row, strict=True)
                ]
            )
        return causes


def _compute_usual_weather(record: WeatherRecord, window: Floats, origin: int) -> _Weather:
    """Return each lead's mean over the last `USUAL_DAYS` and the `window`, at the same hour of the day.

    A constant would remove the daily cycle, and the model would attribute that to the input.
    """
    past = record.build_past_input(origin // DAY - USUAL_DAYS - 3, USUAL_DAYS)
    by_hour = window.reshape(-1, 24, window.shape[1])  # [day, hour, channel], from the hour of lead 1
    if past is not None:
        past = past[:, : window.shape[1]].reshape(USUAL_DAYS, 24, -1)
        by_hour = np.concatenate([np.roll(past, -(origin // HOUR + 1), axis=1), by_hour])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # an absent channel stays NaN
        means, overall_means = np.nanmean(by_hour, axis=0), np.nanmean(by_hour, axis=(0, 1))
    # Rain and the wind vector vary too much for a mean of each hour.
    first_noisy = WEATHER_CHANNELS.index("rain")
    means[:, first_noisy:] = overall_means[first_noisy:]
    return convert_to_quantities(np.tile(means, (LEADS // 24, 1)))


def convert_to_quantities(channels: Floats) -> _Weather:
    """Invert `convert_to_channels` for `channels` [hour, WEATHER_CHANNELS]."""
    weather = dict(zip(WEATHER_CHANNELS, channels.T, strict=True))
    weather["wind_direction"] = _get_direction(weather.pop("wind_u"), weather.pop("wind_v"))
    dew_point_term, temperature_term = (
        17.62 * weather[name] / (243.12 + weather[name]) for name in ("dew_point", "temperature")
    )
    return weather | {"humidity": np.minimum(100 * np.exp(dew_point_term - temperature_term), 100)}


def _get_direction(wind_u: Floats, wind_v: Floats) -> Floats:
    """Return the direction that the wind comes from, in degrees."""
    angle: Floats = np.arctan2(-wind_u, -wind_v)
    degrees: Floats = np.degrees(angle) % 360
    return degrees


def _get_depression(weather: _Weather) -> Floats:
    return weather["temperature"] - weather["dew_point"]


def _replace_present(values: Floats, replacement: Floats) -> None:
    """Overwrite `values` in place where neither array is NaN."""
    np.copyto(values, replacement, where=~np.isnan(values + replacement))
