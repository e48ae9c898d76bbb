"""Build the report and the CSV table of `hazecast inspect`."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

import numpy as np

from hazecast_edge.aqi.sentences import get_pollutant_label
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.hourly_csv import FILLED_COLUMN, add_raw_columns
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import HOUR, create_fixed_zone
from hazecast_edge.ingest.backfill.delimited_text import format_input_names
from hazecast_edge.quality.health import Health
from hazecast_edge.quality.locations import get_calibration_name
from hazecast_edge.quality.screening import ScreenedHours
from hazecast_trainer.readers.history import History, ParseReport
from hazecast_trainer.reports.blocks import Cell, Table, Verdict, format_percent

_MAX_TABLE_ROWS = 40
_MAX_REPORTS = 8
_SENSOR_HEADERS = (
    "sensor",
    "scale",
    "first",
    "last",
    "hours",
    "of period",
    "gaps",
    "longest (h)",
    "mean",
    "highest",
)
_QUANTITY_HEADERS = ("quantity", "unit", "hours", "lowest", "median", "highest")


def build_export_table(raw: HourlyTable, screened: HourlyTable, repaired: Floats | None) -> HourlyTable:
    """Return `screened`, with PM2.5 from `repaired` (sensors, hours) if given and a column that marks it.

    Raw PM2.5 is added where it differs, so that a filled or calibrated value is never read back as a reading.
    """
    observed = screened.get_column("pm25")
    if repaired is not None:
        is_filled = np.where(np.isnan(repaired), np.nan, np.isnan(observed)).astype(np.float32)
        values = np.concatenate([screened.values, is_filled[..., None]], axis=-1)
        filled = replace(screened, quantities=(*screened.quantities, FILLED_COLUMN), values=values)
        filled.get_column("pm25")[:] = repaired
        return add_raw_columns(filled, raw)
    if "pm25_b" not in raw.quantities and np.array_equal(observed, raw.get_column("pm25"), equal_nan=True):
        return screened
    return add_raw_columns(screened, raw)


def describe_history(
    history: History, screened: ScreenedHours, config: Config, repaired: Floats | None, target: str
) -> Iterator[Verdict | Table | str]:
    """Yield report blocks: a headline, the parse reports, the sensors' `target`, quantities and screening."""
    table = screened.table
    hour_count, sensor_count = int(np.isfinite(table.get_column(target)).sum()), len(table.sensors)
    yield Verdict(
        f"{hour_count:,} hour{'s' * (hour_count != 1)} of {get_pollutant_label(target)} "
        f"from {sensor_count:,} sensor{'s' * (sensor_count != 1)}",
        f"{_format_hour(table, 0)} to {_format_hour(table, table.length - 1)}, "
        f"{create_fixed_zone(table.utc_offset)}",
        "good" if hour_count else "bad",
    )
    yield from map(_tabulate_report, history.reports[:_MAX_REPORTS])
    if hidden_reports := history.reports[_MAX_REPORTS:]:
        yield f"Tables of {len(hidden_reports)} more layouts were read too."
    yield _tabulate_sensors(table, config, repaired, target)
    yield _tabulate_quantities(table, config)
    yield _tabulate_screening(history.raw, screened)


def _format_hour(table: HourlyTable, index: int) -> str:
    moment = datetime.fromtimestamp(table.start + index * HOUR, create_fixed_zone(table.utc_offset))
    return f"{moment:%Y-%m-%d %H:%M}"


def _tabulate_report(report: ParseReport) -> Table:
    footnotes = [
        f"Left out {count:,} value{'s' * (count != 1)} {reason}."
        for reason, count in report.excluded_counts.items()
    ]
    if report.unused_names:
        footnotes.append(f"Not used: {format_input_names(report.unused_names)}.")
    first_name, *other_names = report.table_names
    suffix = f" and {len(other_names):,} more" if other_names else ""
    return Table(
        f"How {first_name}{suffix} was read ({report.row_count:,} rows)",
        ("", "from", "as"),
        report.columns[:_MAX_TABLE_ROWS],
        "\n".join(footnotes),
        label_column_count=3,
    )


def _tabulate_sensors(table: HourlyTable, config: Config, repaired: Floats | None, target: str) -> Table:
    rows = []
    for index, name in enumerate(table.sensors[:_MAX_TABLE_ROWS]):
        values = table.get_column(target)[index]
        valid_hours = np.flatnonzero(~np.isnan(values))
        scale = get_calibration_name(name, config) if target == "pm25" else "raw"
        row: list[Cell] = [name, scale, None, None, 0, *[None] * 5]
        if len(valid_hours):
            gaps, (first, last) = np.diff(valid_hours) - 1, valid_hours[[0, -1]].tolist()
            row[2:] = (
                *(_format_hour(table, hour)[:10] for hour in (first, last)),
                len(valid_hours),
                format_percent(len(valid_hours) / (last - first + 1)),
                int(np.count_nonzero(gaps)),
                int(gaps.max(initial=0)),
                float(values[valid_hours].mean(dtype=float)),
                float(values[valid_hours].max()),
            )
        if repaired is not None:
            row.append(int(np.isfinite(repaired[index]).sum()) - len(valid_hours))
        rows.append(row)
    hidden_count = len(table.sensors) - len(rows)
    footnote = f"{hidden_count:,} more sensors are not shown; choose with --only." if hidden_count else ""
    headers = _SENSOR_HEADERS if repaired is None else (*_SENSOR_HEADERS, "filled")
    return Table(
        f"{get_pollutant_label(target, True)} (µg/m³)", headers, rows, footnote, label_column_count=4
    )


def _tabulate_quantities(table: HourlyTable, config: Config) -> Table:
    rows: list[list[Cell]] = []
    for name in table.quantities:
        values = table.get_column(name)
        values = values[~np.isnan(values)]
        quantiles = np.quantile(values, [0, 0.5, 1]).tolist() if len(values) else [None] * 3
        rows.append([name, config.known_quantities[name].unit, len(values), *quantiles])
    return Table("Quantities", _QUANTITY_HEADERS, rows, label_column_count=2)


def _tabulate_screening(raw: HourlyTable, screened: ScreenedHours) -> Table | str:
    rows: list[list[Cell]] = []
    has_raw_pm25 = ~np.isnan(raw.get_column("pm25")) | ~np.isnan(raw.get_column("pm25_b"))
    for health in map(Health, np.flatnonzero(np.bincount(screened.health[has_raw_pm25])).tolist()):
        if health != Health.OK:
            mask = has_raw_pm25 & (screened.health == health)
            names = [raw.sensors[index] for index in np.flatnonzero(mask.any(axis=1))]
            removed_count = int((mask & np.isnan(screened.table.get_column("pm25"))).sum())
            rows.append(
                [
                    health.name.lower(),
                    format_input_names(names, 3),
                    health.reason,
                    int(mask.sum()),
                    removed_count,
                ]
            )
    if not rows:
        return "\nScreening removed nothing."
    return Table("Screening", ("state", "sensors", "reason", "hours", "removed"), rows, label_column_count=3)
