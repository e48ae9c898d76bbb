"""Write a table given as text, read it as history, and return values that are easy to compare."""

from datetime import UTC, datetime
from textwrap import dedent

import numpy as np

from hazecast_edge.config.site import Config
from hazecast_trainer.readers import Hints, read_history


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(text).lstrip("\n"), encoding="utf-8", newline="")
    return path


def read_sources(*sources, timezone=None, config=None, **hints):
    return read_history(sources, config or Config(timezone=timezone), Hints(**hints))


def get_hourly_values(table, quantity="pm25"):
    """Return {sensor: {UTC hour: value}} of `quantity`, from a table or a history."""
    table = getattr(table, "raw", table)
    hours = [f"{datetime.fromtimestamp(hour, UTC):%Y-%m-%d %H:%M}" for hour in table.hours.tolist()]
    return {
        sensor: {hours[index]: round(float(row[index]), 2) for index in np.flatnonzero(~np.isnan(row))}
        for sensor, row in zip(table.sensors, table.get_column(quantity), strict=True)
    }
