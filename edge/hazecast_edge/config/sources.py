"""The `[[sources]]` sections: where readings come from besides the native topic, and how to decode them."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args
from urllib.parse import urlsplit

import msgspec
from msgspec import UNSET, Meta, UnsetType

from hazecast_edge.config.connections import BrokerConfig, validate_url
from hazecast_edge.config.section import Section, parse_choice, read_secret
from hazecast_edge.data.sensor_names import get_name_error
from hazecast_edge.data.units import get_conversion

ANY_DEVICE = "*"
PayloadFormat = Literal["json", "value", "senml", "lines", "form"]
Paths = str | tuple[str, ...]  # into a payload, in order of preference; / separates levels, * is a wildcard

_TOPIC_LEVEL = r"(?:\+|(?:[^/+#{}\x00-\x1f]|\{device\}|\{field\})*)"
_TOPIC_TEMPLATE = re.compile(rf"(?:{_TOPIC_LEVEL}/)*(?:{_TOPIC_LEVEL}|#)")


@cache
def load_presets() -> dict[str, dict[str, Any]]:
    """Return the `PayloadLayout` keys of each preset in presets.toml, by name."""
    return tomllib.loads(files("hazecast_edge.config").joinpath("presets.toml").read_text("utf-8"))


def as_tuple(paths: Paths) -> tuple[str, ...]:
    return (paths,) if isinstance(paths, str) else paths


def is_topic_filter(topic: str) -> bool:
    """Return whether `topic` is a valid MQTT filter, which may contain `{device}` and `{field}`."""
    return bool(topic and _TOPIC_TEMPLATE.fullmatch(topic))


class SourceBrokerConfig(BrokerConfig):
    """A source's separate broker. It never receives the site broker's credentials from the environment."""

    username_env: ClassVar[str] = ""

    password_env: str = ""


class PayloadLayout(Section):
    """The location and structure of a source's messages, after its preset has been applied."""

    topic: str = ""
    path: str = "readings/{device}"  # the URL path of a `listen` source
    poll: str = ""  # appended to a `url` that has no path
    every_seconds: float = 60
    token_env: str = ""
    format: PayloadFormat = "json"
    pairs: tuple[str, str] | None = None
    device_from: Paths = ()
    time_from: Paths | None = None  # by default, recognised by name
    ignore_if: Paths = ()
    ignore_unless: Paths = ()
    fault_key: str = ""
    within: str = ""
    aliases: bool = True
    fields: dict[str, Paths] = msgspec.field(default_factory=dict)
    units: dict[str, str] = msgspec.field(default_factory=dict)
    units_from: dict[str, Paths] = msgspec.field(default_factory=dict)
    signature: Paths = ()
    qos_warning: str = ""  # shown if the messages arrive at QoS 0
    hints: dict[str, dict[str, str]] = msgspec.field(default_factory=dict)


