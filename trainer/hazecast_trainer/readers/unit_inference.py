"""Convert scanned values to standard units, inferring a missing unit from the magnitude of the values."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.quantities import QUANTITIES, Quantity
from hazecast_edge.data.units import get_conversion, parse_unit
from hazecast_trainer.readers.layout.series import QuantitySeries
from hazecast_trainer.readers.scan import Scan

_MIN_GAS_LEVELS = {"co": 20, "so2": 0.1, "no2": 0.5, "o3": 0.5}  # µg/m³; ambient air never stays below these
_MISSING_SENTINEL = 9999  # loggers write it for a missing value, but some valid ranges include it
_MAX_DEW_POINT = 31  # °C; even the most humid coasts exceed it only briefly
_MIN_EVIDENCE_ROWS = 12
_IMPERIAL_UNITS = {"mph", "inHg", "in"}
_WEEWX_US_UNITS = {"temperature": "°F", "wind_speed": "mph", "rain": "in"}
_PURPLEAIR_HEADER = re.compile(r"pm2\.5_(atm|cf_1|alt)")

type _SeriesKey = tuple[str, str]  # source and quantity


class _Inference(NamedTuple):
    unit: str | None = None  # None for the standard unit
    reason: str = ""
    should_drop: bool = False
    warning: str | None = None


def convert_units(scans: Sequence[Scan], quantities: Mapping[str, Quantity]) -> list[Scan]:
    """Return `scans` in the units of `quantities`, with NaN for values outside their valid ranges.

    The scans must have identical headers. Units are inferred from all of them together, because a single cold
    day in Fahrenheit looks like Celsius. A series with no valid value is dropped.
    """
    inferences = _infer_units(scans)
    warnings = [inference.warning for inference in inferences.values() if inference.warning]
    first = replace(scans[0], warnings=(*scans[0].warnings, *warnings))
    return [_convert_scan(scan, inferences, quantities) for scan in (first, *scans[1:])]


def _infer_units(scans: Sequence[Scan]) -> dict[_SeriesKey, _Inference]:
    unitless: defaultdict[_SeriesKey, list[Floats]] = defaultdict(list)
    for series in (series for scan in scans for series in scan.series):
        if not series.unit and series.quantity in QUANTITIES:
            unitless[series.source, series.quantity].append(series.values)
    first = scans[0]
    inferences: dict[_SeriesKey, _Inference] = {}

    def get_unit(series: QuantitySeries) -> str | None:
        return series.unit or _get_inference(series, inferences).unit

    # Pressure comes first, because inHg is evidence about the other units.
    for key, arrays in sorted(unitless.items(), key=lambda item: item[0][1] != "pressure"):
        inferences[key] = _infer_unit(key, arrays, first, {*map(get_unit, first.series)})
    temperature_unit = next(
        (get_unit(series) for series in first.series if series.quantity == "temperature"), None
    )
    for source, quantity in unitless:
        if quantity == "dew_point" and temperature_unit:
            inferences[source, quantity] = _Inference(temperature_unit, "as the temperature")
    return inferences


def _get_inference(series: QuantitySeries, inferences: Mapping[_SeriesKey, _Inference]) -> _Inference:
    if series.unit:
        return _Inference(series.unit)
    return inferences.get((series.source, series.quantity), _Inference())


def _infer_unit(
    key: _SeriesKey, arrays: Sequence[Floats], scan: Scan, other_units: Collection[str | None]
) -> _Inference:
    source, quantity = key
    values = np.concatenate([array[:: len(array) // 10_000 | 1] for array in arrays])
    is_sentinel = np.isin(values, (999, 999.9, _MISSING_SENTINEL, 9999.9))
    if not len(values := values[(values > 0) & np.isfinite(values) & ~is_sentinel]):
        return _Inference()
    # PurpleAir's download states no unit, and a winter in Fahrenheit looks like a summer in Celsius.
    is_purpleair = "time_stamp" in scan.headers and any(map(_PURPLEAIR_HEADER.match, scan.headers))
    if quantity == "temperature" and is_purpleair:
        return _Inference("°F", "as PurpleAir gives it")
    if "usUnits" in scan.headers and "inHg" in other_units and quantity in _WEEWX_US_UNITS:
        return _Inference(_WEEWX_US_UNITS[quantity], "as WeeWX gives it beside inHg")
    median, p90 = np.sort(values)[[len(values) // 2, len(values) * 9 // 10]].tolist()
    unit, alternative = _match_magnitude(quantity, median, p90)
    if quantity == "temperature" and not unit and (reason := _find_fahrenheit_evidence(source, scan)):
        remedy = f"If it is C, give --column 'temperature={source}:C'."
        warning = f"{scan.name}: {source} has no unit, and is read as °F {reason}. {remedy}"
        return _Inference("°F", reason, warning=warning)
    if quantity == "temperature" and not unit and _IMPERIAL_UNITS.intersection(other_units):
        alternative = "F"
    inference = _Inference(unit, "by the size of its values" if unit else "")
    if not alternative:
        return inference
    option = f"--column '{quantity}={source}:{alternative}'"
    if quantity in _MIN_GAS_LEVELS:
        warning = (
            f"left out {source}, which has no unit and is too small for µg/m³. Give its unit, as in {option}."
        )
    else:
        standard_unit = QUANTITIES[quantity].unit
        warning = (
            f"{source} has no unit, and is read as {standard_unit}. If it is {alternative}, give {option}."
        )
    return inference._replace(should_drop=quantity in _MIN_GAS_LEVELS, warning=f"{scan.name}: {warning}")


def infer_unit_from_magnitude(quantity: str, values: Floats) -> str | None:
    """Return the non-standard unit that alone fits the positive `values`, or None."""
    if not len(values := values[values > 0]):
        return None
    return _match_magnitude(quantity, *np.quantile(values, [0.5, 0.9]).tolist())[0]


def _find_fahrenheit_evidence(source: str, scan: Scan) -> str | None:
    """Return how the humidity in the same rows shows that the temperature `source` is in °F, or None."""
    columns = {series.quantity: series.values for series in scan.series if series.rows is None}
    columns |= {series.quantity: series.values for series in scan.series if series.source == source}
    temperature, humidity = columns.get("temperature"), columns.get("humidity")
    if temperature is None or humidity is None or len(temperature) != len(humidity):
        return None
    # A failed humidity sensor reads 100%, and 1 or less may be a fraction.
    rows = np.flatnonzero((humidity > 1) & (humidity < 99) & (np.abs(temperature) < 140))
    if len(rows := rows[:: len(rows) // 10_000 | 1]) < _MIN_EVIDENCE_ROWS:
        return None
    as_celsius = _compute_dew_point(temperature[rows], humidity[rows])
    if "dew_point" in columns and len(has_value := rows[~np.isnan(columns["dew_point"][rows])]):
        as_fahrenheit = (
            _compute_dew_point((temperature[has_value] - 32) / 1.8, humidity[has_value]) * 1.8 + 32
        )
        celsius_error, fahrenheit_error = (
            np.median(np.abs(columns["dew_point"][has_value] - expected))
            for expected in (_compute_dew_point(temperature[has_value], humidity[has_value]), as_fahrenheit)
        )
        if fahrenheit_error < 1 and celsius_error > 1 + 2 * fahrenheit_error:
            return "to match the dew point"
    return "because no air is that hot and humid" if np.quantile(as_celsius, 0.9) > _MAX_DEW_POINT else None


def _compute_dew_point(temperature: Floats, humidity: Floats) -> Floats:
    """Return the dew point in °C by the Magnus formula, from °C and percent."""
    gamma = np.log(humidity / 100) + 17.62 * temperature / (243.12 + temperature)
    return np.asarray(243.12 * gamma / (17.62 - gamma))


def _match_magnitude(quantity: str, median: float, p90: float) -> tuple[str | None, str | None]:
    """Return the non-standard unit that alone fits the values, and one that fits as well as the standard."""
    if quantity == "temperature":
        unit = "K" if 200 < median < 340 else "°F" if 55 < p90 < 140 else None
        return unit, "F" if 42 < p90 <= 55 else None
    if quantity == "pressure":
        ranges = {"Pa": (50_000, 110_000), "kPa": (50, 110), "inHg": (15, 33)}
        unit = next((unit for unit, (low, high) in ranges.items() if low < median < high), None)
        return unit, "mmHg" if 650 < median < 800 else None
    if quantity == "humidity":
        return "/" if p90 <= 1 else None, None
    if quantity in _MIN_GAS_LEVELS:
        return None, "ppm" if p90 < _MIN_GAS_LEVELS[quantity] else None
    if quantity.startswith("pm") and p90 < 1e-5:
        return "kg/m³", None  # the unit of atmospheric models
    return None, "mg/m3" if quantity == "pm25" and p90 < 0.3 else None


def _convert_scan(
    scan: Scan, inferences: Mapping[_SeriesKey, _Inference], quantities: Mapping[str, Quantity]
) -> Scan:
    converted, warnings, excluded_counts = [], list(scan.warnings), Counter(scan.excluded_counts)
    for series in scan.series:
        inference, quantity = _get_inference(series, inferences), series.quantity
        if inference.should_drop:
            continue
        try:
            scale, offset = get_conversion(quantity, inference.unit)
        except ValueError as error:
            warnings.append(f"{scan.name}: left out {series.source}, because {error}.")
            continue
        limits, is_built_in = quantities[quantity], quantity in QUANTITIES
        values, invalid_count = _convert_values(series.values, scale, offset, limits, is_built_in)
        if invalid_count:
            reason = f"of {quantity} outside {limits.low:g} to {limits.high:g} {limits.unit}".strip()
            excluded_counts[reason] += invalid_count
        if not np.isnan(values).all():
            unit = parse_unit(quantity, inference.unit) if inference.unit and is_built_in else inference.unit
            converted.append(replace(series, unit=unit, unit_reason=inference.reason, values=values))
    return replace(
        scan, series=tuple(converted), excluded_counts=dict(excluded_counts), warnings=tuple(warnings)
    )


def _convert_values(
    raw: Floats, scale: float, offset: float, limits: Quantity, rejects_sentinel: bool
) -> tuple[Floats, int]:
    """Return the converted values and how many were invalid. `raw` is copied only if a value changes."""
    values = raw
    if (scale, offset) != (1, 0):
        with np.errstate(over="ignore"):
            values = (raw * np.float64(scale) + offset).astype(np.float32)
    is_invalid = (values < limits.low) | (values > limits.high)
    if rejects_sentinel and limits.high >= _MISSING_SENTINEL:
        is_invalid |= raw == _MISSING_SENTINEL
    invalid_count = int(np.count_nonzero(is_invalid))
    return np.where(is_invalid, np.nan, values) if invalid_count else values, invalid_count
