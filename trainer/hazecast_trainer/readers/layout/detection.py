"""Detect which columns of a sheet hold times, sensors, quantities, units and flags."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.aliases import Label, parse_label
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.data.units import find_unit, normalize_symbols
from hazecast_edge.ingest.backfill.delimited_text import format_input_names, is_missing, normalize_text
from hazecast_trainer.readers import header_patterns
from hazecast_trainer.readers.cells import contains_numbers
from hazecast_trainer.readers.header_patterns import find_header, match_headers, normalize_header
from hazecast_trainer.readers.layout.column_options import ColumnOption, ColumnOptions
from hazecast_trainer.readers.layout.sensor_columns import (
    StatisticColumn,
    add_separating_columns,
    find_standard_columns,
    find_statistic_column,
)
from hazecast_trainer.readers.sources.sheets import ENCODING_HELP, OVERFLOW_COLUMN, Sheet
from hazecast_trainer.readers.timestamps.time_columns import find_time_sources
from hazecast_trainer.readers.timestamps.time_source import TimeSource

_ANNOTATION = re.compile(r"(?i)(is[ _]?)?valid\w*|status|flags?|q[ca]|quality|units?")


class NoReadingsError(UserError):
    """A sheet holds no readings. It is skipped if another sheet of the same source holds some."""


@dataclass(frozen=True)
class Layout:
    """The roles of a sheet's columns.

    A wide table has one column per quantity, in `labels`. A long table has one `value_header`, whose quantity
    is named in the `parameter_header` column.
    """

    time_sources: Sequence[TimeSource]  # the first is parsed
    labels: Mapping[str, Label]  # by header
    used_options: frozenset[ColumnOption]
    parameter_header: str | None = None
    value_header: str | None = None
    unit_header: str | None = None
    duration_header: str | None = None
    model_header: str | None = None
    sensor_headers: Sequence[str] = ()
    flags: Mapping[str, Sequence[str]] = field(default_factory=dict)  # flag header: the headers it applies to
    statistic: StatisticColumn | None = None

    @property
    def measure_headers(self) -> list[str]:
        """The parameter column of a long table, and its unit column if it has one."""
        return [self.parameter_header, *filter(None, [self.unit_header])] if self.parameter_header else []

    @property
    def auxiliary_headers(self) -> list[str]:
        """The columns that must be read in addition to the values."""
        validity = filter(
            None,
            (*self.flags, self.duration_header, self.model_header, self.statistic and self.statistic.header),
        )
        return [
            *self.time_sources[0].required_headers,
            *self.sensor_headers,
            *self.measure_headers,
            *validity,
            OVERFLOW_COLUMN,
        ]


def detect_layout(sheet: Sheet, options: ColumnOptions) -> Layout:
    """Return the layout of `sheet`, or raise `NoReadingsError` if it has no quantities or no times."""
    if sheet.sample.is_empty():
        raise NoReadingsError(f"{sheet.name} has no rows.")
    time_sources = find_time_sources(sheet, options.select_headers("time", sheet.headers))
    assigned = {header for source in time_sources for header in source.required_headers}
    assigned.update(options.select_headers("sensor", sheet.headers))
    unassigned = [header for header in sheet.headers if header not in assigned]
    used_options = options.match_roles(("time", "sensor", "unit"), sheet.headers) | options.match_names(
        unassigned
    )
    layout = Layout(time_sources, _label_columns(sheet, unassigned, options), used_options)
    if not any(label.quantity == "pm25" for label in layout.labels.values()):
        layout = _detect_long_layout(sheet, unassigned, options, layout)
    if not (layout.labels or layout.parameter_header):
        raise NoReadingsError(format_missing_pm25_error(sheet.name, sheet.headers))
    if not time_sources:
        row = [cell for header in sheet.headers for cell in sheet.get_examples(header)[:1]]
        raise NoReadingsError(
            f"Found no column of dates and times in {sheet.name}. "
            f"Its columns are: {format_input_names(sheet.headers, 60)}. "
            f"A row reads: {format_input_names(row)}. "
            "Name it with --column time=HEADER, and write times like 2026-03-14 08:00."
        )
    value_headers = [layout.value_header] if layout.value_header else list(layout.labels)
    unassigned = [header for header in unassigned if header not in (*value_headers, layout.parameter_header)]
    unit_header = next(iter(options.select_headers("unit", sheet.headers)), None)
    unit_header = unit_header or find_header(header_patterns.UNIT, unassigned)
    layout = replace(
        layout,
        unit_header=unit_header,
        duration_header=find_header(header_patterns.DURATION, unassigned),
        model_header=find_header(header_patterns.SENSOR_MODEL, unassigned),
        flags=_detect_flags(sheet, unassigned, value_headers, layout.labels),
        labels={
            header: _add_unit(sheet, header, label, unit_header) for header, label in layout.labels.items()
        },
    )
    keys = [*time_sources[0].headers, *layout.measure_headers]
    layout = replace(layout, statistic=find_statistic_column(sheet, unassigned, keys))
    sensor_headers = options.select_headers("sensor", sheet.headers)
    return replace(
        layout, sensor_headers=sensor_headers or _detect_sensor_columns(sheet, unassigned, layout, options)
    )


def format_missing_pm25_error(table_name: str, headers: Sequence[str], parameters: Sequence[str] = ()) -> str:
    """Return the message for a table without PM2.5, which lists its columns and the options that help."""
    headers = [header for header in headers if not re.fullmatch(r"column \d+", header)] or headers
    parameter_list = f" Its parameters are: {format_input_names(parameters, 60)}." if parameters else ""
    return (
        f"Found no PM2.5 column in {table_name}. Its columns are: {format_input_names(headers, 60)}."
        f"{parameter_list} If one is PM2.5, "
        f"name it with --column pm25={'PARAMETER' if parameters else 'HEADER'}. "
        "If several are, use * as a wildcard, as in --column 'pm25=*'. "
        f"If rows name their pollutant, give the column of values with --column value=HEADER. {ENCODING_HELP}"
    )


def translate_parameters(header: str, cells: Sequence[str], options: ColumnOptions) -> dict[str, str]:
    """Return each of `cells` normalized, with agency codes that no option matches replaced by quantities."""
    codes = dict(header_patterns.AQS_CODES)
    for word, agency_codes in header_patterns.CODES_BY_HEADER_WORD.items():
        if word in normalize_header(header):
            codes |= agency_codes
    texts = {cell: normalize_text(cell) for cell in cells}
    return {
        cell: text if options.get_explicit_label(text) else codes.get(text.lstrip("0"), text)
        for cell, text in texts.items()
    }


def label_parameters(header: str, cells: Sequence[str], options: ColumnOptions) -> dict[str, Label]:
    """Return the label of each of `cells`, from a long table's parameter column, that denotes a quantity."""
    names = translate_parameters(header, cells, options)
    labels = options.label_names(set(names.values()))
    return {cell: labels[name] for cell, name in names.items() if name in labels}


