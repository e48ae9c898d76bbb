"""Check the result of reading a table against the table's own evidence."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, tzinfo

import numpy as np
import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import (
    HOUR,
    MIN_VALID_TIME,
    MINUTE,
    format_time,
    get_grid_offset,
    get_standard_offset,
)
from hazecast_edge.ingest.backfill.delimited_text import format_input_names
from hazecast_trainer.readers.batches import UNNAMED, ReadingBatch
from hazecast_trainer.readers.scan import Scan

_MAX_SAMPLE_SIZE = 200_000  # readings
_MAX_CONFLICT_FRACTION = 0.2  # of a sensor's times; fewer are revisions or clock corrections
_MIN_EVIDENCE_HOURS = 6
_MIN_EVIDENCE_READINGS = 50
_SEVERAL_SENSORS_HELP = (
    "so it probably holds several sensors. Name the column that identifies the sensor with "
    "--column sensor=HEADER. To average them as one sensor, give --sensor NAME."
)
_SIZE_PAIRS = (("pm25", "pm10"), ("pm1", "pm25"))  # the second fraction includes the first


def sample_pm25_readings(batches: Sequence[ReadingBatch], grid_offset: int = 0) -> pl.DataFrame:
    """Return `table`, `sensor`, `time`, `hour` and `value` of all PM2.5 readings in evenly spaced hours."""
    batches = [batch for batch in batches if "pm25" in batch.columns]
    stride = sum(len(batch.times) for batch in batches) // _MAX_SAMPLE_SIZE | 1
    schema = {"table": pl.String, "sensor": pl.String, "time": pl.Int64, "value": pl.Float32}
    frames = [pl.DataFrame(schema=schema)]
    for batch in batches:
        rows = np.flatnonzero((batch.times - grid_offset) % (stride * HOUR) < HOUR)
        sensors = pl.Series(batch.sensor_names).gather(batch.sensor_codes[rows])
        columns = [batch.table_name] * len(rows), sensors, batch.times[rows], batch.columns["pm25"][rows]
        frames.append(pl.DataFrame(dict(zip(schema, columns, strict=True)), schema))
    return pl.concat(frames).drop_nans("value").with_columns(hour=(pl.col("time") - grid_offset) // HOUR)


def check_sensor_identity(
    batches: Sequence[ReadingBatch], zone: tzinfo, is_strict: bool
) -> tuple[set[str], list[str]]:
    """Return the names that devices in different tables share, and warnings about readings that conflict.

    Without `is_strict`, the names are taken as given. With it, raise `UserError` if one table mixes sensors.
    """
    readings = sample_pm25_readings(batches, get_grid_offset(get_standard_offset(zone, MIN_VALID_TIME)))
    warnings = _check_repeated_times(readings, is_strict)
    if is_strict and (message := _describe_alternation(readings)):
        raise UserError(f"{message}, {_SEVERAL_SENSORS_HELP}")
    if shared_names := _find_shared_names(readings) if is_strict else set():
        warnings.append(
            f"Several files give different values for {format_input_names(sorted(shared_names), 3)} "
            "in the same hours, so they are read as separate sensors. "
            "To average them, give --sensor NAME or --column sensor=HEADER."
        )
    return shared_names, warnings


def _find_shared_names(readings: pl.DataFrame) -> set[str]:
    """Return the names under which several tables give different values for the same hours.

    These are models or default labels, such as SDS011. Two exports of one device agree where they overlap.
    """
    value = pl.col("value")
    means = readings.filter(pl.col("sensor") != UNNAMED).group_by("sensor", "hour", "table").agg(value.mean())
    hours = means.group_by("sensor", "hour").agg(
        is_shared=pl.len() > 1, differs=value.max() - value.min() > 0.1 + 0.02 * value.max()
    )
    counts = hours.group_by("sensor").agg(pl.col("is_shared", "differs").sum(), total=pl.len())
    differing_count = pl.col("differs")
    return set(
        counts.filter(
            differing_count >= _MIN_EVIDENCE_HOURS,
            differing_count > pl.col("is_shared") / 2,
            differing_count > _MAX_CONFLICT_FRACTION * pl.col("total"),
        )["sensor"]
    )


def _check_repeated_times(readings: pl.DataFrame, is_strict: bool) -> list[str]:
    """Return a warning if a sensor has different values at one time in one table.

    With `is_strict`, raise `UserError` if that is frequent enough to mean several sensors.
    """
    value, keys = pl.col("value"), ("table", "sensor")
    times = readings.group_by(*keys, "time").agg(low=value.min(), high=value.max(), count=pl.len())
    conflicts = times.filter(pl.col("low") < pl.col("high")).sort(*keys, "time")
    if conflicts.is_empty():
        return []
    counts = (
        conflicts.group_by(keys, maintain_order=True)
        .len()
        .join(times.group_by(keys).len("total"), keys, maintain_order="left")
    )
    frequent = counts.filter(pl.col("len") > 1, pl.col("len") >= _MAX_CONFLICT_FRACTION * pl.col("total"))
    for table, sensor, *_ in frequent.iter_rows() if is_strict else ():
        selection = {"table": table, "sensor": sensor}
        if not _is_faster_than_timestamps(readings.filter(**selection)):
            raise UserError(f"{_describe_conflict(conflicts.filter(**selection))}, {_SEVERAL_SENSORS_HELP}")
    return [
        f"{_describe_conflict(conflicts)}, and they are averaged. If they come from different sensors, "
        "name the column that identifies the sensor with --column sensor=HEADER."
    ]


def _describe_conflict(conflicts: pl.DataFrame) -> str:
    table, sensor, time, low, high, _ = conflicts.row(0)
    owner = f" for {sensor}" if sensor else ""
    example = f"{low:g} and {high:g} at {format_time(time)}"
    return f"{table} has different PM2.5 values{owner} at one time, such as {example}"


def _is_faster_than_timestamps(readings: pl.DataFrame) -> bool:
    """Return whether these look like one sensor's readings whose times were truncated to the minute."""
    steps = np.diff(readings["time"].unique().sort().to_numpy())
    return bool(np.median(steps) <= MINUTE) and readings["time"].rle().len() <= 1.5 * (len(steps) + 1)


