"""Selects the PM2.5 entities to forecast, with their placement and their devices' other quantities."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from hazecast_edge.cli._home_assistant_app.options import AppOptions
from hazecast_edge.cli._home_assistant_app.registry import RegistryEntry
from hazecast_edge.data.aliases import Label, Placement, get_placement, parse_label
from hazecast_edge.data.quantities import POLLUTANTS
from hazecast_edge.data.times import HOUR
from hazecast_edge.data.units import compile_word_pattern, parse_unit
from hazecast_edge.net.home_assistant_api import EntityState
from hazecast_edge.sinks.home_assistant import DEVICE_ID_PREFIX

SILENCE_TIMEOUT = 6 * HOUR

_WEATHER_QUANTITIES = ("temperature", "humidity")
_STATISTIC_ID = re.compile(
    r"forecast|predicted|(?:pm|particul).*_(?:(?:8|12|24)_?h(?:ours?)?|daily|today|tomorrow|min|max)(?:_|$)"
)
_INTERNAL_ID = compile_word_pattern("internal|device|esp|mcu")
_OUTDOOR_NAME = compile_word_pattern(
    r"garden|(?:back|front|court)?yard|patio|porch|balcon[yie]?|terrace|veranda|roof"
    r"|garten|balkon|terrasse|drau(?:ß|ss)en|buiten|tuin|jard[ií]n|ext[eé]rieur|terraza|giardino|esterno"
    r"|ogr[oó]d|taras|室外|户外"
)
_STATION_INTEGRATIONS = ("ambient_network", "luftdaten", "nam", "opensensemap", "purpleair")
_APPLIANCE_DOMAINS = ("fan.", "climate.", "humidifier.")
_NO_VALUE_STATES = ("unavailable", "unknown")


class Measurement(NamedTuple):
    """An entity that measures a known quantity in a known unit."""

    entity_id: str
    quantity: str
    unit: str
    label: Label | None  # of its id, if that names the same quantity
    state: EntityState


@dataclass
class Sensor:
    proposed_name: str
    is_indoor: bool
    is_silent: bool  # its entities still hold a value, but the device has stopped reporting
    measurements: dict[str, Measurement]  # by quantity

    @property
    def entity_id(self) -> str:
        return self.measurements["pm25"].entity_id


def find_measurements(states: Iterable[EntityState], options: AppOptions) -> list[Measurement]:
    """Return the usable entities of `states`, with a device's preferred variant of a quantity first."""
    measurements = []
    for state in states:
        entity_id, attributes = state.entity_id, state.attributes
        is_listed = entity_id in options.outdoor + options.indoor
        if not entity_id.startswith("sensor.") or entity_id in options.exclude:
            continue
        # The device class is more reliable than the id, which users can edit.
        id_label = parse_label(entity_id)
        label = parse_label(str(attributes.device_class)) if attributes.device_class else id_label
        quantity = label.quantity.removesuffix("_b") if label else "pm25" if is_listed else None
        if quantity is None or quantity not in (*POLLUTANTS, *_WEATHER_QUANTITIES):
            continue
        if _STATISTIC_ID.search(entity_id) and not is_listed:
            continue
        default_unit = "µg/m³" if attributes.device_class in ("pm1", "pm25", "pm10") else ""
        with suppress(ValueError):  # such as an index or a particle count
            unit = parse_unit(quantity, str(attributes.unit_of_measurement or default_unit))
            label = id_label if id_label and id_label.quantity.removesuffix("_b") == quantity else None
            measurements.append(Measurement(entity_id, quantity, unit, label, state))
    return sorted(measurements, key=_rank_variant)


def _rank_variant(item: Measurement) -> tuple[bool, bool, int, str]:
    return not item.label, bool(item.label and item.label.basis), len(item.entity_id), item.entity_id


