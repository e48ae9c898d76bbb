"""Home Assistant's MQTT discovery: one device per sensor, whose entities read the messages of `mqtt_sink`."""

import hashlib
import logging
from collections.abc import Collection
from typing import Any

from hazecast_edge import __version__
from hazecast_edge.aqi.monitor import MonitorHost
from hazecast_edge.aqi.sentences import get_pollutant_label
from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.config.site import Config
from hazecast_edge.data.forecasts import LEADS, TARGETS, ForecastSet
from hazecast_edge.net.topics import Topics
from hazecast_edge.quality.health import Health
from hazecast_edge.service import Service
from hazecast_edge.sinks.mqtt_messages import FORECAST_LIFETIME, encode_json
from hazecast_edge.storage.key_value_store import KeyValueStore

log = logging.getLogger(__name__)

Entity = dict[str, Any]

DEVICE_ID_PREFIX = "hazecast_"  # by which the Home Assistant app recognises these devices

# The micro sign U+00B5, which every Home Assistant release accepts; some reject the Greek letter U+03BC.
_CONCENTRATION = {"unit_of_measurement": "\u00b5g/m\u00b3", "suggested_display_precision": 0}
_PM25 = {"device_class": "pm25"} | _CONCENTRATION
_DEVICE_CLASSES = {
    "pm10": "pm10",
    "no2": "nitrogen_dioxide",
    "o3": "ozone",
    "so2": "sulphur_dioxide",
    "co": None,  # older releases accept carbon_monoxide only in ppm
}
_INDEX = {"device_class": "aqi"}
_MEASUREMENT = {"state_class": "measurement"}  # Home Assistant forbids this on forecasts
_TIMESTAMP = {"device_class": "timestamp"}
_SCAN_INTERVAL = 60  # seconds
_MAX_STATE_LENGTH = 255
_NO_POLLUTANTS = frozenset[str]()
_ENTITY_LEADS = (3, 12, 24)
_CURVE_ATTRIBUTES = ("origin", "leads", "p10", "p50", "p90", "index")


class HomeAssistantSink(Service):
    """Announces each sensor, up to `max_sensors`, at its first forecast or reading on every connection."""

    host: MonitorHost

    def __init__(self, host: MonitorHost, values: KeyValueStore) -> None:
        super().__init__(host)
        self._values = values
        self._max_sensors = host.config.answers.home_assistant.max_sensors
        self._announced = values.discovery_topics  # by sensor, oldest first
        # Each sensor's announced pollutants. Per connection, as the broker may have lost the messages.
        self._seen: dict[str, frozenset[str]] = {}
        self._next_scan_at = host.clock.monotonic() + _SCAN_INTERVAL

    def on_connect(self) -> None:
        self._seen.clear()
        for position, (sensor, topic) in enumerate(list(self._announced.items())):
            if position >= self._max_sensors or topic != format_discovery_topic(sensor, self.host.config):
                self.host.publish(topic, b"", retain=True)
                del self._announced[sensor]
                self._values.discovery_topics = self._announced

    def on_forecasts(self, forecasts: ForecastSet) -> None:
        self._announce_sensors(forecasts.sensors, forecasts)

    def on_tick(self) -> None:
        """Announce the sensors that have advice but no forecast, such as a saturated one."""
        if (now := self.host.clock.monotonic()) >= self._next_scan_at:
            self._next_scan_at = now + _SCAN_INTERVAL
            self._announce_sensors(self.host.monitor.list_sensors())

    def _announce_sensors(self, sensors: list[str], forecasts: ForecastSet | None = None) -> None:
        """Announce each of `sensors` that is new, or that has a new pollutant."""
        if not self._max_sensors:
            return
        host, seen_count = self.host, len(self._seen)
        for sensor in sensors:
            known = self._seen.get(sensor)
            self._seen[sensor] = known or _NO_POLLUTANTS
            if sensor not in self._announced and len(self._announced) >= self._max_sensors:
                continue
            batches = forecasts.batches.items() if forecasts else ()
            forecast = (name for name, batch in batches if sensor in batch.sensors)
            pollutants = frozenset({*(known or ()), *forecast, *host.monitor.get_conditions(sensor)})
            if pollutants != known:
                self._announced[sensor] = topic = format_discovery_topic(sensor, host.config)
                message = encode_discovery_message(sensor, host.config, host.device_name, pollutants)
                host.publish(topic, message, retain=True)
                self._seen[sensor], self._values.discovery_topics = pollutants, self._announced
        if seen_count <= self._max_sensors < len(self._seen):
            log.info(
                "Only %d sensors are announced to Home Assistant. Raise [answers.home_assistant] max_sensors "
                "to announce more.",
                self._max_sensors,
            )


