"""`hazecast-edge setup`."""

import shlex
from pathlib import Path

import click

from hazecast_edge.cli import check
from hazecast_edge.cli._options import OUTPUT_FILE, broker_option
from hazecast_edge.cli.discover import seconds_option, topic_option

_MAX_CHECK_SECONDS = 10


@click.command()
@click.option("--yes", "use_defaults", is_flag=True, help="Ask nothing, and accept every proposal.")
@broker_option
@click.option("--lat", "latitude", type=click.FloatRange(-90, 90), help="The latitude, for the weather.")
@click.option("--lon", "longitude", type=click.FloatRange(-180, 180), help="The longitude.")
@click.option(
    "--weather-server", metavar="URL", help="Your own Open-Meteo server, instead of the public one."
)
@click.option(
    "--config",
    "config_file",
    type=OUTPUT_FILE,
    default="hazecast.toml",
    envvar="HAZECAST_CONFIG",
    show_envvar=True,
    help="The configuration file to create or extend.",
)
@seconds_option
@topic_option
@click.option("--service", "is_service", is_flag=True, hidden=True)  # set by deploy/systemd/wrapper
@click.pass_context
def command(
    context: click.Context,
    use_defaults: bool,
    broker: str | None,
    latitude: float | None,
    longitude: float | None,
    weather_server: str | None,
    config_file: Path,
    seconds: float,
    topic: str,
    is_service: bool,
) -> None:
    """Find the broker and the sensors, ask about the site, then write and check the configuration.

    Run it again to add a sensor: your settings and comments are kept. The exit status is 1 if a check fails.
    """
    from hazecast_edge.cli._setup import site
    from hazecast_edge.cli._setup.broker import configure_broker, parse_broker_url, save_password
    from hazecast_edge.cli._setup.document import ConfigDocument
    from hazecast_edge.cli._setup.prompts import Prompter
    from hazecast_edge.cli._setup.sensors import configure_sensors

    if (latitude is None) != (longitude is None):
        raise click.UsageError("--lat and --lon must be given together.")
    coordinates = None if latitude is None or longitude is None else (latitude, longitude)
    try:
        broker_url = parse_broker_url(broker) if broker else None
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--broker") from None
    document, prompter = ConfigDocument(config_file), Prompter(is_interactive=not use_defaults)
    is_new_site = site.is_new_site(document)

    broker_config = configure_broker(document, prompter, broker_url)
    configure_sensors(document, prompter, broker_config, topic, seconds)
    if is_new_site:
        click.echo()
        site.configure_new_site(document, prompter)
    click.echo()
    site.configure_weather(document, prompter, coordinates, weather_server)

    is_changed = document.save(config_file)
    save_password(document, broker_config)
    click.echo(f"\nSaved {config_file}." if is_changed else f"\n{config_file} needs no change.")
    click.echo("Checking it. A sensor that reports rarely may send nothing meanwhile.")
    try:
        context.invoke(check.command, config_file=config_file, seconds=min(seconds, _MAX_CHECK_SECONDS))
    finally:  # the agent can run despite some failures, such as an unreachable weather service
        click.echo()
        if not is_service:
            click.echo(
                f"Start or restart the agent: hazecast-edge run --config {shlex.quote(str(config_file))}"
            )
        if url := site.format_page_url(document.parse_config().web):
            click.echo(f"The page is at {url}")
