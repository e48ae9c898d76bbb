"""Encodes stored rows as InfluxDB line protocol.

Encoding is deterministic, so a resent row overwrites itself. Every number but `origin` is a float,
so no field ever changes its type.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import tzinfo
from typing import NamedTuple

import numpy as np

from hazecast_edge.aqi.index import get_category_position
from hazecast_edge.aqi.overall_forecast import OverallForecaster
from hazecast_edge.aqi.standards import STANDARDS, Standard
from hazecast_edge.config.site import Config
from hazecast_edge.data.array_text import encode_decimals, encode_strings, join_columns
from hazecast_edge.data.forecasts import LEADS, ForecastBatch, ForecastSet
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import HOUR
from hazecast_edge.sinks.influx.decision_lines import encode_decision_lines

_CHUNK_SENSORS = 32  # whose lines fit in the CPU cache
_TAG_SYNTAX = re.compile(r"[\\, =]")
_LINE_PATTERN = re.compile(r"(\w+),(?:\w+=\w+,)*?sensor=((?:\\[, =]|[^, ])+)(?:\\ |[^ ])* (.+) (-?\d+)\n?")


class Point(NamedTuple):
    """A decoded line. `sensor` is the tag value as InfluxDB stores it, and `fields` are still encoded."""

    measurement: str
    sensor: str
    fields: dict[str, str]
    time: int


def decode_line(line: bytes) -> Point:
    """Decode a `line` that this module encoded."""
    if not (match := _LINE_PATTERN.fullmatch(line.decode())):
        raise ValueError(f"{line!r} is not line protocol with a sensor tag")
    fields = dict(re.findall(r'(\w+)=("[^"]*"|[^,]+)', match[3]))
    return Point(match[1], unescape_tag(match[2]), fields, int(match[4]))


def split_lines(*bodies: bytes) -> list[bytes]:
    """Return the lines of all `bodies`, with their newlines."""
    return b"".join(bodies).splitlines(keepends=True)


def get_measurement(line: bytes) -> str:
    return line.partition(b",")[0].decode()


def get_timestamp(line: bytes) -> int:
    return int(line.rpartition(b" ")[2])


def escape_tag(value: str) -> str:
    """Return `value` as a tag value.

    A backslash that could start an escape becomes `%5C`, because InfluxDB versions parse it differently.
    """
    if not _TAG_SYNTAX.search(value):
        return value
    return re.sub(r"[, =]", r"\\\g<0>", re.sub(r"\\(?=[\\, =]|$)", "%5C", value))


def unescape_tag(text: str) -> str:
    """Return the value that InfluxDB stores for the escaped `text`."""
    return re.sub(r"\\([, =])", r"\1", text)


def encode_forecast_lines(forecasts: ForecastSet, config: Config, zone: tzinfo) -> bytes:
    """Return a `decision` line per sensor, then each lead's lines: of every target, and of their index."""
    leads = sorted(set(config.influx.leads)) if config.influx and config.influx.leads else range(1, LEADS + 1)
    site_tag, standard = _format_site_tag(config), STANDARDS[config.answers.standard]
    tags = {sensor: escape_tag(sensor) + site_tag for sensor in forecasts.sensors}
    parts = [encode_decision_lines(forecasts, tags, config.answers, zone)]
    for batch in forecasts.batches.values():
        parts += _encode_lead_lines(batch, [tags[sensor] for sensor in batch.sensors], leads)
    other_batches = (batch for target, batch in forecasts.batches.items() if target != "pm25")
    if sensors := {sensor for batch in other_batches for sensor in batch.sensors}:
        parts.append(_encode_overall_lines(forecasts.select_sensors(sensors), tags, leads, standard, zone))
    return b"".join(parts)


def _encode_overall_lines(
    forecasts: ForecastSet, tags: Mapping[str, str], leads: Sequence[int], standard: Standard, zone: tzinfo
) -> bytes:
    """Return an `overall_forecast` line for each sensor and lead that has an index."""
    rated, origin = OverallForecaster(forecasts, standard, zone).rate_hours(), forecasts.origin
    steps = [lead - 1 for lead in leads]
    index, dominant = rated.index[:, steps], rated.dominant[:, steps]
    rows, columns = cells = np.nonzero(~np.isnan(index))
    categories = encode_strings(f',category="{category.name}"' for category in standard.categories)
    return join_columns(
        encode_strings(f"overall_forecast,lead={lead},sensor=" for lead in leads)[columns],
        encode_strings(f"{tags[sensor]},standard={standard.name} index=" for sensor in forecasts.sensors)[
            rows
        ],
        encode_decimals(index[cells], 1),
        categories[get_category_position(standard, index[cells])],
        encode_strings(f',pollutant="{name}"' for name in rated.pollutants)[dominant[cells]],
        encode_strings(f",origin={origin}i {origin + lead * HOUR}\n" for lead in leads)[columns],
    )


def _encode_lead_lines(batch: ForecastBatch, tags: Sequence[str], leads: Sequence[int]) -> list[bytes]:
    """Return the lines of `forecast`, for PM2.5, or of `forecast_<quantity>`. `tags` follow `sensor=`."""
    measurement = "forecast" if batch.target.quantity == "pm25" else f"forecast_{batch.target.quantity}"
    curve = batch.curve.transpose(2, 0, 1).take([lead - 1 for lead in leads], axis=2)
    prefixes = encode_strings(f"{measurement},lead={lead},sensor=" for lead in leads)
    suffixes = encode_strings(f",origin={batch.origin}i {batch.origin + lead * HOUR}\n" for lead in leads)
    parts = []
    for start in range(0, len(tags), _CHUNK_SENSORS):
        rows = slice(start, start + _CHUNK_SENSORS)
        mean, p10, p50, p90 = encode_decimals(curve[:, rows])
        sensors = encode_strings(f"{tag} mean=" for tag in tags[rows])[:, None]
        parts.append(
            join_columns(prefixes, sensors, mean, ",p10=", p10, ",p50=", p50, ",p90=", p90, suffixes)
        )
    return parts


def encode_observation_lines(table: HourlyTable, config: Config) -> bytes:
    """Return an `observation` line for each sensor that has a value in the one-hour `table`."""
    lines, site_tag = [], _format_site_tag(config)
    for sensor, values in zip(table.sensors, table.values[:, 0].tolist(), strict=True):
        pairs = zip(table.quantities, values, strict=True)
        if fields := ",".join([f"{name}={value:.7g}" for name, value in pairs if value == value]):
            lines.append(f"observation,sensor={escape_tag(sensor)}{site_tag} {fields} {table.start}\n")
    return "".join(lines).encode()


def _format_site_tag(config: Config) -> str:
    return f",site={escape_tag(config.site_tag)}" if config.site_tag else ""
