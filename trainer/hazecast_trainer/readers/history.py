"""Run the reader's stages, from sources to an hourly table with a report of how each was parsed."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from itertools import chain
from typing import NamedTuple

import numpy as np

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.quantities import FORECAST_POLLUTANTS
from hazecast_edge.ingest.backfill.delimited_text import format_input_names
from hazecast_trainer.readers.assembly import (
    assemble_table,
    choose_utc_offset,
    merge_name_variants,
    select_pollutant_sensors,
)
from hazecast_trainer.readers.batches import (
    ReadingBatch,
    drop_implausible_times,
    get_preferred_basis,
    split_into_batches,
    validate_basis,
)
from hazecast_trainer.readers.consistency import (
    check_sensor_identity,
    check_size_order,
    check_winter_temperature,
)
from hazecast_trainer.readers.hints import NO_HINTS, Hints
from hazecast_trainer.readers.layout.column_options import ROLES, ColumnOption, ColumnOptions
from hazecast_trainer.readers.layout.detection import NoReadingsError, format_missing_pm25_error
from hazecast_trainer.readers.layout.reshaping import reshape_sheet
from hazecast_trainer.readers.scan import Scan, scan_sheet
from hazecast_trainer.readers.sensor_names import assign_sensor_names
from hazecast_trainer.readers.sources.dispatch import Source, get_source_name, is_stored_history, iter_sheets
from hazecast_trainer.readers.sources.sheets import create_no_table_error
from hazecast_trainer.readers.time_resolution import ResolvedScan, detect_site_zone, resolve_times
from hazecast_trainer.readers.unit_inference import convert_units

_MAX_WARNINGS = 12
_DAILY_DATA_ERROR = "has one reading a day or fewer. Forecasting needs hourly or finer readings."


class ColumnReport(NamedTuple):
    """One row of a `ParseReport`."""

    role: str  # a quantity, or "time", "sensor" or "numbers"
    source: str
    interpretation: str


@dataclass(frozen=True)
class ParseReport:
    """How a group of tables with identical headers was parsed."""

    table_names: tuple[str, ...]
    row_count: int
    columns: tuple[ColumnReport, ...]
    unused_names: tuple[str, ...]  # headers, or a long table's parameters
    excluded_counts: Mapping[str, int]  # values, by reason


@dataclass(frozen=True)
class History:
    """Hourly means, with a record of how they were read."""

    raw: HourlyTable  # before screening
    zone: tzinfo
    warnings: tuple[str, ...] = ()  # every command shows these
    hints: Hints = NO_HINTS
    reports: tuple[ParseReport, ...] = ()


class _SourceScans(NamedTuple):
    scans: tuple[Scan, ...]
    used_options: frozenset[ColumnOption]
    warnings: tuple[str, ...]


def read_history(
    sources: Sequence[Source], config: Config, hints: Hints = NO_HINTS, targets: Sequence[str] = ("pm25",)
) -> History:
    """Return the unscreened hourly means of all `sources`, in standard units.

    Raise `UserError` if a source is ambiguous or holds no readings, or if none has hours of any of `targets`.
    """
    scans, warnings = _scan_sources(sources, config, hints)
    has_other_target = any(
        series.quantity in targets and series.quantity != "pm25" for scan in scans for series in scan.series
    )
    if not (has_other_target or any(scan.has_pm25_source for scan in scans)):
        raise UserError(_format_missing_target_error(scans))
    groups = _resolve_groups(scans, config, hints)
    resolved = [result for _, result in sorted(item for group in groups for item in group.items())]
    scans = [result.scan for result in resolved]  # releases the unconverted arrays
    warnings += (warning for scan in scans for warning in scan.warnings)

    batches = [batch for group in groups for result in group.values() for batch in split_into_batches(result)]
    batches, time_warnings = drop_implausible_times(batches)
    warnings += time_warnings
    zone = config.zone or detect_site_zone(scans)
    is_stored = any(map(is_stored_history, sources))  # an agent has already assigned sensors and quantities
    confirmed = {option.role for scan in scans for option in scan.used_options}
    is_strict = not (is_stored or hints.sensor or "sensor" in confirmed)
    shared_names, sensor_warnings = check_sensor_identity(batches, zone, is_strict)
    warnings += sensor_warnings
    batches = assign_sensor_names(batches, config, hints, shared_names)
    for batch in batches:
        validate_basis(batch, config)
    batches = [batch for batch in batches if len(batch.times)]
    columns = (
        batch.columns[name] for batch in batches for name in ("pm25", *targets) if name in batch.columns
    )
    if all(np.isnan(column).all() for column in columns):
        raise UserError(_format_no_usable_pm25_error(scans, warnings))

    table, table_warnings = _build_table(batches, zone, config)
    if _is_daily(table):
        raise UserError(f"{format_input_names([scan.name for scan in scans], 3)} {_DAILY_DATA_ERROR}")
    if not any(isinstance(source, str | os.PathLike) for source in sources):
        # A frame's column with a quantity's exact name was chosen by the caller, who may have edited it.
        confirmed |= {item.quantity for scan in scans for item in scan.series if item.source == item.quantity}
    table_warnings += check_size_order(table, scans, table.quantities if is_stored else confirmed)
    table_warnings += check_winter_temperature(table, scans)
    reports = tuple(_build_report(list(group.values()), config) for group in groups)
    return History(table, zone, _truncate_warnings(warnings + table_warnings), hints, reports)


def _scan_sources(sources: Sequence[Source], config: Config, hints: Hints) -> tuple[list[Scan], list[str]]:
    if not sources:
        raise UserError("No history was given. Name a file or a directory.")
    options = ColumnOptions.from_arguments(
        hints.columns, config.known_quantities, get_preferred_basis(config)
    )
    results = [_scan_source(source, config, options, hints) for source in sources]
    scans = [scan for result in results for scan in result.scans]
    first = scans[0]
    options.require_all_used({option for result in results for option in result.used_options}, first.headers)
    return scans, [warning for result in results for warning in result.warnings]


def _scan_source(source: Source, config: Config, options: ColumnOptions, hints: Hints) -> _SourceScans:
    """Scan the sheets of `source`, of which at least one must hold hourly readings."""
    scans, errors, used_options = [], [], set[ColumnOption]()
    sheets = iter_sheets(source, config, hints.encoding, decode_messages=True)
    for sheet in chain.from_iterable(map(reshape_sheet, sheets)):
        try:
            scan = scan_sheet(sheet, options, hints.decimal)
            used_options |= scan.used_options
            if scan.timestamps.is_daily():
                raise NoReadingsError(
                    f"{sheet.name} {_DAILY_DATA_ERROR} If a column holds the time of day, name it hour."
                )
            scans.append(scan)
        except NoReadingsError as error:
            errors.append((len(sheet.sample), sheet.name, error))
            used_options |= options.match_roles(ROLES, sheet.headers) | options.match_names(sheet.headers)
    if not scans:  # the largest sheet's error is the most relevant
        raise (
            max(errors, key=lambda entry: entry[0])[2]
            if errors
            else create_no_table_error(get_source_name(source))
        )
    skipped_names = [name for _, name, _ in errors]
    warnings = (f"Skipped {format_input_names(skipped_names)}: no hourly readings found.",) if errors else ()
    return _SourceScans(tuple(scans), frozenset(used_options), warnings)


def _resolve_groups(scans: Sequence[Scan], config: Config, hints: Hints) -> list[dict[int, ResolvedScan]]:
    """Resolve units and times for each group of scans with identical headers. Keys index `scans`."""
    indices_by_headers: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, scan in enumerate(scans):
        indices_by_headers[scan.headers].append(index)
    groups = []
    for indices in indices_by_headers.values():
        converted = convert_units([scans[index] for index in indices], config.known_quantities)
        groups.append(dict(zip(indices, resolve_times(converted, config.zone, hints), strict=True)))
    return groups


def _build_table(
    batches: Sequence[ReadingBatch], zone: tzinfo, config: Config
) -> tuple[HourlyTable, list[str]]:
    utc_offset, offset_warnings = choose_utc_offset(batches, zone, is_configured=bool(config.zone))
    table = assemble_table(batches, list(config.known_quantities), utc_offset)
    table, name_warnings = merge_name_variants(table, config.sensors)
    pm25_tables = {batch.table_name for batch in batches if "pm25" in batch.columns}
    separate_sensors = {
        name for batch in batches if batch.table_name not in pm25_tables for name in batch.sensor_names
    }
    table, sensor_warnings = select_pollutant_sensors(table, separate_sensors)
    return table, offset_warnings + name_warnings + sensor_warnings


def _truncate_warnings(warnings: Sequence[str]) -> tuple[str, ...]:
    if (hidden_count := len(warnings) - _MAX_WARNINGS) <= 0:
        return tuple(warnings)
    half = _MAX_WARNINGS // 2
    return (*warnings[:half], f"({hidden_count} more notes are not shown.)", *warnings[-half:])


def _sum_excluded_counts(scans: Sequence[Scan]) -> dict[str, int]:
    return dict(sum((Counter(scan.excluded_counts) for scan in scans), Counter[str]()))


def _format_missing_target_error(scans: Sequence[Scan]) -> str:
    message = format_missing_pm25_error(scans[0].name, scans[0].headers, scans[0].parameters)
    quantities = {series.quantity for scan in scans for series in scan.series}
    if other := next((name for name in FORECAST_POLLUTANTS[1:] if name in quantities), None):
        message += f" Where --target is accepted, it selects another pollutant, such as {other}."
    return message


def _format_no_usable_pm25_error(scans: Sequence[Scan], warnings: Sequence[str]) -> str:
    summary = f"{format_input_names([scan.name for scan in scans], 3)} holds no usable PM2.5 reading."
    reasons = (
        f"Left out {count:,} values {reason}." for reason, count in _sum_excluded_counts(scans).items()
    )
    return " ".join([summary, *reasons, *warnings[:3]])


def _is_daily(table: HourlyTable) -> bool:
    is_missing = np.isnan(table.get_column("pm25"))
    if is_missing.all():
        is_missing = np.isnan(table.values).all(axis=2)
    steps = np.concatenate([np.diff(np.flatnonzero(~row)) for row in is_missing])
    return len(steps) > 2 and int(steps.min()) >= 23


def _build_report(group: Sequence[ResolvedScan], config: Config) -> ParseReport:
    scans = [result.scan for result in group]
    first, layout = scans[0], scans[0].layout
    used_names = {*first.timestamps.source.required_headers, *layout.sensor_headers, *layout.flags}
    sources = {series.source for scan in scans for series in scan.series}
    used_names.update(sources, *(source.split(" + ") for source in sources))
    names = first.parameters if layout.value_header else first.headers
    return ParseReport(
        table_names=tuple(scan.name for scan in scans),
        row_count=sum(scan.row_count for scan in scans),
        columns=tuple(dict.fromkeys(_describe_columns(scans, group[0].description, config))),
        unused_names=tuple(name for name in names if name not in used_names),
        excluded_counts=_sum_excluded_counts(scans),
    )


def _describe_columns(scans: Sequence[Scan], time_description: str, config: Config) -> Iterator[ColumnReport]:
    timestamps, layout, quantities = scans[0].timestamps, scans[0].layout, config.known_quantities
    yield ColumnReport(
        "time", " + ".join(timestamps.source.required_headers), f"{timestamps.example}, {time_description}"
    )
    if layout.sensor_headers:
        yield ColumnReport("sensor", " + ".join(layout.sensor_headers), "")
    prefix = f"{layout.value_header} where {layout.parameter_header} is " if layout.value_header else ""
    all_series = (series for scan in scans for series in scan.series)
    for series in sorted(all_series, key=lambda series: list(quantities).index(series.quantity)):
        unit = series.unit or f"{quantities[series.quantity].unit} assumed"
        yield ColumnReport(
            series.quantity, prefix + series.source, ", ".join(filter(None, (unit, series.unit_reason)))
        )
    if scans[0].has_decimal_comma:
        yield ColumnReport("numbers", "", "decimal comma")
