"""The weather encoder's input: hourly weather beside its recent normals and the solar clock.

Hours are indices, counted from the Unix epoch in UTC. No time zone is read, so a site's forecasts do not
depend on the zone in which its history was written.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.forecasts import LEADS

WEATHER_QUANTITIES = (
    "temperature",
    "dew_point",
    "humidity",
    "pressure",
    "rain",
    "wind_speed",
    "wind_direction",
)
WEATHER_CHANNELS = ("temperature", "dew_point", "pressure", "wind_speed", "rain", "wind_u", "wind_v")
NORMAL_CHANNEL_COUNT = 4  # the first channels have a normal; the others are used as they are
ENCODER_CHANNEL_COUNT = len(WEATHER_CHANNELS) + NORMAL_CHANNEL_COUNT + 1
NORMAL_DAYS = 21
PAST_WEATHER_HOURS = 72  # encoded with each outlook, ending with the origin

_FASTEST_WARMING_HOUR = 9  # local time
_CALM_SPEED = 0.3  # m/s; below it, a missing direction means calm


def convert_to_channels(quantities: Mapping[str, Floats]) -> Floats:
    """Return [..., WEATHER_CHANNELS] from an array for each of `WEATHER_QUANTITIES`, NaN where missing."""
    temperature, speed = np.clip(quantities["temperature"], -90, 70), quantities["wind_speed"]
    # Magnus's formula, with the WMO's coefficients.
    magnus = np.log(np.clip(quantities["humidity"], 1, 100) / 100)
    magnus = magnus + 17.62 * temperature / (243.12 + temperature)
    dew_point, direction = quantities["dew_point"], quantities["wind_direction"]
    angle = np.radians(np.where(np.isnan(direction) & (speed <= _CALM_SPEED), 0, direction))
    channels = [
        temperature,
        np.where(np.isnan(dew_point), 243.12 * magnus / (17.62 - magnus), dew_point),
        quantities["pressure"],
        speed,
        quantities["rain"],
        -speed * np.sin(angle),
        -speed * np.cos(angle),
    ]
    return np.stack(channels, axis=-1, dtype=np.float32)


def compute_normals(weather: Floats) -> Floats:
    """Return [day, 5] for whole UTC days of `weather` [day, 24, channel], from the days before each.

    The columns are four channels' means over `NORMAL_DAYS` and the solar clock's offset in hours. The result
    has one more row than `weather`, for the day that follows it.
    """
    terms = _build_normal_terms(weather, np.arange(24))
    totals = np.zeros((2, len(weather) + 1, terms.shape[-1]))
    totals[:, 1:] = np.cumsum([np.nan_to_num(terms).sum(axis=1), np.isfinite(terms).sum(axis=1)], axis=1)
    sums, counts = totals - totals[:, np.maximum(np.arange(len(weather) + 1) - NORMAL_DAYS, 0)]
    return _convert_to_normals(sums, counts)


def fill_normals(normals: Floats, weather: Floats, hours: Ints) -> Floats:
    """Replace missing `normals` [..., 5] by those of `weather` [..., hour, channel], as on the first day."""
    if not np.isnan(normals).any():
        return normals
    terms = _build_normal_terms(weather, hours)
    fallback = _convert_to_normals(np.nansum(terms, axis=-2), np.isfinite(terms).sum(axis=-2))
    return np.where(np.isnan(normals), fallback, normals)


def build_encoder_input(weather: Floats, normals: Floats, hours: Ints) -> Floats:
    """Return [..., hour, ENCODER_CHANNEL_COUNT]: `weather`, its `normals` and the solar hour of the week."""
    result = np.empty((*weather.shape[:-1], ENCODER_CHANNEL_COUNT), np.float32)
    result[..., : len(WEATHER_CHANNELS)] = weather
    result[..., len(WEATHER_CHANNELS) : -1] = normals[..., None, :-1]
    # The epoch was a Thursday, and the week starts on Monday.
    result[..., -1] = (hours + 72) % 168 + np.nan_to_num(normals[..., -1:])
    return result


def stack_windows(windows: Sequence[Floats | None]) -> Floats | None:
    """Return the encoder's inputs `windows` as one array, with NaN for each None; None if all are."""
    if all(window is None for window in windows):
        return None
    absent = create_nan_array(PAST_WEATHER_HOURS + LEADS, ENCODER_CHANNEL_COUNT)
    absent[:, -1] = 0  # the encoder reads the clock even where there is no weather
    return np.array([absent if window is None else window for window in windows])


def _build_normal_terms(weather: Floats, hours: Ints) -> Floats:
    """Return the channels that have a normal, and the hourly warming times the daily harmonic."""
    warming = np.diff(weather[..., 0], prepend=np.float32("nan"))
    angle = ((hours % 24 - 0.5) * (np.pi / 12)).astype(np.float32)
    harmonic = np.stack([warming * np.cos(angle), warming * np.sin(angle)], axis=-1)
    return np.concatenate([weather[..., :NORMAL_CHANNEL_COUNT], harmonic], axis=-1)


def _convert_to_normals(sums: Floats, counts: Floats | Ints) -> Floats:
    means = np.where(counts >= 12, sums / np.maximum(counts, 1), np.nan)
    # The small constant gives a constant temperature a defined phase, which rounding errors cannot move.
    warmest_hour = np.arctan2(means[..., -1], means[..., -2] + 1e-3) * (12 / np.pi)
    offset = (_FASTEST_WARMING_HOUR - warmest_hour + 11) % 24 - 11
    return np.concatenate([means[..., :NORMAL_CHANNEL_COUNT], offset[..., None]], axis=-1, dtype=np.float32)
