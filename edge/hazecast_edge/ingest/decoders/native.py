"""The decoder for native readings, on `<prefix>/readings/<sensor>`."""

from collections.abc import Collection, Sequence
from datetime import datetime

import msgspec

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.sources import SourceConfig
from hazecast_edge.data.readings import Decoder, Reading
from hazecast_edge.data.sensor_names import from_topic_level
from hazecast_edge.ingest.decoders.payload_decoder import DecodedRecord, PayloadDecoder
from hazecast_edge.ingest.decoders.records import MAX_BYTES, Record
from hazecast_edge.ingest.decoders.scalars import parse_timestamp, to_microseconds


class _NativeFallbackDecoder(PayloadDecoder):
    """Gives a quantity's canonical key precedence over all its aliases."""

    def __init__(self, quantities: Collection[str]) -> None:
        super().__init__(SourceConfig(topic="{device}"), quantities)
        self._is_inferring = False  # the topic's documentation fixes the units, as on the fast path

    def _decode_record(self, record: Record, device: str | None) -> DecodedRecord | None:
        has_scalar_pm25 = "pm25" in record or "pm25/value" in record
        if not has_scalar_pm25 and any(path.startswith("pm25/") for path in record):
            raise BadMessageError('pm25 should be one number, as in {"pm25": 14.2}')
        unshadowed = {
            path: value
            for path, value in record.items()
            if not any(role.slot != path and role.slot in record for role in self._resolver.get_roles(path))
        }
        return super()._decode_record(unshadowed, device)


def create_native_decoder(quantities: Collection[str]) -> Decoder:
    """Return a decoder with a fast path, one msgspec call, for the documented format.

    Any other spelling falls back to the general `PayloadDecoder`.
    """
    fields = [(name, float, msgspec.UNSET) for name in quantities]
    schema = msgspec.defstruct(
        "Native", [("time", datetime | float | None, None), *fields], forbid_unknown_fields=True, gc=False
    )
    parse, to_dict, preserved_types = msgspec.json.Decoder(schema).decode, msgspec.to_builtins, (datetime,)
    fallback = _NativeFallbackDecoder(quantities)

    def decode_message(topic: str, payload: bytes) -> Sequence[Reading]:
        level = topic.rpartition("/")[2]
        device = from_topic_level(level) if "%" in level else level
        try:
            if len(payload) <= MAX_BYTES:
                values = to_dict(parse(payload), builtin_types=preserved_types)
                time = values.pop("time")
                if values:
                    timestamp = to_microseconds(time) if type(time) is datetime else parse_timestamp(time)
                    return (Reading(device, timestamp, values),)
        except ValueError, msgspec.DecodeError:
            pass
        readings = fallback("-", payload)
        if not readings:
            raise BadMessageError('the message has no value of a known quantity, such as {"pm25": 14.2}')
        for reading in readings:
            reading.device = device
        return readings

    return decode_message
