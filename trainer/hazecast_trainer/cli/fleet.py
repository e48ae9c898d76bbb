"""`hazecast fleet`."""

import json
import time
from typing import Any

import click

from hazecast_edge.cli._options import json_option
from hazecast_trainer.cli._releases import load_site_config, site_options


@click.command("fleet")
@site_options
@json_option
def command(as_json: bool, **site: Any) -> None:
    """List the devices, with their models, configurations, health and last verdicts."""
    from hazecast_trainer.fleet.listing import format_device_table, to_json
    from hazecast_trainer.fleet.snapshot import fetch_device_statuses

    config = load_site_config(**site)
    snapshots = fetch_device_statuses(config)
    click.echo(
        json.dumps(to_json(snapshots), indent=2)
        if as_json
        else format_device_table(snapshots, config.prefix, int(time.time()))
    )
