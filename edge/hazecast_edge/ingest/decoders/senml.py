"""A parser for SenML in JSON (RFC 8428)."""

import math
import re
from typing import Annotated, Any

import msgspec

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.data.aliases import MAX_LABEL_LENGTH
from hazecast_edge.ingest.decoders.records import Record, RelativeTime, ValueWithUnit, parse_json
from hazecast_edge.ingest.decoders.scalars import format_value

VERSION = 10
_SECONDARY_UNITS_BIT = 16  # a feature bit of the version (RFC 9100); the units include ug/m3 and hPa
_MIN_ABSOLUTE_TIME = 2**28  # a smaller time is relative to now
_BASE_LABELS = ("bn", "bt", "bu", "bv", "bver")
_QUALIFIED_NAME = re.compile(r"(?:(.*)[:/])?(.*)", re.DOTALL)

_Text = Annotated[str, msgspec.Meta(max_length=MAX_LABEL_LENGTH)]


class _Entry(msgspec.Struct):
    """A SenML record, with the RFC's labels: name, time, unit and value, and `b` for their bases."""

    bn: _Text = ""
    bt: float = 0
    bu: _Text | None = None
    bv: float = 0
    bver: int = VERSION
    n: _Text = ""
    t: float = 0
    u: _Text | None = None
    v: float | None = None


def parse_senml_records(payload: bytes) -> list[Record]:
    """Return one record per device and time, with the paths `device`, `time` and `values/NAME`."""
    records: dict[tuple[str, float], Record] = {}
    for entry in _resolve_entries(parse_json(payload)):
        if entry.v is None:
            continue
        device, name = _split_name(entry)
        time = entry.bt + entry.t
        if not math.isfinite(time):
            raise BadMessageError("a SenML time is not a finite number")
        timestamp = time if time >= _MIN_ABSOLUTE_TIME else RelativeTime(-time)
        record = records.setdefault((device, time), {"device": device or None, "time": timestamp})
        record[f"values/{name}"] = ValueWithUnit(entry.bv + entry.v, entry.u or entry.bu)
    return list(records.values())


def _resolve_entries(pack: Any) -> list[_Entry]:
    """Apply each base field to the entries that follow it, until it is replaced."""
    if not isinstance(pack, list) or not all(isinstance(fields, dict) for fields in pack):
        raise BadMessageError('SenML must be a list of records, such as [{"n": "pm25", "v": 14.2}]')
    bases: dict[str, Any] = {}
    entries = []
    for fields in pack:
        if mandatory := next((label for label in fields if label.endswith("_")), None):
            raise BadMessageError(
                f"the SenML label {format_value(mandatory)} must be understood, but is not supported"
            )
        bases |= {label: fields[label] for label in _BASE_LABELS if label in fields}
        try:
            entries.append(msgspec.convert(bases | fields, _Entry, strict=False))
        except ValueError as error:
            raise BadMessageError(f"a SenML record is malformed: {error}") from None
        if entries[-1].bver & ~_SECONDARY_UNITS_BIT > VERSION:
            raise BadMessageError(f"the SenML version `bver` is newer than {VERSION}, the latest supported")
    return entries


def _split_name(entry: _Entry) -> tuple[str, str]:
    """Return (device, quantity name), split at the last `:` or `/`, or else after the base name."""
    base_name, name = (entry.bn, entry.n) if entry.n else ("", entry.bn)
    qualifier, name = _QUALIFIED_NAME.fullmatch(name).groups("")  # type: ignore[union-attr]
    return (base_name + qualifier).rstrip(":/._-"), name
