"""Read weather outlooks from tables with the columns `issued` and `time`, then quantities."""

from itertools import pairwise

import numpy as np
import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.units import get_conversion
from hazecast_edge.ingest.backfill.delimited_text import format_input_names
from hazecast_trainer.readers.hints import NO_HINTS, Hints
from hazecast_trainer.readers.layout.column_options import ColumnOptions
from hazecast_trainer.readers.sources.dispatch import Source, get_source_name, iter_sheets
from hazecast_trainer.readers.sources.sheets import Sheet, create_no_table_error
from hazecast_trainer.readers.typed_tables import ColumnSchema, find_columns, read_columns
from hazecast_trainer.readers.unit_inference import infer_unit_from_magnitude

_TIME_ALIASES = {
    "issued": (
        "issued at",
        "issue time",
        "issue date",
        "issue",
        "origin",
        "run",
        "init time",
        "reference time",
    ),
    "time": ("valid time", "valid", "timestamp", "datetime", "target time", "date"),
}
_TIME_COLUMNS = list(_TIME_ALIASES)
_MIN_EVIDENCE_ROWS = 5  # in a smaller table, duplicates may all be corrections
_LAYOUT_HELP = (
    "An outlook has the columns issued and time, then quantities such as temperature and wind_speed."
)


def read_outlooks(source: Source, config: Config, hints: Hints = NO_HINTS) -> list[Outlook]:
    """Return the outlooks in `source` in standard units, by issue time. The last duplicate row wins."""
    frames = [_read_sheet(sheet, config, hints) for sheet in iter_sheets(source, config, hints.encoding)]
    if not frames:
        raise create_no_table_error(get_source_name(source))
    rows = pl.concat(frames, how="diagonal").drop_nulls(_TIME_COLUMNS)
    frame = rows.unique(_TIME_COLUMNS, keep="last").sort(_TIME_COLUMNS)
    if len(frame) > _MIN_EVIDENCE_ROWS and rows.n_unique() > 1.5 * len(frame):
        raise UserError(
            f"{get_source_name(source)} has different values for most pairs of issued and time, so it mixes "
            "locations, models or ensemble members. Keep the rows of one."
        )
    quantities = tuple(name for name in config.known_quantities if name in frame.columns)
    issued, times = frame["issued"].to_numpy(), frame["time"].to_numpy()
    values = frame.select(quantities).to_numpy()
    if not (times >= issued).any():
        raise UserError(
            f"{get_source_name(source)} has no row whose time comes after its issue. {_LAYOUT_HELP}"
        )
    bounds = [*np.flatnonzero(np.diff(issued, prepend=-1)).tolist(), len(frame)]
    return [
        Outlook(int(issued[start]), times[start:end], quantities, values[start:end])
        for start, end in pairwise(bounds)
    ]


def _read_sheet(sheet: Sheet, config: Config, hints: Hints) -> pl.DataFrame:
    time_headers = find_columns(sheet, _TIME_COLUMNS, _TIME_ALIASES)
    labels = ColumnOptions(config.known_quantities).label_names(sheet.headers)
    ranked = sorted(labels, key=lambda header: (bool(labels[header].owner), labels[header].rank))
    value_headers = {labels[header].quantity: header for header in reversed(ranked)}  # the best header wins
    if len(time_headers) < len(_TIME_COLUMNS) or not value_headers:
        raise UserError(
            f"{sheet.name} has the columns {format_input_names(sheet.headers, 40)}. {_LAYOUT_HELP}"
        )
    frame = read_columns(sheet, ColumnSchema(times=time_headers, numbers=value_headers), config.zone, hints)
    units = {
        quantity: labels[header].unit or infer_unit_from_magnitude(quantity, frame[quantity].to_numpy())
        for quantity, header in value_headers.items()
    }
    for quantity, header in value_headers.items():
        unit = units[quantity] or (units.get("temperature") if quantity == "dew_point" else None)
        scale, offset = get_conversion(quantity, unit)
        limits, value_count = config.known_quantities[quantity], frame[quantity].count()
        value = pl.col(quantity) * scale + offset
        frame = frame.with_columns(pl.when(value.is_between(limits.low, limits.high)).then(value))
        if frame[quantity].count() < value_count / 2:
            raise UserError(
                f"Most of {header} in {sheet.name} lies outside {limits.low:g} to {limits.high:g} "
                f"{limits.unit}. Put its unit in the header, as in pressure (Pa)."
            )
    return frame
