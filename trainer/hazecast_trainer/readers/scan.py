"""Parse a sheet in one pass into arrays: the time, sensor and values of each row."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo

import numpy as np
import polars as pl

from hazecast_edge.data.aliases import Label
from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.ingest.backfill.delimited_text import format_input_names, normalize_text, parse_sensor_name
from hazecast_trainer.readers.cells import ArrayBuilder, CategoryEncoder, NumberParser, convert_compass_points
from hazecast_trainer.readers.layout.column_options import ColumnOption, ColumnOptions
from hazecast_trainer.readers.layout.detection import (
    Layout,
    detect_layout,
    label_parameters,
    translate_parameters,
)
from hazecast_trainer.readers.layout.series import (
    QuantitySeries,
    choose_columns,
    list_ignored_pm25_columns,
    merge_validation_stages,
    split_long_values,
)
from hazecast_trainer.readers.layout.validity import RAGGED_ROW_REASON, mask_invalid_values
from hazecast_trainer.readers.sources.headers import Row
from hazecast_trainer.readers.sources.sheets import Sheet
from hazecast_trainer.readers.timestamps.parser import TimestampParser, Timestamps
from hazecast_trainer.readers.timestamps.ranking import find_epoch_conflict
from hazecast_trainer.readers.timestamps.time_source import TimeSource
from hazecast_trainer.readers.timestamps.zones import (
    detect_local_offset,
    detect_stated_zone,
    list_column_zones,
)

_UNIT_SEPARATOR = "\x1f"  # between the parameter and the unit in a measure


@dataclass(frozen=True)
class Scan:
    """The parsed contents of one sheet. Arrays have one element per row."""

    name: str
    headers: tuple[str, ...]
    titles: Sequence[Row]
    layout: Layout
    timestamps: Timestamps
    stated_zone: tzinfo | None
    local_offset: int | None  # seconds, if the sheet has both local time and UTC
    column_zones: Sequence[str]  # the zone names in a column
    epoch_conflict: tuple[TimeSource, TimeSource] | None  # see `find_epoch_conflict`
    sensor_names: tuple[str, ...]  # "" stands for rows that name no sensor
    sensor_codes: Ints  # indices into `sensor_names`
    stream_ids: Ints  # equal for rows that one clock wrote in sequence
    series: tuple[QuantitySeries, ...]
    parameters: tuple[str, ...]  # of a long table
    has_pm25_source: bool  # a column or a parameter, even if none of its values is valid
    has_decimal_comma: bool
    used_options: frozenset[ColumnOption]
    excluded_counts: Mapping[str, int]  # values, by reason
    warnings: tuple[str, ...]

    @property
    def row_count(self) -> int:
        return len(self.sensor_codes)

    def find_rows_with_values(self) -> Bools:
        """Return a mask of shape (rows,) that is true where any series has a value."""
        mask = np.zeros(self.row_count, bool)
        for series in self.series:
            mask[series.row_selector] |= ~np.isnan(series.values)
        return mask


@dataclass(frozen=True)
class _ParsedRows:
    timestamps: Timestamps
    columns: Mapping[str, Floats]  # by header
    sensor_names: tuple[str, ...]
    sensor_codes: Ints
    measures: Sequence[str]  # the distinct parameter and unit pairs of a long table
    measure_codes: Ints  # indices into `measures`; empty for a wide table
    cell_units: Mapping[str, str]
    has_decimal_comma: bool
    excluded_counts: Mapping[str, int]
    warnings: tuple[str, ...]


def scan_sheet(sheet: Sheet, options: ColumnOptions, decimal_mark: str | None) -> Scan:
    """Consume `sheet` and return its values, still in their original units and time zone.

    Raise `NoReadingsError` if it has no column of quantities or none of times.
    """
    layout = detect_layout(sheet, options)
    owners = choose_columns(sheet, layout.labels)
    rows = _parse_rows(
        sheet, layout, [layout.value_header] if layout.value_header else list(owners), decimal_mark
    )
    parameters: tuple[str, ...] = ()
    has_pm25_source = any(label.quantity == "pm25" for label in layout.labels.values())
    stream_ids, used_options = rows.sensor_codes, layout.used_options
    if layout.parameter_header:
        parameters = tuple(
            sorted({measure.partition(_UNIT_SEPARATOR)[0] for measure in rows.measures} - {""})
        )
        labels = label_parameters(layout.parameter_header, parameters, options)
        has_pm25_source = any(label.quantity == "pm25" for label in labels.values())
        series = _build_long_series(rows, layout, labels, options)
        dtype = np.min_scalar_type(-len(rows.sensor_names) * len(rows.measures) - 1)
        stream_ids = rows.sensor_codes.astype(dtype) * len(rows.measures) + rows.measure_codes
        used_options |= options.match_names(
            translate_parameters(layout.parameter_header, parameters, options).values()
        )
    else:
        series = iter(merge_validation_stages(list(_build_wide_series(rows, layout, owners))))
    return Scan(
        name=sheet.name,
        headers=tuple(sheet.headers),
        titles=sheet.titles,
        layout=layout,
        timestamps=rows.timestamps,
        stated_zone=detect_stated_zone(sheet, layout.time_sources[0]),
        local_offset=detect_local_offset(sheet, layout.time_sources),
        column_zones=list_column_zones(sheet),
        epoch_conflict=find_epoch_conflict(sheet, layout.time_sources),
        sensor_names=rows.sensor_names,
        sensor_codes=rows.sensor_codes,
        stream_ids=stream_ids,
        series=tuple(series),
        parameters=parameters,
        has_pm25_source=has_pm25_source,
        has_decimal_comma=rows.has_decimal_comma,
        used_options=used_options,
        excluded_counts=rows.excluded_counts,
        warnings=(*sheet.warnings, *rows.warnings, *_iter_layout_warnings(sheet.name, layout, owners)),
    )


def _parse_rows(
    sheet: Sheet, layout: Layout, value_headers: list[str], decimal_mark: str | None
) -> _ParsedRows:
    time_parser = TimestampParser(sheet.name, layout.time_sources[0])
    number_parser = NumberParser.from_sheet(sheet, value_headers, decimal_mark)
    sensor_encoder, measure_encoder = CategoryEncoder(), CategoryEncoder()
    builders = {header: ArrayBuilder(np.float32) for header in value_headers}
    sensor_chunks, measure_chunks, excluded_counts = [], [], Counter[str]()
    wind_headers = [
        header
        for header, label in layout.labels.items()
        if header in builders and label.quantity == "wind_direction"
    ]
    for frame in sheet.iter_batches([*value_headers, *layout.auxiliary_headers], number_parser.plain_headers):
        time_parser.add_batch(frame)
        cells = frame[value_headers].with_columns(
            convert_compass_points(frame[name]) for name in wind_headers
        )
        values, masked_counts = mask_invalid_values(number_parser.parse_frame(cells), frame, layout)
        excluded_counts.update(masked_counts)
        for column in values:
            builders[column.name].append_batch(column.to_numpy())
        if layout.sensor_headers:
            sensor_chunks.append(sensor_encoder.encode(_join_cells(frame, layout.sensor_headers, "-")))
        if layout.measure_headers:
            measure_chunks.append(
                measure_encoder.encode(_join_cells(frame, layout.measure_headers, _UNIT_SEPARATOR))
            )
    row_count = len(builders[value_headers[0]])
    sensor_names = tuple(map(parse_sensor_name, sensor_encoder.categories)) or ("",)
    sensor_codes = np.concatenate(sensor_chunks) if sensor_chunks else np.zeros(row_count, np.int8)
    return _ParsedRows(
        timestamps=time_parser.build_timestamps(),
        columns={header: builder.to_array() for header, builder in builders.items()},
        sensor_names=sensor_names,
        sensor_codes=_fill_merged_cells(sensor_codes, sensor_names),
        measures=measure_encoder.categories,
        measure_codes=np.concatenate(measure_chunks) if measure_chunks else np.empty(0, np.int8),
        cell_units=number_parser.cell_units,
        has_decimal_comma="," in number_parser.decimal_marks,
        excluded_counts=dict(excluded_counts),
        warnings=tuple(_iter_cell_warnings(sheet.name, number_parser, excluded_counts[RAGGED_ROW_REASON])),
    )


def _join_cells(frame: pl.DataFrame, headers: Sequence[str], separator: str) -> pl.Series:
    """Join each row's cells as text, with the float 12.0 formatted like the integer 12."""
    columns = [frame[header].cast(pl.String) for header in headers]
    columns = [
        column.str.strip_suffix(".0") if frame[column.name].dtype.is_float() else column for column in columns
    ]
    if len(columns) == 1:
        return columns[0]
    joined = pl.concat_str((pl.lit(column).fill_null("") for column in columns), separator=separator)
    return pl.select(joined).to_series()


