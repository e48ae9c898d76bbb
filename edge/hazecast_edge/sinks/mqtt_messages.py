"""The JSON forecast and health messages. The web API serves the same forecast message."""

from collections.abc import Iterable, Sequence
from itertools import batched, repeat

import msgspec
import numpy as np
from msgspec import Raw, Struct
from msgspec.structs import astuple

from hazecast_edge.aqi.overall_forecast import IndexForecast
from hazecast_edge.aqi.overall_index import OverallIndex, SubIndicesBySensor, compute_overall_indices
from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.aqi.summary import (
    CurrentConditions,
    DaySummary,
    ForecastSummary,
    TimeWindow,
)
from hazecast_edge.config.site import Config
from hazecast_edge.data.array_text import encode_decimals, encode_integers, encode_strings, join_columns
from hazecast_edge.data.arrays import Ints
from hazecast_edge.data.forecasts import LEADS, OUTPUTS, PM25, ForecastSet
from hazecast_edge.data.times import HOUR, format_time
from hazecast_edge.quality.health import Health
from hazecast_edge.quality.locations import get_calibration_name

MESSAGE_FORMAT = 1
FORECAST_LIFETIME = 3 * HOUR  # from the end of the origin hour
MAX_LIFETIME_EXTENSION = 12 * HOUR  # for a sensor that delivers seldom

encode_json = msgspec.json.Encoder().encode


class PollutantCurve(Struct, gc=False):
    """Arrays that follow `leads`, in µg/m³."""

    mean: Raw
    p10: Raw
    p50: Raw
    p90: Raw


class OverallHours(Struct, gc=False):
    """Arrays that follow `leads`."""

    index: Raw
    pollutant: Raw


class ForecastMessage(Struct, gc=False):
    format: int
    origin: str
    expires: str
    provisional: bool
    outlook_issued: str | None
    standard: str
    index_period: str  # that `now.index` is averaged over
    threshold: float
    leads: Raw
    sensor: str
    scale: str
    fallback: bool
    history_hours: int
    now: CurrentConditions
    today: DaySummary
    tomorrow: DaySummary
    clean_window: TimeWindow | None
    cleanest: TimeWindow | None
    mean: Raw
    p10: Raw
    p50: Raw
    p90: Raw
    index: Raw
    overall: OverallIndex | None
    overall_hours: OverallHours | None
    pollutants: dict[str, PollutantCurve]


def get_expiry_time(origin: int, cadence: float | None = None) -> int:
    """Return the Unix time from which a forecast made at `origin` is stale.

    `cadence` is the seconds between the sensor's deliveries; the forecast must last until the next one.
    """
    return origin + HOUR + FORECAST_LIFETIME + get_lifetime_extension(cadence)


def get_lifetime_extension(cadence: float | None) -> int:
    hour_count = round((cadence or 0) / HOUR)
    return min(hour_count * HOUR, MAX_LIFETIME_EXTENSION) if hour_count > 1 else 0


