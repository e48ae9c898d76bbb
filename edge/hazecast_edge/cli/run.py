"""`hazecast-edge run`."""

import ctypes
import logging
from pathlib import Path
from typing import Any

import click

from hazecast_edge.cli import _options

_M_ARENA_MAX = -8  # of mallopt(3)


def configure_agent_process() -> None:
    """Set up malloc and logging. Call it before any thread starts, as some do when a library is imported."""
    # All threads then reuse each other's freed memory. glibc would keep a few MiB more for each.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", datefmt="%F %T")


@click.command()
@_options.config_option
@_options.broker_option
@_options.prefix_option
@click.option("--model", metavar="MODEL", help="A model file, or the word starter.  [default: starter]")
@_options.state_option
@_options.timezone_option
@click.option(
    "--grace",
    type=float,
    metavar="SECONDS",
    help="How long an hour stays open for late readings.  [default: 300]",
)
@click.option(
    "--threshold", type=float, metavar="UG", help="Forecast the chance of a daily mean above this, in µg/m³."
)
@_options.influx_url_option
@_options.influx_bucket_option
@_options.influx_org_option
@click.option(
    "--trust",
    "updates__trust",
    type=_options.INPUT_FILE,
    multiple=True,
    help="Accept the models and configurations that this public key signs.",
)
@click.option(
    "--http",
    "web__listen",
    metavar="HOST:PORT|off",
    help="The address of the web page.  [default: 127.0.0.1:8096]",
)
@click.option("--name", help="This device's name in a fleet.  [default: derived from the host name]")
def command(config_file: Path | None, broker: str | None, **overrides: Any) -> None:
    """Subscribe to readings and forecast, until stopped. Options override the file, which SIGHUP reloads."""
    configure_agent_process()
    from hazecast_edge.agent.supervisor import run_supervised
    from hazecast_edge.config.loader import load_config

    run_supervised(lambda: load_config(config_file, broker__url=broker, **overrides))
