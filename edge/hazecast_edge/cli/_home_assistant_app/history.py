"""Imports the recorder's hourly statistics: a new entity's history, and the hours that the app missed."""

import time
from collections.abc import Iterator
from datetime import UTC

from hazecast_edge.cli._home_assistant_app.discovery import Site
from hazecast_edge.cli._home_assistant_app.records import AppRecords
from hazecast_edge.cli._home_assistant_app.selection import Measurement
from hazecast_edge.data.sensor_names import MAX_SENSORS
from hazecast_edge.data.times import DAY, HOUR, get_grid_offset, parse_time, round_down_to_hour
from hazecast_edge.data.units import get_conversion
from hazecast_edge.ingest.backfill.blocks import HourlyRow, iter_row_blocks
from hazecast_edge.ingest.backfill.importer import import_hours, set_hour_grid
from hazecast_edge.net.home_assistant_api import HomeAssistantClient
from hazecast_edge.storage.database import lock_directory
from hazecast_edge.storage.state import open_writer

_MAX_HISTORY = 730 * DAY
_OVERLAP = DAY  # the recorder compiles an hour only after its end, and later still after an outage


def import_history(client: HomeAssistantClient, site: Site, records: AppRecords) -> int:
    """Fill the state's gaps, update `records`, and return the number of changed hours. Stop the agent first.

    Raise HttpRequestError or UserError, with nothing changed.
    """
    now = int(time.time())

    def iter_rows(grid_offset: int) -> Iterator[HourlyRow]:
        for name, sensor in site.sensors.items():
            for item in sensor.measurements.values():
                imported_until = records.sensors[name].imported_until.get(item.entity_id, 0)
                start = max(imported_until - _OVERLAP, now - _MAX_HISTORY)
                for utc_hour, value in _iter_means(client, item, start, now):
                    # Where local hours start between UTC hours, the one that overlaps most gets the mean.
                    yield round_down_to_hour(utc_hour + HOUR // 2, grid_offset), name, {item.quantity: value}

    with lock_directory(site.config.state), open_writer(site.config.state) as state:
        set_hour_grid(state, site.config, None)
        blocks = iter_row_blocks(iter_rows(get_grid_offset(state.values.utc_offset or 0)))
        result = import_hours(state, site.config, blocks, overwrite=False, max_sensors=MAX_SENSORS)
    for name, sensor in site.sensors.items():
        records.sensors[name].imported_until = {item.entity_id: now for item in sensor.measurements.values()}
    return len(result.changed_hours)


def _iter_means(
    client: HomeAssistantClient, item: Measurement, start: int, end: int
) -> Iterator[tuple[int, float]]:
    """Yield (UTC hour, mean in the canonical unit)."""
    scale, offset = get_conversion(item.quantity, item.unit)
    for _, hours in client.iter_hourly_means([item.entity_id], start, end):
        for hour in hours:
            if hour.mean is not None:
                yield parse_time(hour.start, UTC), hour.mean * scale + offset