def build_forecast_messages(
    forecasts: ForecastSet,
    summary: ForecastSummary,
    hourly_index: IndexForecast,
    config: Config,
    other_indices: SubIndicesBySensor,
    leads: Sequence[int] = (),
) -> list[ForecastMessage]:
    """Return one message per sensor of `forecasts`, with the given `leads`, or with all if that is empty."""
    if not (sensors := forecasts.sensors):
        return []
    lead_positions = np.unique(leads) - 1 if leads else slice(None)
    lead_numbers = np.arange(1, LEADS + 1)[lead_positions].tolist()
    standard, first_batch = STANDARDS[config.answers.standard], next(iter(forecasts.batches.values()))
    pm25_batch, outlook_issued = forecasts.batches.get("pm25"), first_batch.outlook_issued
    common_fields = (
        MESSAGE_FORMAT,
        format_time(forecasts.origin),
        format_time(get_expiry_time(forecasts.origin)),
        forecasts.provisional,
        None if outlook_issued is None else format_time(outlook_issued),
        standard.name,
        standard.scales["pm25"][0].period.name,
        round(pm25_batch.threshold if pm25_batch else config.threshold or PM25.threshold, 1),
        Raw(encode_json(lead_numbers)),
    )
    curves = _encode_curves(forecasts, lead_positions)
    null_curve = PollutantCurve(*[Raw(encode_json([None] * len(lead_numbers)))] * len(OUTPUTS))
    pm25_curves = (astuple(by_pollutant.get("pm25", null_curve)) for by_pollutant in curves)
    fallback, history_hours = dict[str, bool](), dict[str, int]()
    for batch in reversed(forecasts.batches.values()):  # so that each sensor's first target applies
        fallback |= zip(batch.sensors, batch.fallback.tolist(), strict=True)
        history_hours |= zip(batch.sensors, batch.history_hours.tolist(), strict=True)
    overall: Iterable[OverallIndex | None] = repeat(None)
    if other_indices:
        others = [other_indices.get(name, {}) for name in sensors]
        overall = compute_overall_indices(standard, [now.index for now in summary.now], others)
    # Positional arguments through `map` avoid a Python-level loop over the sensors.
    return [
        *map(
            ForecastMessage,
            *map(repeat, common_fields),
            sensors,
            [get_calibration_name(sensor, config) for sensor in sensors],
            map(fallback.get, sensors),
            map(history_hours.get, sensors),
            summary.now,
            *summary.days[:2],
            summary.clean_window,
            summary.cleanest,
            *zip(*pm25_curves, strict=True),
            _join_json_arrays(encode_integers(summary.index[:, lead_positions])),
            overall,
            _encode_overall_hours(hourly_index, lead_positions, curves),
            curves,
            strict=False,
        )
    ]


def _encode_curves(forecasts: ForecastSet, lead_positions: Ints | slice) -> list[dict[str, PollutantCurve]]:
    """Return each sensor's curves, by pollutant."""
    curves: dict[str, dict[str, PollutantCurve]] = {sensor: {} for sensor in forecasts.sensors}
    for pollutant, batch in forecasts.batches.items():
        arrays = _join_json_arrays(encode_decimals(batch.curve[:, lead_positions].swapaxes(1, 2), 1))
        for sensor, outputs in zip(batch.sensors, batched(arrays, len(OUTPUTS), strict=True), strict=True):
            curves[sensor][pollutant] = PollutantCurve(*outputs)
    return [*curves.values()]


def _encode_overall_hours(
    hourly_index: IndexForecast, lead_positions: Ints | slice, curves: list[dict[str, PollutantCurve]]
) -> list[OverallHours | None]:
    """Return None for a sensor with only a PM2.5 forecast, whose `index` already is the overall one."""
    encoded: list[OverallHours | None] = [None] * len(curves)
    if rows := [row for row, by_pollutant in enumerate(curves) if by_pollutant.keys() != {"pm25"}]:
        names = encode_strings([*(f'"{name}"' for name in hourly_index.pollutants), "null"])
        indices = _join_json_arrays(encode_integers(hourly_index.index[rows][:, lead_positions]))
        pollutants = _join_json_arrays(names[hourly_index.dominant[rows][:, lead_positions]])
        for row, index, pollutant in zip(rows, indices, pollutants, strict=True):
            encoded[row] = OverallHours(index, pollutant)
    return encoded


def encode_health_message(sensor: str, health: Health, time: int, config: Config) -> bytes:
    return encode_json(
        {
            "format": MESSAGE_FORMAT,
            "sensor": sensor,
            "time": format_time(time),
            "health": health.name.lower(),
            "broken": health.broken,
            "reason": health.reason,
            "scale": get_calibration_name(sensor, config),
        }
    )


def _join_json_arrays(words: Ints) -> list[Raw]:
    """Return a JSON array per row of `words` [..., item, 1], whose last bytes must be free."""
    rows = words[..., 0]
    rows[..., :-1] |= np.uint64(ord(",") << 56)
    return [*map(Raw, join_columns("[", rows, "]\n").split(b"\n")[:-1])]
