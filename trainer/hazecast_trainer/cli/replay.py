"""`hazecast replay`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from hazecast_edge.cli._options import broker_option
from hazecast_trainer.cli._options import load_outlooks, outlook_option, pass_history

if TYPE_CHECKING:
    from hazecast_edge.config.site import Config
    from hazecast_trainer.readers import History


@click.command("replay")
@pass_history
@broker_option
@click.option(
    "--rate",
    metavar="PER_SECOND",
    type=click.FloatRange(0.001),
    help="Messages per second.  [default: as fast as the agent forecasts]",
)
@outlook_option
def command(config: Config, history: History, rate: float | None, outlook_file: Path | None) -> None:
    """Publish history as live readings, in time order.

    Start the agent first, with its own state directory and prefix: it stores these as real readings.
    """
    from hazecast_edge.net.mqtt_client import BlockingMqttClient
    from hazecast_trainer.demo.replay import FlowController, iter_messages, limit_rate, publish_message
    from hazecast_trainer.reports.terminal import show_progress

    parameters = click.get_current_context().params
    if not (parameters["broker"] or parameters["config_file"]):  # the default broker may serve a real agent
        raise click.UsageError("Name the broker with --broker URL, or give --config.")
    if config.has_wildcard:
        raise click.UsageError("Readings are published to one site. Give a --prefix without #.")
    table = history.raw
    messages = iter_messages(table, load_outlooks(outlook_file, config, history), config.prefix)
    reading_count = outlook_count = 0
    with BlockingMqttClient(config.broker) as client, show_progress("Replaying", table.length) as update:
        if rate:
            messages = limit_rate(messages, rate)
        else:
            messages = FlowController(client, config.prefix, len(table.sensors)).throttle_messages(messages)
        for message in messages:
            publish_message(client, message)
            reading_count += not message.is_outlook
            outlook_count += message.is_outlook
            update(completed=table.get_hour_index(message.hour))
    counts = f"{reading_count:,} readings" + (f" and {outlook_count:,} outlooks" if outlook_file else "")
    click.echo(f"Published {counts} under {config.prefix}/ at {config.broker.url}.")
    click.echo("The agent closes the last hour once its --grace has passed.")
