"""`hazecast-edge home-assistant-app`."""

from pathlib import Path
from typing import Any

import click

from hazecast_edge.cli._options import DIRECTORY
from hazecast_edge.cli.run import configure_agent_process


@click.command(hidden=True)
@click.option("--supervisor-url", default="http://supervisor")
@click.option("--ingress-address", default="172.30.32.2", help="The only client of the page.")
@click.option("--listen", default="0.0.0.0:8096", help="The page's address inside the container.")
@click.option("--data-directory", type=DIRECTORY, default=Path("/data"))
@click.option("--interval-seconds", type=click.FloatRange(1, 3600), default=60)
def command(**values: Any) -> None:
    """Run as a Home Assistant app. The Supervisor starts this command, with the defaults."""
    configure_agent_process()
    from hazecast_edge.cli._home_assistant_app.discovery import AppEnvironment
    from hazecast_edge.cli._home_assistant_app.launcher import AppLauncher

    AppLauncher(AppEnvironment(**values)).run()
