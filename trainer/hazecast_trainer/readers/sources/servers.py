"""Read history from InfluxDB, Home Assistant or an agent's state database."""

from collections.abc import Iterator
from datetime import UTC
from itertools import batched
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import msgspec
import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.connections import InfluxConfig, validate_url
from hazecast_edge.config.site import DEFAULT_PREFIX, Config
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.sensor_names import to_cell
from hazecast_edge.data.times import create_fixed_zone, format_time, parse_time
from hazecast_edge.ingest.backfill.blocks import HourlyRow
from hazecast_edge.ingest.backfill.delimited_text import format_input_names
from hazecast_edge.ingest.backfill.influx_reader import OBSERVATION_MEASUREMENT, InfluxReader
from hazecast_edge.net.influx_query import Series
from hazecast_edge.storage.state import open_reader
from hazecast_trainer.readers.site_names import qualify_sensor_name
from hazecast_trainer.readers.sources.home_assistant import read_home_assistant
from hazecast_trainer.readers.sources.sheets import Sheet

_ADDRESS_FORMATS = "influx+http://HOST:8086/BUCKET[/MEASUREMENT] or homeassistant+http://HOST:8123"
_BATCH_ROWS = 50_000


def read_server(address: str, config: Config) -> Sheet:
    """Return the history at `address`, a URL with the prefix `influx+` or `homeassistant+`."""
    server_type, _, url = address.partition("+")
    if server_type not in ("influx", "homeassistant"):
        raise UserError(
            f"A server's address looks like {_ADDRESS_FORMATS}. Download a file before you name it."
        )
    try:
        validate_url(url, "http", "https")
    except ValueError as error:
        raise UserError(f"Cannot use that {server_type} address: {error}.") from None
    parts = urlsplit(url)
    server_url = f"{parts.scheme}://{parts.netloc}"
    query = parse_qs(parts.query.replace("+", "%2B"), keep_blank_values=True)  # + is an offset's sign
    if query.keys() - {"from"}:
        raise UserError("A server's address takes only ?from=TIME. Secrets come from the environment.")
    start = parse_time(query["from"][0], config.zone or UTC) if query else None
    if server_type == "homeassistant":
        return read_home_assistant(server_url, start)
    if not (segments := [unquote(segment) for segment in parts.path.split("/") if segment]):
        raise UserError(f"Name the bucket too, as in influx+{server_url}/air.")
    return _read_influx(server_url, segments[0], "/".join(segments[1:]), start, config)


def _read_influx(server_url: str, bucket: str, measurement: str, start: int | None, config: Config) -> Sheet:
    # Send the configured credentials and certificates only to the configured server.
    if config.influx and config.influx.url.rstrip("/") == server_url:
        reader = InfluxReader(msgspec.structs.replace(config.influx, bucket=bucket))
    else:
        reader = InfluxReader(InfluxConfig(server_url, bucket))
    available = reader.list_measurements()
    measurement = measurement or (available[0] if len(available) == 1 else OBSERVATION_MEASUREMENT)
    if measurement not in available:
        raise UserError(
            f"{reader.name} has no measurement {measurement!r} in {bucket!r}; it has: "
            f"{format_input_names(available, 40) or 'none'}. Check the bucket, and name one as in "
            f"influx+{server_url}/{bucket}/MEASUREMENT."
        )
    if measurement == OBSERVATION_MEASUREMENT:
        rows = (
            {"time": hour, "sensor": to_cell(name)} | values
            for hour, name, values in _iter_observations(reader, config, start)
        )
        frames = [
            pl.from_dicts(batch, infer_schema_length=None)
            for batch in batched(rows, _BATCH_ROWS, strict=False)
        ]
    else:
        frames = [_convert_series(series) for series in reader.iter_series(measurement, start)]
    if not frames:
        raise UserError(f"{reader.name} has no points of {measurement!r} in that period.")
    return Sheet(f"{bucket}/{measurement}", pl.concat(frames, how="diagonal_relaxed"))


def _iter_observations(reader: InfluxReader, config: Config, start: int | None) -> Iterator[HourlyRow]:
    if not config.has_wildcard:
        yield from reader.iter_observations(config.site_tag, start)
        return
    for site_tag, (hour, name, values) in reader.iter_all_observations(start):
        if config.covers_site(site := site_tag or DEFAULT_PREFIX):
            yield hour, qualify_sensor_name(name, site), values


def _convert_series(series: Series) -> pl.DataFrame:
    columns = zip(series.columns, zip(*series.values, strict=True), strict=True)
    frame = pl.DataFrame([pl.Series(name, cells, strict=False) for name, cells in columns])
    return frame.with_columns(
        pl.lit(value or None, pl.String).alias(tag) for tag, value in series.tags.items()
    )


def read_agent_state(directory: Path) -> Sheet:
    """Return the raw hours in the state `directory`, whether or not its agent is running."""
    with open_reader(directory) as state:
        frames = [_convert_hourly_table(table) for table in state.hours.iter_chunks("raw")]
    if not frames:
        raise UserError(
            f"The state in {directory} holds no hours yet. Let the agent run for at least an hour."
        )
    return Sheet(str(directory), pl.concat(frames))


def _convert_hourly_table(table: HourlyTable) -> pl.DataFrame:
    hours, sensors = table.find_populated_rows()
    zone = create_fixed_zone(table.utc_offset)
    times = pl.Series([format_time(hour, zone) for hour in table.hours.tolist()])
    names = pl.Series([*map(to_cell, table.sensors)])
    frame = pl.DataFrame(table.values[sensors, hours], list(table.quantities), orient="row", nan_to_null=True)
    return frame.with_columns(time=times.gather(hours), sensor=names.gather(sensors))
