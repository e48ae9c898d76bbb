"""`hazecast train`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hazecast_edge.cli._options import OUTPUT_FILE
from hazecast_edge.data.quantities import FORECAST_POLLUTANTS
from hazecast_trainer.cli._options import (
    Decorator,
    load_outlooks,
    outlook_option,
    pass_history,
    scheduler_option,
)
from hazecast_trainer.registry import IMPUTER_NAMES, MODEL_NAMES, SELECTOR_NAMES, TUNER_NAMES

if TYPE_CHECKING:
    from hazecast_edge.config.site import Config
    from hazecast_trainer.readers import History


def _parse_byte_size(_context: click.Context, _option: click.Parameter, text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([km]?)(i?)b?", text.strip().lower())):
        raise click.BadParameter(f"{text!r} is not a size. Write it like 500KB or 2MB.")
    number, prefix, is_binary = match.groups()
    return int(float(number) * (1024 if is_binary else 1000) ** " km".index(prefix or " "))


def _create_choice_option(name: str, choices: tuple[str, ...], help_text: str) -> Decorator:
    return click.option(
        name, type=click.Choice(choices, case_sensitive=False), default=choices[0], help=help_text
    )


@click.command("train")
@pass_history
@click.option("--out", "output_file", type=OUTPUT_FILE, required=True, help="The model file to write.")
@click.option("--until", metavar="TIME", help="Train only on the hours before this time.")
@click.option(
    "--target",
    "targets",
    type=click.Choice(FORECAST_POLLUTANTS, case_sensitive=False),
    multiple=True,
    help="A pollutant to train for; repeatable.  [default: every one with enough history]",
)
@outlook_option
@click.option(
    "--budget",
    metavar="SECONDS",
    type=click.FloatRange(0, 1e7),
    help="The approximate training time. Below 30 for each target, each fit is also shortened.",
)
@click.option(
    "--trials",
    type=click.IntRange(1, 100_000),
    help="The number of hyperparameter trials.  [default: 20 for blend, otherwise 6, or as --budget allows]",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**31),
    default=0,
    help="The random seed. With --trials, it fixes the result.",
)
@click.option("--starter", metavar="MODEL", default="starter", help="The pretrained model to build on.")
@click.option("--no-starter", is_flag=True, help="Train from scratch, without a pretrained model.")
@_create_choice_option("--imputer", IMPUTER_NAMES, "The method that imputes missing training targets.")
@_create_choice_option("--selector", SELECTOR_NAMES, "The method that ranks the features.")
@_create_choice_option("--model", MODEL_NAMES, "The model that corrects the starter.")
@_create_choice_option("--tuner", TUNER_NAMES, "The method that searches the hyperparameters.")
@click.option(
    "--max-size", metavar="SIZE", default="1MB", callback=_parse_byte_size, help="The maximum file size."
)
@click.option(
    "--report",
    "report_file",
    type=OUTPUT_FILE,
    help="Write an HTML report, with error against size and latency.",
)
@click.option(
    "--jobs", type=click.IntRange(1, 1024), help="The number of parallel trials.  [default: one per core]"
)
@scheduler_option
def command(
    config: Config,
    history: History,
    output_file: Path,
    until: str | None,
    outlook_file: Path | None,
    starter: str,
    no_starter: bool,
    report_file: Path | None,
    **other_options: Any,
) -> None:
    """Train a site's model on the history in FILE..., and write it as one ONNX file.

    Repeating the command resumes an interrupted search.
    """
    from hazecast_edge.common.atomic_file import open_atomic
    from hazecast_edge.data.times import parse_time
    from hazecast_trainer.reports.terminal import print_blocks, show_progress
    from hazecast_trainer.training import TrainingOptions, train_model
    from hazecast_trainer.training.site_history import list_unused_column_warnings

    for warning in list_unused_column_warnings(history):
        click.echo(f"Note: {warning}", err=True)
    options = TrainingOptions(
        until=parse_time(until, history.zone) if until else None,
        starter=None if no_starter else starter,
        all_sizes=report_file is not None,
        **other_options,
    )
    outlooks = load_outlooks(outlook_file, config, history)
    with show_progress("Training") as update:
        result = train_model(history.raw, config, options, outlooks, update)
    for warning in result.summary.warnings:
        click.echo(f"Note: {warning}", err=True)
    with open_atomic(output_file) as file:
        file.write(result.model_bytes)
    print_blocks(
        *result.summary.to_blocks(), "", f"Wrote {output_file} ({len(result.model_bytes) / 1000:.0f} KB)."
    )
    if report_file:
        result.summary.write_report(report_file, output_file.name)
        print_blocks(f"Wrote {report_file}.")
