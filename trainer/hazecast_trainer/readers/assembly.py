"""Average batches of readings into one hourly table."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import tzinfo
from itertools import compress, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.aliases import parse_label
from hazecast_edge.data.arrays import Bools, Ints, create_nan_array
from hazecast_edge.data.hourly_table import HourlyTable, compute_hourly_means
from hazecast_edge.data.quantities import POLLUTANTS
from hazecast_edge.data.times import (
    HOUR,
    format_time,
    get_grid_offset,
    get_standard_offset,
    round_down_to_hour,
)
from hazecast_edge.data.units import normalize_symbols
from hazecast_edge.ingest.backfill.delimited_text import format_input_names
from hazecast_trainer.readers.batches import ReadingBatch

MAX_CELLS = 500_000_000  # sensors × hours × quantities: 2 GB

_BLOCK_SIZE = 100_000  # readings averaged at once; they fit in the CPU cache


def choose_utc_offset(
    batches: Sequence[ReadingBatch], zone: tzinfo, is_configured: bool
) -> tuple[int, list[str]]:
    """Return the offset in seconds that defines the hour grid, and a warning if hourly data is off that grid.

    The offset is the standard one of `zone`. A zone that was only detected yields to data on the UTC grid.
    """
    offset = get_standard_offset(zone, max(int(batch.times.max()) for batch in batches))
    times = np.concatenate([batch.times[:: len(batch.times) // 5000 | 1] for batch in batches])
    phases = np.unique((times + 1) // 60 % 60 * 60)  # the end of a period is stored one second early
    if len(phases) > 1 or phases[0] == get_grid_offset(offset) or phases[0] % 900 or np.ptp(times) < HOUR:
        return offset, []
    if phases[0] == 0 and not is_configured:
        return 0, []
    return offset, [
        f"The readings are hourly, at :{phases[0] // 60:02} UTC, but the site's hours start at "
        f":{get_grid_offset(offset) // 60:02} UTC. Each counts for the hour that contains it. "
        "Check --timezone."
    ]


def assemble_table(
    batches: Sequence[ReadingBatch], quantity_order: Sequence[str], utc_offset: int
) -> HourlyTable:
    """Return the hourly means of `batches`, with sorted sensors and quantities in `quantity_order`."""
    sensors = sorted({batch.sensor_names[code] for batch in batches for code in _find_used_codes(batch)})
    quantities = [name for name in quantity_order if any(name in batch.columns for batch in batches)]
    start = round_down_to_hour(min(int(batch.times.min()) for batch in batches), get_grid_offset(utc_offset))
    last_time = max(int(batch.times.max()) for batch in batches)
    shape = len(sensors), (last_time - start) // HOUR + 1, len(quantities)
    if shape[0] * shape[1] * shape[2] > MAX_CELLS:
        raise UserError(
            f"{shape[0]:,} sensors from {format_time(start)[:10]} to {format_time(last_time)[:10]} make a "
            f"table of over {MAX_CELLS:,} values. "
            "Choose sensors with --only, or check --column sensor=HEADER."
        )
    table = HourlyTable(start, tuple(sensors), tuple(quantities), create_nan_array(*shape), utc_offset)
    # Quantities that occur in the same batches share one sort.
    quantities_by_batches: defaultdict[tuple[int, ...], list[str]] = defaultdict(list)
    for quantity in quantities:
        indices = tuple(index for index, batch in enumerate(batches) if quantity in batch.columns)
        quantities_by_batches[indices].append(quantity)
    for indices, names in quantities_by_batches.items():
        _fill_hourly_means(table, [batches[index] for index in indices], names)
    return table


def _find_used_codes(batch: ReadingBatch) -> Ints:
    is_used = np.zeros(len(batch.sensor_names), bool)
    is_used[batch.sensor_codes if len(batch.sensor_names) > 1 else 0] = True
    return np.flatnonzero(is_used)


def _fill_hourly_means(
    table: HourlyTable, batches: Sequence[ReadingBatch], quantities: Sequence[str]
) -> None:
    """Write `quantities` into the newly allocated `table`, in parallel blocks of whole hours."""
    sensor_indices = {name: index for index, name in enumerate(table.sensors)}
    dtype = np.min_scalar_type(len(sensor_indices))
    lookups = (
        np.array([sensor_indices.get(name, 0) for name in batch.sensor_names], dtype) for batch in batches
    )
    sensors = _concatenate_arrays(
        [lookup[batch.sensor_codes] for lookup, batch in zip(lookups, batches, strict=True)]
    )
    times = _concatenate_arrays([batch.times for batch in batches])
    columns = {name: _concatenate_arrays([batch.columns[name] for batch in batches]) for name in quantities}
    order = None if (times[1:] >= times[:-1]).all() else _sort_by_hour(times, table)
    block_times = times[::_BLOCK_SIZE] if order is None else times[order[::_BLOCK_SIZE]]
    hour_bounds = [*np.unique((block_times - table.start) // HOUR).tolist(), table.length]
    row_bounds = np.searchsorted(times, table.start + np.array(hour_bounds) * HOUR, sorter=order).tolist()

    def average_block(hours: tuple[int, int], rows: tuple[int, int]) -> None:
        block = slice(*rows) if order is None else order[slice(*rows)]
        seconds, block_sensors = times[block] - (table.start + hours[0] * HOUR), sensors[block]
        shape = len(table.sensors), hours[1] - hours[0]
        for quantity, column in columns.items():
            values = column[block]
            valid = ~is_missing if (is_missing := np.isnan(values)).any() else slice(None)
            table.get_column(quantity)[:, slice(*hours)] = compute_hourly_means(
                seconds[valid], block_sensors[valid], values[valid], shape, quantity
            )

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        list(pool.map(average_block, pairwise(hour_bounds), pairwise(row_bounds)))


def _concatenate_arrays(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)  # avoids copying a single array


def _sort_by_hour(times: Ints, table: HourlyTable) -> Ints:
    """Return the sort order. NumPy radix-sorts 16-bit keys, which cover seven years of hours."""
    hours = times - table.start
    hours //= HOUR
    return np.argsort(hours.astype(np.min_scalar_type(table.length)), kind="stable")


def merge_name_variants(
    table: HourlyTable, configured_names: Collection[str]
) -> tuple[HourlyTable, list[str]]:
    """Return `table` with sensors such as Roof, ROOF and "Roof." merged, and a warning for each merge.

    Variants stay separate if they have a quantity in the same hour, or if several are in `configured_names`.
    """
    variants: defaultdict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(table.sensors):
        variants[normalize_symbols(name).casefold().rstrip(".")].append(index)
    is_retained, merged_values, warnings = np.ones(len(table.sensors), bool), {}, []
    for rows in (rows for rows in variants.values() if len(rows) > 1):
        is_valid, names = ~np.isnan(table.values[rows]), [table.sensors[row] for row in rows]
        if is_valid.sum(axis=0).max() <= 1 and sum(name in configured_names for name in names) <= 1:
            best = max(
                range(len(rows)), key=lambda index: (names[index] in configured_names, is_valid[index].sum())
            )
            merged_values[names[best]] = np.fmax.reduce(table.values[rows])
            is_retained[rows] = np.arange(len(rows)) == best
            warnings.append(f"Read {format_input_names(names)} as one sensor, {names[best]}.")
    merged = _filter_sensors(table, is_retained)  # a copy whenever there is a merge
    for name, values in merged_values.items():
        merged.values[merged.sensors.index(name)] = values
    return merged, warnings


def select_pollutant_sensors(
    table: HourlyTable, separate_sensors: Collection[str]
) -> tuple[HourlyTable, list[str]]:
    """Return the sensors that measure a pollutant, without empty quantities, and a warning about any others.

    `separate_sensors` come from tables without PM2.5. If the only sensor left out is one of them, its values
    fill everyone's gaps. One that is named after a quantity, as from no2.csv, is not a station.
    """
    is_station = np.zeros(len(table.sensors), bool)
    for quantity in POLLUTANTS.intersection(table.quantities):
        is_station |= ~np.isnan(table.get_column(quantity)).all(axis=1)
    is_station &= [not (name in separate_sensors and parse_label(name)) for name in table.sensors]
    is_station |= ~np.isnan(table.get_column("pm25")).all(axis=1)
    others, selected = _filter_sensors(table, ~is_station), _filter_sensors(table, is_station)
    warnings = []
    if len(others.sensors) == 1 and others.sensors[0] in separate_sensors:
        np.copyto(selected.values, others.values, where=np.isnan(selected.values))  # `selected` is a copy
        warnings.append(
            f"{others.sensors[0]} has no PM2.5, so its readings apply to every sensor that lacks them."
        )
    elif others.sensors:
        warnings.append(
            f"Left out {format_input_names(others.sensors)}: not an air-quality station. "
            "To combine devices into one sensor, list them under one [sensors.NAME] in the configuration."
        )
    quantities = [name for name in selected.quantities if not np.isnan(selected.get_column(name)).all()]
    if len(quantities) < len(selected.quantities):
        selected = selected.select_quantities(quantities)
    return selected, warnings


def _filter_sensors(table: HourlyTable, mask: Bools) -> HourlyTable:
    if mask.all():
        return table
    return replace(table, sensors=tuple(compress(table.sensors, mask)), values=table.values[mask])