def _describe_alternation(readings: pl.DataFrame) -> str | None:
    """Report values that are closer to one a few readings later than to the next: sensors alternate."""
    value = pl.col("value").sort_by("time", maintain_order=True)
    jumps = [value.diff(lag).abs().mean() for lag in range(1, 7)]
    series = readings.group_by("table", "sensor", maintain_order=True).agg(
        is_alternating=jumps[0] > 2 * pl.min_horizontal(jumps[1:]),
        has_evidence=(pl.len() >= _MIN_EVIDENCE_READINGS) & (pl.len() >= 1.5 * pl.col("hour").n_unique()),
    )
    for table, sensor, *_ in series.filter("is_alternating", "has_evidence").iter_rows():
        return f"{table} has PM2.5 values{f' for {sensor}' if sensor else ''} that alternate between levels"
    return None


def check_size_order(
    table: HourlyTable, scans: Sequence[Scan], confirmed_quantities: Collection[str]
) -> Iterator[str]:
    """Yield a warning for sensors that violate PM1 <= PM2.5 <= PM10 in nearly all hours.

    If most sensors do, the cause is a column and not an instrument: raise `UserError`, unless one of the two
    quantities is in `confirmed_quantities`.
    """
    for pair in (pair for pair in _SIZE_PAIRS if set(pair) <= set(table.quantities)):
        fine, coarse = map(table.get_column, pair)
        is_paired = (fine > 0) & (
            coarse > 0
        )  # some firmware writes 0 for a fraction that it does not measure
        inverted_counts = (is_paired & (fine > 1.1 * coarse)).sum(axis=1)
        is_inverted = (inverted_counts >= _MIN_EVIDENCE_HOURS) & (
            inverted_counts > 0.5 * is_paired.sum(axis=1)
        )
        if not is_inverted.any():
            continue
        fine_source, coarse_source = (_format_sources(scans, quantity) for quantity in pair)
        message = (
            f"{pair[0]} (from {fine_source}) exceeds {pair[1]} (from {coarse_source}), which includes it, "
            f"in most hours of {format_input_names(np.array(table.sensors)[is_inverted].tolist(), 3)}."
        )
        if 2 * is_inverted.sum() > is_paired.any(axis=1).sum() and not set(pair) & set(confirmed_quantities):
            raise UserError(
                f"{message} One is probably a particle count or another size. Name the right columns with "
                f"--column {pair[0]}=HEADER and --column {pair[1]}=HEADER; naming these confirms them. "
                f"The columns are: {format_input_names(scans[0].parameters or scans[0].headers, 40)}."
            )
        yield f"{message} Check the instruments."


def _format_sources(scans: Sequence[Scan], quantity: str) -> str:
    return format_input_names(
        sorted({series.source for scan in scans for series in scan.series if series.quantity == quantity}), 3
    )


def check_winter_temperature(table: HourlyTable, scans: Sequence[Scan]) -> Iterator[str]:
    """Yield a warning if a unitless temperature is warm as °C in an American winter, where °F fits too."""
    sources = (
        series.source
        for scan in scans
        for series in scan.series
        if series.quantity == "temperature" and not series.unit
    )
    if not (source := next(sources, None)) or not -10 * HOUR <= table.utc_offset <= -5 * HOUR:
        return
    if table.length > 152 * 24 or any(":F'" in warning for scan in scans for warning in scan.warnings):
        return
    is_winter = all(not 3 < datetime.fromtimestamp(time, UTC).month < 11 for time in (table.start, table.end))
    if is_winter and np.nanmedian(table.get_column("temperature")) > 15:
        yield f"{source} has no unit, and is read as °C. If it is F, give --column 'temperature={source}:F'."
