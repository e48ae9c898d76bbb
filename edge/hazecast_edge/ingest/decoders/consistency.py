"""Checks of decoded values against the rest of their message: particle sizes, temperature unit, times."""

import math
import re
from collections.abc import Iterable, Mapping

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.data.quantities import POLLUTANTS, QUANTITIES
from hazecast_edge.data.readings import Reading
from hazecast_edge.data.units import get_conversion
from hazecast_edge.ingest.decoders.path_cache import create_path_filter
from hazecast_edge.ingest.decoders.records import Record
from hazecast_edge.ingest.decoders.scalars import format_value

FAHRENHEIT = get_conversion("temperature", "°F")

_UNIT_KEY = re.compile(r"(?i)(?:^|/)(?:(?:temp(?:erature)?_?)?units?|temp(?:erature)?_?scale|unit_?system)$")
_UNIT_PATHS = create_path_filter(lambda path: path == "usUnits" or _UNIT_KEY.search(path))
_FAHRENHEIT_NAME = re.compile(r"(?i)(?:°|deg(?:rees?)?[ _]?)?f(?:ahrenheit)?|imperial|us|english")
_WEEWX_US_UNITS = ("1", "1.0")  # of its key usUnits
_MAX_FAHRENHEIT = 130
_MAX_DEW_POINT = 40  # °C; the highest observed is 35
_DS18B20_RESET_VALUE = 85
_MAX_TEMPERATURE_STEP = 15  # between successive readings
_MAX_DEVICES = 20_000


def check_size_order(values: dict[str, float], paths: Mapping[str, str]) -> str | None:
    """Hold the inferred `paths` to PM1 ≤ PM2.5 ≤ PM10, with a margin for noise and corrections.

    Raise BadMessageError if PM2.5 is implicated. Remove a `pm10` that is likely PM1.0, and return why.
    Otherwise keep PM2.5: a device may report 0 for a size that it does not measure.
    """
    if "pm25" not in paths or "pm25" not in values:
        return None
    pm25 = values["pm25"]
    pm1 = values.get("pm1") if "pm1" in paths else None
    pm10 = values.get("pm10") if "pm10" in paths else None
    if pm1 and (pm1 > 2 * pm25 + 10 or (pm10 and pm1 <= pm10 and pm25 > 2 * pm10 + 10)):
        sizes = (f"{format_value(paths[size])} is {values[size]:g}" for size in paths if size in values)
        raise BadMessageError(
            f"{', '.join(sizes)}, but masses have PM1 ≤ PM2.5 ≤ PM10, so these may be particle counts; "
            "map the masses with fields.pm25"
        )
    if pm1 is None and pm10 and 0.4 * pm25 <= pm10 < 0.8 * pm25 - 2 and _lacks_point(paths["pm10"]):
        del values["pm10"]
        return (
            f"{format_value(paths['pm10'])} is below PM2.5, so it may be PM1.0; set fields.pm1 or fields.pm10"
        )
    return None


def _lacks_point(path: str) -> bool:
    return re.search(r"(?i)pm10(?![._,p]?0)", path) is not None


def check_distinct_times(readings: Iterable[Reading]) -> None:
    """Raise BadMessageError if a batch gives one device two values of a pollutant at one time."""
    seen: dict[tuple[str, int | None, int, str], float] = {}
    for reading in readings:
        for quantity in POLLUTANTS & reading.values.keys():
            value = reading.values[quantity]
            if seen.setdefault((reading.device, reading.time, reading.age, quantity), value) != value:
                raise BadMessageError(
                    f"the message has several values of {quantity} for one device and time; give each "
                    "reading an epoch time or one with an offset, or set `time_from` or `device_from`"
                )


class FahrenheitDetector:
    """Detects that a temperature without a unit is in °F.

    Not every message has evidence, so a verdict lasts while the device's temperature changes continuously.
    """

    def __init__(self) -> None:
        self._last_readings: dict[str, tuple[float, bool]] = {}  # (temperature, is °F), by device

    def is_fahrenheit(self, device: str, record: Record, values: Mapping[str, float]) -> bool:
        """`values` has the humidity, and the temperature and dew point if they have no unit."""
        if any(_declares_fahrenheit(path, record[path]) for path in _UNIT_PATHS[tuple(record)]):
            return True
        if (temperature := values.get("temperature")) is None:
            return False
        last_temperature, was_fahrenheit = self._last_readings.get(device, (temperature, False))
        is_continuous = abs(temperature - last_temperature) <= _MAX_TEMPERATURE_STEP
        if (verdict := _infer_from_dew_point(temperature, values)) is None:
            is_too_hot = QUANTITIES["temperature"].high < temperature <= _MAX_FAHRENHEIT
            verdict = is_continuous and (
                was_fahrenheit or (is_too_hot and temperature != _DS18B20_RESET_VALUE)
            )
        if len(self._last_readings) > _MAX_DEVICES:
            self._last_readings.clear()
        self._last_readings[device] = temperature, verdict
        return verdict


def _declares_fahrenheit(path: str, value: object) -> bool:
    if path == "usUnits":
        return str(value) in _WEEWX_US_UNITS
    return isinstance(value, str) and bool(_FAHRENHEIT_NAME.fullmatch(value))


def _infer_from_dew_point(temperature: float, values: Mapping[str, float]) -> bool | None:
    """Return whether only °F explains the humidity, or None if both units or neither do."""
    dew_point, humidity = values.get("dew_point"), values.get("humidity")
    if dew_point is None or not humidity or not -60 < dew_point <= temperature <= _MAX_FAHRENHEIT:
        return None
    as_celsius = _compute_humidity(temperature, dew_point)
    as_fahrenheit = _compute_humidity(
        *(x * FAHRENHEIT.scale + FAHRENHEIT.offset for x in (temperature, dew_point))
    )
    celsius_error, fahrenheit_error = abs(as_celsius - humidity), abs(as_fahrenheit - humidity)
    # Whole degrees change the humidity by several percent, which hides a small difference between the units.
    margin = 8 if temperature.is_integer() and dew_point.is_integer() else 3
    if min(celsius_error, fahrenheit_error) > margin / 2 or abs(celsius_error - fahrenheit_error) < margin:
        return True if dew_point > _MAX_DEW_POINT else None
    return fahrenheit_error < celsius_error


def _compute_humidity(temperature: float, dew_point: float) -> float:
    """Return the relative humidity in percent from temperatures in °C, by the Magnus formula."""
    return 100 * math.exp(17.625 * (dew_point / (243.04 + dew_point) - temperature / (243.04 + temperature)))
