"""Adds simulated gases to a table of particles."""

from dataclasses import replace

import numpy as np

from hazecast_edge.data.forecasts import TARGETS


def add_gases(table):
    """Return a table of all six targets, whose gases follow the PM2.5 of `table` and the time of day."""
    pm25, daylight = table.get_column("pm25"), 1 + np.sin(2 * np.pi * np.arange(table.length) / 24)
    gases = [8 + 0.6 * pm25, 15 + 900 * daylight / (20 + pm25), 2 + 0.1 * pm25, 300 + 12 * pm25]
    values = np.dstack([pm25, table.get_column("pm10"), *gases]).round(1).astype(np.float32)
    return replace(table, quantities=tuple(TARGETS), values=values)