class SourceConfig(Section):
    """One `[[sources]]` table: an HTTP receiver with `listen`, a poller with `url`, and otherwise MQTT."""

    preset: str | None = None
    devices: Paths = ()
    name: str | None = None  # names the source's single device, overriding any name in its messages
    broker: SourceBrokerConfig | None = None
    listen: str | None = None
    url: str | None = None
    token_file: Path | None = None
    ca_file: Path | None = None
    # The remaining keys override the preset's; see `resolve_layout`.
    topic: str | UnsetType = UNSET
    path: str | UnsetType = UNSET
    every_seconds: Annotated[float, Meta(ge=1, le=3600)] | UnsetType = UNSET
    token_env: str | UnsetType = UNSET
    format: str | UnsetType = UNSET
    pairs: tuple[str, str] | UnsetType = UNSET
    device_from: Paths | UnsetType = UNSET
    time_from: Paths | UnsetType = UNSET
    ignore_if: Paths | UnsetType = UNSET
    ignore_unless: Paths | UnsetType = UNSET
    fault_key: str | UnsetType = UNSET
    within: str | UnsetType = UNSET
    aliases: bool | UnsetType = UNSET
    fields: dict[str, Paths] | UnsetType = UNSET
    units: dict[str, str] | UnsetType = UNSET
    units_from: dict[str, Paths] | UnsetType = UNSET

    def __post_init__(self) -> None:
        self.preset = parse_choice(load_presets(), self.preset, "preset")
        self.format = parse_choice(get_args(PayloadFormat), self.format, "format")
        layout = self.resolve_layout()
        if sum(map(bool, (self.topic or self.broker, self.listen, self.url))) > 1:
            raise ValueError("give only one of `topic` (with `broker`), `listen` and `url`")
        if self.url:
            self._validate_poller(self.url, layout)
        else:
            self._validate_template(layout)
        if self.name is not None and (name_error := get_name_error(self.name)):
            raise ValueError(name_error)
        if self.name is not None and not self.url and self._has_multiple_devices(layout):
            raise ValueError("`name` would merge every device on this topic; list one device in `devices`")
        for quantity, unit in layout.units.items():
            get_conversion(quantity, unit)

    def resolve_layout(self) -> PayloadLayout:
        """Return the preset's layout overridden by this source's keys. Tables are merged key by key."""
        settings = dict(load_presets()[self.preset]) if self.preset else {}
        for key in PayloadLayout.__struct_fields__:
            if (value := getattr(self, key, UNSET)) is not UNSET:
                settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
        return msgspec.convert(settings, PayloadLayout)

    @property
    def allowed_devices(self) -> tuple[str, ...]:
        """The allowlist of device names; empty means that every device is allowed."""
        return () if ANY_DEVICE in as_tuple(self.devices) else as_tuple(self.devices)

    @property
    def address(self) -> tuple[str, int]:
        """The receiver's (host, port)."""
        parts = urlsplit(f"//{self.listen}")
        if not parts.hostname or not re.fullmatch(r"[^/]*:\d+", self.listen or "") or not parts.port:
            raise ValueError(f"listen = {self.listen!r} should look like 0.0.0.0:8097")
        return parts.hostname, parts.port

    def get_topic_template(self, layout: PayloadLayout) -> str:
        """Return the template of the MQTT topic or the receiver's URL path; `#` for a poller."""
        return "#" if self.url else layout.path.strip("/") if self.listen else layout.topic

    @property
    def token_variable(self) -> str:
        """The name of the environment variable that holds the token, or an empty string."""
        return self.resolve_layout().token_env or ("HAZECAST_RECEIVER_TOKEN" if self.listen else "")

    def read_token(self) -> str | None:
        return read_secret(self.token_file, self.token_variable)

    def _has_multiple_devices(self, layout: PayloadLayout) -> bool:
        return "{device}" in self.get_topic_template(layout) and len(self.allowed_devices) != 1

    def _validate_poller(self, url: str, layout: PayloadLayout) -> None:
        validate_url(url, "http", "https")
        if not (self.name or layout.device_from):
            raise ValueError('name the polled device, as in name = "porch"')
        if "{field}" in layout.poll + url and not layout.fields:
            raise ValueError('list the fields to poll, as in fields.pm25 = "sensor.porch_pm2_5"')

    def _validate_template(self, layout: PayloadLayout) -> None:
        template = self.get_topic_template(layout)
        if self.listen:
            _ = self.address
        elif not template:
            raise ValueError("specify where the readings come from, with `topic`, `listen` or `url`")
        elif self.topic is UNSET and not self.devices:
            raise ValueError(
                'list the devices to accept, as in devices = ["porch"], or accept all with ["*"]; '
                "`hazecast-edge discover` finds their names"
            )
        if not is_topic_filter(template) or max(map(template.count, ("{device}", "{field}"))) > 1:
            raise ValueError(
                f"{template!r} should look like air/+/{{device}}/#: + and # fill a level, # comes last, "
                "and {device} and {field} appear at most once each"
            )
        if not ("{device}" in template or self.name or layout.device_from):
            raise ValueError(
                "specify which device a message is from: put {device} in the topic, as in "
                "tele/{device}/SENSOR, or set `device_from` or `name`"
            )
        if layout.format == "value" and "{field}" not in template:
            raise ValueError(
                "bare values need {field} in the topic to name the quantity: for garden/dust, write "
                'topic = "garden/{field}" and fields.pm25 = "dust"'
            )
