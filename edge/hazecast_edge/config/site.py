"""`Config`, the root of a site's configuration."""

import os
import re
import unicodedata
from datetime import tzinfo
from functools import cached_property
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from hazecast_edge.config.connections import BrokerConfig, InfluxConfig
from hazecast_edge.config.section import Section
from hazecast_edge.config.sensors import Interval, SensorConfig, build_placements
from hazecast_edge.config.services import AnswersConfig, OutlookConfig, UpdatesConfig
from hazecast_edge.config.sources import SourceConfig
from hazecast_edge.config.web import WebConfig
from hazecast_edge.data.hourly_csv import FILLED_COLUMN, RAW_PM25_COLUMN
from hazecast_edge.data.quantities import FORECAST_POLLUTANTS, QUANTITIES, Quantity
from hazecast_edge.data.times import parse_zone

STARTER = "starter"  # the `model` value that selects the bundled model
DEFAULT_PREFIX = "hazecast"

_RESERVED_COLUMNS = ("time", "sensor", "issued", RAW_PM25_COLUMN, FILLED_COLUMN, *QUANTITIES)


class CustomQuantity(Section):
    """`[quantities.NAME]`: a user-defined quantity and its valid range."""

    unit: str = ""
    low: float = -1e9
    high: float = 1e9

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise ValueError(f"`low` must be below `high`, but they are {self.low:g} and {self.high:g}")


class RetentionConfig(Section):
    """`[keep]`: limits on the state database."""

    readings_days: Annotated[float, Meta(ge=1, le=36_500)] = 7
    forecasts_days: Annotated[float, Meta(ge=5, le=36_500)] = 90  # scoring needs the last four days
    max_megabytes: Annotated[float, Meta(ge=1, le=1e9)] = 4000


def _get_default_state_directory() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "hazecast"


def _is_device_name(name: str) -> bool:
    """Accept the letters of any script, including combining marks, which are not alphanumeric."""
    letters = "".join("a" if unicodedata.category(character)[0] == "M" else character for character in name)
    return re.fullmatch(r"[^\W_][\w.-]{0,63}", letters) is not None


class Config(Section, dict=True):
    """The top-level table. docs/configuration.md describes each key."""

    prefix: str = DEFAULT_PREFIX
    name: str | None = None  # of this device in a fleet; by default generated once from the host name
    timezone: str | None = None
    state: Path = msgspec.field(default_factory=_get_default_state_directory)
    model: str = STARTER
    targets: tuple[str, ...] = FORECAST_POLLUTANTS  # each is forecast where it is measured
    grace: Annotated[float, Meta(ge=0)] = 300
    threshold: Annotated[float, Meta(gt=0, le=2000)] | None = None
    provisional: bool = True
    broker: BrokerConfig = msgspec.field(default_factory=BrokerConfig)
    influx: InfluxConfig | None = None
    keep: RetentionConfig = msgspec.field(default_factory=RetentionConfig)
    quantities: dict[str, CustomQuantity] = msgspec.field(default_factory=dict)
    sensors: dict[str, SensorConfig] = msgspec.field(default_factory=dict)
    sources: tuple[SourceConfig, ...] = ()
    outlook: OutlookConfig | None = None
    answers: AnswersConfig = msgspec.field(default_factory=AnswersConfig)
    web: WebConfig = msgspec.field(default_factory=WebConfig)
    updates: UpdatesConfig = msgspec.field(default_factory=UpdatesConfig)

    def __post_init__(self) -> None:
        if (
            not re.fullmatch(r"[^/+#$][^/+#]*(/[^/+#]+)*(/#)?|#", self.prefix)
            or not self.prefix.isprintable()
        ):
            raise ValueError(f"prefix {self.prefix!r} must be a topic without wildcards, such as town/north")
        if self.name is not None and not _is_device_name(self.name):
            raise ValueError(f"name {self.name!r} must be up to 64 letters, digits, dots, - and _")
        if not set() < set(self.targets) <= set(FORECAST_POLLUTANTS):
            raise ValueError(
                f"targets is {list(self.targets)}, but must be some of {', '.join(FORECAST_POLLUTANTS)}"
            )
        for name in self.quantities:
            if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", name) or name in _RESERVED_COLUMNS:
                raise ValueError(f"quantities.{name} needs a new name of lower-case letters, digits and _")
        _ = self.placements  # report an unknown zone or conflicting dates at load time

    @cached_property
    def placements(self) -> dict[str, list[tuple[Interval, str]]]:
        """The (interval, location) pairs of each device id."""
        return build_placements(self.sensors, self.zone)

    @property
    def has_wildcard(self) -> bool:
        """Whether `prefix` ends in `#`, and so covers several sites. Only the trainer's commands allow it."""
        return self.prefix.endswith("#")

    def covers_site(self, site: str) -> bool:
        """Return whether `prefix` is, or matches, the prefix `site`."""
        return f"{site}/".startswith(self.prefix[:-1]) if self.has_wildcard else site == self.prefix

    @property
    def site_tag(self) -> str | None:
        """The InfluxDB tag `site`, which separates sites that share a bucket."""
        return None if self.prefix == DEFAULT_PREFIX else self.prefix

    @property
    def zone(self) -> tzinfo | None:
        return parse_zone(self.timezone) if self.timezone else None

    @property
    def known_quantities(self) -> dict[str, Quantity]:
        """The built-in quantities and the custom ones."""
        return QUANTITIES | {
            name: Quantity(custom.unit, custom.low, custom.high) for name, custom in self.quantities.items()
        }
