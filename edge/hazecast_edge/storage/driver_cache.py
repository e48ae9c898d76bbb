"""Typed access to the stored drivers and chart weather. Both are caches, so an unreadable one is empty."""

import msgspec

from hazecast_edge.data.drivers import DriverReport, WeatherHours
from hazecast_edge.storage.key_value_store import KeyValueStore

_ROW_NAMES = {DriverReport: "drivers", WeatherHours: "weather_hours"}


def load_cache_entry[T: (DriverReport, WeatherHours)](values: KeyValueStore, schema: type[T]) -> T:
    try:
        return msgspec.convert(values.read_json(_ROW_NAMES[schema]) or {}, schema)
    except msgspec.ValidationError:
        return schema()


def save_cache_entry(values: KeyValueStore, fact: DriverReport | WeatherHours) -> None:
    """Store `fact`, with null for NaN."""
    values.write_json(_ROW_NAMES[type(fact)], msgspec.json.decode(msgspec.json.encode(fact)))
