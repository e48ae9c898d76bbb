"""Find the columns that separate concurrent rows: those that identify the sensor, or the statistic."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from hazecast_edge.data.times import DAY, HOUR
from hazecast_trainer.readers import header_patterns
from hazecast_trainer.readers.cells import contains_only_numbers
from hazecast_trainer.readers.header_patterns import match_headers, normalize_header
from hazecast_trainer.readers.sources.sheets import Sheet
from hazecast_trainer.readers.timestamps.time_source import TimeSource

_TIME, _HOUR, _VALUE = "\0time", "\0hour", "\0value"  # cannot collide with a header
_MAX_CANDIDATES = 100
_MAX_STATISTICS = 20
_MIN_HOURS_PER_SENSOR = 6  # excludes row ids, which never repeat


class StatisticColumn(NamedTuple):
    """A column that labels each row as a mean, a maximum and so on."""

    header: str
    excluded_cells: list[str]


def find_statistic_column(
    sheet: Sheet, headers: Sequence[str], keys: Sequence[str]
) -> StatisticColumn | None:
    """Return the column that names statistics, if its header says so or it separates rows of equal `keys`."""
    for header in (header for header in headers if not contains_only_numbers(sheet, header)):
        cells = sheet.sample[header].drop_nulls().unique().head(_MAX_STATISTICS + 1).cast(pl.String).to_list()
        usable = match_headers(header_patterns.USABLE_STATISTICS, cells)
        known = {*usable, *match_headers(header_patterns.OTHER_STATISTICS, cells)}
        if not known or 2 * len(known) < len(cells):
            continue
        if match_headers(header_patterns.STATISTIC, [header]) or (
            len(known) > 1
            and _count_distinct(sheet.sample, *keys, header) >= 1.5 * _count_distinct(sheet.sample, *keys)
        ):
            best = {normalize_header(cell) for cell in usable[:1]}
            return StatisticColumn(header, [cell for cell in cells if normalize_header(cell) not in best])
    return None


def find_standard_columns(sheet: Sheet, headers: Sequence[str], keys: Sequence[str]) -> list[str]:
    """Return the preferred standard sensor column among those that best separate rows of equal `keys`."""
    parts = match_headers(header_patterns.SITE_CODE_PARTS, headers)
    if len(parts) == len(header_patterns.SITE_CODE_PARTS):
        return parts
    candidates = [
        header for header in match_headers(header_patterns.SENSOR, headers) if sheet.get_examples(header)
    ]
    if len(candidates) < 2:
        return candidates
    counts = {header: _count_distinct(sheet.sample, *keys, header) for header in candidates}
    return [header for header, count in counts.items() if count >= 0.98 * max(counts.values())][:1]


def add_separating_columns(
    sheet: Sheet,
    headers: Sequence[str],
    sensor_headers: Sequence[str],
    time_source: TimeSource,
    keys: Sequence[str],
    value_headers: Sequence[str],
) -> list[str]:
    """Extend `sensor_headers` with each of `headers` that separates concurrent sensors, whatever its name.

    `keys` are the other columns that may differ between the rows of one sensor and time.
    """
    varying = [
        header
        for header in headers[:_MAX_CANDIDATES]
        if header not in sensor_headers and sheet.sample[header].n_unique() > 1
    ]
    candidates = sorted(
        match_headers([*header_patterns.SENSOR, ".*"], varying),
        key=lambda header: (not _is_identifier(header), contains_only_numbers(sheet, header)),
    )
    if not candidates:
        return list(sensor_headers)
    rows = _prepare_rows(sheet.sample, time_source, [*sensor_headers, *candidates], value_headers)
    result = list(sensor_headers)
    rows = rows.unique([_TIME, *keys, *result, *value_headers], keep="first", maintain_order=True)
    for header in candidates:
        is_numeric = contains_only_numbers(sheet, header) and not _is_identifier(header)
        if _separates_sensors(rows, [*keys, *result], header, is_numeric):
            is_sufficient = _count_distinct(rows, header) == _count_distinct(rows, *result, header)
            result = [header] if is_sufficient and _is_identifier(header) else [*result, header]
    return result


def _is_identifier(header: str) -> bool:
    return bool(
        match_headers(header_patterns.SENSOR, [header])
        or header_patterns.IDENTIFIER.search(normalize_header(header))
    )


def _count_distinct(rows: pl.DataFrame, *headers: str) -> int:
    return rows[list(dict.fromkeys(headers))].n_unique() if headers else 1


def _prepare_rows(
    rows: pl.DataFrame, time_source: TimeSource, headers: Sequence[str], value_headers: Sequence[str]
) -> pl.DataFrame:
    """Return the rows that have a time and a value, with merged cells filled and numeric columns added."""
    times = time_source.parse_frame(rows)
    seconds = pl.Series(_TIME, times.seconds)
    if times.dates is not None:  # the date order is still unknown, so only number the days
        seconds += times.dates.rank("dense").fill_null(0).cast(pl.Int64) * DAY
    rows = rows.with_columns(
        seconds,
        (seconds // HOUR).alias(_HOUR),
        rows[value_headers[0]].cast(pl.String).str.replace(",", ".").cast(float, strict=False).alias(_VALUE),
        *(rows[header].forward_fill() for header in headers if 2 * rows[header].null_count() >= len(rows)),
    )
    has_value = pl.any_horizontal(pl.lit(rows[header].is_not_null()) for header in value_headers)
    return rows.filter(has_value, pl.col(_TIME) >= 0)


def _separates_sensors(rows: pl.DataFrame, keys: Sequence[str], header: str, is_numeric: bool) -> bool:
    """Return whether `header` splits rows of equal `keys` into series that run at the same time.

    A status or a signal strength also varies within an hour, so sharing hours is not enough evidence.
    """
    series_count, previous_count = _count_distinct(rows, *keys, header), _count_distinct(rows, *keys)
    if series_count == previous_count or len(rows) < 2 * series_count:
        return False
    repeat_count = len(rows) - _count_distinct(rows, _TIME, *keys)
    has_repeats = repeat_count >= 0.05 * len(rows)
    if (
        has_repeats
        and not is_numeric
        and len(rows) - _count_distinct(rows, _TIME, *keys, header) <= 0.1 * repeat_count
    ):
        return True
    hour_count, previous_hour_count = (
        _count_distinct(rows, _HOUR, *keys, *extra) for extra in ([header], [])
    )
    # A change from one value to the next, such as a new session, splits one hour.
    min_gain = max(0.2 * previous_hour_count, 2 * (series_count - previous_count))
    if hour_count - previous_hour_count < min_gain or hour_count < _MIN_HOURS_PER_SENSOR * series_count:
        return False
    is_sorted_by_value = rows[header].rle().len() <= series_count
    if _is_identifier(header) or is_sorted_by_value:
        return True
    # Diagnostics such as a sample count can cycle as regularly as sensors do, so numbers do not qualify.
    return not is_numeric and (_has_regular_steps(rows, keys, header) or _explains_jumps(rows, keys, header))


def _explains_jumps(rows: pl.DataFrame, keys: Sequence[str], header: str) -> bool:
    """Return whether the values are much smoother within each series that `header` separates."""
    value, rows = pl.col(_VALUE), rows.filter(pl.col(_VALUE).is_finite()).sort(_TIME)
    ranges = rows.group_by(pl.lit(rows[header])).agg(low=value.min(), high=value.max()).sort("low")
    if not (ranges["low"] < ranges["high"].shift()).any():  # disjoint ranges: a category of the value itself
        return False
    before, after = (
        value.diff().over(pl.lit(rows[columns].hash_rows())) if columns else value.diff()
        for columns in (list(keys), [*keys, header])
    )
    return bool(rows.select(2 * after.abs().mean() < before.abs().mean()).item())


def _has_regular_steps(rows: pl.DataFrame, keys: Sequence[str], header: str) -> bool:
    """Return whether the series that `header` separates report concurrently, each at a fixed interval."""
    step = pl.col(_TIME)
    steps = _compute_steps(rows, [*keys, header])
    median = step.median().over("series")
    regular = steps.filter((step - median).abs() <= median / 4)[_TIME]
    # One sensor's regular steps add up to its period at most, however its rows are split.
    period = _compute_steps(rows, keys)[_TIME].clip(upper_bound=HOUR).sum()
    return len(regular) >= 0.7 * len(steps) and 5 * regular.clip(upper_bound=HOUR).sum() >= 6 * period


def _compute_steps(rows: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Return the seconds between consecutive rows of equal `keys`, with a `series` id for those keys."""
    series = rows[list(keys)].hash_rows() if keys else pl.lit(0)
    times = rows.select(_TIME, series=series).sort(_TIME)
    return times.with_columns(pl.col(_TIME).diff().over("series")).drop_nulls()
