"""Typed access to the `facts` table, which holds single values and counters as JSON."""

import json
import sqlite3
from collections import Counter, defaultdict
from copy import copy
from typing import Any, Literal, cast

CounterName = Literal[
    "readings_accepted",
    "readings_rejected",
    "readings_duplicate",
    "readings_ignored",
    "readings_late",
    "readings_redated",
    "forecasts_issued",
    "influx_refused",
    "outbox_dropped",
    "alerts_dropped",
]


class Key[T]:
    """A descriptor for the row called `name`. Reading returns a copy, so assign to save a change."""

    def __init__(self, name: str, default: T) -> None:
        self._name, self._default = name, default

    def __get__(self, store: KeyValueStore, owner: type | None = None) -> T:
        value = store.read_json(self._name)
        return copy(self._default) if value is None else cast("T", value)

    def __set__(self, store: KeyValueStore, value: T) -> None:
        store.write_json(self._name, value)


class KeyValueStore:
    """The state's single values. The row names are part of the stored format."""

    __slots__ = ("_db",)  # assigning to a misspelt key raises

    # Identity
    device_name = Key[str | None]("name", None)
    mqtt_client_id = Key[str | None]("session", None)
    utc_offset = Key[int | None]("utc_offset", None)  # the site's standard time, in seconds east

    # Ingestion
    last_trusted_time = Key[int]("clock", 0)
    closed_hour = Key[int]("closed", 0)  # the newest one; 0 before the first close
    readings_start = Key[int]("readings_from", 0)  # earlier readings have been pruned
    is_deleting_readings = Key[bool]("deleting_readings", False)  # part of a pruned hour may remain
    late_readings = Key[list[list[int]] | None]("late_readings", None)  # [hour, *sensor ids] to recompute
    clock_errors = Key[dict[str, int]]("clock_errors", {})  # the seconds that each wrong clock is ahead
    backlog_gap = Key[list[int]]("backlog_gap", [])  # the start and end of the last readings that were lost
    screening_settings = Key[dict[str, Any] | None]("screening_settings", None)  # applied to the hours

    # Model
    model_sha256 = Key[str | None]("model_sha256", None)
    model_summary = Key[dict[str, Any] | None]("model", None)  # as `status` prints it
    first_scored_origin = Key[int | None]("learning_from", None)
    last_scored_hour = Key[int | None]("learned_through", None)
    weather_usage = Key[dict[str, Any]]("weather", {})  # newest forecast's

    # Services
    alarms = Key[dict[str, str]]("alarms", {})  # error messages by subject
    alert_state = Key[dict[str, Any]]("alerts", {})  # serialised by the alerts package
    unordered_samples = Key[list[list[Any]] | None]("unordered_samples", None)  # serialised by the monitor
    update_state = Key[dict[str, Any]]("updates", {})  # serialised by the updates package
    remote_configs = Key[dict[str, str]]("remote_configs", {})  # TOML text by SHA-256
    discovery_topics = Key[dict[str, str]]("announced", {})  # Home Assistant's, by sensor, oldest first
    outlook_feed = Key[dict[str, Any]]("outlook_feed", {})  # a serialised FeedState
    outlooks_thinned_until = Key[list[int]]("outlooks_thinned_until", [])  # a cursor for each thinning age
    page_url = Key[str | None]("page", None)
    influx_enabled = Key[bool]("influx_enabled", False)
    influx_target = Key[str | None]("influx_target", None)  # the URL and bucket that the cursors refer to
    counter_totals = Key[dict[CounterName, int]]("counters", {})

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def get_topic_filters(self, broker_url: str) -> list[str]:
        """Return the filters that the persistent session on `broker_url` was last subscribed to."""
        return list(self.read_json(f"filters {broker_url}") or ())

    def set_topic_filters(self, broker_url: str, filters: list[str]) -> None:
        self.write_json(f"filters {broker_url}", filters)

    def set_alarm(self, subject: str, error_message: str | None) -> bool:
        """Set the alarm on `subject`, or clear it if `error_message` is None. Return whether it changed."""
        previous = self.alarms
        updated = {name: text for name, text in (previous | {subject: error_message}).items() if text}
        self.alarms = updated
        return updated != previous

    def read_json(self, name: str) -> Any:
        """Return the decoded row `name`, or None. Code outside this package uses the typed keys."""
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else None

    def write_json(self, name: str, value: Any) -> None:
        """Write the row `name` if `value` differs from it, so that an idle device writes nothing."""
        if self.read_json(name) != value:
            self._db.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))


class Counters:
    """Event counters. Increments are buffered in memory until the next commit."""

    def __init__(self, values: KeyValueStore) -> None:
        self._values = values
        self._unsaved = defaultdict[CounterName, int](int)  # increments faster than a Counter

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def increment(self, name: CounterName, amount: int = 1) -> None:
        self._unsaved[name] += amount

    def get_totals(self) -> Counter[CounterName]:
        """Return every counter's total, including the unsaved increments."""
        return Counter(self._values.counter_totals) + Counter(self._unsaved)

    def flush(self) -> None:
        """Write the buffered increments to the current transaction."""
        if self._unsaved:
            self._values.counter_totals = dict(self.get_totals())
            self._unsaved.clear()
