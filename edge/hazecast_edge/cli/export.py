"""`hazecast-edge export`."""

from datetime import UTC
from pathlib import Path

import click

from hazecast_edge.cli._options import OUTPUT_FILE, config_option, start_option, state_option
from hazecast_edge.data.quantities import FORECAST_POLLUTANTS


@click.command()
@click.argument("table", type=click.Choice(["hours", "forecasts", "outlooks"]))
@state_option
@config_option
@click.option(
    "--out",
    "output_file",
    required=True,
    type=OUTPUT_FILE,
    help="The CSV file to write; a .gz suffix compresses it.",
)
@click.option(
    "--daily", "daily_file", type=OUTPUT_FILE, help="With forecasts: also write the daily means here."
)
@click.option(
    "--target", type=click.Choice(FORECAST_POLLUTANTS), help="With forecasts: the pollutant. [default: pm25]"
)
@start_option
def command(
    table: str,
    state: Path | None,
    config_file: Path | None,
    output_file: Path,
    daily_file: Path | None,
    target: str | None,
    start: str | None,
) -> None:
    """Write the stored hours, forecasts or weather outlooks as CSV. The agent may be running."""
    from hazecast_edge.config.loader import load_config
    from hazecast_edge.data.hourly_csv import add_raw_columns, write_hourly_csv
    from hazecast_edge.data.outlook import decode_outlook
    from hazecast_edge.data.times import parse_time
    from hazecast_edge.sinks.csv_export import write_forecasts, write_outlooks
    from hazecast_edge.storage.state import open_reader

    if (daily_file or target) and table != "forecasts":
        raise click.UsageError(
            f"{'--daily' if daily_file else '--target'} applies only to `export forecasts`."
        )
    config, start_time = load_config(config_file, state=state), parse_time(start, UTC) if start else 0
    with open_reader(config.state) as reader:
        if table == "forecasts":
            batches = reader.forecasts.iter_batches(start_time, target=target or "pm25")
            count = write_forecasts(output_file, batches, daily_file)
        elif table == "outlooks":
            outlooks = [
                decode_outlook(payload, config.known_quantities)
                for payload in reader.outlooks.list_since(start_time)
            ]
            count = write_outlooks(output_file, outlooks)
        else:
            screened, raw = (reader.hours.iter_chunks(stage, start_time) for stage in ("screened", "raw"))
            count = write_hourly_csv(output_file, map(add_raw_columns, screened, raw, strict=True))
    click.echo(f"Wrote {count:,} {'sensor-hours' if table == 'hours' else table} to {output_file}.", err=True)
