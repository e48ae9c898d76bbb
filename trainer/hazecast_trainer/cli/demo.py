"""`hazecast demo`."""

import time
from typing import TYPE_CHECKING

import click

from hazecast_trainer.cli._options import pass_optional_history

if TYPE_CHECKING:
    from hazecast_edge.config.site import Config
    from hazecast_trainer.readers import History


@click.command("demo")
@pass_optional_history
@click.option(
    "--seconds",
    metavar="N",
    type=click.FloatRange(0, min_open=True),
    help="Stop this long after the first reading.  [default: run until Ctrl-C]",
)
def command(config: Config, history: History | None, seconds: float | None) -> None:
    """Run the whole system on this machine, with simulated sensors or your own history.

    It trains a model, starts a broker and the real agent, and plots the forecasts. It needs no server,
    listens only on loopback, and deletes its files on exit.
    """
    # Printed before the imports, which take seconds.
    click.secho("Hazecast: 96-hour PM2.5 forecasts, made beside the sensors\n", bold=True)
    from hazecast_trainer.demo.runner import run_demo
    from hazecast_trainer.demo.scenario import create_recorded_scenario, create_simulated_scenario

    now = int(time.time())
    scenario = (
        create_recorded_scenario(history, config, now) if history else create_simulated_scenario(config, now)
    )
    run_demo(scenario, config.answers.standard, seconds)
