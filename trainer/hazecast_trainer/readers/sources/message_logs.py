"""Decode logged messages into sheets, with the decoders that the agent uses for live ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from hazecast_edge.common.errors import BadMessageError, UserError
from hazecast_edge.config.site import Config
from hazecast_edge.config.sources import SourceConfig
from hazecast_edge.data.aliases import parse_label
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.data.sensor_names import to_cell
from hazecast_edge.data.times import MICROSECONDS_PER_SECOND
from hazecast_edge.ingest.backfill.delimited_text import normalize_text
from hazecast_edge.ingest.decoders.payload_decoder import DecodedRecord, PayloadDecoder
from hazecast_edge.ingest.decoders.records import flatten_json, parse_json_objects
from hazecast_edge.ingest.decoders.scalars import parse_timestamp
from hazecast_edge.ingest.discovery.inference import NO_POLLUTANT_KEY, SourceInferrer
from hazecast_edge.ingest.discovery.scanner import IGNORED_TOPICS
from hazecast_edge.net.topics import Topics
from hazecast_trainer.readers.sources.headers import deduplicate_headers
from hazecast_trainer.readers.sources.log_lines import DEFAULT_TOPIC, LoggedMessage
from hazecast_trainer.readers.sources.sheets import Sheet
from hazecast_trainer.readers.timestamps.time_columns import find_time_sources

_SAMPLE_SIZE = 500  # payloads per topic from which its source is inferred
_MAX_TOPICS = 20_000
_MAX_COLUMNS = 200
_MAX_REJECTED_FRACTION = 0.2  # more indicates a wrong mapping rather than damaged lines
_DECODED_TIME, _ARRIVAL_TIME = "decoded time", "received time"
_MAPPING_HELP = "A [[sources]] table in --config overrides how messages are decoded."

type _Row = dict[str, object]


def iter_decoded_sheets(name: str, messages: Iterable[LoggedMessage], config: Config) -> Iterator[Sheet]:
    """Yield a sheet per topic that has readings. If none has, yield the payloads' keys as columns."""
    messages_by_topic = defaultdict[str, list[LoggedMessage]](list)
    for message in messages:
        if not IGNORED_TOPICS.search(message.topic):
            messages_by_topic[message.topic].append(message)
    if len(messages_by_topic) > _MAX_TOPICS:
        raise UserError(f"{name} has over {_MAX_TOPICS:,} topics. Keep only the lines of the sensors.")
    quantities, sheets, errors = config.known_quantities, [], []
    native = SourceConfig(topic=Topics(config.prefix).readings_filter[:-1] + "{device}")
    sources = [native, *(source for source in config.sources if not (source.listen or source.url))]
    decoders, inferrer = (
        [PayloadDecoder(source, quantities) for source in sources],
        SourceInferrer(quantities),
    )
    for topic, group in messages_by_topic.items():
        try:
            decoder = next((decoder for decoder in decoders if decoder.matches_topic(topic)), None)
            sample = [message.payload for message in group[:: len(group) // _SAMPLE_SIZE | 1]]
            sheets += _decode_topic(name, group, decoder or inferrer.infer_decoder(topic, sample))
        except BadMessageError as error:
            if str(error) != NO_POLLUTANT_KEY:
                errors.append(f"{name}, topic {normalize_text(topic)[:100]}: {error}. {_MAPPING_HELP}")
    if sheets:
        yield replace(sheets[0], warnings=(*sheets[0].warnings, *(f"Skipped {error}" for error in errors)))
        yield from sheets[1:]
    elif errors:
        raise UserError(f"Cannot read {errors[0]}")
    else:
        yield from iter_flat_sheets(
            name, (message for group in messages_by_topic.values() for message in group)
        )


def iter_flat_sheets(name: str, messages: Iterable[LoggedMessage]) -> Iterator[Sheet]:
    """Yield one sheet with a row per JSON object and a column per path, if there is any object."""
    rows: list[_Row] = []
    for topic, payload, arrival in messages:
        envelope = {_ARRIVAL_TIME: arrival or None, "topic": None if topic == DEFAULT_TOPIC else topic}
        try:
            rows += (envelope | flatten_json(node, "", None) for node in parse_json_objects(payload))
        except BadMessageError as error:
            if topic == DEFAULT_TOPIC:
                raise UserError(f"In {name}, {error}. Correct or delete {payload[:60]!r}.") from None
    if rows:
        yield _create_sheet(name, rows)


def _decode_topic(name: str, messages: Sequence[LoggedMessage], decoder: PayloadDecoder) -> list[Sheet]:
    """Return a sheet of the readings in `messages`, if any. Raise `BadMessageError` if many are rejected."""
    rows: list[_Row] = []
    rejected_count, first_error, has_batches = 0, None, False
    for topic, payload, arrival in messages:
        try:
            records = decoder.decode_records(topic, payload)
            rows += [_build_row(record, arrival, decoder) for record in records]
            has_batches |= len(records) > 1 or any(record.reading.age for record in records)
        except BadMessageError as error:
            rejected_count, first_error = rejected_count + 1, first_error or error
    if first_error and rejected_count > max(1, _MAX_REJECTED_FRACTION * (rejected_count + len(rows))):
        raise first_error
    if not rows:
        return []
    is_decoded_time_known = bool(has_batches or decoder.source.preset or decoder.source.time_from)
    sheet = _select_time_columns(_create_sheet(name, rows), is_decoded_time_known)
    warnings = [f"{name}: left out {rejected_count:,} messages, the first because {first_error}."]
    return [replace(sheet, warnings=warnings if first_error else ())]


def _select_time_columns(sheet: Sheet, is_decoded_time_known: bool) -> Sheet:
    """Keep either the decoder's time or the payload's own, for which a whole log is the better evidence."""
    own_headers = {header for source in find_time_sources(sheet) for header in source.headers}
    own_headers -= {_DECODED_TIME, _ARRIVAL_TIME}
    has_envelope_time = bool({_DECODED_TIME, _ARRIVAL_TIME} & set(sheet.headers))
    dropped = (
        own_headers if not own_headers or (is_decoded_time_known and has_envelope_time) else {_DECODED_TIME}
    )
    sheet = Sheet(sheet.name, sheet.sample.drop(dropped, strict=False))
    if not find_time_sources(sheet):
        raise BadMessageError("the messages have no time; log it too, with mosquitto_sub -F '%I %t %p'")
    return sheet


def _build_row(decoded: DecodedRecord, arrival: str, decoder: PayloadDecoder) -> _Row:
    """Return the reading's cells. The table reader then chooses among its times."""
    reading, timestamp = decoded.reading, decoded.reading.time
    if reading.age:
        if (arrival_time := parse_timestamp(arrival)) is None:
            raise BadMessageError("a relative time needs a time of arrival with its zone")
        timestamp = arrival_time - reading.age
    row: _Row = {
        "sensor": None if decoder.source.name == DEFAULT_TOPIC else to_cell(reading.device),
        _DECODED_TIME: timestamp // MICROSECONDS_PER_SECOND if timestamp else decoded.local_time,
        _ARRIVAL_TIME: arrival or None,
    }
    for quantity, value in reading.values.items():
        if decoded.is_fahrenheit and quantity in decoded.unitless & {"temperature", "dew_point"}:
            value = value * 1.8 + 32  # the unit is inferred later, from the whole column
        has_unit = quantity in QUANTITIES and quantity not in decoded.unitless
        row[f"{quantity} ({QUANTITIES[quantity].unit})" if has_unit else quantity] = value
    # The remaining keys may identify the sensor, or be evidence about the time.
    return row | {
        path: value for path, value in decoded.record.items() if path not in row and not parse_label(path)
    }


def _create_sheet(name: str, rows: Sequence[_Row]) -> Sheet:
    keys = list(dict.fromkeys(key for row in rows for key, value in row.items() if value is not None))
    keys = keys[:_MAX_COLUMNS]
    columns = [
        pl.Series(header, [_format_cell(row.get(key)) for row in rows], pl.String)
        for header, key in zip(
            deduplicate_headers([_format_cell(normalize_text(key)) or "" for key in keys]), keys, strict=True
        )
    ]
    return Sheet(name, pl.DataFrame(columns))


def _format_cell(value: object) -> str | None:
    """Return `value` as text that Polars accepts, which excludes the lone surrogates that JSON allows."""
    return None if value is None else str(value).encode(errors="replace").decode()
