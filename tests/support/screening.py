"""Small tables and configurations for the tests of screening."""

import tomllib
from datetime import UTC, datetime

import msgspec
import numpy as np

from hazecast_edge.config.site import Config
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.quality.health import Health
from hazecast_edge.quality.screening import screen_hours

START = int(datetime(2026, 3, 1, tzinfo=UTC).timestamp())


def parse_config(text):
    return msgspec.convert(tomllib.loads(text), Config)


def make_table(pm25, **other_quantities):
    """Return an hourly table that begins at START, with sensors named a, b, c and so on."""
    columns = np.broadcast_arrays(np.atleast_2d(pm25), *other_quantities.values())
    values = np.stack(columns, axis=-1).astype(np.float32)
    return HourlyTable(START, tuple("abcdefghijkl"[: len(values)]), ("pm25", *other_quantities), values)


def screen_series(pm25, config="", **other_quantities):
    """Return the first sensor's screened PM2.5 and health states, by hour."""
    table, health = screen_hours(make_table(pm25, **other_quantities), parse_config(config))
    return table.get_column("pm25")[0], [Health(state) for state in health[0]]
