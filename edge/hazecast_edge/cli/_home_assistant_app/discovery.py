"""Builds the agent's configuration from the Supervisor and Home Assistant Core."""

import os
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from hazecast_edge.cli._home_assistant_app.options import load_options
from hazecast_edge.cli._home_assistant_app.records import load_records
from hazecast_edge.cli._home_assistant_app.registry import fetch_registry_entries
from hazecast_edge.cli._home_assistant_app.selection import Sensor, find_measurements, select_sensors
from hazecast_edge.cli._setup.site import propose_standard
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.loader import parse_settings
from hazecast_edge.config.services import SUPERVISOR_TOKEN_VARIABLE
from hazecast_edge.config.site import Config
from hazecast_edge.net.home_assistant_api import CoreConfig, HomeAssistantClient, request_json
from hazecast_edge.net.http_client import HttpRequestError

_PASSWORD_VARIABLE = "HAZECAST_MQTT_PASSWORD"
_COORDINATE_DECIMALS = 2  # about 1 km, as translations/en.yaml promises
_NO_BROKER = (
    "Hazecast needs an MQTT broker to create its entities. Install and start the Mosquitto broker app, "
    "or name your own broker on Hazecast's Configuration tab."
)
_NO_SENSORS = "Hazecast has found no PM2.5 sensor. It starts by itself when one reports."
_NO_MQTT_INTEGRATION = "To get Hazecast's entities, add the MQTT integration under Devices & services."
_PLACEMENT_HINT = (
    "Only an outdoor sensor gives advice on opening windows. To change a placement or to use a skipped "
    "entity, list it under `outdoor` or `indoor` on Hazecast's Configuration tab."
)


class NotReadyError(Exception):
    """The agent cannot start yet. The message is for the user."""


@dataclass(frozen=True)
class AppEnvironment:
    """The values that the Supervisor fixes, and that tests replace."""

    supervisor_url: str
    ingress_address: str
    listen: str
    data_directory: Path
    interval_seconds: float  # between two discoveries, and between two polls of an entity


class Site(NamedTuple):
    config: Config
    sensors: dict[str, Sensor]  # by name


class _MqttService(msgspec.Struct):
    host: str
    port: int
    ssl: bool = False
    username: str = ""
    password: str = ""


class _MqttServiceResponse(msgspec.Struct):
    data: _MqttService


class SiteDiscovery:
    """Not thread-safe."""

    def __init__(self, environment: AppEnvironment) -> None:
        if not (token := os.environ.get(SUPERVISOR_TOKEN_VARIABLE)):
            raise UserError(
                f"{SUPERVISOR_TOKEN_VARIABLE} is not set. This command runs only in the Home Assistant app."
            )
        self._environment, self._options = environment, load_options(environment.data_directory)
        self._records_path = environment.data_directory / "app.json"
        self.records = load_records(self._records_path)
        self.client = HomeAssistantClient(f"{environment.supervisor_url}/core", token)

    def discover_site(self) -> Site:
        """Return the current site, and notify the user if it has changed. Raise NotReadyError."""
        try:
            if (core := self.client.fetch_config()).state != "RUNNING":
                raise NotReadyError("Waiting for Home Assistant to start.")
            sensors, lines = self._discover_sensors()
            broker = self._discover_broker()
        except HttpRequestError as error:
            raise NotReadyError(f"Waiting for Home Assistant to respond ({error}).") from None
        problems = [*([] if broker else [_NO_BROKER]), *([] if sensors else [_NO_SENSORS])]
        hints = [_PLACEMENT_HINT] if lines else []
        if broker and "mqtt" not in core.components:
            hints.append(_NO_MQTT_INTEGRATION)
        message = "\n\n".join(filter(None, [*problems, "\n".join(lines), *hints]))
        self._notify_user(message)
        self.save_records()
        if not (broker and sensors):
            raise NotReadyError(message)
        return Site(self._build_config(core, broker, sensors), sensors)

    def save_records(self) -> None:
        self.records.save(self._records_path)

    def _discover_sensors(self) -> tuple[dict[str, Sensor], list[str]]:
        """Return the sensors by name, and a Markdown list item for each used or skipped PM2.5 entity."""
        states = self.client.fetch_states()
        measurements = find_measurements(states, self._options)
        pm25_ids = (item.entity_id for item in measurements if item.quantity == "pm25")
        entries = fetch_registry_entries(self.client, pm25_ids)
        known_ids = {record.entity_id for record in self.records.sensors.values()}
        sensors, skipped = select_sensors(measurements, entries, self._options, known_ids)
        lines = [
            f"- `{item.entity_id}` is {'indoors' if item.is_indoor else 'outdoors'}." for item in sensors
        ]
        lines += [f"- `{key.replace('`', '')}` is skipped: it {reason}." for key, reason in skipped.items()]
        return self.records.assign_names(sensors, {state.entity_id for state in states}), lines

    def _discover_broker(self) -> dict[str, str] | None:
        """Return the `[broker]` table, or None if there is no broker."""
        url, username, password = self._options.broker, self._options.username, self._options.password
        if not url:
            service_url = f"{self._environment.supervisor_url}/services/mqtt"
            try:
                service = request_json(service_url, self.client.token, _MqttServiceResponse).data
            except HttpRequestError as error:
                if error.status == HTTPStatus.BAD_REQUEST:  # "Service not enabled"
                    return None
                raise
            url = f"{'mqtts' if service.ssl else 'mqtt'}://{service.host}:{service.port}"
            username, password = service.username, service.password
        # The agent reads it at each connection, so a new password needs no restart and no file.
        os.environ[_PASSWORD_VARIABLE] = password
        return {"url": url, "username": username, "password_env": _PASSWORD_VARIABLE}

    def _notify_user(self, message: str) -> None:
        if message != self.records.notification:
            with suppress(HttpRequestError):  # the next discovery retries
                self.client.call_service(
                    "persistent_notification",
                    "create",
                    notification_id="hazecast",
                    title="Hazecast",
                    message=message,
                )
                self.records.notification = message

    def _build_config(self, core: CoreConfig, broker: dict[str, str], sensors: dict[str, Sensor]) -> Config:
        environment, options = self._environment, self._options
        source = {
            "preset": "home-assistant",
            "url": f"{self.client.url}/api/states/{{field}}",
            "token_env": SUPERVISOR_TOKEN_VARIABLE,
            "every_seconds": environment.interval_seconds,
        }
        settings: dict[str, Any] = {
            "prefix": options.prefix,
            "timezone": core.time_zone,
            "state": str(environment.data_directory / "hazecast"),
            "broker": broker,
            "answers": {"standard": options.standard or propose_standard(core.time_zone)},
            "web": {"listen": environment.listen, "proxy": environment.ingress_address},
            "sensors": {name: {"indoor": record.is_indoor} for name, record in self.records.sensors.items()},
            "sources": [
                source | {"name": name, "fields": {key: item.entity_id for key, item in items.items()}}
                for name, sensor in sensors.items()
                if not sensor.is_silent and (items := sensor.measurements)
            ],
        }
        if options.weather:
            settings["outlook"] = {
                "latitude": round(core.latitude, _COORDINATE_DECIMALS),
                "longitude": round(core.longitude, _COORDINATE_DECIMALS),
            }
        try:
            return parse_settings(settings)
        except ValueError as error:
            raise UserError(f"Cannot configure Hazecast: {error}. Check the Configuration tab.") from None
