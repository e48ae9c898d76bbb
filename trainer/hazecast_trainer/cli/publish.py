"""`hazecast publish`."""

from pathlib import Path
from typing import Any

import click

from hazecast_trainer.cli._releases import (
    key_option,
    load_site_config,
    open_targets,
    release_artifact,
    rollout_options,
    site_options,
)


@click.command("publish")
@click.argument("model_name", metavar="MODEL")
@key_option
@site_options
@rollout_options
@click.option(
    "--now", "skip_backtest", is_flag=True, help="Devices skip their backtest, but run all other checks."
)
def command(
    model_name: str,
    key_file: Path,
    devices: list[str],
    wait: bool | None,
    force: bool,
    timeout: float,
    skip_backtest: bool,
    **site: Any,
) -> None:
    """Sign a model and publish it to the devices.

    MODEL is a file, or the word starter. An offline device receives it when it reconnects.
    """
    from hazecast_edge.inference.model_file import read_model_bytes
    from hazecast_edge.updates.manifest import Manifest
    from hazecast_trainer.fleet.rollout import validate_model

    config, model_bytes = load_site_config(**site), read_model_bytes(model_name)
    validate_model(model_bytes, config)
    with open_targets(config, key_file, Manifest, devices, force) as targets:
        release_artifact(targets, model_bytes, wait, timeout, backtest=not skip_backtest)
