"""Reads a table of daily means or of daily overall indices."""

import numpy as np
import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.aliases import parse_label
from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.forecasts import OUTPUTS
from hazecast_edge.data.times import HOUR
from hazecast_trainer.evaluation.forecast_tables.alignment import align_rows, describe_missing_overlap
from hazecast_trainer.evaluation.forecast_tables.columns import COLUMN_ALIASES, normalize_outputs, read_frame
from hazecast_trainer.evaluation.observations import Observations
from hazecast_trainer.readers import Hints, Source, read_table


def read_daily_forecasts(
    source: Source, observations: Observations, hints: Hints
) -> tuple[pl.DataFrame, list[str]]:
    """Return the daily table in `source`, and notes on how it was read.

    The columns are `sensor_index`, `origin_index`, `day` (a date), `OUTPUTS`, `threshold` and `chance`.
    """
    frame, notes = read_frame(source, observations, hints, "day", (*OUTPUTS, "threshold", "chance"))
    if "day" not in frame.columns or ("chance" in frame.columns and "threshold" not in frame.columns):
        raise UserError(
            "The daily table needs the columns sensor,origin,day,mean,p10,p50,p90,threshold,chance."
        )
    outputs = normalize_outputs(np.stack([_get_column_or_nan(frame, name) for name in OUTPUTS]))
    values = dict(zip(OUTPUTS, outputs, strict=True))
    values |= {name: _get_column_or_nan(frame, name) for name in ("threshold", "chance")}
    days, alignment_notes = _align_days(frame, pl.DataFrame(values, nan_to_null=True), observations)
    if not days["chance"].drop_nulls().is_between(0, 1).all():
        raise UserError("A `chance` in the daily table is outside 0 to 1. Write 30% as 0.3.")
    return days, notes + alignment_notes


def read_index_forecasts(
    source: Source, observations: Observations, hints: Hints
) -> tuple[pl.DataFrame, list[str]]:
    """Return the daily overall indices in `source`, and notes on how they were read.

    The columns are `sensor_index`, `origin_index`, `day`, `index` and `pollutant` (a quantity, or null).
    """
    frame, _ = read_table(
        source,
        observations.zone,
        texts=("sensor", "pollutant"),
        times=("origin", "day"),
        numbers=("index",),
        aliases=COLUMN_ALIASES,
        optional=("sensor", "pollutant"),
        hints=hints,
    )
    names = frame.get_column("pollutant", default=pl.repeat(None, frame.height, eager=True)).cast(pl.String)
    quantities = {
        name: label.quantity for name in names.unique().drop_nulls() if (label := parse_label(name))
    }
    values = frame.select(
        index=pl.when(pl.col("index") >= 0).then(pl.col("index").cast(pl.Float64)),
        pollutant=names.replace_strict(quantities, default=None, return_dtype=pl.String),
    )
    return _align_days(frame, values, observations)


def _align_days(
    frame: pl.DataFrame, values: pl.DataFrame, observations: Observations
) -> tuple[pl.DataFrame, list[str]]:
    """Return `values` with the keys of `frame`'s rows, for those that `observations` cover, and notes."""
    has_keys = frame["origin"].is_not_null() & frame["day"].is_not_null()
    frame, values = frame.filter(has_keys), values.filter(has_keys)
    if frame.is_empty():
        raise UserError("The daily table has no row with both an origin and a day.")
    sensor_index, origin_index, notes = align_rows(frame, observations)
    # Noon is on the named date whether its midnight was parsed in the site's zone or in UTC.
    noon_index = (frame["day"].to_numpy() - observations.table.start) // HOUR + 12
    day_index = observations.day_index[noon_index.clip(0, len(observations.day_index) - 1)]
    keys = {
        "sensor_index": pl.Series(sensor_index, dtype=pl.Int64),
        "origin_index": pl.Series(origin_index, dtype=pl.Int64),
        "day": pl.Series(observations.dates).gather(day_index),
    }
    is_observed = pl.col("origin_index").is_between(0, observations.table.length - 1)
    is_covered = pl.Series(noon_index < len(observations.day_index))
    days = (
        values.with_columns(**keys).filter(is_covered & (pl.col("sensor_index") >= 0), is_observed).unique()
    )
    if days.is_empty():
        raise UserError(describe_missing_overlap(observations, frame["origin"].to_numpy()))
    if days.select(*keys).is_duplicated().any():
        raise UserError("The daily table has different forecasts for one sensor, origin and day. Keep one.")
    return days, notes


def _get_column_or_nan(frame: pl.DataFrame, name: str) -> Floats:
    return frame[name].to_numpy().astype(float) if name in frame.columns else np.full(frame.height, np.nan)
