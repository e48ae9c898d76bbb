"""The checks of `hazecast-edge check`. Each is a generator that yields results or raises `UserError`."""

import errno
import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress

from hazecast_edge.agent.identity import select_time_zone
from hazecast_edge.cli._decode_report import CheckResults, DecodeReport
from hazecast_edge.common.errors import BadMessageError, UserError
from hazecast_edge.config.connections import BrokerConfig
from hazecast_edge.config.site import Config
from hazecast_edge.data.clock import get_clock_error
from hazecast_edge.data.times import format_time
from hazecast_edge.inference.model_file import load_model
from hazecast_edge.inference.outlook_blending import MAX_OUTLOOK_AGE
from hazecast_edge.ingest.decoders.payload_decoder import PayloadDecoder
from hazecast_edge.ingest.http.poller import Poller
from hazecast_edge.ingest.http.receiver import AuthenticatedRoute
from hazecast_edge.ingest.ingestor import find_decoders
from hazecast_edge.ingest.routes import Route, build_routes
from hazecast_edge.net.http_client import HttpRequestError
from hazecast_edge.net.mqtt_client import BlockingMqttClient
from hazecast_edge.quality.locations import resolve_location
from hazecast_edge.quality.unmatched_sections import find_unmatched_sections, format_unmatched_section
from hazecast_edge.sinks.influx.access_check import check_influx
from hazecast_edge.storage.database import ALL_FILES, is_locked
from hazecast_edge.storage.state import check_hour_grid, read_offset_and_sensors
from hazecast_edge.updates.signatures import read_public_key
from hazecast_edge.weather.feed import create_provider


def run_checks(config: Config, listen_seconds: float) -> CheckResults:
    """Yield the results of every check that applies to `config`. A failure does not stop the others."""
    sensor_names: list[str] = []  # collected by the checks of the state and the brokers
    checks = [
        _check_clock(),
        _check_state(config, sensor_names),
        _check_model(config),
        _check_page(config),
        _check_keys(config),
        _check_webhook(config),
        check_outlook(config),
    ]
    routes, brokers = build_routes(config), list[BrokerConfig]()  # a list, because a config is unhashable
    for broker in (route.broker for route in routes):
        if broker not in brokers:
            brokers.append(broker)
            broker_routes = [route for route in routes if route.broker == broker]
            checks.append(_check_broker(config, broker_routes, listen_seconds, sensor_names))
    for source in config.sources:
        if source.listen or source.url:
            decoder = PayloadDecoder(source, config.known_quantities)
            checks.append(_check_receiver(decoder) if source.listen else _check_poller(config, decoder))
    if config.influx:
        checks.append(check_influx(config.influx, config.state))
    checks.append(_check_sections(config, sensor_names))
    for check in checks:
        try:
            yield from check
        except UserError as error:
            yield "FAIL", str(error)


def _check_clock() -> CheckResults:
    if reason := get_clock_error():
        raise UserError(f"Clock: {reason}. Readings without a timestamp are queued until it is synchronized.")
    yield "ok", f"Clock: {format_time(int(time.time()))}"


def _check_state(config: Config, sensor_names: list[str]) -> CheckResults:
    existing = next(path for path in (config.state, *config.state.parents) if os.path.exists(path))  # noqa: PTH110
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        raise UserError(f"State: this user cannot write in {existing}. Choose another `state`.")
    for path in (config.state / name for name in ALL_FILES):
        if path.exists() and not os.access(path, os.R_OK | os.W_OK):
            raise UserError(f"State: this user cannot write {path}. Run this as the agent's user.")
    sensor_names += read_offset_and_sensors(config.state)[1]
    yield "ok", f"State: {config.state}"


def _check_model(config: Config) -> CheckResults:
    model, stored_offset = load_model(config.model), None
    with suppress(UserError, OSError):  # `_check_state` reports it
        stored_offset = read_offset_and_sensors(config.state)[0]
    _, offset, source = select_time_zone(stored_offset, config, model)
    check_hour_grid(config.state, stored_offset, offset, source)
    yield "ok", f"Model: {config.model}"