def _label_columns(sheet: Sheet, headers: Sequence[str], options: ColumnOptions) -> dict[str, Label]:
    """Label the numeric columns, and the wind direction, which may be compass points."""
    return {
        header: label
        for header, label in options.label_names(headers).items()
        if label.quantity == "wind_direction" or _is_numeric_or_empty(sheet, header)
    }


def _is_numeric_or_empty(sheet: Sheet, header: str) -> bool:
    return contains_numbers(sheet, header) or all(map(is_missing, sheet.get_examples(header)))


def _detect_long_layout(
    sheet: Sheet, headers: Sequence[str], options: ColumnOptions, layout: Layout
) -> Layout:
    """Return `layout` with its value and parameter columns, if `headers` include them."""
    value_headers = options.select_headers("value", sheet.headers) or sorted(
        (
            header
            for header in match_headers(header_patterns.VALUE, headers)
            if _is_numeric_or_empty(sheet, header)
        ),
        key=lambda header: not sheet.get_examples(header),
    )
    if not value_headers:
        return layout
    layout = replace(
        layout, used_options=layout.used_options | options.match_roles(("value", "parameter"), sheet.headers)
    )

    def score_parameters(header: str) -> tuple[bool, bool]:
        cells = sheet.sample[header].drop_nulls().unique().head(2000).cast(pl.String).to_list()
        quantities = {label.quantity for label in label_parameters(header, cells, options).values()}
        return "pm25" in quantities, bool(quantities)

    standard = match_headers(header_patterns.PARAMETER, headers)
    others = [
        header
        for header in headers
        if header not in (*standard, *value_headers) and not contains_numbers(sheet, header)
    ]
    # A large file may be sorted by parameter, so a standard header qualifies without a match in the sample.
    candidates = options.select_headers("parameter", sheet.headers) or [
        *standard,
        *(header for header in others if score_parameters(header)[0]),
    ]
    if candidates:
        return replace(
            layout,
            parameter_header=max(candidates, key=score_parameters),
            value_header=value_headers[0],
            labels={},
        )
    title_labels = {*filter(None, (parse_label(cell) for row in sheet.titles for cell in row))}
    if len(title_labels) == 1:  # a title names the quantity
        return replace(
            layout, labels={**layout.labels, value_headers[0]: title_labels.pop()._replace(owner="")}
        )
    return layout


