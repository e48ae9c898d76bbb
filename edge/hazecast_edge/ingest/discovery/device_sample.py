"""A summary of what one device has sent, for the `discover` and `check` commands."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from hazecast_edge.config.sources import PayloadLayout
from hazecast_edge.data.quantities import POLLUTANTS, QUANTITIES, Quantity
from hazecast_edge.data.readings import Reading
from hazecast_edge.data.sensor_names import sanitize_text
from hazecast_edge.data.times import MICROSECONDS_PER_SECOND, MIN_VALID_TIME, format_time
from hazecast_edge.ingest.decoders.path_roles import matches_path
from hazecast_edge.ingest.decoders.payload_decoder import DecodedRecord

GASES = ("so2", "no2", "co", "o3")

_MAX_ERRORS = 10
_AMBIGUOUS_PATH = re.compile(r"(?i)(?:^|/)p[01]$")  # without P2, more likely a smart meter's port or phase


@dataclass
class DeviceSample:
    """The latest value of each quantity, merged across messages because some devices send one at a time."""

    device: str
    time: int | None = None  # epoch microseconds
    values: dict[str, float] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)  # where each value was in its payload
    errors: set[str] = field(default_factory=set)
    calibration: str | None = None  # the matching EPA curve, if the PM2.5 is known to be a Plantower's
    indoor: bool = False
    unitless: set[str] = field(default_factory=set)  # quantities whose unit was assumed
    is_fahrenheit: bool = False  # detected from the values, since the temperature has no unit
    qos_warning: str = ""  # its preset's, if a message arrived at QoS 0

    @property
    def main_pollutant(self) -> str | None:
        """PM2.5, or else another pollutant that the device measures."""
        names = (name for name in QUANTITIES if name in POLLUTANTS and name in self.values)
        return next((name for name in names if not _AMBIGUOUS_PATH.search(self.paths.get(name, ""))), None)

    def add_reading(self, reading: Reading) -> None:
        self.time = reading.time
        self.values |= reading.values

    def add_record(self, decoded: DecodedRecord, layout: PayloadLayout, qos: int = 1) -> None:
        """Add a reading with its paths and errors, and apply the `hints` of `layout`."""
        self.add_reading(decoded.reading)
        self.paths |= {quantity: decoded.slots[quantity][1] for quantity in decoded.reading.values}
        self.qos_warning = "" if qos else layout.qos_warning
        self.unitless |= decoded.unitless
        self.is_fahrenheit |= decoded.is_fahrenheit
        self.errors.update(decoded.errors[: _MAX_ERRORS - len(self.errors)])
        calibrations, pm25_path = layout.hints.get("calibration", {}), self.paths.get("pm25", "")
        self.calibration = next(
            (name for pattern, name in calibrations.items() if matches_path(pattern, pm25_path)), None
        )
        self.indoor |= any(
            key in decoded.record and matches_path(pattern, str(decoded.record[key]))
            for key, pattern in layout.hints.get("indoor", {}).items()
        )

    def format_values(self, quantities: dict[str, Quantity]) -> Iterator[str]:
        """Yield an aligned line for each value, then one for the time."""
        for name, quantity in quantities.items():
            if name in self.values:
                source = f"from {sanitize_text(self.paths[name])}" if name in self.paths else ""
                if name in GASES and name in self.unitless:
                    source += f"; it has no unit, so set units.{name} if it is in ppb or ppm"
                yield f"{name:<14} {self.values[name]:>8.6g} {quantity.unit:<6} {source}".rstrip()
        seconds = (self.time or 0) // MICROSECONDS_PER_SECOND
        is_valid_time = MIN_VALID_TIME <= seconds < 4 * MIN_VALID_TIME
        yield f"{'time':<14} " + (format_time(seconds) if is_valid_time else "that of arrival")

    def list_notes(self) -> Iterator[str]:
        """Yield a message for each condition that the agent tolerates, but the user should correct."""
        if self.qos_warning:
            yield self.qos_warning
        if "pm25_b" in self.values and "pm25" not in self.values:
            yield "Channel A sent no PM2.5, so channel B is used alone. Check the first module."
        if self.is_fahrenheit:
            yield 'The temperature has no unit and was detected as °F. Set units.temperature = "°F".'

    def list_warnings(self, quantities: dict[str, Quantity]) -> Iterator[str]:
        """Yield a message for each value that the agent would drop."""
        yield from sorted(self.errors)
        for name, value in self.values.items():
            unit, low, high = quantities[name]
            if not low <= value <= high:
                yield f"{name} is {value:g}, outside {low:g} to {high:g} {unit}; set units.{name}"
