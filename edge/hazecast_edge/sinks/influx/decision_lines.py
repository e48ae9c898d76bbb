"""Encodes the `decision` lines, which hold each forecast's summary, for all sensors of a set at once."""

from collections.abc import Mapping
from datetime import tzinfo
from functools import cache
from itertools import compress

import numpy as np

from hazecast_edge.aqi.index import get_category_position
from hazecast_edge.aqi.overall_forecast import IndexForecast, OverallForecaster
from hazecast_edge.aqi.standards import STANDARDS, Standard
from hazecast_edge.aqi.summary_arrays import compute_summary_arrays
from hazecast_edge.aqi.timeline import list_days
from hazecast_edge.config.services import AnswersConfig
from hazecast_edge.data.array_text import (
    Column,
    encode_decimals,
    encode_integers,
    encode_strings,
    join_columns,
    mask_columns,
)
from hazecast_edge.data.arrays import Floats, Ints
from hazecast_edge.data.forecasts import LEADS, ForecastBatch, ForecastSet
from hazecast_edge.data.times import HOUR

_DAY_PREFIXES = ("today_", "tomorrow_")


def encode_decision_lines(
    forecasts: ForecastSet, tags: Mapping[str, str], settings: AnswersConfig, zone: tzinfo
) -> bytes:
    """Return each sensor's summary, timestamped with the origin. `tags` are the text after `sensor=`."""
    standard, pm25_fields = STANDARDS[settings.standard], dict[str, bytes]()
    if batch := forecasts.batches.get("pm25"):
        pm25_fields |= zip(batch.sensors, _encode_pm25_fields(batch, settings, zone), strict=True)
    overall_fields = _encode_overall_fields(forecasts, standard, zone)
    template = f"decision,sensor=%s,standard={standard.name} %s%s {forecasts.origin}\n".encode()
    return b"".join(
        template % (tags[sensor].encode(), pm25_fields.get(sensor, b""), fields)
        for sensor, fields in zip(forecasts.sensors, overall_fields, strict=True)
    )


def _encode_pm25_fields(batch: ForecastBatch, settings: AnswersConfig, zone: tzinfo) -> list[bytes]:
    """Return each sensor's fields, with a trailing comma."""
    standard = STANDARDS[settings.standard]
    summary = compute_summary_arrays(batch, settings, zone, len(_DAY_PREFIXES), lead_count=0)
    columns: list[Column] = ["pm25=", encode_decimals(summary.origin_pm25, 1)]
    columns += [f",threshold={batch.threshold:.1f}", *_encode_index("", summary.origin_index, standard)]
    for prefix, day in zip(_DAY_PREFIXES, summary.days, strict=True):
        columns += [f",{prefix}mean=", encode_decimals(day.mean, 1)]
        columns += [f",{prefix}peak=", encode_decimals(day.peak, 1)]
        columns += [f",{prefix}chance=", _encode_chances(day.chance)]
        columns += _encode_index(prefix, day.daily_index, standard)
        peak_index = encode_integers(day.peak_index)
        columns += mask_columns(~np.isnan(day.peak_index), f",{prefix}peak_index=", peak_index)
    first_lead = 0 if batch.provisional else 1
    times = encode_strings(str(batch.origin + lead * HOUR) for lead in range(first_lead, LEADS + 2))
    for prefix, window in (("clean_", summary.clean_window), ("cleanest_", summary.cleanest)):
        start, end = times[window.start], times[window.end]
        columns += mask_columns(window.exists, f",{prefix}start=", start, f",{prefix}end=", end)
    return join_columns(*columns, ",\n").splitlines()


def _encode_overall_fields(forecasts: ForecastSet, standard: Standard, zone: tzinfo) -> list[bytes]:
    forecaster = OverallForecaster(forecasts, standard, zone)
    dates = list_days(next(iter(forecasts.batches.values())), zone, len(_DAY_PREFIXES))
    days, probabilities = forecaster.rate_days_with_probabilities(dates)
    coverages, rows = np.unique(~np.isnan(days.sub_indices[..., -1].T), axis=0, return_inverse=True)
    names = encode_strings("+".join(compress(days.pollutants, coverage)) + '"' for coverage in coverages)
    columns: list[Column] = ['pollutants="', names[rows]]
    columns += _encode_overall_index("overall_", forecaster.rate_origin(), 0, standard)
    for day, prefix in enumerate(_DAY_PREFIXES):
        columns += _encode_overall_index(f"{prefix}overall_", days, day, standard)
        has_index = ~np.isnan(days.index[:, day])
        for rank, chances in enumerate(_encode_chances(probabilities[:, day].T)):
            columns += mask_columns(has_index, f",{prefix}overall_chance_{rank}=", chances)
    return join_columns(*columns, "\n").splitlines()


def _encode_overall_index(prefix: str, rated: IndexForecast, period: int, standard: Standard) -> list[Column]:
    pollutants = encode_strings([*(f',{prefix}pollutant="{name}"' for name in rated.pollutants), ""])
    return [*_encode_index(prefix, rated.index[:, period], standard), pollutants[rated.dominant[:, period]]]


def _encode_index(prefix: str, index: Floats, standard: Standard) -> list[Column]:
    """Return the fields of `index` and its category, which are absent where it is NaN."""
    names = encode_strings(f',{prefix}category="{category.name}"' for category in standard.categories)
    categories = names.take(get_category_position(standard, index), axis=0, mode="clip")
    return mask_columns(~np.isnan(index), f",{prefix}index=", encode_integers(index), categories)


def _encode_chances(chances: Floats) -> Ints:
    return _build_chance_table().take(np.rint(np.fmax(chances, 0) * 100).astype(np.intp), axis=0)


@cache
def _build_chance_table() -> Ints:
    return encode_strings(str(percent / 100) for percent in range(101))
