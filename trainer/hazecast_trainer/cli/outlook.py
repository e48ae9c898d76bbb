"""`hazecast outlook`."""

import os
import time
from datetime import UTC
from pathlib import Path

import click

from hazecast_edge.cli._options import OUTPUT_FILE, config_option
from hazecast_edge.common.errors import UserError
from hazecast_edge.data.times import format_time, parse_time


@click.command("outlook")
@click.option("--lat", "latitude", type=click.FloatRange(-90, 90), help="The latitude, in degrees north.")
@click.option("--lon", "longitude", type=click.FloatRange(-180, 180), help="The longitude, in degrees east.")
@click.option(
    "--from",
    "start",
    metavar="T",
    required=True,
    help="An ISO date or time, which is UTC unless it has an offset.",
)
@click.option("--until", metavar="T", help="The end of the period.  [default: now]")
@click.option("--out", "output_file", type=OUTPUT_FILE, default="outlook.csv", help="The CSV file to write.")
@click.option("--cams/--no-cams", default=None, help="Include CAMS pollutants.  [default: cams]")
@click.option("--server", metavar="URL", help="A self-hosted Open-Meteo server.")
@config_option
def command(
    latitude: float | None,
    longitude: float | None,
    start: str,
    until: str | None,
    output_file: Path,
    cams: bool | None,
    server: str | None,
    config_file: Path | None,
) -> None:
    """Fetch past weather forecasts from Open-Meteo, as they were issued, for `train --outlook`.

    The coordinates default to those under [outlook] in --config. Open-Meteo's free service is for
    non-commercial use; otherwise set HAZECAST_OPEN_METEO_KEY to a key of the Professional plan or above.
    """
    from hazecast_edge.config.loader import load_config
    from hazecast_edge.config.services import MET_NORWAY
    from hazecast_edge.sinks.csv_export import write_outlooks
    from hazecast_edge.weather.open_meteo import ATTRIBUTION_TEXT, FIRST_WEATHER_RUN
    from hazecast_trainer.readers.outlook_archive import fetch_runs, list_runs
    from hazecast_trainer.reports.terminal import show_progress

    if config_file is None and None in (latitude, longitude):
        raise UserError("Give the site's coordinates, as in --lat 52.23 --lon 21.01.")
    outlook_config = load_config(
        config_file,
        outlook__latitude=latitude,
        outlook__longitude=longitude,
        outlook__cams=cams,
        outlook__server=server,
    ).outlook
    if outlook_config is None or outlook_config.url:
        raise UserError(f"{config_file} has no latitude and longitude under [outlook]. Give --lat and --lon.")
    if outlook_config.provider == MET_NORWAY:
        raise UserError(
            f"{config_file} selects MET Norway, which has no archive of forecasts. Train on the output of "
            "`hazecast-edge export outlooks`, or give --lat and --lon without --config to use Open-Meteo."
        )
    start_time, now = parse_time(start, UTC), int(time.time())
    end_time = min(parse_time(until, UTC), now) if until else now
    archive_note = f"Open-Meteo's archive begins on {format_time(FIRST_WEATHER_RUN)[:10]}"
    if start_time >= end_time or not (runs := list_runs(start_time, end_time)):
        raise UserError(f"No forecast was issued in that period: {archive_note}. Check --from and --until.")
    if start_time < FIRST_WEATHER_RUN:
        click.echo(f"{archive_note}. Earlier hours will train without an outlook.", err=True)

    cache_directory = (
        Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "hazecast" / "outlooks"
    )
    with show_progress("Fetching runs", len(runs)) as update:
        outlooks = fetch_runs(outlook_config, runs, cache_directory, lambda: update(advance=1))
    if not outlooks:
        raise UserError(
            f"The archive has none of the {len(runs):,} runs of that period. Try a longer period."
        )
    write_outlooks(output_file, outlooks)
    cams_count = sum("pm25" in outlook.quantities for outlook in outlooks)
    summary = f"Wrote {len(outlooks):,} outlooks to {output_file}, {cams_count:,} of them with CAMS."
    if missing_count := len(runs) - len(outlooks):
        summary += f" The archive lacks {missing_count:,} more."
    click.echo(f"{summary}\n{ATTRIBUTION_TEXT}")
