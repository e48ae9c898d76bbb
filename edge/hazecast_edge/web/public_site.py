"""The view of the site under `[web] public`: no indoor sensors, device state or rejected messages."""

from functools import cached_property

from hazecast_edge.config.site import Config
from hazecast_edge.storage.sensor_table import SensorRow
from hazecast_edge.storage.state import State
from hazecast_edge.web.api import JsonObject, build_status
from hazecast_edge.web.site_snapshot import LiveState, SiteSnapshot


def find_hidden_sensors(config: Config) -> set[str]:
    """Return the indoor sensors of a public site, and their device ids, which may have earlier readings."""
    return {
        name
        for location, settings in config.sensors.items()
        if config.web.public and settings.indoor
        for name in (location, *(installation.id for installation in settings.installations))
        if config.sensors.get(name, settings).indoor
    }


class PublicSnapshot(SiteSnapshot):
    """Every route finds sensors through `sensors`, so a hidden one gets the response of an unknown one."""

    def __init__(self, state: State, live_state: LiveState, now: float) -> None:
        super().__init__(state, live_state, now)
        self._is_disconnected = False  # the advice would report the broker's state

    @cached_property
    def sensors(self) -> dict[str, SensorRow]:
        hidden_sensors = find_hidden_sensors(self.config)
        return {name: row for name, row in super().sensors.items() if name not in hidden_sensors}


def build_public_status(site: SiteSnapshot) -> JsonObject:
    """Return an allowlist of the status, so that a key which is added to it later stays private."""
    status, hidden_sensors = build_status(site), find_hidden_sensors(site.config)
    return {
        **{key: status[key] for key in ("format", "time", "standard")},
        "public": True,
        "weather": {key: status["weather"][key] for key in ("in_use", "attribution")},
        "alerts": [alert for alert in status["alerts"] if hidden_sensors.isdisjoint(alert.sensors)],
    }