def select_sensors(
    measurements: list[Measurement],
    entries: Mapping[str, RegistryEntry],
    options: AppOptions,
    known_ids: Collection[str],
) -> tuple[list[Sensor], dict[str, str]]:
    """Return the sensors, and why each other PM2.5 entity is skipped.

    `entries` has every PM2.5 entity. Those in `known_ids` were sensors before, and stay so without a value.
    """
    listed_ids = options.outdoor + options.indoor
    skipped = dict.fromkeys(listed_ids, "is not a PM2.5 sensor in µg/m³")
    selected: dict[tuple[str | None, str], Measurement] = {}
    candidates = (item for item in measurements if item.quantity == "pm25")
    for item in sorted(candidates, key=lambda item: item.entity_id not in (*listed_ids, *known_ids)):
        entity_id, entry = item.entity_id, entries[item.entity_id]
        skipped.pop(entity_id, None)
        key = entry.device.id if entry.device else None, _get_owner(item)
        if _is_own_entity(entity_id, entry):
            if entity_id in listed_ids:
                skipped[entity_id] = "is an output of Hazecast"
        elif entity_id in listed_ids:
            selected[(None, entity_id) if key in selected else key] = item
        elif reason := _find_skip_reason(item, entry, entity_id in known_ids):
            skipped[entity_id] = reason
        else:
            selected.setdefault(key, item)  # otherwise a raw or corrected variant
    sensor_counts = Counter(device_id for device_id, _ in selected)
    sensors = [
        _build_sensor(item, entries[item.entity_id], measurements, options, sensor_counts[device_id] == 1)
        for (device_id, _), item in selected.items()
    ]
    return sorted(sensors, key=lambda sensor: sensor.entity_id), dict(sorted(skipped.items()))


def _is_own_entity(entity_id: str, entry: RegistryEntry) -> bool:
    """Check the device's identifier, which survives renaming, and the id, for a copy without a device."""
    identifiers = entry.device.identifiers if entry.device else ()
    return any(
        name.startswith(DEVICE_ID_PREFIX) for name in (entity_id.removeprefix("sensor."), *identifiers)
    )


def _get_owner(item: Measurement) -> str:
    """Return the words of the entity id that name the hardware, such as a gateway's channel."""
    return item.label.owner if item.label else item.entity_id


def _find_skip_reason(item: Measurement, entry: RegistryEntry, is_known: bool) -> str | None:
    device_entity_ids = entry.device.entity_ids if entry.device else ()
    is_appliance = any(entity_id.startswith(_APPLIANCE_DOMAINS) for entity_id in device_entity_ids)
    if entry.is_helper:
        return "is computed from other entities"
    if is_appliance and _infer_placement(item, entry) == "indoor":
        return "belongs to an air purifier or another appliance"
    if item.state.state in _NO_VALUE_STATES and not is_known:
        return "has no value yet"
    return None


def _infer_placement(item: Measurement, entry: RegistryEntry) -> Placement:
    """Default to indoor, because ventilation advice must never rest on a room's own air."""
    device = entry.device
    names = (entry.area, item.entity_id, item.state.attributes.friendly_name, device and device.name)
    text = " ".join(str(name) for name in names if name)
    if placement := get_placement(text):
        return placement
    is_open_air = entry.integration == "airgradient" and device and device.model_id.startswith("O-")
    is_station = entry.integration in _STATION_INTEGRATIONS or (device and device.is_service)
    return "outdoor" if is_open_air or is_station or _OUTDOOR_NAME.search(text) else "indoor"


def _build_sensor(
    pm25: Measurement,
    entry: RegistryEntry,
    measurements: list[Measurement],
    options: AppOptions,
    is_only_sensor: bool,
) -> Sensor:
    """`is_only_sensor` says that no other sensor shares the device of `pm25`."""
    placement = _infer_placement(pm25, entry)
    if pm25.entity_id in options.outdoor + options.indoor:
        placement = "outdoor" if pm25.entity_id in options.outdoor else "indoor"
    device, owner = entry.device, _get_owner(pm25)
    own_device = device if is_only_sensor else None
    by_quantity = {"pm25": pm25}
    for item in sorted(measurements, key=lambda item: _get_owner(item) != owner):
        is_on_device = not device or item.entity_id in device.entity_ids
        if is_on_device and (_get_owner(item) == owner or (own_device and _is_ambient(item, placement))):
            by_quantity.setdefault(item.quantity, item)
    return Sensor(
        proposed_name=str((own_device and own_device.name) or pm25.state.attributes.friendly_name or ""),
        is_indoor=placement == "indoor",
        # Indoors, a purifier can hold every value constant for that long.
        is_silent=placement == "outdoor" and entry.silent_seconds > SILENCE_TIMEOUT,
        measurements=by_quantity,
    )


def _is_ambient(item: Measurement, placement: Placement) -> bool:
    """Exclude a dew point or a chip's temperature, which have the device class `temperature` too."""
    if get_placement(item.entity_id) not in (None, placement):
        return False
    return item.quantity in POLLUTANTS or bool(item.label and not _INTERNAL_ID.search(item.label.owner))
