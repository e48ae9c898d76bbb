"""`hazecast backtest`."""

from collections import deque
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hazecast_edge.cli._options import OUTPUT_FILE
from hazecast_trainer.cli._options import (
    THRESHOLD_RANGE,
    load_outlooks,
    outlook_option,
    pass_history,
    standard_option,
    target_option,
)

if TYPE_CHECKING:
    from hazecast_edge.config.site import Config
    from hazecast_edge.data.forecasts import ForecastBatch
    from hazecast_trainer.readers import History


@click.command("backtest")
@click.argument("model_name", metavar="MODEL")
@pass_history
@click.option("--from", "start", metavar="TIME", required=True, help="The first origin.")
@click.option(
    "--every", metavar="HOURS", type=click.IntRange(1), default=1, help="The interval between origins."
)
@outlook_option
@target_option
@click.option(
    "--out",
    "output_file",
    type=OUTPUT_FILE,
    help="The hourly forecast table to write. Optional with --index.",
)
@click.option(
    "--daily",
    "daily_file",
    type=OUTPUT_FILE,
    help="Also write daily means and their chances of exceedance here.",
)
@click.option(
    "--index",
    "index_file",
    type=OUTPUT_FILE,
    help="Forecast every pollutant, and write each day's overall index here.",
)
@standard_option
@click.option(
    "--threshold",
    metavar="UG",
    type=THRESHOLD_RANGE,
    help="The limit on a daily mean, in µg/m³.  [default for pm25: the site's, the model's, or 35]",
)
def command(
    config: Config,
    history: History,
    model_name: str,
    start: str,
    every: int,
    outlook_file: Path | None,
    target: str,
    output_file: Path | None,
    daily_file: Path | None,
    index_file: Path | None,
    threshold: float | None,
) -> None:
    """Write the forecasts that a device running MODEL would have made over FILE...

    MODEL is a file, or the word starter.
    """
    from hazecast_edge.aqi.standards import STANDARDS
    from hazecast_edge.data.forecasts import ForecastSet
    from hazecast_edge.data.times import parse_time
    from hazecast_edge.inference.model_file import load_model
    from hazecast_edge.sinks.csv_export import write_forecasts
    from hazecast_trainer.evaluation.backtest import (
        list_backtest_warnings,
        run_backtest,
        run_overall_backtest,
    )
    from hazecast_trainer.evaluation.index_table import IndexRow, iter_index_rows, write_index_table
    from hazecast_trainer.reports.terminal import print_blocks, show_progress

    _check_output_files({"--out": output_file, "--daily": daily_file, "--index": index_file})
    model, first_origin = load_model(model_name), parse_time(start, history.zone)
    outlooks = load_outlooks(outlook_file, config, history)
    arguments = model, history, config, first_origin, outlooks, every, threshold
    if index_file:
        sets = run_overall_backtest(*arguments, target if output_file else None)
    else:
        sets = (ForecastSet.from_batches([batch]) for batch in run_backtest(*arguments, target))
    for warning in list_backtest_warnings(model, history, first_origin, outlooks, target):
        click.echo(f"Note: {warning}", err=True)

    standard, index_rows, pollutants = STANDARDS[config.answers.standard], list[IndexRow](), dict[str, None]()

    def iter_target_batches() -> Iterator[ForecastBatch]:
        with show_progress("Forecasting", history.raw.end - first_origin) as update:
            for forecasts in sets:
                update(completed=forecasts.origin - first_origin)
                if index_file:
                    index_rows.extend(iter_index_rows(forecasts, standard, history.zone))
                    pollutants.update({name: None for name in forecasts.batches if name in standard.scales})
                if batch := forecasts.batches.get(target):
                    yield batch

    if output_file:
        count = write_forecasts(output_file, iter_target_batches(), daily_file)
        option = "" if target == "pm25" else f" --target {target}"
        print_blocks(f"Wrote {count:,} forecasts to {output_file}. `hazecast verify{option}` scores them.")
    else:
        deque(iter_target_batches(), maxlen=0)
    if index_file:
        write_index_table(index_file, index_rows)
        print_blocks(
            f"Wrote {len(index_rows):,} days of {standard.title} to {index_file}, "
            f"over {', '.join(pollutants)}. "
            f"`hazecast verify --standard {standard.name}` scores them."
        )


def _check_output_files(paths: dict[str, Path | None]) -> None:
    """Raise a usage error unless `paths`, by option, are distinct and include a table that stands alone."""
    if not paths["--out"] and (paths["--daily"] or not paths["--index"]):
        raise click.UsageError("Missing option '--out'.")
    given = {option: path.resolve() for option, path in paths.items() if path}
    for first, second in combinations(given, 2):
        if given[first] == given[second]:
            raise click.UsageError(f"{first} and {second} name the same file. Give different paths.")
