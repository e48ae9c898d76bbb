"""A parser for InfluxDB line protocol."""

import re

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.ingest.decoders.records import Record, decode_text
from hazecast_edge.ingest.decoders.scalars import format_value

# All quantifiers are possessive, so that no input causes backtracking.
_NAME = r"(?:[^\\,= \n]|\\.)++"
_TAG_VALUE = r"(?:[^\\, \n]|\\.)++"
_FIELD_VALUE = r'"(?:[^\\"]|\\[\s\S])*+"|[^,\s"]++'
_TAG = re.compile(rf",({_NAME})=({_TAG_VALUE})")
_FIELD = re.compile(rf",({_NAME})=({_FIELD_VALUE})")
_LINE = re.compile(
    rf"({_TAG_VALUE})((?:,{_NAME}={_TAG_VALUE})*+) ++"
    rf"({_NAME}=(?:{_FIELD_VALUE})(?:,{_NAME}=(?:{_FIELD_VALUE}))*+)(?: ++(-?\d{{1,19}}+))?[ \t\r]*+(?:\n|\Z)"
)
_BLANKS_AND_COMMENTS = re.compile(r"(?:\s++|#.*+)*+")
_ESCAPE = re.compile(r"\\([,= ])")
_INTEGER = re.compile(r"(-?\d+)[iu]")


def parse_line_records(payload: bytes) -> list[Record]:
    """Return one record per line, with the paths `measurement`, `tags/NAME`, `fields/NAME` and `time`."""
    text, position, records = decode_text(payload), 0, []
    while (position := _BLANKS_AND_COMMENTS.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        if not (line := _LINE.match(text, position)):
            raise BadMessageError(
                f"{format_value(text[position : position + 100])} is not line protocol, "
                "such as: air,sensor=porch pm25=14.2"
            )
        measurement, tags, fields, time = line.groups()
        record: Record = {"measurement": _unescape_name(measurement), "time": time and int(time)}
        for name, value in _TAG.findall(tags):
            record[f"tags/{_unescape_name(name)}"] = _unescape_name(value)
        for name, value in _FIELD.findall("," + fields):
            record[f"fields/{_unescape_name(name)}"] = _unquote_field(value)
        if "fields/value" in record:  # the measurement names the quantity
            record.setdefault(f"fields/{record['measurement']}", record["fields/value"])
        records.append(record)
        position = line.end()
    return records


def _unescape_name(name: str) -> str:
    return _ESCAPE.sub(r"\1", name) if "\\" in name else name


def _unquote_field(text: str) -> str:
    """Return the field's value as text. The decoder parses only the numbers that it uses."""
    if text[0] == '"':
        return re.sub(r'\\(["\\])', r"\1", text[1:-1])
    return text[:-1] if _INTEGER.fullmatch(text) else text
