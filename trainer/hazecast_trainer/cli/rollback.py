"""`hazecast rollback`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from hazecast_trainer.cli._releases import (
    key_option,
    load_site_config,
    open_targets,
    report_releases,
    rollout_options,
    site_options,
)


@click.command("rollback")
@key_option
@site_options
@rollout_options
@click.option(
    "--kind",
    type=click.Choice(["model", "config"]),
    help="What to roll back.  [default: whichever was released last]",
)
def command(
    key_file: Path,
    devices: list[str],
    wait: bool | None,
    force: bool,
    timeout: float,
    kind: str | None,
    **site: Any,
) -> None:
    """Roll the devices back to the previous model or configuration.

    If some devices have a staged release, only they roll back. Repeat the command to go back further.
    """
    from hazecast_edge.updates.manifest import MANIFEST_TYPES
    from hazecast_trainer.fleet.rollout import get_newest_sequence, roll_back_releases

    config = load_site_config(**site)
    with ExitStack() as stack:
        candidates = [
            stack.enter_context(open_targets(config, key_file, manifest_type, devices, force))
            for name, manifest_type in MANIFEST_TYPES.items()
            if kind in (None, name)
        ]
        targets = max(
            candidates, key=lambda targets: get_newest_sequence([each.publisher for each in targets])
        )
        report_releases(roll_back_releases(targets), wait, timeout)