def _detect_flags(
    sheet: Sheet, headers: Sequence[str], value_headers: list[str], labels: Mapping[str, Label]
) -> dict[str, list[str]]:
    """Map each flag column to the quantity it names, else (if repeated) its left column, else the row."""
    flag_types = {
        header: re.sub(r" ?\d+$", "", normalize_header(header))
        for header in match_headers([*header_patterns.VALIDITY, *header_patterns.FLAG], headers)
        # The grade "bad" describes the air, not the value.
        if not any(map(header_patterns.AIR_QUALITY_GRADE_CELL.search, sheet.get_examples(header)))
    }
    type_counts = Counter(flag_types.values())
    flags = {}
    for header, flag_type in flag_types.items():
        if target := parse_label(_ANNOTATION.sub("", header)):
            flags[header] = [
                name
                for name, label in labels.items()
                if (label.quantity, label.owner) == (target.quantity, target.owner)
            ]
        elif type_counts[flag_type] > 1:
            flags[header] = [name for name in value_headers if header in _list_annotations(sheet, name)]
        elif not re.sub(r"name|code|data", "", _ANNOTATION.sub("", flag_type)).strip():
            flags[header] = value_headers
    return {header: targets for header, targets in flags.items() if targets}


def _list_annotations(sheet: Sheet, header: str) -> list[str]:
    """Return the status and unit columns, at most two, that directly follow `header`."""
    following = sheet.headers[sheet.headers.index(header) + 1 :][:2]
    return list(takewhile(_ANNOTATION.search, following))


def _add_unit(sheet: Sheet, header: str, label: Label, unit_header: str | None) -> Label:
    """Return `label` with the unit from brackets in `header` or from a unit column, if it lacks one."""
    if label.unit or label.quantity not in QUANTITIES:
        return label
    if match := find_unit(label.quantity, "".join(re.findall(r"[(\[].*", normalize_symbols(header)))):
        return label._replace(unit=match[0])  # only the labels of --column options get here
    shared = (
        [unit_header] if unit_header and len(match_headers(header_patterns.UNIT, sheet.headers)) == 1 else []
    )
    for annotation in (*_list_annotations(sheet, header), *shared):
        for cell, _ in Counter(sheet.get_examples(annotation)).most_common(3):
            if cell.upper() == "AQI":
                return label._replace(unit=cell)  # not a concentration, so unit conversion drops the column
            can_be_unit = len(cell) > 1 or "unit" in annotation.lower()  # the flags F and K are not units
            if can_be_unit and (match := find_unit(label.quantity, normalize_symbols(cell[:100]))):
                return label._replace(unit=match[0])
    return label


def _detect_sensor_columns(
    sheet: Sheet, headers: Sequence[str], layout: Layout, options: ColumnOptions
) -> list[str]:
    """Return a standard sensor column if there is one, and any others that separate concurrent rows."""
    time_source = layout.time_sources[0]
    keys = [*layout.measure_headers, *filter(None, [layout.duration_header])]
    keys += [layout.statistic.header] if layout.statistic else []
    headers = [header for header in headers if header not in (*keys, *layout.flags)]
    standard = find_standard_columns(sheet, headers, [*time_source.headers, *keys])
    value_headers = [header for header, label in layout.labels.items() if label.quantity == "pm25"]
    if layout.parameter_header and layout.value_header:
        cells = sheet.sample[layout.parameter_header].cast(pl.String)
        labels = label_parameters(
            layout.parameter_header, cells.drop_nulls().unique().head(2000).to_list(), options
        )
        # Other parameters may come from other instruments of the same station.
        if pm25_cells := [cell for cell, label in labels.items() if label.quantity == "pm25"]:
            sheet = Sheet(sheet.name, sheet.sample.filter(cells.is_in(pm25_cells)))
        value_headers = [layout.value_header]
    return add_separating_columns(
        sheet, headers, standard, time_source, keys, value_headers or list(layout.labels)
    )
