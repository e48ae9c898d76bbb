"""`hazecast-edge import`."""

from datetime import UTC
from itertools import chain
from pathlib import Path
from typing import Any

import click

from hazecast_edge.cli import _options
from hazecast_edge.common.errors import UserError


@click.command("import")
@click.argument("files", metavar="[FILE...]", nargs=-1, type=_options.INPUT_FILE)
@_options.state_option
@_options.config_option
@_options.timezone_option
@_options.prefix_option
@_options.influx_url_option
@_options.influx_bucket_option
@_options.start_option
@click.option("--overwrite", is_flag=True, help="Replace values that the state already has.")
def command(
    files: tuple[Path, ...], config_file: Path | None, start: str | None, overwrite: bool, **overrides: Any
) -> None:
    """Import history from hourly tables, or from the InfluxDB that an agent wrote to. Stop the agent first.

    With no FILE and no --influx, it reads the configured InfluxDB.
    """
    from hazecast_edge.config.loader import load_config
    from hazecast_edge.data.sensor_names import MAX_SENSORS
    from hazecast_edge.data.times import format_time, parse_time
    from hazecast_edge.ingest.backfill.blocks import iter_row_blocks
    from hazecast_edge.ingest.backfill.csv_reader import HourlyCsvReader
    from hazecast_edge.ingest.backfill.delimited_text import format_input_names
    from hazecast_edge.ingest.backfill.importer import import_hours, set_hour_grid
    from hazecast_edge.ingest.backfill.influx_reader import OBSERVATION_MEASUREMENT, InfluxReader
    from hazecast_edge.storage.database import lock_directory
    from hazecast_edge.storage.state import open_writer

    config = load_config(config_file, **overrides)
    if config_file:  # hours are screened as the agent screens them
        from hazecast_edge.config.overlay import apply_overlay, parse_overlay
        from hazecast_edge.updates.remote_config import read_remote_config  # loads ONNX Runtime

        if remote := read_remote_config(config):
            config = apply_overlay(config, parse_overlay(remote[1]))
    start_time = parse_time(start, UTC) if start else None
    readers = [HourlyCsvReader(file, config.known_quantities, config.zone) for file in files]
    block_sources = [iter(reader) for reader in readers]
    if config.influx and (overrides["influx__url"] or not files):
        rows = InfluxReader(config.influx).iter_observations(config.site_tag, start_time)
        block_sources.append(iter_row_blocks(rows))
    if not block_sources:
        raise click.UsageError("Name an hourly table, or give --influx URL --bucket NAME.")
    blocks = (
        block if start_time is None else block.select_rows(block.hours >= start_time)
        for block in chain(*block_sources)
    )
    with lock_directory(config.state), open_writer(config.state) as state:
        set_hour_grid(state, config, readers[0].read_utc_offset() if readers else None)
        result = import_hours(state, config, blocks, overwrite, MAX_SENSORS)

    for warning in chain(*(reader.list_warnings() for reader in readers)):
        click.echo(warning)
    if result.out_of_period_count:
        click.echo(
            f"Left out {result.out_of_period_count:,} rows of hours that have not ended, or from before 2000."
        )
    if result.out_of_range_count:
        click.echo(f"Left out {result.out_of_range_count:,} values outside their quantity's range.")
    if not result.row_count:
        source_names = (
            format_input_names([*map(str, files)]) or f"the measurement `{OBSERVATION_MEASUREMENT}`"
        )
        raise UserError(
            f"Found no hours to import in {source_names}" + (f" from {start} on." if start else ".")
        )
    click.echo(f"Read {result.row_count:,} sensor-hours of {format_input_names(sorted(result.sensors), 5)}.")
    if changed_hours := sorted(result.changed_hours):
        period = f"from {format_time(changed_hours[0])} to {format_time(changed_hours[-1])}"
        click.echo(f"{len(changed_hours):,} hours are new or changed in {config.state}, {period}.")
    else:
        remedy = "." if overwrite else "; --overwrite replaces them."
        click.echo(f"Nothing changed: {config.state} has these hours{remedy}")
