"""The decoder for every configured source, whether it uses a preset or a custom mapping."""

import time
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec import UNSET

from hazecast_edge.common.errors import BadMessageError, UserError
from hazecast_edge.config.sources import SourceConfig
from hazecast_edge.data.quantities import POLLUTANTS
from hazecast_edge.data.readings import Reading
from hazecast_edge.data.times import MICROSECONDS_PER_SECOND, MINUTE
from hazecast_edge.ingest.decoders.batches import BatchSplitter
from hazecast_edge.ingest.decoders.consistency import (
    FAHRENHEIT,
    FahrenheitDetector,
    check_distinct_times,
    check_size_order,
)
from hazecast_edge.ingest.decoders.identity import SharedTopicDetector, is_indoor_unit
from hazecast_edge.ingest.decoders.line_protocol import parse_line_records
from hazecast_edge.ingest.decoders.path_roles import DEVICE_SLOT, IGNORE_SLOT, REQUIRED_SLOT, RoleResolver
from hazecast_edge.ingest.decoders.reading_time import TimeSelector
from hazecast_edge.ingest.decoders.records import (
    MAX_PATHS,
    Record,
    RelativeTime,
    TooManyPathsError,
    check_size,
    decode_text,
    flatten_json,
    parse_form_record,
    parse_json_objects,
)
from hazecast_edge.ingest.decoders.senml import parse_senml_records
from hazecast_edge.ingest.decoders.slots import SlotAssigner, Slots, find_main_path, parse_values
from hazecast_edge.net.topics import compile_topic_pattern

# Limits on the cache of recently seen fields, which only the `value` format uses.
_FIELD_EXPIRY_SECONDS = 30 * MINUTE
_MAX_CACHED_DEVICES = 50_000
_MAX_FIELDS_PER_DEVICE = 50

_SIZES = ("pm1", "pm25", "pm10")


class DecodedRecord(NamedTuple):
    """A reading with its provenance."""

    reading: Reading
    record: Record
    slots: Slots
    errors: list[str]  # one per quantity that was dropped
    unitless: set[str]  # the quantities for which neither the message nor the source gives a unit
    local_time: str | None  # the message's time, if it has no zone
    is_fahrenheit: bool = False  # whether a temperature without a unit was detected to be in °F


