"""`hazecast forecast`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hazecast_edge.cli._options import OUTPUT_FILE
from hazecast_edge.common.errors import UserError
from hazecast_edge.data.times import HOUR, format_time, parse_time
from hazecast_trainer.cli._options import (
    load_outlooks,
    outlook_option,
    pass_history,
    standard_option,
    target_option,
)

if TYPE_CHECKING:
    from hazecast_edge.config.site import Config
    from hazecast_trainer.readers import History

IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
TABLE_SUFFIXES = (".csv", ".gz")
MAX_PANELS = 12


@click.command("forecast")
@click.argument("model_name", metavar="MODEL")
@pass_history
@click.option("--at", metavar="T", help="The origin.  [default: the last observed hour]")
@outlook_option
@target_option
@standard_option
@click.option(
    "--show", "sensor_names", metavar="SENSOR", multiple=True, help="Show only this sensor; repeatable."
)
@click.option(
    "--out",
    "output_files",
    type=OUTPUT_FILE,
    multiple=True,
    help="Save the plot (.png, .svg, .pdf) or the table (.csv); repeatable.",
)
def command(
    config: Config,
    history: History,
    model_name: str,
    at: str | None,
    outlook_file: Path | None,
    target: str,
    sensor_names: tuple[str, ...],
    output_files: tuple[Path, ...],
) -> None:
    """Forecast the 96 hours after FILE..., and plot them. MODEL is a file, or the word starter."""
    from hazecast_edge.aqi.standards import STANDARDS
    from hazecast_edge.common.text import format_names
    from hazecast_edge.inference.model_file import load_model
    from hazecast_edge.sinks.csv_export import write_forecasts
    from hazecast_trainer.evaluation.backtest import forecast_latest, list_backtest_warnings
    from hazecast_trainer.reports.terminal import create_console
    from hazecast_trainer.reports.terminal_plot import render_forecast, render_overview

    if unsupported := [
        path for path in output_files if path.suffix.lower() not in IMAGE_SUFFIXES + TABLE_SUFFIXES
    ]:
        raise UserError(
            f"The format of --out {unsupported[0]} is unknown. End its name in .png, .svg, .pdf or .csv."
        )
    if unknown := [name for name in sensor_names if name not in history.raw.sensors]:
        raise UserError(f"There is no sensor {unknown[0]!r}, only {format_names(history.raw.sensors)}.")
    model, outlooks, zone = load_model(model_name), load_outlooks(outlook_file, config, history), history.zone
    batches = forecast_latest(
        model, history, config, outlooks, parse_time(at, zone) if at else None, sensor_names, target
    )
    forecasts = [(batch, row) for batch in batches for row in range(len(batch.sensors))]

    console, newest = create_console(), batches[0]
    console.print(
        f"From {format_time(newest.origin, zone)}, on {newest.history_hours[0]} hours of history.\n"
    )
    console.print(render_forecast(newest, 0, config.answers, zone, console.width), "")
    console.print(render_overview(forecasts, config.answers, zone), "")
    forecast_sensors = {name for batch in batches for name in batch.sensors}
    if stale := sorted({*(sensor_names or history.raw.sensors)} - forecast_sensors):
        console.print(f"No forecast for {format_names(stale)}: no valid reading in the last day.")
    for warning in list_backtest_warnings(model, history, newest.origin + HOUR, outlooks, target):
        console.print(warning)
    for path in output_files:
        detail = ""
        if path.suffix.lower() in IMAGE_SUFFIXES:
            from hazecast_trainer.reports.forecast_plot import save_forecast_plot

            save_forecast_plot(path, forecasts[:MAX_PANELS], STANDARDS[config.answers.standard], zone)
            if len(forecasts) > MAX_PANELS:
                detail = f", with the first {MAX_PANELS} sensors; --show selects others"
        else:
            write_forecasts(path, batches)
        console.print(f"Wrote {path}{detail}.")
