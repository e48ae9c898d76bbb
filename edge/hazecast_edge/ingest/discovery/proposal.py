"""The commented configuration file that `discover` proposes."""

from collections.abc import Iterator
from datetime import datetime

import msgspec
import tomli_w

from hazecast_edge.config.connections import BrokerConfig
from hazecast_edge.data.sensor_names import sanitize_text
from hazecast_edge.data.times import get_system_zone
from hazecast_edge.ingest.discovery.device_sample import GASES, DeviceSample
from hazecast_edge.ingest.discovery.inference import SourceSettings
from hazecast_edge.ingest.discovery.scanner import SourceScanner


def propose_config(scanner: SourceScanner) -> str:
    """Return the TOML text of a configuration for the devices that `scanner` has found."""
    config, sources = scanner.config, scanner.samples_by_source
    lines = [
        "# Only the devices below join, besides those on our own topic. Delete any that should not.",
        "# docs/sensors.md explains [[sources]], and docs/health.md explains [sensors].",
        "",
        _format_setting("prefix", config.prefix),
        _format_setting("timezone", config.timezone or get_system_zone_name()) + "  # the site's",
        "",
        "[broker]",
        *_format_broker(config.broker),
    ]
    for settings, samples in sources.items():
        lines += ["", "[[sources]]", *format_source(settings, samples)]
    samples_by_device = {sample.device: sample for samples in sources.values() for sample in samples}
    for device, sample in samples_by_device.items():
        lines += ["", f"[sensors.{_quote_string(device)}]", *_format_sensor(sample)]
    return "\n".join(lines) + "\n"


def get_system_zone_name() -> str:
    """Return the zone's name, or else the UTC offset, which is all that a container may know."""
    zone = get_system_zone()
    return getattr(zone, "key", None) or f"{datetime.now(zone):%z}"


def _format_broker(broker: BrokerConfig) -> Iterator[str]:
    defaults, username = msgspec.structs.asdict(BrokerConfig()), broker.read_username()
    # The username may come from this shell's environment, which another shell or a service would lack.
    for key, value in (msgspec.structs.asdict(broker) | {"username": username}).items():
        if key == "url" or value != defaults[key]:
            yield _format_setting(key, str(value))
    if username and not broker.password_file:
        yield f'# password_file = "broker-password"  # or else export {broker.password_env} before each run'


def format_source(settings: SourceSettings, samples: list[DeviceSample]) -> Iterator[str]:
    """Yield the lines of the `[[sources]]` table for `samples`, without its heading."""
    yield from (_format_setting(key, value) for key, value in settings)
    if all(sample.is_fahrenheit for sample in samples):
        for name in ("temperature", "dew_point"):
            yield f'units.{name} = "°F"  # going by its values'
    for name in GASES:
        if any(name in sample.unitless for sample in samples):
            yield f'# units.{name} = "ppb"  # the messages give no unit, so µg/m³ is assumed'
    if "name" not in dict(settings):
        yield "devices = ["
        yield from (
            f"    {_quote_string(sample.device)},  # {_describe_sample(sample)}" for sample in samples
        )
        yield "]"
    else:
        yield f"# {_describe_sample(samples[0])}"


def _describe_sample(sample: DeviceSample) -> str:
    name = sample.main_pollutant or "pm25"
    return f"{name} was {sample.values[name]:g}, from {sanitize_text(sample.paths[name])}"


def _format_sensor(sample: DeviceSample) -> Iterator[str]:
    if sample.indoor:
        yield "indoor = true  # going by its model or its own setting"
    else:
        yield "indoor = false  # set it for a sensor in a room, so that it is nobody's neighbour"
    if sample.calibration:
        yield f"# {_format_setting('calibration', sample.calibration)}  # the US EPA's, for this figure"


def _format_setting(key: str, value: str) -> str:
    return tomli_w.dumps({key: value}).removesuffix("\n")


def _quote_string(text: str) -> str:
    """Return a TOML string literal. tomli-w writes only whole documents, without comments."""
    return _format_setting("key", text).removeprefix("key = ")
