"""The alert message and the persistent state of open episodes. The encoded names are a stored format."""

from typing import Literal

from msgspec import Struct, field

from hazecast_edge.config.site import Config

Transition = Literal["raised", "cleared"]


class Alert(Struct, kw_only=True):
    format: int = 1
    kind: Literal["air", "sensor"]
    state: Transition
    group: str
    hour: str
    sensors: list[str]
    title: str
    message: str
    escalated: bool = False  # raised again within one episode, because the air is worse
    pollutant: str | None = None
    category: str | None = None


class AirEpisode(Struct):
    alert: Alert  # the newest
    last_high_hour: dict[str, int] = field(name="high")  # of each sensor not yet below the clear threshold
    low_hours: int = field(default=0, name="calm_hours")  # consecutive
    # The highest categories announced, as positions in the standard.
    severity: int = -1  # observed or forecast
    observed_severity: int = -1
    severity_hour: int = 0  # the last in which `severity` was reached
    has_saturation: bool = False


class FaultEpisode(Struct):
    broken_hours: int = 0
    valid_hours: int = field(default=0, name="sound_hours")  # consecutive
    is_raised: bool = field(default=False, name="told")


class AlertState(Struct):
    """The state that survives a restart, stored under the key `alerts`."""

    format: int = 1
    air: dict[str, AirEpisode] = {}  # by alert group
    faults: dict[str, FaultEpisode] = {}  # by sensor
    mqtt_queue: list[Alert] = field(default_factory=list, name="for_broker")
    webhook_queue: list[Alert] = field(default_factory=list, name="for_webhook")


def get_alert_group(sensor: str, config: Config) -> str:
    """Return the group whose episodes `sensor` shares, or "" for the default group.

    Indoor sensors form separate groups, so that an episode in a kitchen cannot mask one outdoors.
    """
    if settings := config.sensors.get(sensor):
        return f"{settings.group} indoors".strip() if settings.indoor else settings.group
    return ""


def format_title(subject: str, group: str) -> str:
    return f"{subject} ({group})" if group else subject
