"""Reads a table of hourly forecasts into dense arrays."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.forecasts import MEAN, OUTPUTS
from hazecast_edge.data.times import HOUR, format_time
from hazecast_trainer.evaluation.forecast_tables.alignment import align_rows, describe_missing_overlap
from hazecast_trainer.evaluation.forecast_tables.columns import LAYOUT_HINT, normalize_outputs, read_frame
from hazecast_trainer.evaluation.observations import MAX_LEAD, Observations
from hazecast_trainer.readers import Hints, Source

_MAX_EMPTY_CELLS = 50_000_000  # bounds the memory that a sparse table takes as a dense array


@dataclass(frozen=True)
class AlignedForecasts:
    """Hourly forecasts as dense arrays. One forecast is one sensor's values from one origin."""

    sensor_index: Ints  # [forecast], into the observations
    origin_index: Ints  # [forecast], into the observations' hours
    leads: Ints  # ascending, in hours
    values: Floats  # [OUTPUTS, forecast, lead], in µg/m³; `mean` and `p50` fill each other's gaps
    row_count: int  # of the source table
    notes: tuple[str, ...]

    @property
    def mean(self) -> Floats:
        return np.asarray(self.values[MEAN])


def read_hourly_forecasts(source: Source, observations: Observations, hints: Hints) -> AlignedForecasts:
    """Return the rows of `source` whose sensor and origin are in `observations`."""
    table = observations.table
    frame, notes = read_frame(source, observations, hints, "time", OUTPUTS)
    sensor_index, origin_index, alignment_notes = align_rows(frame, observations)
    notes += alignment_notes
    leads = _parse_leads(frame, table.start)
    for is_excluded, reason in (
        (leads < 1, "are not of an hour after their origin"),
        (leads > MAX_LEAD, f"look over {MAX_LEAD // 24} days ahead"),
    ):
        if count := int(is_excluded.sum()):
            notes.append(f"{count:,} rows of the forecasts {reason}, and are left out.")
    keep = (sensor_index >= 0) & (origin_index >= 0) & (origin_index < table.length)
    keep &= (leads >= 1) & (leads <= MAX_LEAD)
    if not keep.any():
        origins = frame["origin"].drop_nulls().to_numpy()
        raise UserError(" ".join([*notes, describe_missing_overlap(observations, origins)]))
    row_count, frame = frame.height, frame.select(name for name in OUTPUTS if name in frame.columns)
    if not keep.all():
        sensor_index, origin_index, leads = sensor_index[keep], origin_index[keep], leads[keep]
        frame = frame.filter(keep)

    keys, forecast_index = _rank_keys(sensor_index * table.length + origin_index)
    unique_leads, lead_index = _rank_keys(leads)
    cell_count = len(keys) * len(unique_leads)
    if cell_count > len(leads) + _MAX_EMPTY_CELLS:
        raise UserError(
            f"The table has {len(unique_leads)} distinct leads, but each forecast has few of them. "
            f"{LAYOUT_HINT}"
        )
    values = create_nan_array(len(OUTPUTS), cell_count)
    cell_index = forecast_index * len(unique_leads) + lead_index
    for name in frame.columns:
        values[OUTPUTS.index(name), cell_index] = frame[name].to_numpy()
    if (row := _find_conflicting_row(frame, values, cell_index)) is not None:
        origin = format_time(table.start + int(origin_index[row]) * HOUR, observations.zone)
        raise UserError(
            f"There are different forecasts for {table.sensors[sensor_index[row]]!r} at lead {leads[row]} "
            f"from {origin}. Keep one row per sensor, origin and lead, and one model per file."
        )
    values = normalize_outputs(values).reshape(len(OUTPUTS), len(keys), len(unique_leads))
    sensor_index, origin_index = np.divmod(keys, table.length)
    return AlignedForecasts(sensor_index, origin_index, unique_leads, values, row_count, tuple(notes))


def _parse_leads(frame: pl.DataFrame, grid_start: int) -> Ints:
    """Return each row's lead in hours, from `time` or else `lead`; 0 where it is missing."""
    if "time" in frame.columns:
        origin, target = ((pl.col(name) - grid_start) // HOUR for name in ("origin", "time"))
        hours = frame.select(target - origin).to_series()
        if "lead" in frame.columns:
            difference = (hours - frame["lead"]).abs()
            # A local time in the hour that daylight saving repeats is off by one.
            if difference.median() == 0 and (difference <= 1).all():
                hours = frame["lead"].cast(pl.Int64, strict=False).fill_null(hours)
            # A `step` column may use a unit other than hours, but it must be the same in every row.
            elif (hours / frame["lead"]).drop_nans().drop_nulls().n_unique() > 1:
                raise UserError("In the forecasts, the lead and the target time disagree. Remove one column.")
        return hours.fill_null(0).to_numpy()
    if "lead" not in frame.columns:
        raise UserError(
            f"The forecasts have neither `lead` (hours) nor `time` (the target hour). {LAYOUT_HINT}"
        )
    leads = frame["lead"].fill_null(0).to_numpy()
    truncated = leads.clip(0, MAX_LEAD + 1).astype(np.int16)
    if (fractional := leads[(leads != truncated) & (truncated > 0) & (truncated <= MAX_LEAD)]).size:
        raise UserError(f"A forecast has the lead {fractional[0]:g}. Give leads in whole hours.")
    return truncated


def _rank_keys(keys: Ints) -> tuple[Ints, Ints]:
    """Return `np.unique(keys, return_inverse=True)` without sorting, for small non-negative `keys`."""
    is_present = np.zeros(keys.max() + 1, bool)
    is_present[keys] = True
    return np.flatnonzero(is_present), (is_present.cumsum(dtype=np.int32) - 1)[keys]


def _find_conflicting_row(frame: pl.DataFrame, values: Floats, cell_index: Ints) -> int | None:
    """Return a row of `frame` whose cell in `values` a later row overwrote with a different value."""
    is_filled = np.zeros(values.shape[1], bool)
    is_filled[cell_index] = True
    if np.count_nonzero(is_filled) == len(cell_index):
        return None
    for name in frame.columns:
        column = frame[name].to_numpy()
        if (differs := (values[OUTPUTS.index(name), cell_index] != column) & ~np.isnan(column)).any():
            return int(differs.argmax())
    return None
