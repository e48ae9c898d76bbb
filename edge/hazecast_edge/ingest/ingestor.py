"""Routes each message to its decoder, then validates, timestamps, stores and counts its readings."""

import logging
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from paho.mqtt.client import topic_matches_sub

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.site import Config
from hazecast_edge.data.clock import SYNCHRONIZATION_TIMEOUT, Clock
from hazecast_edge.data.quantities import POLLUTANTS
from hazecast_edge.data.readings import Decoder, Reading
from hazecast_edge.data.sensor_names import MAX_SENSORS, get_name_error
from hazecast_edge.data.times import DAY, MICROSECONDS_PER_SECOND, MIN_VALID_TIME, MINUTE
from hazecast_edge.ingest.device_clocks import DeviceClocks
from hazecast_edge.ingest.qos import QosMonitor
from hazecast_edge.ingest.routes import Route
from hazecast_edge.net.mqtt_connection import IncomingMessage
from hazecast_edge.net.topics import Topics, remove_redundant_filters
from hazecast_edge.pipeline.aggregation import HourlyAggregator
from hazecast_edge.quality.locations import resolve_location
from hazecast_edge.service import MessageHandler
from hazecast_edge.storage.key_value_store import CounterName
from hazecast_edge.storage.sensor_table import DORMANCY_TIMEOUT
from hazecast_edge.storage.state import State

log = logging.getLogger(__name__)

MAX_SENSOR_NAMES = 100_000  # including the dormant ones
MAX_READINGS_PER_MINUTE = 6000  # per sensor and minute of timestamp, so that a backlog is not limited

_MAX_BATCH_DURATION_US = 7 * DAY * MICROSECONDS_PER_SECOND


class MessageRouter:
    """Passes each message of one broker to the ingestor, or to the service that subscribed to its topic."""

    def __init__(
        self,
        ingestor: ReadingIngestor,
        prefix: str,
        routes: Sequence[Route],
        handlers: Mapping[str, MessageHandler],
    ) -> None:
        self._ingestor, self._prefix, self._routes, self._handlers = ingestor, prefix, routes, handlers
        self.filters = remove_redundant_filters([*handlers, *(route.filter for route in routes)])
        self._qos_monitor = QosMonitor(routes)
        self._get_decoder: Callable[[str], Decoder | None] = lru_cache(2 * MAX_SENSORS)(self._build_decoder)

    def route_message(self, message: IncomingMessage) -> None:
        topic, payload = message.topic, message.payload
        if decode := self._get_decoder(topic):
            if not message.qos:
                self._qos_monitor.record_message(topic)
            self._ingestor.ingest_message(topic, payload, decode, message.retain)
        elif handle := self._handlers.get(topic):
            try:
                handle(topic, payload)
            except Exception as error:
                self._ingestor.reject_message(topic, payload, error)

    def _build_decoder(self, topic: str) -> Decoder | None:
        decoders = find_decoders(topic, self._prefix, self._routes)
        return partial(_decode_with_all, decoders) if len(decoders) > 1 else next(iter(decoders), None)


def find_decoders(topic: str, prefix: str, routes: Sequence[Route]) -> list[Decoder]:
    """Return the distinct decoders of the `routes` that match `topic`.

    Hazecast's own topics under `prefix` have none, although a wide filter delivers them too.
    """
    if Topics(prefix).is_reserved(topic):
        return []
    return list(dict.fromkeys(route.decode for route in routes if topic_matches_sub(route.filter, topic)))


def _decode_with_all(decoders: Sequence[Decoder], topic: str, payload: bytes) -> list[Reading]:
    """Return the readings of all `decoders`. Raise the first error only if none yields a reading."""
    readings: list[Reading] = []
    errors = []
    for decode in decoders:
        try:
            readings += decode(topic, payload)
        except BadMessageError as error:
            errors.append(error)
    if errors and not readings:
        raise errors[0]
    return readings


def _find_newest_times(readings: Sequence[Reading]) -> dict[str, int]:
    """Return each device's newest timestamp in `readings`."""
    return dict(sorted((reading.device, reading.time or 0) for reading in readings))


@dataclass(slots=True)
class _ActiveSensor:
    id: int
    minute: int = 0  # of its last reading's timestamp
    reading_count: int = 0  # in `minute`


