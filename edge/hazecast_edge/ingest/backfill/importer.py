"""Import of historical hours into a device's state database."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.hourly_table import HourlyTable, compute_hourly_means
from hazecast_edge.data.sensor_names import get_name_error
from hazecast_edge.data.times import (
    DAY,
    HOUR,
    MIN_VALID_TIME,
    format_time,
    get_grid_offset,
    get_standard_offset,
    get_system_zone,
)
from hazecast_edge.ingest.backfill.blocks import HourlyBlock, encode_categories
from hazecast_edge.ingest.backfill.csv_reader import CONVERSION_HINT
from hazecast_edge.quality.locations import resolve_location
from hazecast_edge.storage.rescreening import (
    apply_stored_settings,
    record_imported_sensors,
    rescreen_hours,
    rescreen_if_reconfigured,
)
from hazecast_edge.storage.state import State

_BATCH_ROW_COUNT = 500_000  # held in memory; each batch rewrites every stored hour that it touches
_MAX_TABLE_CELLS = 1_000_000  # sensor-hours in one table


@dataclass
class ImportResult:
    row_count: int = 0
    out_of_period_count: int = 0  # skipped rows, of hours that have not ended or are before 2000
    out_of_range_count: int = 0  # skipped values
    sensors: set[str] = field(default_factory=set)
    changed_hours: set[int] = field(default_factory=set)


def set_hour_grid(state: State, config: Config, file_utc_offset: int | None) -> None:
    """Set the state's UTC offset from the configured zone, else the state, the file or the system zone."""
    offset = get_standard_offset(config.zone or get_system_zone(), int(time.time()))
    if not config.zone:
        candidates = (state.values.utc_offset, file_utc_offset, offset)
        offset = next(candidate for candidate in candidates if candidate is not None)
    state.set_utc_offset(offset, str(config.zone))


def import_hours(
    state: State, config: Config, blocks: Iterable[HourlyBlock], overwrite: bool, max_sensors: int
) -> ImportResult:
    """Merge `blocks` into `state` and rescreen them, in one transaction. Raise UserError for an invalid row.

    A value that is already stored is kept, unless `overwrite` is set. If `config` has no sensor settings,
    those that the state was last screened with apply.
    """
    if config.sensors:
        rescreen_if_reconfigured(state, config)
    else:
        config = apply_stored_settings(state, config)
    result = ImportResult()
    valid_blocks = (_validate_block(block, state, config, result, max_sensors) for block in blocks)
    for batch in _iter_batches(valid_blocks):
        for table in _build_tables(batch, state.sensors.list_names()):
            result.changed_hours.update(state.hours.merge_raw(table, overwrite))
    rescreen_hours(state, config, sorted(result.changed_hours))
    if result.changed_hours:
        record_imported_sensors(state, min(result.changed_hours))
    state.commit()
    return result


def _validate_block(
    block: HourlyBlock, state: State, config: Config, result: ImportResult, max_sensors: int
) -> HourlyBlock:
    """Return the importable rows and values, with sensor ids as name indices, and count them in `result`."""
    is_in_period = (block.hours >= MIN_VALID_TIME) & (block.hours <= time.time() - HOUR)
    result.out_of_period_count += int((~is_in_period).sum())
    block = _resolve_locations(block.select_rows(is_in_period), config)
    grid_offset = get_grid_offset(state.values.utc_offset or 0)
    for hour in block.hours[block.hours % HOUR != grid_offset][:1].tolist():
        raise UserError(
            f"{format_time(hour)} is not the start of one of this site's hours, which start at "
            f":{grid_offset // 60:02} UTC. Check --timezone. Is the data finer than hourly? {CONVERSION_HINT}"
        )
    sensor_ids = np.zeros(len(block.names), np.int32)
    for row in np.sort(np.unique(block.name_indices, return_index=True)[1]).tolist():
        sensor = block.names[index := block.name_indices[row]]
        if sensor not in result.sensors and (name_error := get_name_error(sensor)):
            raise UserError(
                f"In the row of {format_time(int(block.hours[row]))}, {name_error}. {CONVERSION_HINT}"
            )
        sensor_ids[index] = state.sensors.register_name(sensor)
        if sensor_ids[index] >= max_sensors:
            raise UserError(f"A device serves up to {max_sensors:,} sensors, and this history has more.")
        result.sensors.add(sensor)
    result.row_count += len(block.hours)
    columns: dict[str, Floats] = {}
    for quantity, limits in config.known_quantities.items():
        if (column := block.columns.get(quantity)) is not None:
            out_of_range = (column < limits.low) | (column > limits.high)
            result.out_of_range_count += int(out_of_range.sum())
            columns[quantity] = np.where(out_of_range, np.nan, column).astype(np.float32)
    return HourlyBlock(block.hours, state.sensors.list_names(), sensor_ids[block.name_indices], columns)