def _fill_merged_cells(sensor_codes: Ints, sensor_names: Sequence[str]) -> Ints:
    """Forward-fill the sensor if at least half of the rows name none, as merged cells are exported."""
    if "" in sensor_names and len(sensor_names) > 1:
        is_named = np.array([*map(bool, sensor_names)])[sensor_codes]
        if 2 * np.count_nonzero(is_named) <= len(sensor_codes):
            filled: Ints = sensor_codes[np.maximum.accumulate(np.arange(len(sensor_codes)) * is_named)]
            return filled
    return sensor_codes


def _build_wide_series(
    rows: _ParsedRows, layout: Layout, owners: Mapping[str, Sequence[str]]
) -> Iterator[QuantitySeries]:
    for header, values in rows.columns.items():
        label = layout.labels[header]
        unit = label.unit or rows.cell_units.get(header)
        yield QuantitySeries(header, label.quantity, unit, tuple(owners[header]), values, basis=label.basis)


def _build_long_series(
    rows: _ParsedRows, layout: Layout, labels: Mapping[str, Label], options: ColumnOptions
) -> Iterator[QuantitySeries]:
    [(value_header, values)] = rows.columns.items()
    measures = []
    for parameter, _, unit_cell in (measure.partition(_UNIT_SEPARATOR) for measure in rows.measures):
        explicit = options.get_explicit_label(normalize_text(parameter))
        unit = normalize_text(unit_cell)
        unit = "" if unit.isdigit() else unit  # numeric unit codes differ between agencies
        measures.append(
            (parameter, (explicit and explicit.unit) or unit or rows.cell_units.get(value_header))
        )
    # At a named station with an unqualified "PM2.5", "Outdoor temperature" does not name another device.
    pm25_owners = {label.owner for label in labels.values() if label.quantity == "pm25"}
    names_are_entities = pm25_owners != {""} or not layout.sensor_headers
    return split_long_values(
        labels, measures, rows.measure_codes, rows.sensor_codes, values, names_are_entities
    )


def _iter_cell_warnings(table_name: str, parser: NumberParser, ragged_count: int) -> Iterator[str]:
    for header, counts in parser.invalid_cells.items():
        yield (
            f"{table_name}: {counts.total():,} cells of {header} are not numbers, "
            f"such as {counts.most_common(1)[0][0]!r}, and count as missing."
        )
    if ragged_count:
        yield f"{table_name}: left out {ragged_count:,} values {RAGGED_ROW_REASON}."


def _iter_layout_warnings(table_name: str, layout: Layout, owners: Mapping[str, object]) -> Iterator[str]:
    if ignored := list_ignored_pm25_columns(layout.labels, owners):
        names = format_input_names(ignored)
        yield f"{table_name}: left out {names}. Name each sensor with --column pm25=HEADER."