def format_discovery_topic(sensor: str, config: Config) -> str:
    return f"{config.answers.home_assistant.prefix}/device/{_compute_device_id(sensor, config)}/config"


def encode_discovery_message(
    sensor: str, config: Config, device_name: str, pollutants: Collection[str] = ("pm25",)
) -> bytes:
    """Return the discovery payload for the `pollutants` of `sensor`, available while `device_name` is."""
    topics, device_id = Topics(config.prefix), _compute_device_id(sensor, config)
    forecast_topic, health_topic = topics.format_forecasts_topic(sensor), topics.format_health_topic(sensor)
    is_online = {
        "topic": topics.format_online_topic(device_name),
        "payload_available": "true",
        "payload_not_available": "false",
    }
    # A redelivered retained message restarts `expire_after`, so the message's own expiry is checked too.
    is_fresh = {
        "topic": forecast_topic,
        "value_template": _format_template(
            "'online' if as_datetime(m.expires) > now() else 'offline'", "'offline'"
        ),
    }
    health_options = {"state_topic": health_topic, "availability": [is_online]}
    entities = {
        key: entity | {"expire_after": FORECAST_LIFETIME}
        for key, entity in _build_forecast_entities(config, pollutants).items()
    }
    for entity in entities.values():
        if "json_attributes_template" in entity:
            entity["json_attributes_topic"] = forecast_topic
    entities |= {key: entity | health_options for key, entity in _build_health_entities().items()}
    entities["problem"]["json_attributes_topic"] = health_topic
    answer_options = {"state_topic": topics.format_answers_topic(sensor), "availability": [is_online]}
    entities |= {key: entity | answer_options for key, entity in _build_advice_entities(config).items()}
    entities["air"]["json_attributes_topic"] = answer_options["state_topic"]
    return encode_json(
        {
            "device": {
                "identifiers": [device_id],
                "name": f"Hazecast {sensor}",
                "model": "Air quality forecast",
            },
            "origin": {"name": "Hazecast", "sw_version": __version__},
            "state_topic": forecast_topic,
            "availability": [is_online, is_fresh],
            "availability_mode": "all",
            "components": {
                key: {"platform": "sensor", "unique_id": f"{device_id}_{key}"} | entity
                for key, entity in entities.items()
            },
        }
    )


def _compute_device_id(sensor: str, config: Config) -> str:
    """Hash the topic, because a sensor name may hold any character and an identifier may not."""
    topic = Topics(config.prefix).format_forecasts_topic(sensor)
    return DEVICE_ID_PREFIX + hashlib.sha256(topic.encode()).hexdigest()[:12]


def _build_forecast_entities(config: Config, pollutants: Collection[str]) -> dict[str, Entity]:
    entities = _build_overall_entities(config)
    if "pm25" in pollutants:
        entities |= _build_pm25_entities(config)
    for name, device_class in _DEVICE_CLASSES.items():
        if name in pollutants and name in config.targets:
            curve, is_forecast = f"m.pollutants.{name}", f"'{name}' in (m.pollutants or [])"
            options = _CONCENTRATION | ({"device_class": device_class} if device_class else {})
            attributes = f"dict({curve}, origin=m.origin, leads=m.leads) if {is_forecast} else {{}}"
            entities[f"forecast_{name}"] = _build_entity(
                f"{get_pollutant_label(name, True)} forecast",
                f"{curve}.p50[0] if {is_forecast} else None",
                options,
            ) | _build_attributes(attributes)
    return entities


def _build_overall_entities(config: Config) -> dict[str, Entity]:
    hours = "dict(m.overall_hours or {'index': m.index}, origin=m.origin, leads=m.leads)"
    entities = {
        "overall": _build_entity(
            "Index of all pollutants", "(m.overall or m.now).index", _INDEX | _MEASUREMENT
        ),
        "overall_forecast": _build_entity(
            "Overall forecast", "(m.overall_hours or value_json).index[0]", _INDEX
        )
        | _build_attributes(hours),
    }
    pollutant = {"device_class": "enum", "options": [*TARGETS], "icon": "mdi:molecule"}
    for day in ("today", "tomorrow"):
        overall = f"m.{day}.overall"
        for key, name, options in (
            ("index", "Overall index", _INDEX | _build_attributes(f"{overall} or {{}}")),
            ("category", "Overall category", _build_category_options(config)),
            ("pollutant", "Dominant pollutant", pollutant),
        ):
            expression = f"{overall}.{key} if {overall} else None"
            entities[f"{day}_overall_{key}"] = _build_entity(f"{name} {day}", expression, options)
    return entities


