"""Reads the stored rows after a cursor as batches of line protocol."""

from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property

from hazecast_edge.config.site import Config
from hazecast_edge.sinks.influx.line_protocol import (
    encode_forecast_lines,
    encode_observation_lines,
    split_lines,
)
from hazecast_edge.storage.forecast_table import FORECAST_BATCH_SIZE
from hazecast_edge.storage.outbox import OutboxTable
from hazecast_edge.storage.state import State

SENSOR_HOURS_PER_BATCH = 5000


@dataclass(frozen=True)
class Batch:
    last_id: int
    body: bytes
    hours: list[int]  # of the rows of `hours`; empty for forecasts

    @cached_property
    def lines(self) -> list[bytes]:
        return split_lines(self.body)


def read_batch(
    state: State,
    config: Config,
    zone: tzinfo,
    table: OutboxTable,
    cursor: int,
    max_id: int = 2**62,
    max_forecasts: int = FORECAST_BATCH_SIZE,
) -> Batch:
    """Return the next rows of `table` with ids in (`cursor`, `max_id`]. `last_id` is `cursor` if none."""
    if table == "hours":
        row_count = SENSOR_HOURS_PER_BATCH // (len(state.sensors.list_names()) + 10) + 1
        rows = list(state.hours.read_after(cursor, state.outbox.count_rows(table, cursor, max_id, row_count)))
        last_id, hours = max((row_id for row_id, _ in rows), default=cursor), [hour.start for _, hour in rows]
        body = b"".join(encode_observation_lines(hour, config) for _, hour in rows)
    else:
        (last_id, sets), hours = state.forecasts.read_after(cursor, max_forecasts, max_id), []
        body = b"".join(encode_forecast_lines(forecasts, config, zone) for forecasts in sets)
    return Batch(last_id, body, hours)
