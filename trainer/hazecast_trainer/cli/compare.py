"""`hazecast compare`."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hazecast_edge.cli._options import INPUT_FILE, OUTPUT_FILE
from hazecast_edge.common.errors import UserError
from hazecast_trainer.cli import _options
from hazecast_trainer.registry import MODEL_NAMES

if TYPE_CHECKING:
    from hazecast_edge.config.site import Config
    from hazecast_trainer.comparison.holdout import ComparisonInputs
    from hazecast_trainer.comparison.result import ComparisonResult, ProgressCallback
    from hazecast_trainer.readers import Hints, History

CompareFunction = Callable[..., "ComparisonResult"]

_trials_option = click.option(
    "--trials", type=click.IntRange(1, 10_000), default=16, help="The number of trials in each search."
)


def _report_result(compare: CompareFunction) -> _options.Callback:
    """Call `compare` with `seed` and `progress`, then print and write the result that it returns."""

    @click.option("--out", "output_file", type=OUTPUT_FILE, help="Write the table here, as CSV.")
    @click.option(
        "--report", "report_file", type=OUTPUT_FILE, help="Write tables and charts here, as one HTML page."
    )
    @click.option(
        "--seed", type=click.IntRange(0, 2**30), default=0, help="The random seed for sampling and fitting."
    )
    @click.option(
        "--jobs", type=click.IntRange(1, 1024), help="The number of parallel fits.  [default: one per core]"
    )
    @functools.wraps(compare)
    def run_comparison(
        output_file: Path | None, report_file: Path | None, jobs: int | None, **options: Any
    ) -> None:
        from hazecast_trainer.reports.terminal import print_blocks, show_progress
        from hazecast_trainer.tuning.workers import use_workers

        context = click.get_current_context()
        with (
            use_workers(jobs, options.pop("scheduler", None)),
            show_progress(f"Comparing {context.info_name}") as update,
        ):
            result = compare(progress=update, **options)
        if output_file:
            result.write_table(output_file)
        if report_file:
            file_names = ", ".join(Path(file).name for file in context.params["files"][:3])
            result.write_report(report_file, f"Methods compared: {context.info_name}", file_names)
        print_blocks(*result.to_blocks(), *(f"Wrote {path}." for path in (output_file, report_file) if path))

    return run_comparison


def _pass_inputs(compare: CompareFunction) -> _options.Callback:
    """Decorate like `_report_result`, and pass the history and the training options as `inputs`."""

    @click.option(
        "--until",
        metavar="TIME",
        help="Use only the hours before this time. Their last fifth is the test set.",
    )
    @_options.outlook_option
    @click.option("--no-starter", is_flag=True, help="Train from scratch, without the pretrained model.")
    @functools.wraps(compare)
    def invoke_with_inputs(
        config: Config,
        history: History,
        until: str | None,
        outlook_file: Path | None,
        no_starter: bool,
        seed: int,
        **options: Any,
    ) -> ComparisonResult:
        from hazecast_edge.data.times import parse_time
        from hazecast_trainer.comparison.holdout import ComparisonInputs
        from hazecast_trainer.training import TrainingOptions

        outlooks = _options.load_outlooks(outlook_file, config, history)
        training_options = TrainingOptions(
            until=parse_time(until, history.zone) if until else None,
            seed=seed,
            starter=None if no_starter else TrainingOptions.starter,
        )
        return compare(ComparisonInputs(history.raw, config, outlooks, training_options), **options)

    return _options.pass_history(_report_result(invoke_with_inputs))


@click.group("compare")
def command() -> None:
    """Compare the methods of one family on your own data."""


@command.command()
@_options.pass_history
@_report_result
def imputers(config: Config, history: History, seed: int, progress: ProgressCallback) -> ComparisonResult:
    """Compare imputers on artificial PM2.5 gaps of 1 to 96 hours."""
    from hazecast_edge.quality.locations import assign_groups
    from hazecast_edge.quality.screening import screen_hours
    from hazecast_trainer.comparison.imputers import compare_imputers

    table = screen_hours(history.raw, config).table
    return compare_imputers(table, assign_groups(table.sensors, config), seed, progress)


@command.command()
@_pass_inputs
@click.option(
    "--elsewhere", type=INPUT_FILE, help="Another site's hourly table, on which to select features."
)
def selectors(
    inputs: ComparisonInputs, elsewhere: Path | None, progress: ProgressCallback
) -> ComparisonResult:
    """Compare feature selectors by error, cost, stability and transfer."""
    from hazecast_edge.config.site import Config
    from hazecast_trainer.comparison.selectors import compare_selectors
    from hazecast_trainer.readers import read_history

    other_site = None
    if elsewhere:
        other_site = replace(
            inputs, raw=read_history([elsewhere], Config()).raw, config=Config(), outlooks=()
        )
    return compare_selectors(inputs, other_site, progress)


@command.command()
@_pass_inputs
@click.option(
    "--queries",
    type=click.IntRange(1, 1500),
    default=60,
    help="The number of queries per lead, for sample approximation.",
)
def models(inputs: ComparisonInputs, queries: int, progress: ProgressCallback) -> ComparisonResult:
    """Compare the model families, and sample approximation."""
    from hazecast_trainer.comparison.models import compare_models

    return compare_models(inputs, queries, progress)


@command.command()
@_pass_inputs
@_trials_option
@click.option("--seeds", type=click.IntRange(1, 100), default=3, help="The number of searches per tuner.")
@click.option(
    "--model", type=click.Choice(MODEL_NAMES), default=MODEL_NAMES[0], help="The model family to tune."
)
@_options.scheduler_option
def tuners(
    inputs: ComparisonInputs, trials: int, seeds: int, model: str, progress: ProgressCallback
) -> ComparisonResult:
    """Compare particle swarm, genetic algorithm, ant colony and random search.

    Repeating the command resumes an interrupted run.
    """
    from hazecast_trainer.comparison.tuners import compare_tuners

    return compare_tuners(
        replace(inputs, options=replace(inputs.options, model=model)), trials, seeds, progress
    )


@command.command()
@_options.pass_history_files
@_report_result
@_trials_option
@_options.scheduler_option
def index(
    config: Config, files: tuple[str, ...], hints: Hints, trials: int, seed: int, progress: ProgressCallback
) -> ComparisonResult:
    """Compare estimators of a day's air quality index from its pollutants.

    FILE... is a daily table with a date, pollutants and a column named AQI. It may also be hourly history,
    for which the index is computed with India's formula.
    """
    from hazecast_edge.quality.screening import screen_hours
    from hazecast_trainer.comparison.daily_table import aggregate_daily_table, read_daily_table
    from hazecast_trainer.comparison.index_estimation import compare_index_estimators

    if (daily_table := read_daily_table(files, hints)) is None:
        try:
            history = _options.load_history(files, config, hints)
            daily_table = aggregate_daily_table(screen_hours(history.raw, config).table)
        except UserError as error:
            raise UserError(f"{error}\nA daily table needs a column named Date and one named AQI.") from None
    return compare_index_estimators(daily_table, trials, seed, progress)
