"""`hazecast publish-config`."""

from pathlib import Path
from typing import Any

import click

from hazecast_edge.cli._options import INPUT_FILE
from hazecast_trainer.cli._releases import (
    key_option,
    load_site_config,
    open_targets,
    release_artifact,
    rollout_options,
    site_options,
)


@click.command("publish-config")
@click.argument("file", type=INPUT_FILE)
@key_option
@site_options
@rollout_options
def command(
    file: Path,
    key_file: Path,
    devices: list[str],
    wait: bool | None,
    force: bool,
    timeout: float,
    **site: Any,
) -> None:
    """Sign sensor, threshold, alert and source settings, and publish them to the devices.

    FILE is TOML. It overlays each device's local file, and replaces the previous remote configuration.
    """
    from hazecast_edge.config.overlay import MAX_OVERLAY_BYTES
    from hazecast_edge.updates.manifest import ConfigManifest
    from hazecast_trainer.fleet.rollout import validate_config_file

    with file.open("rb") as stream:
        data = stream.read(MAX_OVERLAY_BYTES + 1) or b"\n"  # a release has at least one byte
    validate_config_file(data, str(file))
    with open_targets(load_site_config(**site), key_file, ConfigManifest, devices, force) as targets:
        release_artifact(targets, data, wait, timeout)
