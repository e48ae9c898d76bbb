"""The CSV format of the hourly table: one row per sensor and hour."""

import csv
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from hazecast_edge.common.atomic_file import open_atomic
from hazecast_edge.data.array_text import encode_strings, join_columns
from hazecast_edge.data.arrays import Floats, Ints
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.sensor_names import to_cell
from hazecast_edge.data.times import HOUR, create_fixed_zone, format_time

# Columns that are not quantities.
RAW_PM25_COLUMN = "pm25_raw"
FILLED_COLUMN = "filled"

_CHUNK_SENSOR_HOURS = 50_000  # bounds the text held in memory


def add_raw_columns(screened: HourlyTable, raw: HourlyTable) -> HourlyTable:
    """Return `screened` with the uncalibrated PM2.5 channels of `raw` appended.

    Readers prefer the raw column, so importing an export never calibrates twice.
    """
    columns = {quantity: screened.get_column(quantity) for quantity in screened.quantities}
    columns[RAW_PM25_COLUMN] = raw.get_column("pm25")
    if "pm25_b" in raw.quantities:
        columns["pm25_b"] = raw.get_column("pm25_b")
    return replace(screened, quantities=tuple(columns), values=np.stack(list(columns.values()), axis=-1))


class _PassthroughFile:
    """Makes `csv.writer.writerow` return the formatted row."""

    write = staticmethod(str)


def format_csv_cell(sensor_name: str) -> str:
    """Return `sensor_name` quoted for CSV and escaped for spreadsheets."""
    return str(csv.writer(_PassthroughFile(), lineterminator="").writerow([to_cell(sensor_name)]))


def write_hourly_csv(path: Path, tables: Iterable[HourlyTable]) -> int:
    """Write the populated rows of `tables`, which share their quantities, and return the row count."""
    row_count, remaining_tables = 0, iter(tables)
    first_tables = list(islice(remaining_tables, 1))
    quantities = first_tables[0].quantities if first_tables else ("pm25",)
    with open_atomic(path) as file:
        file.write(",".join(("time", "sensor", *quantities)).encode() + b"\n")
        for table in chain(first_tables, remaining_tables):
            chunk_seconds = max(_CHUNK_SENSOR_HOURS // max(len(table.sensors), 1), 1) * HOUR
            for start in range(table.start, table.end, chunk_seconds):
                chunk = table.slice_hours(start, min(start + chunk_seconds, table.end))
                hour_indices, sensor_indices = chunk.find_populated_rows()
                if len(hour_indices):
                    file.write(_format_rows(chunk, hour_indices, sensor_indices))
                    row_count += len(hour_indices)
    return row_count


def _format_rows(table: HourlyTable, hour_indices: Ints, sensor_indices: Ints) -> bytes:
    zone = create_fixed_zone(table.utc_offset)
    times = encode_strings(f"{format_time(hour, zone)}," for hour in table.hours.tolist())
    names = encode_strings(map(format_csv_cell, table.sensors))
    columns = map(_encode_column, table.values[sensor_indices, hour_indices].T)
    return join_columns(times[hour_indices], names[sensor_indices], *columns, "\n")


def _encode_column(values: Floats) -> Ints:
    """Return a comma and the digits of each value. Values repeat, so each is formatted only once."""
    distinct, indices = np.unique(values, return_inverse=True)
    cells = (",%.7g\n" * len(distinct) % tuple(distinct.tolist())).replace("nan", "")
    return encode_strings(cells.split())[indices]