class PayloadDecoder:
    """A `Decoder` driven by a source's `PayloadLayout`."""

    def __init__(self, source: SourceConfig, quantities: Collection[str]) -> None:
        self.source, self.layout = source, source.resolve_layout()
        for quantity in {*self.layout.fields, *self.layout.units, *self.layout.units_from} - {"*"}:
            if quantity not in quantities:
                raise UserError(
                    f"A source maps the unknown quantity {quantity!r}. Use one of {', '.join(quantities)}, "
                    "or declare it under [quantities]."
                )
        template = source.get_topic_template(self.layout)
        self._topic_pattern = compile_topic_pattern(template, source.allowed_devices)
        self._allowed_devices = frozenset(source.allowed_devices)
        self._resolver = RoleResolver(self.layout, quantities)
        self._slots = SlotAssigner(self._resolver)
        self._times = TimeSelector(self.layout, is_explicit=source.time_from is not UNSET)
        self._batches = BatchSplitter(self._resolver, self._times)
        self._shared_topics, self._fahrenheit = SharedTopicDetector(), FahrenheitDetector()
        self._is_inferring = self.layout.aliases  # False where a specification fixes the keys and units
        self._fields_last_seen: dict[str, dict[str, float]] = {}  # by device, in monotonic seconds

    def __call__(self, topic: str, payload: bytes) -> Sequence[Reading]:
        return [decoded.reading for decoded in self.decode_records(topic, payload)]

    def matches_topic(self, topic: str) -> bool:
        return bool(self._topic_pattern.fullmatch(topic))

    def has_field(self, topic: str) -> bool:
        """Return whether `topic` carries the bare values of a known quantity."""
        match = self._topic_pattern.fullmatch(topic)
        return match is not None and self._resolver.is_quantity(match["field"])

    def decode_records(self, topic: str, payload: bytes) -> list[DecodedRecord]:
        """Return each reading in `payload` with its provenance. Raise BadMessageError."""
        match = self._topic_pattern.fullmatch(topic)
        if not match or not payload:  # an empty payload only clears a retained message
            return []
        placeholders = match.groupdict()
        if not self._is_allowed(device := placeholders.get("device")):
            return []
        records = self._parse_payload(payload, placeholders)
        decoded = [item for record in records if (item := self._decode_record(record, device))]
        # A collector's batch of lines spans sensors, so one repeated line must not reject it.
        if len(decoded) > 1 and self.layout.format == "json":
            check_distinct_times(item.reading for item in decoded)
        return decoded

    def iter_pollutant_records(self, payload: bytes) -> Iterator[tuple[Record, str]]:
        """Yield each record of `payload` that has a pollutant, with its path. Raise BadMessageError."""
        for record in self._parse_payload(payload, {}):
            if POLLUTANTS & (slots := self._slots.assign_slots(record)).keys():
                yield record, find_main_path(slots)

    def _is_allowed(self, device: str | None) -> bool:
        return not self._allowed_devices or device is None or device in self._allowed_devices

    def _is_ignored(self, record: Record, slots: Slots) -> bool:
        if IGNORE_SLOT in slots and record[slots[IGNORE_SLOT][1]]:
            return True
        return bool(self.layout.ignore_unless) and REQUIRED_SLOT not in slots

    def _decode_record(self, record: Record, device: str | None) -> DecodedRecord | None:
        """Return the reading in `record`, if any. `device` is the name from the topic, if it has one."""
        slots = self._slots.assign_slots(record)
        if self._is_ignored(record, slots):
            return None
        is_named_by_message = device is None and DEVICE_SLOT in slots
        if is_named_by_message:
            device = str(record[slots[DEVICE_SLOT][1]])
        if not self._is_allowed(device):
            return None
        device, has_pollutant = self.source.name or device, not POLLUTANTS.isdisjoint(slots)
        if device is None and has_pollutant:
            raise BadMessageError(
                "the message does not name its device; set the source's `device_from` or `name`"
            )
        if device is None:
            return None
        main_path = find_main_path(slots)
        if (
            not has_pollutant
            and "*/" in main_path
            and not is_named_by_message
            and is_indoor_unit(record, main_path)
        ):
            return None
        time = self._times.select_time(record, main_path)
        if "temperature" in slots and slots["temperature"][1] == time.path:  # the key is `t` or `at`
            del slots["temperature"]
        values, unitless, errors = parse_values(record, slots, self.layout)
        if not values:
            return None
        reading = Reading(device, time.timestamp, values, _to_age(time.relative) if time.relative else 0)
        decoded = DecodedRecord(reading, record, slots, errors, unitless, time.local_time)
        if has_pollutant and (self.source.name or not is_named_by_message) and self._is_inferring:
            self._shared_topics.check_record(device, record, main_path)
        return self._check_values(decoded) if self._is_inferring else decoded

    def _check_values(self, decoded: DecodedRecord) -> DecodedRecord:
        """Correct or reject what was inferred from names, where the rest of the message contradicts it."""
        values, slots = decoded.reading.values, decoded.slots
        sizes = {size: slots[size][1] for size in _SIZES if size in slots and slots[size][0].inferred}
        if error_message := check_size_order(values, sizes):
            decoded.errors.append(error_message)
        unitless = {name: values[name] for name in ("temperature", "dew_point") if name in decoded.unitless}
        evidence = unitless | {"humidity": values.get("humidity", 0)}
        if not (
            unitless and self._fahrenheit.is_fahrenheit(decoded.reading.device, decoded.record, evidence)
        ):
            return decoded
        for name, value in unitless.items():
            values[name] = value * FAHRENHEIT.scale + FAHRENHEIT.offset
        return decoded._replace(is_fahrenheit=True)

    def _parse_payload(self, payload: bytes, placeholders: dict[str, str]) -> list[Record]:
        check_size(payload)
        match self.layout.format:
            case "value":
                return self._parse_bare_value(payload, placeholders.get("device", ""), placeholders["field"])
            case "json" if self.layout.pairs:
                records = [flatten_json(node, "", self.layout.pairs) for node in parse_json_objects(payload)]
            case "json":
                records = self._batches.split_objects(parse_json_objects(payload))
            case "form":
                records = [parse_form_record(payload)]
            case "senml":
                records = parse_senml_records(payload)
            case "lines":
                records = parse_line_records(payload)
        if len(payload) > MAX_PATHS and len(set().union(*records)) > MAX_PATHS:
            raise TooManyPathsError
        return records

    def _parse_bare_value(self, payload: bytes, device: str, field: str) -> list[Record]:
        """Return a record with this value, and with None for the device's other recent fields.

        A device may publish raw and corrected PM2.5 on separate topics. Including the other fields lets only
        the best-ranked one fill the slot, so that the two never mix.
        """
        if not self._resolver.get_roles(field):
            return []
        now, cache_key = time.monotonic(), device[:MAX_PATHS]
        if len(self._fields_last_seen) > _MAX_CACHED_DEVICES:
            self._fields_last_seen.clear()
        cached = self._fields_last_seen.get(cache_key, {})
        last_seen = {name: seen for name, seen in cached.items() if now - seen < _FIELD_EXPIRY_SECONDS}
        if field in last_seen or len(last_seen) < _MAX_FIELDS_PER_DEVICE:
            last_seen[field] = now
        self._fields_last_seen[cache_key] = last_seen
        return [dict.fromkeys(sorted(last_seen)) | {field: decode_text(payload).strip().strip('"')}]


def _to_age(relative_time: RelativeTime) -> int:
    if not 0 <= relative_time.age_seconds < 2**28:
        raise BadMessageError("a relative time is in the future, or years in the past")
    return round(relative_time.age_seconds * MICROSECONDS_PER_SECOND)
