"""`hazecast-edge discover`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hazecast_edge.cli._options import OUTPUT_FILE, broker_option, config_option, prefix_option

if TYPE_CHECKING:
    from hazecast_edge.ingest.discovery.scanner import SourceScanner

_MAX_LISTED_TOPICS = 50
SLOW_SENSOR_HINT = "Tasmota sends every 300 seconds, and LoRaWAN sensors less often: try a larger --seconds."


def _validate_topic(_context: click.Context, _parameter: click.Parameter, topic: str) -> str:
    from hazecast_edge.config.sources import is_topic_filter

    if not is_topic_filter(topic):
        raise click.BadParameter("+ and # must fill a level, and # must come last.")
    return topic


seconds_option = click.option(
    "--seconds", type=click.FloatRange(0, 86_400), default=60, help="How long to listen."
)
topic_option = click.option(
    "--topic", default="#", callback=_validate_topic, help="Subscribe only to this topic filter."
)


@click.command()
@broker_option
@config_option
@prefix_option
@seconds_option
@topic_option
@click.option(
    "--out",
    "output_file",
    type=OUTPUT_FILE,
    default="hazecast.toml",
    help="The configuration file to write. An existing file is not overwritten.",
)
def command(
    broker: str | None,
    config_file: Path | None,
    prefix: str | None,
    seconds: float,
    topic: str,
    output_file: Path,
) -> None:
    """Listen to a broker, list its air-quality sensors, and write a configuration for them."""
    from hazecast_edge.config.loader import load_config
    from hazecast_edge.ingest.discovery.proposal import propose_config
    from hazecast_edge.ingest.discovery.scanner import SourceScanner
    from hazecast_edge.net.mqtt_client import BlockingMqttClient

    config = load_config(config_file, broker__url=broker, prefix=prefix)
    scanner = SourceScanner(config)
    with BlockingMqttClient(config.broker) as client:
        client.subscribe(topic)
        click.echo(f"Listening to {config.broker.url} for {seconds:g} s. Ctrl-C ends it early.", err=True)
        with suppress(KeyboardInterrupt):
            for message in client.iter_messages(seconds):
                scanner.add_message(message.topic, bytes(message.payload), message.qos)
    print_devices(scanner)
    if not (scanner.samples_by_source or scanner.native_samples):
        click.echo(
            f"No pollutant in {scanner.message_count} messages, so nothing was written. {SLOW_SENSOR_HINT}"
        )
        click.echo(
            "For sensors that use HTTP or Home Assistant, or to map a message manually, see docs/sensors.md."
        )
    elif output_file.exists():
        click.echo(f"{output_file} exists and was left alone. Copy what you need from this:\n")
        click.echo(propose_config(scanner))
    else:
        output_file.write_text(propose_config(scanner), encoding="utf-8")
        click.echo(f"Is a sensor missing? {SLOW_SENSOR_HINT}")
        click.echo(f"Wrote {output_file}. Review it, then run: hazecast-edge run --config {output_file}")


def print_devices(scanner: SourceScanner) -> None:
    from hazecast_edge.data.sensor_names import sanitize_text

    quantities = scanner.config.known_quantities
    groups = [("native topic, which needs no configuration", [*scanner.native_samples.values()])]
    for settings, samples in scanner.samples_by_source.items():
        groups.append((", ".join(f"{key} {value}" for key, value in settings), samples))
    for source_label, samples in groups:
        for sample in samples:
            click.echo(f"\n{click.style(sanitize_text(sample.device), bold=True)} ({source_label})")
            for line in sample.format_values(quantities):
                click.echo(f"  {line}")
            for warning in (*sample.list_warnings(quantities), *sample.list_notes()):
                click.echo(f"  ! {warning}")
    for topic, error_message in sorted(scanner.unrecognized_topics.items())[:_MAX_LISTED_TOPICS]:
        click.echo(f"\nNot understood: {topic}\n  {sanitize_text(error_message)}")
    click.echo()
