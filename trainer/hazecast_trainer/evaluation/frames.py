"""Converts hourly tables and forecast batches to data frames with the columns of their CSV files."""

from collections.abc import Iterable
from datetime import datetime, tzinfo
from typing import Any

import numpy as np
import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.arrays import Ints
from hazecast_edge.data.forecasts import DAY_OUTPUTS, OUTPUTS, ForecastBatch
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import HOUR, MICROSECONDS_PER_SECOND
from hazecast_trainer.evaluation.index_table import INDEX_COLUMNS, IndexRow

# A Polars column needs a named zone. These have no daylight saving; the key is the UTC offset in minutes.
_FIXED_ZONE_NAMES = {
    0: "UTC",
    -570: "Pacific/Marquesas",
    210: "Asia/Tehran",
    270: "Asia/Kabul",
    330: "Asia/Kolkata",
    345: "Asia/Kathmandu",
    390: "Asia/Yangon",
    570: "Australia/Darwin",
} | {60 * hours: f"Etc/GMT{-hours:+}" for hours in range(-12, 15) if hours}


def to_hourly_frame(table: HourlyTable, zone: tzinfo) -> pl.DataFrame:
    """Return a row for each sensor-hour that has a value: `time` in `zone`, `sensor`, then the quantities."""
    hour_index, sensor_index = table.find_populated_rows()
    keys = {
        "time": _to_datetimes(table.hours[hour_index], zone),
        "sensor": pl.Series(table.sensors).gather(sensor_index),
    }
    values = dict(zip(table.quantities, table.values[sensor_index, hour_index].T, strict=True))
    return pl.DataFrame(keys | values, nan_to_null=True)


def to_forecast_frame(batches: Iterable[ForecastBatch], zone: tzinfo, daily: bool) -> pl.DataFrame:
    """Return a row for each sensor, origin and lead or, with `daily`, each sensor, origin and day."""
    batches = list(batches)
    arrays = [batch.days if daily else batch.curve for batch in batches]  # each [sensor, step, output]
    step_counts = np.concatenate([np.full(len(array), array.shape[1]) for array in arrays])  # [forecast]

    # Each of these has one element per output row.
    forecast_index = np.repeat(np.arange(len(step_counts)), step_counts)
    batch_index = np.repeat(np.arange(len(batches)), [len(array) for array in arrays])[forecast_index]
    step_index = np.arange(len(forecast_index)) - (step_counts.cumsum() - step_counts)[forecast_index]
    origins = np.array([batch.origin for batch in batches])[batch_index]

    columns: dict[str, Any] = {
        "sensor": pl.Series([name for batch in batches for name in batch.sensors]).gather(forecast_index),
        "origin": _to_datetimes(origins, zone),
    }
    if daily:
        first_days = np.array([batch.first_day for batch in batches], "datetime64[D]")
        columns["day"] = first_days[batch_index] + step_index.astype("timedelta64[D]")
    else:
        columns |= {"lead": step_index + 1, "time": _to_datetimes(origins + HOUR * (step_index + 1), zone)}
    outputs = np.concatenate([array.reshape(-1, array.shape[2]) for array in arrays]).T
    frame = pl.DataFrame(columns | dict(zip(DAY_OUTPUTS if daily else OUTPUTS, outputs, strict=True)))
    if daily:
        return frame.insert_column(frame.width - 1, pl.lit(batches[0].threshold).alias("threshold"))
    return frame


def to_index_frame(rows: Iterable[IndexRow], zone: tzinfo) -> pl.DataFrame:
    """Return a row for each sensor, origin and day, with its overall index."""
    types = pl.String, pl.Int64, pl.Date, pl.Int64, pl.String, pl.String
    frame = pl.DataFrame([*rows], dict(zip(INDEX_COLUMNS, types, strict=True)), orient="row")
    return frame.with_columns(origin=_to_datetimes(frame["origin"].to_numpy(), zone))


def to_pandas(frame: pl.DataFrame) -> Any:
    """Return `frame` as a pandas frame. `DataFrame.to_pandas` would need pyarrow."""
    import pandas as pd

    converted = pd.DataFrame({column.name: column.to_numpy() for column in frame})
    for name, dtype in frame.schema.items():
        if isinstance(dtype, pl.Datetime):
            converted[name] = converted[name].dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    return converted


def _to_datetimes(unix_seconds: Ints, zone: tzinfo) -> pl.Series:
    offset = datetime.now(zone).utcoffset()
    offset_minutes = int(offset.total_seconds()) // 60 if offset else 0
    if (zone_name := getattr(zone, "key", None) or _FIXED_ZONE_NAMES.get(offset_minutes)) is None:
        raise UserError(
            f"A data frame cannot use the UTC offset {zone}. Name the site's zone with timezone=."
        )
    datetimes = pl.Series(unix_seconds * MICROSECONDS_PER_SECOND).cast(pl.Datetime("us", "UTC"))
    return datetimes.dt.convert_time_zone(zone_name)