def _build_pm25_entities(config: Config) -> dict[str, Entity]:
    category = _build_category_options(config)
    percentage = {"unit_of_measurement": "%", "icon": "mdi:percent"}
    leads = sorted({*config.answers.leads}) or range(1, LEADS + 1)
    curve = ", ".join(f"'{name}': m.{name}" for name in _CURVE_ATTRIBUTES)
    entities = {
        "pm25": _build_entity("PM2.5", "m.now.pm25", _PM25 | _MEASUREMENT),
        "index": _build_entity("PM2.5 index", "m.now.index", _INDEX | _MEASUREMENT),
        "category": _build_entity("PM2.5 category", "m.now.category", category),
        "forecast": _build_entity("Forecast", "m.p50[0]", _PM25) | _build_attributes(f"{{{curve}}}"),
        "clean_start": _build_entity("Clean air from", "m.clean_window and m.clean_window.start", _TIMESTAMP),
        "clean_end": _build_entity("Clean air until", "m.clean_window and m.clean_window.end", _TIMESTAMP),
    }
    for lead in _ENTITY_LEADS:
        if lead in leads:
            entities[f"in_{lead}h"] = _build_entity(
                f"PM2.5 in {lead} h", f"m.p50[{leads.index(lead)}]", _PM25
            )
    for day in ("today", "tomorrow"):
        entities |= {
            f"{day}_mean": _build_entity(f"Mean {day}", f"m.{day}.mean", _PM25),
            f"{day}_peak": _build_entity(f"Peak {day}", f"m.{day}.peak", _PM25),
            f"{day}_peak_index": _build_entity(f"Peak index {day}", f"m.{day}.peak_index", _INDEX),
            f"{day}_category": _build_entity(f"Category {day}", f"m.{day}.category", category),
            f"{day}_chance": _build_entity(
                f"Chance of a bad day {day}",
                f"None if m.{day}.chance is none else (100 * m.{day}.chance) | round(0) | int",
                percentage,
            ),
        }
    return entities


def _build_advice_entities(config: Config) -> dict[str, Entity]:
    """Return the entities of the advice. Each is unknown unless the message is known to be current."""
    is_current = "m.expires and as_datetime(m.expires) > now()"
    statuses = {
        "device_class": "enum",
        "options": ["good", "fair", "poor"],
        "icon": "mdi:window-open-variant",
    }
    sentence = f"(m.headline ~ ' ' ~ m.advice)[:{_MAX_STATE_LENGTH}]"
    return {
        "air": _build_entity(
            "Air", f"m.status if m.status != 'unknown' and {is_current} else None", statuses
        ),
        "present_index": _build_entity(
            "Index now", f"m.index if {is_current} else None", _INDEX | _MEASUREMENT
        ),
        "present_category": _build_entity(
            "Category now", f"m.category if {is_current} else None", _build_category_options(config)
        ),
        "advice": _build_entity(
            "Advice", f"{sentence} if not m.expires or {is_current} else None", {"icon": "mdi:message-text"}
        ),
    }


def _build_category_options(config: Config) -> Entity:
    names = [category.name for category in STANDARDS[config.answers.standard].categories]
    return {"device_class": "enum", "options": [*dict.fromkeys(names)], "icon": "mdi:weather-hazy"}


def _build_health_entities() -> dict[str, Entity]:
    states = {"device_class": "enum", "options": [health.name.lower() for health in Health]}
    problem = {"platform": "binary_sensor", "device_class": "problem"}
    diagnostic = {"entity_category": "diagnostic"}
    return {
        "health": _build_entity("Health", "m.health", states | diagnostic),
        "problem": _build_entity("Problem", "'ON' if m.broken else 'OFF'", problem | diagnostic),
    }


def _build_entity(name: str, expression: str, options: Entity) -> Entity:
    return {"name": name, "value_template": _format_template(expression, "None")} | options


def _build_attributes(expression: str) -> Entity:
    return {"json_attributes_template": _format_template(f"({expression}) | tojson", "'{}'")}


def _format_template(expression: str, default: str) -> str:
    """Return a Jinja template. In `expression`, `m` is the message; an empty payload gives `default`."""
    return "{{ (" + expression.replace("m.", "value_json.") + f") if value else {default} }}}}"
