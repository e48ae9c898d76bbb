"""The `[sensors.NAME]` sections. A sensor is a location, at which devices are installed for periods."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time, tzinfo
from itertools import combinations
from typing import Annotated, Any, Literal, NamedTuple, get_args

import msgspec
from msgspec import Meta

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.section import Section, parse_choice
from hazecast_edge.data.sensor_names import get_name_error
from hazecast_edge.data.times import parse_zone


class LinearCalibration(Section):
    """The correction `slope` × PM2.5 + `humidity` × relative humidity + `offset`."""

    slope: Annotated[float, Meta(ge=0.01, le=100)] = 1
    offset: Annotated[float, Meta(ge=-500, le=500)] = 0
    humidity: Annotated[float, Meta(ge=-5, le=5)] = 0


Calibration = str | LinearCalibration
CALIBRATIONS = ("none", "epa", "epa-cf1")
CHANNELS = ("a", "b", "both")
ARRIVAL_CLOCK = "arrival"  # the `clock` value that ignores a sensor's timestamps
CheckName = Literal["saturated", "stuck", "flat", "spike", "fog", "neighbours", "reference"]


class Interval(NamedTuple):
    """The half-open interval [start, end), in epoch seconds. An unbounded side is infinite."""

    start: float = -math.inf
    end: float = math.inf

    def has_overlap(self, other: Interval) -> bool:
        return self.start < other.end and other.start < self.end


class Period(Section):
    """A table with optional `from` and `until` keys, each a TOML date or time, quoted or not."""

    start: Any = msgspec.field(default=None, name="from")
    until: Any = None

    def __post_init__(self) -> None:
        self.start, self.until = _parse_datetime(self.start), _parse_datetime(self.until)

    def to_interval(self, zone: tzinfo | None) -> Interval:
        """Return the period in epoch seconds, assuming `zone` where it has no offset. Raise ValueError."""
        start, end = _to_seconds(self.start, zone, -math.inf), _to_seconds(self.until, zone, math.inf)
        if start >= end:
            raise ValueError("`until` must be later than `from`; a date means the midnight that starts it")
        return Interval(start, end)


class Installation(Period, kw_only=True):
    """An entry of `devices`. Its `calibration` and `channel` default to the location's."""

    id: str
    calibration: Calibration | None = None
    channel: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.calibration = parse_choice(CALIBRATIONS, self.calibration, "calibration")
        self.channel = parse_choice(CHANNELS, self.channel, "channel")


class Exclusion(Period):
    """An entry of `exclude`."""

    reason: str = ""  # documentation only


class SensorConfig(Section):
    """`[sensors.NAME]`: the settings of one location."""

    group: str = ""
    indoor: bool = False
    latitude: Annotated[float, Meta(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Meta(ge=-180, le=180)] | None = None
    reference: bool = False  # a reference monitor, which its neighbours never outvote
    calibration: Calibration = "none"
    channel: str = "both"
    skip_checks: tuple[str, ...] = ()
    devices: tuple[Installation | str, ...] = ()
    exclude: tuple[Exclusion, ...] = ()
    clock: str | None = None  # the zone whose local time the sensor sends as UTC, or ARRIVAL_CLOCK

    def __post_init__(self) -> None:
        self.calibration = parse_choice(CALIBRATIONS, self.calibration, "calibration")
        self.channel = parse_choice(CHANNELS, self.channel, "channel")
        self.skip_checks = tuple(
            parse_choice(get_args(CheckName), name, "skip_checks") for name in self.skip_checks
        )
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("`latitude` and `longitude` must be given together, in decimal degrees")
        if self.clock not in (None, ARRIVAL_CLOCK):
            try:
                parse_zone(str(self.clock))
            except UserError as error:
                raise ValueError(f'`clock` must be "{ARRIVAL_CLOCK}" or a time zone. {error}') from None

    @property
    def coordinates(self) -> tuple[float, float] | None:
        """The latitude and longitude in degrees, if the location has them."""
        return None if self.latitude is None or self.longitude is None else (self.latitude, self.longitude)

    @property
    def installations(self) -> list[Installation]:
        """`devices`, with each bare id expanded to an unbounded installation."""
        return [Installation(id=device) if isinstance(device, str) else device for device in self.devices]


def build_placements(
    sensors: Mapping[str, SensorConfig], zone: tzinfo | None
) -> dict[str, list[tuple[Interval, str]]]:
    """Return the (interval, location) pairs of each device id. Raise ValueError for conflicting dates."""
    placements: dict[str, list[tuple[Interval, str]]] = {}
    for location, sensor in sensors.items():
        try:
            for device, interval in _validate_location(location, sensor, zone):
                for other_interval, other_location in placements.setdefault(device.id, []):
                    if interval.has_overlap(other_interval):
                        raise ValueError(
                            f"{device.id} is at {other_location} too; date both with `from` and `until`"
                        )
                placements[device.id].append((interval, location))
        except ValueError as error:
            raise ValueError(f"sensors.{location}: {error}") from None
    return placements


def _validate_location(
    location: str, sensor: SensorConfig, zone: tzinfo | None
) -> list[tuple[Installation, Interval]]:
    """Check one location's name and dates, and return its installations with their intervals."""
    if name_error := get_name_error(location):
        raise ValueError(name_error)
    for exclusion in sensor.exclude:
        exclusion.to_interval(zone)
    installations = [(device, device.to_interval(zone)) for device in sensor.installations]
    # Hours are stored per location, so devices that share an hour cannot be calibrated separately.
    for (first, first_interval), (second, second_interval) in combinations(installations, 2):
        settings_differ = (first.calibration, first.channel) != (second.calibration, second.channel)
        if settings_differ and first_interval.has_overlap(second_interval):
            raise ValueError(
                f"{first.id} and {second.id} overlap in time but are calibrated differently; "
                "date them with `from` and `until`, or give each its own location"
            )
    return installations


def _parse_datetime(value: object) -> datetime | None:
    if value is None or isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime.combine(value, time())
    if isinstance(value, str):
        with suppress(ValueError):
            return datetime.fromisoformat(value.strip())
    raise ValueError(f"cannot read the date {value!r}; write it like 2026-03-14 or 2026-03-14T08:00:00+01:00")


def _to_seconds(value: datetime | None, zone: tzinfo | None, default: float) -> float:
    if value is None:
        return default
    if not (value.tzinfo or zone):  # the system zone could differ between the device and the workstation
        raise ValueError(
            f'{value:%Y-%m-%d} has no zone; start the file with a line such as timezone = "Europe/Warsaw"'
        )
    return value.replace(tzinfo=value.tzinfo or zone).timestamp()