def _check_page(config: Config) -> CheckResults:
    """Bind the configured address, unless the agent is running and holds it."""
    if not (config.web.listen and (address := config.web.parse_address())) or is_locked(config.state):
        return
    try:
        socket.create_server(address, family=socket.AF_INET6 if ":" in address[0] else socket.AF_INET).close()
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot serve the page on {config.web.listen}: {error}. Choose another.") from None
    yield "ok", f"Page: {config.web.listen} is free"


def _check_sections(config: Config, sensor_names: list[str]) -> CheckResults:
    for section, similar_name in find_unmatched_sections(config, sensor_names).items():
        if sensor_names:
            yield "note", format_unmatched_section(section, similar_name)


def _check_keys(config: Config) -> CheckResults:
    for path in config.updates.trust:
        read_public_key(path)
        yield "ok", f"Key for updates: {path}"


def _check_webhook(config: Config) -> CheckResults:
    """Read the URL without using it, because a request to the webhook would notify people."""
    if config.answers.alerts.read_webhook_url():
        yield "ok", "Webhook: its URL is well formed"


def check_outlook(config: Config) -> CheckResults:
    """Fetch one outlook from the configured provider."""
    if not config.outlook:
        return
    provider = create_provider(config.outlook, config.known_quantities)
    try:
        outlook = provider.fetch_latest(time.time)
    except (HttpRequestError, BadMessageError) as error:
        raise UserError(
            f"Outlook: {provider.name} gave none ({error}). Check the network and the keys under [outlook]."
        ) from None
    if not outlook or outlook.times[-1] <= time.time() or time.time() - outlook.issued > MAX_OUTLOOK_AGE:
        raise UserError(
            f"Outlook: {provider.name} gave one that is out of date. Check that source and the clock."
        )
    last_time = format_time(int(outlook.times[-1]))
    yield "ok", f"Outlook: {provider.name} gives {', '.join(outlook.quantities)} until {last_time}"
    if provider.warning:
        yield "note", provider.warning


def _check_broker(
    config: Config, routes: Sequence[Route], listen_seconds: float, sensor_names: list[str]
) -> CheckResults:
    report, broker = DecodeReport(config), routes[0].broker
    with BlockingMqttClient(broker) as client:
        client.subscribe(*dict.fromkeys(route.filter for route in routes))
        yield (
            "ok",
            f"Broker: {broker.url} accepted the login and subscriptions. Listening for {listen_seconds:g} s.",
        )
        for message in client.iter_messages(listen_seconds):
            for decoder in find_decoders(message.topic, config.prefix, routes):
                report.add_message(message.topic, bytes(message.payload), decoder, message.qos)
    sensor_names += [resolve_location(device, int(time.time()), config) for device in report.samples]
    yield from report.iter_results()
    decoders = dict.fromkeys(route.decode for route in routes)
    sources = [decoder.source for decoder in decoders if isinstance(decoder, PayloadDecoder)]
    expected = [
        name for source in sources for name in ([source.name] if source.name else source.allowed_devices)
    ]
    if missing := ", ".join(name for name in expected if name not in report.samples):
        yield "note", f"No reading yet from {missing}. Check the names, or increase --seconds."
    elif not report.samples:
        yield "note", f"No reading yet on {broker.url}. Increase --seconds, or run `hazecast-edge discover`."


def _check_receiver(decoder: PayloadDecoder) -> CheckResults:
    source, path = decoder.source, decoder.layout.path.strip("/")
    AuthenticatedRoute.from_decoder(decoder)  # validates the token
    try:
        family = socket.AF_INET6 if ":" in source.address[0] else socket.AF_INET
        socket.create_server(source.address, family=family).close()
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise UserError(f"Cannot receive on {source.listen}: {error}. Choose another `listen`.") from None
        yield "note", f"Receiver: {source.listen} is in use, which is expected only if the agent is running."
    else:
        yield "ok", f"Receiver: will accept POST requests at http://{source.listen}/{path}"


def _check_poller(config: Config, decoder: PayloadDecoder) -> CheckResults:
    poller, report = Poller(decoder), DecodeReport(config)
    for url in poller.urls:
        report.add_message(url, poller.fetch_payload(url), decoder)
    yield "ok", f"Poller: {poller.label} responds"
    yield from report.iter_results()
    if not (report.samples or report.errors):
        raise UserError(
            f"{poller.label} returns no value. Check the source's `preset` and `fields`, and the sensor."
        )
