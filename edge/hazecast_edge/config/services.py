"""The sections of the agent's services: `[answers]` with its subtables, `[outlook]`, `[updates]`."""

import re
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.connections import validate_url
from hazecast_edge.config.section import Section, parse_choice, read_secret

Concentration = Annotated[float, Meta(gt=0, le=2000)]  # µg/m³

OPEN_METEO, MET_NORWAY = "open-meteo", "met-norway"
SUPERVISOR_TOKEN_VARIABLE = "SUPERVISOR_TOKEN"  # set only in a Home Assistant app


class AlertsConfig(Section):
    """`[answers.alerts]`. With neither `level` nor `chance`, the index standard's level applies."""

    level: Concentration | None = None  # of an hourly value
    within_hours: Annotated[int, Meta(ge=1, le=96)] = 24
    chance: Annotated[float, Meta(gt=0, lt=1)] | None = None  # that a daily mean exceeds the threshold
    broken_hours: Annotated[int, Meta(ge=2, le=720)] = 3
    webhook_file: Path | None = None

    def read_webhook_url(self) -> str | None:
        """Return the webhook URL, if set. It is a secret: it grants write access and, with ntfy, read too."""
        url = read_secret(self.webhook_file, "HAZECAST_WEBHOOK_URL")
        try:
            if url is not None:
                validate_url(url, "https", "http")
        except ValueError:
            raise UserError(
                f"{self.webhook_file or 'HAZECAST_WEBHOOK_URL'} should hold one URL without a password, "
                "such as https://ntfy.sh/your-topic."
            ) from None
        return url


class HomeAssistantConfig(Section):
    """`[answers.home_assistant]`: MQTT discovery."""

    prefix: Annotated[str, Meta(pattern=r"^[\w.-]+(/[\w.-]+)*$")] = "homeassistant"
    max_sensors: Annotated[int, Meta(ge=0)] = 50  # 0 disables discovery


class AnswersConfig(Section):
    """`[answers]`: the index standard, and the contents of forecast messages."""

    standard: str = "us-2024"
    clean: Concentration | None = None  # defaults to the standard's
    clean_hours: Annotated[int, Meta(ge=1, le=24)] = 2
    leads: tuple[Annotated[int, Meta(ge=1, le=96)], ...] = ()  # published on MQTT; empty means all
    alerts: AlertsConfig = msgspec.field(default_factory=AlertsConfig)
    home_assistant: HomeAssistantConfig = msgspec.field(default_factory=HomeAssistantConfig)

    def __post_init__(self) -> None:
        self.standard = parse_choice(STANDARDS, self.standard, "standard")


class OutlookConfig(Section):
    """`[outlook]`: coordinates for a weather provider, or a `url` that serves the native outlook message."""

    latitude: Annotated[float, Meta(ge=-90, le=90)] | None = None
    longitude: Annotated[float, Meta(ge=-180, le=180)] | None = None
    provider: str = OPEN_METEO
    contact: str | None = None  # an email address or website, which MET Norway requires
    url: str | None = None
    every_minutes: Annotated[float, Meta(ge=1, le=1440)] | None = None  # defaults to the provider's schedule
    cams: bool = True  # also fetch the regional pollutant forecast from Open-Meteo
    server: str | None = None  # a self-hosted Open-Meteo server, or a proxy of the provider
    key_file: Path | None = None

    def __post_init__(self) -> None:
        self.provider = parse_choice((OPEN_METEO, MET_NORWAY), self.provider, "provider")
        has_coordinate = [self.latitude is not None, self.longitude is not None]
        if any(has_coordinate) if self.url else not all(has_coordinate):
            raise ValueError("give either latitude and longitude (for a weather provider), or url")
        for url in filter(None, (self.url, self.server)):
            validate_url(url, "https", "http")
        if self.provider == MET_NORWAY and not self.url:
            self.contact = (self.contact or "").strip()
            # It is sent in the User-Agent header, so it must be one line of ASCII.
            if not re.fullmatch(r"(?=.*\w\.\w)[ -~]{4,200}", self.contact):
                raise ValueError(
                    "MET Norway's terms require `contact`: your email address or website, in ASCII characters"
                )

    def read_api_key(self) -> str | None:
        """Return the key of a paid Open-Meteo plan, if set."""
        return read_secret(self.key_file, "HAZECAST_OPEN_METEO_KEY")


class UpdatesConfig(Section):
    """`[updates]`: the trusted signers of models, and the resource limits for validating one."""

    trust: tuple[Path, ...] = ()  # public key files; empty disables updates
    check_seconds: Annotated[float, Meta(gt=0, le=3600)] = 10  # of CPU time
    check_megabytes: Annotated[int, Meta(ge=256, le=1_000_000)] = 512