class ReadingIngestor:
    """Turns payloads into stored readings. `on_pollutant` receives the sensor id of each with a pollutant."""

    def __init__(
        self,
        state: State,
        config: Config,
        clock: Clock,
        aggregator: HourlyAggregator,
        on_pollutant: Callable[[int], None],
        on_reading: Callable[[str, int, dict[str, float]], None] = lambda *_: None,
    ) -> None:
        self._state, self._config, self._clock = state, config, clock
        self._aggregator, self._on_pollutant = aggregator, on_pollutant
        self._on_reading = on_reading  # takes the sensor, Unix time and values of each new reading
        self._valid_ranges = {
            name: (quantity.low, quantity.high) for name, quantity in config.known_quantities.items()
        }
        self._sensors: dict[str, _ActiveSensor] = {}
        self._unsaved_last_seen: dict[int, float] = {}  # wall time of arrival, by sensor id
        self._next_save_time = self._next_warning_time = 0.0
        self._site_time = aggregator.site_time
        self.device_clocks = DeviceClocks(state, config, clock, self._site_time)
        self._active_names: set[str] = set()  # maintained only once there are MAX_SENSORS names
        self._next_recount_time = 0.0
        self.limit_alarm: str | None = None  # set when a new sensor is refused
        self._stored_count = 0
        self.has_new_sensor = False  # since the last commit
        self.last_arrival_time = 0.0  # monotonic; duplicates do not count

    def ingest_message(
        self, source: str, payload: bytes, decode: Decoder, retained: bool = False
    ) -> str | None:
        """Store the readings in `payload`, and count the message once. Only database errors escape.

        Return the reason if a reading was rejected or lost its PM2.5, or else None.
        """
        try:
            readings = decode(source, payload)
        except Exception as error:
            return self.reject_message(source, payload, error)
        outcome: CounterName = "readings_ignored"
        initial_count, now, reason = self._stored_count, self._clock.wall(), None
        newest_times: dict[str, int] | None = None
        for reading in readings:
            try:
                time_us = reading.time
                if time_us is not None:
                    time_us = self.device_clocks.validate_timestamp(reading.device, time_us, now)
                    if time_us is None and len(readings) > 1:  # a batch keeps its intervals
                        newest_times = newest_times or _find_newest_times(readings)
                        age = newest_times[reading.device] - (reading.time or 0)
                        reading.age = age if age <= _MAX_BATCH_DURATION_US else 0
                if time_us is None and retained:
                    continue  # its age is unknown
                had_pm25 = "pm25" in reading.values
                if error_message := self._drop_out_of_range(reading.values):
                    if not reading.values:
                        raise BadMessageError(error_message)
                    message = f"{error_message}; the other values were kept"
                    self._record_rejection(source, payload, message)
                    reason = message if had_pm25 and "pm25" not in reading.values else reason
                self._store_reading(reading, time_us, now)
                outcome = "readings_duplicate" if outcome == "readings_ignored" else outcome
            except BadMessageError as error:
                self._record_rejection(source, payload, reason := str(error))
                outcome = "readings_rejected"
        self._state.counters.increment("readings_accepted" if self._stored_count > initial_count else outcome)
        return reason

    def reject_message(self, source: str, payload: bytes, error: Exception) -> str:
        """Record a message that raised `error`, and return the reason. Re-raise a database error."""
        if isinstance(error, sqlite3.Error):
            raise error
        self._state.counters.increment("readings_rejected")
        reason = str(error) if isinstance(error, BadMessageError) else repr(error)
        self._record_rejection(source, payload, reason)
        return reason

    def check_clocks(self, has_clock_changed: bool = False) -> None:
        """Check the devices' clocks, and rebuild the watermark if the site's time has jumped.

        `has_clock_changed` says that the wall clock was set back, or that its reliability has changed.
        """
        if has_clock_changed:
            self._site_time.reset()
            self.device_clocks.reset()
        has_jumped = self.device_clocks.check_offsets(self.last_arrival_time)
        for device, (start, error) in self.device_clocks.pop_misdated().items():
            if sensor := self._sensors.get(resolve_location(device, int(start), self._config)):
                self._aggregator.shift_readings(sensor.id, start, error)
        if has_clock_changed or has_jumped:
            self._aggregator.rebuild_watermark()

    def resolve_pending_readings(self) -> None:
        """Timestamp the pending readings once the site's time has settled, or after a timeout."""
        clock, last_id = self._clock, None
        now, monotonic_now = self._site_time.get_time(), clock.monotonic()
        for pending in self._state.readings.iter_pending():
            reading, age = pending.reading, monotonic_now - pending.monotonic_time
            is_same_boot = pending.boot_id == clock.boot_id
            should_wait = is_same_boot and not self._site_time.is_settled and age < SYNCHRONIZATION_TIMEOUT
            if now < MIN_VALID_TIME or should_wait:
                break
            time_us = reading.time or 0
            if is_same_boot:
                time_us = round((now - age) * MICROSECONDS_PER_SECOND)
            elif time_us < MIN_VALID_TIME * MICROSECONDS_PER_SECOND:
                time_us = round(now * MICROSECONDS_PER_SECOND) + pending.id  # the id keeps them distinct
            sensor_id = self._state.sensors.register_name(reading.device)
            self._aggregator.add_reading(time_us, sensor_id, reading.values)
            last_id = pending.id
        if last_id is not None:
            self._state.readings.delete_pending(last_id)

    def save_last_seen(self, force: bool = False) -> None:
        """Write the arrival times before a commit, but only once a minute, to reduce SD card wear."""
        if force or self.has_new_sensor or self._clock.monotonic() >= self._next_save_time:
            self._state.sensors.record_arrivals(self._unsaved_last_seen)
            self._unsaved_last_seen.clear()
            self.has_new_sensor = False
            self._next_save_time = self._clock.monotonic() + MINUTE

    def _drop_out_of_range(self, values: dict[str, float]) -> str | None:
        """Remove implausible `values` in place. Return an error message if any was, or if it is empty."""
        error_message = None if values else "it holds no known quantity"
        for name, value in tuple(values.items()):
            low, high = self._valid_ranges[name]
            if not low <= value <= high:
                error_message = f"{name} is {value:g}, outside {low:g} to {high:g}"
                del values[name]
        return error_message

    def _store_reading(self, reading: Reading, own_time_us: int | None, now: float) -> None:
        clock = self._clock
        time_us = own_time_us or round((now + self._site_time.offset) * MICROSECONDS_PER_SECOND) - reading.age
        name, time = reading.device, time_us // MICROSECONDS_PER_SECOND
        if name in self._config.placements:
            name = resolve_location(name, time, self._config)
        sensor = self._sensors.get(name) or self._register_sensor(name)
        if (minute := time // MINUTE) != sensor.minute:
            sensor.minute, sensor.reading_count = minute, 0
        elif sensor.reading_count >= MAX_READINGS_PER_MINUTE:
            raise BadMessageError(f"{name} sent over {MAX_READINGS_PER_MINUTE} readings for one minute")
        if own_time_us is None and not self._site_time.is_settled:
            monotonic_time = clock.monotonic() - reading.age / MICROSECONDS_PER_SECOND
            self._state.readings.add_pending(
                clock.boot_id, monotonic_time, Reading(name, time_us, reading.values)
            )
        elif not self._aggregator.add_reading(time_us, sensor.id, reading.values):
            # A clock that was set back repeats timestamps, and its new values must still warn.
            if self._state.readings.has_other_value(time_us, sensor.id, reading.values):
                self._on_reading(name, time, reading.values)
            return
        self._on_reading(name, time, reading.values)
        sensor.reading_count += 1
        self._stored_count += 1
        self.last_arrival_time = clock.monotonic()
        if not POLLUTANTS.isdisjoint(reading.values):
            self._unsaved_last_seen[sensor.id] = now
            self._on_pollutant(sensor.id)

    def _register_sensor(self, sensor_name: str) -> _ActiveSensor:
        table = self._state.sensors
        if error_message := get_name_error(sensor_name):
            raise BadMessageError(error_message)
        if sensor_name not in table.ids and len(table.ids) >= MAX_SENSORS:
            self._admit_sensor(sensor_name)
        self.has_new_sensor = True
        return self._sensors.setdefault(sensor_name, _ActiveSensor(table.register_name(sensor_name)))

    def _admit_sensor(self, sensor_name: str) -> None:
        """Count a new sensor as active, or raise BadMessageError if that would exceed a limit."""
        if (now := self._clock.monotonic()) >= self._next_recount_time:
            self._next_recount_time = now + MINUTE
            self._state.sensors.record_arrivals(self._unsaved_last_seen)
            cutoff = self._clock.wall() - DORMANCY_TIMEOUT
            self._active_names = set(self._state.sensors.list_seen_since(cutoff))
        if len(self._active_names) >= MAX_SENSORS:
            reason = f"{MAX_SENSORS:,} sensors have reported in the last {DORMANCY_TIMEOUT // DAY} days"
        elif len(self._state.sensors.ids) >= MAX_SENSOR_NAMES:
            reason = f"the state holds {MAX_SENSOR_NAMES:,} sensor names"
        else:
            self._active_names.add(sensor_name)
            self.limit_alarm = None
            return
        self.limit_alarm = self.limit_alarm or (
            f"New sensors, such as {sensor_name}, are refused: {reason}. Check for a device that changes "
            "its name, or give some sensors to another agent."
        )
        raise BadMessageError(f"{reason}; give the rest to another agent")

    def _record_rejection(self, source: str, payload: bytes, reason: str) -> None:
        self._state.rejects.add_reject(int(self._clock.wall()), source, reason, payload)
        if self._clock.monotonic() >= self._next_warning_time:
            self._next_warning_time = self._clock.monotonic() + MINUTE
            log.warning("Rejected a message from %.200r: %.300r. `status` lists the newest.", source, reason)