def _resolve_locations(block: HourlyBlock, config: Config) -> HourlyBlock:
    """Return `block` with each device replaced by its location at the row's hour."""
    if config.placements.keys().isdisjoint(block.names):
        return block
    rows = zip(block.name_indices.tolist(), block.hours.tolist(), strict=True)
    locations = [resolve_location(block.names[index], hour, config) for index, hour in rows]
    return HourlyBlock(block.hours, *encode_categories(locations), block.columns)


def _iter_batches(blocks: Iterable[HourlyBlock]) -> Iterator[list[HourlyBlock]]:
    """Group the blocks that have values into lists of about `_BATCH_ROW_COUNT` rows."""
    batch: list[HourlyBlock] = []
    for block in blocks:
        if block.columns and len(block.hours):
            batch.append(block)
        if sum(len(item.hours) for item in batch) >= _BATCH_ROW_COUNT:
            yield batch
            batch = []
    if batch:
        yield batch


def _build_tables(blocks: list[HourlyBlock], sensor_names: list[str]) -> Iterator[HourlyTable]:
    """Yield the validated `blocks` as tables of bounded size. `sensor_names` is in id order."""
    hours = np.concatenate([block.hours for block in blocks])
    sensor_ids, sensor_indices = np.unique(
        np.concatenate([block.name_indices for block in blocks]), return_inverse=True
    )
    names = tuple(sensor_names[sensor_id] for sensor_id in sensor_ids.tolist())
    columns = {
        quantity: np.concatenate(
            [block.columns.get(quantity, create_nan_array(len(block.hours))) for block in blocks]
        )
        for quantity in dict.fromkeys(quantity for block in blocks for quantity in block.columns)
    }
    hour_count = min(_MAX_TABLE_CELLS // len(names), 90 * DAY // HOUR)
    shape, table_indices = (len(names), hour_count), (hours - hours.min()) // (hour_count * HOUR)
    for table_index in np.unique(table_indices).tolist():
        start, rows = int(hours.min()) + table_index * hour_count * HOUR, table_indices == table_index
        values = {quantity: column[rows] for quantity, column in columns.items()}
        yield HourlyTable(
            start,
            names,
            tuple(columns),
            _pivot_rows(hours[rows] - start, sensor_indices[rows], values, shape),
        )


def _pivot_rows(
    seconds: Ints, sensor_indices: Ints, columns: dict[str, Floats], shape: tuple[int, int]
) -> Floats:
    """Return the rows as [sensor, hour, quantity], with the mean where a sensor's hour has several."""
    offsets = seconds // HOUR
    if np.bincount(sensor_indices * shape[1] + offsets).max() == 1:
        table = create_nan_array(*shape, len(columns))
        values = [column % 360 if name == "wind_direction" else column for name, column in columns.items()]
        table[sensor_indices, offsets] = np.column_stack(values)
        return table
    means = []
    for quantity, column in columns.items():
        mask = ~np.isnan(column)
        readings = seconds[mask], sensor_indices[mask], column[mask].astype(np.float64)
        means.append(compute_hourly_means(*readings, shape, quantity))
    return np.stack(means, axis=-1)
