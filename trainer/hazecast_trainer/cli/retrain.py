"""`hazecast retrain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hazecast_edge.cli._options import OUTPUT_FILE, broker_option
from hazecast_edge.common.errors import UserError
from hazecast_edge.data.times import DAY, format_time
from hazecast_trainer.cli._options import load_history, load_outlooks, outlook_option, pass_history_files
from hazecast_trainer.cli._releases import (
    key_option,
    open_targets,
    release_artifact,
    report_withdrawals,
    rollout_options,
)
from hazecast_trainer.cli.train import command as train_command

if TYPE_CHECKING:
    from hazecast_edge.config.site import Config
    from hazecast_trainer.readers import Hints

_TRAIN_OPTION_NAMES = "budget trials seed starter imputer selector model tuner max_size jobs scheduler"


@click.command(
    "retrain",
    params=[option for option in train_command.params if option.name in _TRAIN_OPTION_NAMES.split()],
)
@key_option
@broker_option
@click.option(
    "--days",
    "training_days",
    type=click.IntRange(min=1),
    default=1095,
    help="Train on at most this many recent days.",
)
@click.option(
    "--holdout",
    "holdout_days",
    metavar="DAYS",
    type=click.IntRange(min=5),
    default=14,
    help="Compare the models on this many of the newest days.",
)
@click.option(
    "--serving",
    "serving_name",
    metavar="MODEL",
    help="The model to beat.  [default: the one that most devices serve]",
)
@click.option(
    "--out", "output_file", type=OUTPUT_FILE, help="Also write the new model here, if it is better."
)
@outlook_option
@rollout_options
@pass_history_files
def command(
    config: Config,
    files: tuple[str, ...],
    hints: Hints,
    key_file: Path,
    training_days: int,
    holdout_days: int,
    serving_name: str | None,
    output_file: Path | None,
    outlook_file: Path | None,
    devices: list[str],
    wait: bool | None,
    force: bool,
    timeout: float,
    **training_options: Any,
) -> None:
    """Train on recent history, and publish the model if it beats the serving model.

    Both are scored on the newest hours, which neither was trained on. The exit status is 0 either way.
    """
    from hazecast_edge.common.atomic_file import open_atomic
    from hazecast_edge.inference.model_file import Model, load_model
    from hazecast_edge.quality.screening import screen_hours
    from hazecast_edge.updates.manifest import Manifest
    from hazecast_edge.updates.signatures import abbreviate_hex, read_signer
    from hazecast_edge.updates.verification.model_comparison import compare_models
    from hazecast_trainer.fleet.retraining import (
        check_serving_inputs,
        fetch_site_configs,
        find_holdout_start,
        find_serving_model,
        find_state_directories,
        list_trusting_reports,
        merge_site_configs,
        read_stored_outlooks,
    )
    from hazecast_trainer.fleet.rollout import validate_model
    from hazecast_trainer.readers.site_names import qualify_sensor_settings
    from hazecast_trainer.training import TrainingOptions, train_model

    with open_targets(config, key_file, Manifest, devices, force) as targets:
        report_withdrawals([target.publisher for target in targets])
        serving = load_model(serving_name) if serving_name else find_serving_model(targets)
        releases_before = [target.publisher.releases for target in targets]
        devices_have_outlook = any(report.has_outlook for report in list_trusting_reports(targets))
    site_configs = fetch_site_configs(config, read_signer(key_file))
    history = load_history(files, config := merge_site_configs(config, site_configs), hints)
    config = qualify_sensor_settings(config, history.raw.sensors, site_configs)
    table, unchanged = screen_hours(history.raw, config).table, f"Kept model {abbreviate_hex(serving.sha256)}"
    if (holdout_start := find_holdout_start(table, serving, holdout_days)) is None:
        click.echo(f"{unchanged}: too few new days for training and comparison.")
        return

    state_directories = find_state_directories(files)
    outlooks = load_outlooks(outlook_file, config, history) or read_stored_outlooks(state_directories, config)
    if not state_directories:  # a state holds exactly the inputs that its device got
        holdout = table.slice_hours(holdout_start, table.end)
        check_serving_inputs(serving, holdout, outlooks, devices_have_outlook or config.outlook is not None)
    training_start = max(history.raw.start, holdout_start - training_days * DAY)
    training_table = history.raw.slice_hours(training_start, holdout_start)
    candidate = Model(
        train_model(training_table, config, TrainingOptions(**training_options), outlooks).model_bytes
    )
    comparison = compare_models(candidate, serving, table, config, holdout_start, outlooks)
    period = f"from {format_time(holdout_start, history.zone)}"
    click.echo(f"New against serving, {period}: {comparison or 'nothing to score'}.")
    if not comparison or not comparison.better:
        click.echo(f"{unchanged}: the new one is no better.")
        return

    validate_model(candidate.data, config)
    if output_file:
        with open_atomic(output_file) as file:
            file.write(candidate.data)
    with open_targets(config, key_file, Manifest, devices, force) as targets:
        if [target.publisher.releases for target in targets] != releases_before:
            raise UserError(
                "Nothing was published, because another release was made during training. Run this again."
            )
        release_artifact(targets, candidate.data, wait, timeout)
