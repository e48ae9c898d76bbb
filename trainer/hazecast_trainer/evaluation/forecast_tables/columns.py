"""The columns of a forecast table: their spellings, the kind of table that they make, and their values."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Floats
from hazecast_edge.ingest.backfill.delimited_text import format_input_names
from hazecast_trainer.evaluation.observations import Observations
from hazecast_trainer.readers import Hints, Source, read_table
from hazecast_trainer.readers.sources.dispatch import iter_sheets
from hazecast_trainer.readers.typed_tables import find_columns, find_time_source

type TableKind = Literal["hourly", "daily", "index"]
_SENSOR_NOUNS = ("sensor", "site", "station", "location", "device")
_TARGET_TIME_NAMES = ("valid", "valid time", "target time", "target", "ds", "timestamp", "datetime")
_DATE_NAMES = ("date", "valid date", "target date", "forecast date", "day")
_TARGET_ALIASES = {"pm25": ("pm2p5",), "o3": ("ozone",)}
COLUMN_ALIASES = {
    "sensor": (
        *(f"{noun} {suffix}" for suffix in ("", "name", "id", "code") for noun in _SENSOR_NOUNS),
        *("unique_id", "item_id", "id"),
    ),
    "origin": (
        *("issued", "issued at", "issue time", "issue date", "cutoff", "init", "init time", "run"),
        *("reference time", "forecast reference time", "forecast origin"),
    ),
    "lead": ("lead time", "horizon", "step", "forecast period", "hours ahead", "h"),
    "time": (*_TARGET_TIME_NAMES, *_DATE_NAMES),
    "mean": ("forecast", "prediction", "predicted", "yhat", "mod", "value"),
    "p10": ("q10", "0.1"),
    "p50": ("median", "q50", "0.5"),
    "p90": ("q90", "0.9"),
    "day": (*_DATE_NAMES, "time", *_TARGET_TIME_NAMES),
    "chance": ("probability",),
    "index": ("aqi", "forecast aqi"),
    "pollutant": ("dominant pollutant", "primary pollutant", "main pollutant"),
}
_UNIT_SCALES = {r"mg[ _/]?m": 1000, "%": 0.01}
LAYOUT_HINT = "A forecast table has the columns sensor,origin,lead,mean,p10,p50,p90."


def detect_table_kind(source: Source, hints: Hints) -> TableKind:
    """Return whether `source` forecasts hours, daily means or a daily index, from its first rows.

    A target without a time of day is a date. So is a `date` column that holds only midnights, as
    spreadsheets store it.
    """
    sheet = next(iter_sheets(source, Config(), hints.encoding), None)
    if sheet is None:
        return "hourly"  # whose reader explains the failure
    headers = find_columns(sheet, ("origin", "lead", "time", "mean", "p50", "index"), COLUMN_ALIASES)
    if "time" not in headers:
        return "hourly"
    cells = sheet.sample[headers["time"]].cast(pl.String).drop_nulls()
    is_date_header = bool(find_columns(sheet, ("date",), {"date": _DATE_NAMES}).get("date") == cells.name)
    if is_date_header:
        cells = cells.str.replace(r"[ T]0?0:00(:00(\.0+)?)?( ?Z|[+-]\d\d:?\d\d)?$", "")
    if cells.str.contains(r"\d[:hT时]\d|\d ?[AaPp][Mm]|^\d{9}|^\d+[.,]\d*[1-9]\d*$").any():
        return "hourly"
    keys = [headers[name] for name in ("origin", "time") if name in headers]
    if "lead" in headers and sheet.sample.n_unique([*keys, headers["lead"]]) > sheet.sample.n_unique(keys):
        return "hourly"  # a day has several leads
    if find_time_source(sheet, cells.name, headers.values()).headers != (cells.name,):
        return "hourly"  # the time of day is in the next column
    return "index" if "index" in headers and not {"mean", "p50"} & {*headers} else "daily"


def read_frame(
    source: Source, observations: Observations, hints: Hints, target_column: str, value_columns: Sequence[str]
) -> tuple[pl.DataFrame, list[str]]:
    target = observations.target
    target_names = (target, f"{target} forecast", *_TARGET_ALIASES.get(target, ()))
    frame, unused = read_table(
        source,
        observations.zone,
        texts=("sensor",),
        times=("origin", target_column),
        numbers=value_columns,
        durations=("lead",),
        aliases=COLUMN_ALIASES | {"mean": (*COLUMN_ALIASES["mean"], *target_names)},
        optional=("sensor", target_column, "lead", *value_columns),
        scales=_UNIT_SCALES,
        hints=hints,
    )
    if not (point_columns := [name for name in ("mean", "p50") if name in frame.columns]):
        suggestion = f" If it is one of {format_input_names(unused)}, rename that column." if unused else ""
        raise UserError(f"The forecasts have no column `mean` or `p50`.{suggestion} {LAYOUT_HINT}")
    if not (any(frame[name].count() for name in point_columns) and frame["origin"].count()):
        raise UserError("The forecast table contains no values. Create one with `hazecast backtest`.")
    if unused and (absent := [name for name in value_columns if name not in frame.columns]):
        note = f"The forecasts have no {format_input_names(absent)}."
        return frame, [f"{note} These columns were not read: {format_input_names(unused)}."]
    return frame, []


def normalize_outputs(values: Floats) -> Floats:
    """Replace sentinels by NaN, and fill `mean` and `p50` from each other, in place in [OUTPUTS, row]."""
    for output in values:
        output[output <= -999] = np.nan  # -999 and -9999 mean missing
    mean, p10, p50, p90 = values
    np.copyto(mean, p50, where=np.isnan(mean))
    np.copyto(p50, mean, where=np.isnan(p50))
    if (p10 > p90).sum() > (p10 < p90).sum():
        raise UserError("In the forecasts, p10 is mostly above p90. Swap the two headers.")
    return values
