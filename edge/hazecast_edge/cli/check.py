"""`hazecast-edge check`."""

from itertools import chain
from pathlib import Path
from typing import Any

import click

from hazecast_edge.cli import _options

_STATUS_COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


@click.command()
@_options.config_option
@_options.broker_option
@_options.prefix_option
@_options.state_option
@_options.influx_url_option
@_options.influx_bucket_option
@_options.influx_org_option
@click.option(
    "--seconds", type=click.FloatRange(0, 86_400), default=10, help="How long to listen to each broker."
)
def command(config_file: Path | None, broker: str | None, seconds: float, **overrides: Any) -> None:
    """Test a configuration: clock, state, model, outlook, brokers, mappings, HTTP sources and InfluxDB.

    It stores and publishes nothing, so the agent may be running. The exit status is 1 if any check fails.
    """
    from hazecast_edge.cli._checks import run_checks
    from hazecast_edge.cli._remote_check import check_remote_config
    from hazecast_edge.config.loader import load_config

    config, remote_results = check_remote_config(load_config(config_file, broker__url=broker, **overrides))
    failure_count = 0
    for status, message in chain(remote_results, run_checks(config, seconds)):
        click.echo(click.style(f"{status:<6}", _STATUS_COLOURS.get(status)) + message)
        failure_count += status == "FAIL"
    if failure_count:
        raise click.ClickException(f"{failure_count} of the checks failed.")
