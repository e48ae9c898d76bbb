"""The step of `setup` that finds the sensors that the configuration lacks, and adds them."""

from contextlib import suppress
from functools import partial

import click

from hazecast_edge.cli._setup.document import ConfigDocument
from hazecast_edge.cli._setup.prompts import Prompter, parse_selection
from hazecast_edge.cli.discover import SLOW_SENSOR_HINT, print_devices
from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.connections import BrokerConfig
from hazecast_edge.config.site import Config
from hazecast_edge.ingest.decoders.payload_decoder import PayloadDecoder
from hazecast_edge.ingest.discovery.device_sample import DeviceSample
from hazecast_edge.ingest.discovery.inference import SourceSettings
from hazecast_edge.ingest.discovery.proposal import format_source
from hazecast_edge.ingest.discovery.scanner import SourceScanner
from hazecast_edge.ingest.ingestor import find_decoders
from hazecast_edge.ingest.routes import Route, build_routes
from hazecast_edge.net.mqtt_client import BlockingMqttClient


def configure_sensors(
    document: ConfigDocument, prompter: Prompter, broker: BrokerConfig, topic: str, seconds: float
) -> None:
    """Listen to `topic` for `seconds`, and add the new sensors that the user selects."""
    config = document.parse_config()
    scanner = SourceScanner(config)
    while True:
        _scan_broker(scanner, broker, topic, seconds)
        print_devices(scanner)
        samples = _get_new_samples(scanner)
        click.echo(f"New sensors: {len(samples)}. {SLOW_SENSOR_HINT}")
        if not (prompter.is_interactive and prompter.ask_confirmation("Listen again?", not samples)):
            break
    if not samples:
        click.echo("Run this again to add sensors. For those that use HTTP, see docs/sensors.md.")
        return
    names = sorted(samples)
    for number, name in enumerate(names, 1):
        click.echo(f"{number:>4}  {name}")
    parse = partial(parse_selection, names=names)
    selected_names = prompter.ask_value("Which should be added?", "all", parse)
    for settings, source_samples in scanner.samples_by_source.items():
        if selected_samples := [sample for sample in source_samples if sample.device in selected_names]:
            _add_source(document, settings, selected_samples)
    if section_names := [name for name in names if name in selected_names and not _has_section(config, name)]:
        default = ", ".join(str(number) for number, name in enumerate(names, 1) if samples[name].indoor)
        indoor_names = prompter.ask_value("Which are indoors?", default or "none", parse)
        _add_sections(document, prompter, [samples[name] for name in section_names], indoor_names)


def _scan_broker(scanner: SourceScanner, broker: BrokerConfig, topic: str, seconds: float) -> None:
    config = scanner.config
    routes = [route for route in build_routes(config) if route.broker == config.broker]
    with BlockingMqttClient(broker) as client:
        client.subscribe(topic)
        click.echo(f"Listening for sensors for {seconds:g} s. Ctrl-C ends it early.")
        with suppress(KeyboardInterrupt):
            for message in client.iter_messages(seconds):
                if not _is_configured(config, routes, message.topic, bytes(message.payload)):
                    scanner.add_message(message.topic, bytes(message.payload), message.qos)


def _is_configured(config: Config, routes: list[Route], topic: str, payload: bytes) -> bool:
    """Return whether an existing source reads the message. Device names cannot tell: a source may rename."""
    try:
        return any(
            list(decoder.decode_records(topic, payload))
            for decoder in find_decoders(topic, config.prefix, routes)
            if isinstance(decoder, PayloadDecoder)
        )
    except BadMessageError:
        return True  # the checks report the error; a second source would hide it


def _has_section(config: Config, device: str) -> bool:
    return device in config.sensors or device in config.placements


def _get_new_samples(scanner: SourceScanner) -> dict[str, DeviceSample]:
    native_samples = scanner.native_samples.items()
    return {name: sample for name, sample in native_samples if not _has_section(scanner.config, name)} | {
        sample.device: sample for samples in scanner.samples_by_source.values() for sample in samples
    }


def _add_source(document: ConfigDocument, settings: SourceSettings, samples: list[DeviceSample]) -> None:
    """Extend the `devices` of a source that has exactly these `settings`, or else append a source."""
    for index, source in enumerate(document.settings.get("sources", ())):
        devices = source.get("devices")
        if isinstance(devices, list) and source == dict(settings, devices=devices):
            if any(sample.is_fahrenheit for sample in samples):
                break
            new_devices = [sample.device for sample in samples if sample.device not in devices]
            document.extend_array(("sources", index, "devices"), new_devices)
            return
    document.append_source("\n".join(format_source(settings, samples)))


def _add_sections(
    document: ConfigDocument, prompter: Prompter, samples: list[DeviceSample], indoor_names: set[str]
) -> None:
    # The curves were fitted to outdoor air.
    calibrated_names = [
        item.device for item in samples if item.calibration and item.device not in indoor_names
    ]
    if calibrated_names:
        click.echo(
            f"Plantower sensors read high, and the US EPA's correction suits {', '.join(calibrated_names)}."
        )
        if not prompter.ask_confirmation("Apply that calibration?", True):
            calibrated_names = []
    sections: dict[str, dict[str, object]] = {}
    for sample in samples:
        section = sections[sample.device] = {"indoor": sample.device in indoor_names}
        if sample.device in calibrated_names:
            section["calibration"] = sample.calibration
        placement = "indoors" if section["indoor"] else "outdoors"
        click.echo(f"Added {sample.device}: {placement}, calibration {section.get('calibration', 'none')}.")
    document.update_section("sensors", sections)
