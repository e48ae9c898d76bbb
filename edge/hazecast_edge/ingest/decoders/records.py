"""The flat record that every payload format is parsed into, the limits on payloads, and two parsers."""

import json
import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import msgspec

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.data.aliases import MAX_LABEL_LENGTH

MAX_BYTES = 500_000  # enough for a Telegraf batch of a thousand lines
MAX_NESTING = 16
MAX_PATHS = 2000  # distinct paths per message; enough for a LoRaWAN uplink received by fifty gateways

# Maps a path to a string, number, boolean, None, `ValueWithUnit` or `RelativeTime`.
Record = dict[str, object]

# Matches a string (to skip it), a printf token for a failed read, or a trailing comma.
_JSON_DEFECT = re.compile(r"""("(?:[^"\\]|\\.)*+"?)|(-?\b(?:nan|inf|ovf)\b)|,(?=\s*+\})""", re.DOTALL)
_UNQUOTED_KEY = re.compile(rb"[\s\[]*+\{\s*+[\w']")


class ValueWithUnit(NamedTuple):
    value: object
    unit: str | None


class RelativeTime(NamedTuple):
    age_seconds: float  # before the message's arrival


class TooManyPathsError(BadMessageError):
    def __init__(self) -> None:
        super().__init__(f"the message has more than {MAX_PATHS} different keys")


class _NestingError(BadMessageError):
    def __init__(self) -> None:
        super().__init__(f"the message is nested more than {MAX_NESTING} levels deep")


def check_size(payload: bytes) -> None:
    if len(payload) > MAX_BYTES:
        raise BadMessageError(f"the message is larger than {MAX_BYTES // 1000} kB")


def decode_text(payload: bytes) -> str:
    """Return the UTF-8 `payload` as text, without the NUL terminator that C firmware may include."""
    try:
        return payload.decode("utf-8-sig").rstrip("\0")
    except UnicodeDecodeError:
        raise BadMessageError("the message is not UTF-8 text") from None


def parse_json(payload: bytes) -> Any:
    """Return the JSON document in `payload`, tolerating common firmware defects. Raise BadMessageError.

    msgspec is faster, but only the standard library accepts the NaN that many scripts send for a failed read.
    """
    try:
        try:
            return msgspec.json.decode(payload)
        except ValueError, msgspec.DecodeError:
            pass
        try:
            return json.loads(payload)
        except json.JSONDecodeError:
            return json.loads(_JSON_DEFECT.sub(_repair_defect, decode_text(payload)))
    except RecursionError:
        raise _NestingError from None
    except ValueError as error:
        reason = (
            'its keys need double quotes, as in {"pm25": 14.2}' if _UNQUOTED_KEY.match(payload) else error
        )
        raise BadMessageError(f"the message is not valid JSON: {reason}") from None


def _repair_defect(match: re.Match[str]) -> str:
    """Keep the PM2.5 when firmware such as Tasmota prints invalid JSON for another, failed sensor."""
    return match[1] or ("null" if match[2] else "")


def parse_json_objects(payload: bytes) -> list[dict[str, Any]]:
    """Return the JSON object in `payload`, or those in its list."""
    document = parse_json(payload)
    objects = document if isinstance(document, list) else [document]
    if not all(isinstance(item, dict) for item in objects):
        raise BadMessageError('the message should be a JSON object, such as {"pm25": 14.2}')
    return objects


def parse_form_record(payload: bytes) -> Record:
    """Return the fields of a URL-encoded form, as weather stations post them."""
    return Record(parse_qsl(decode_text(payload).strip()))


def flatten_json(node: dict[str, Any], prefix: str = "", pair_keys: tuple[str, str] | None = None) -> Record:
    """Return the values in `node` by path. An object with the two `pair_keys` is stored under its name."""
    record = Record()
    _flatten_node(node, prefix, record, pair_keys, 1)
    return record


def _flatten_node(
    node: Any, prefix: str, record: Record, pair_keys: tuple[str, str] | None, depth: int
) -> None:
    if depth > MAX_NESTING:
        raise _NestingError
    if len(prefix) > MAX_LABEL_LENGTH:
        return
    if pair_keys:
        for entry in node if type(node) is list else (node,):
            _extract_pair(entry, prefix, record, pair_keys)
    for key, value in node.items() if type(node) is dict else enumerate(node):
        if type(value) is dict or type(value) is list:
            _flatten_node(value, f"{prefix}{key}/", record, pair_keys, depth + 1)
        else:
            record[f"{prefix}{key}"] = value
            if len(record) > MAX_PATHS:
                raise TooManyPathsError


def _extract_pair(entry: Any, prefix: str, record: Record, pair_keys: tuple[str, str]) -> None:
    """Move a (name, value) pair from `entry` to `record`, so that it is not flattened again."""
    name_key, value_key = pair_keys
    if type(entry) is dict and isinstance(entry.get(name_key), str):
        record[prefix + entry.pop(name_key)] = entry.pop(value_key, None)
