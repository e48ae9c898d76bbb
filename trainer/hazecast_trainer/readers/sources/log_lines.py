"""Split a log into messages: JSON Lines, a JSON document, or the output of `mosquitto_sub -v`."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from hazecast_edge.common.errors import UserError
from hazecast_edge.ingest.backfill.delimited_text import iter_lines

DEFAULT_TOPIC = "log"  # of a message that is logged without one
MAX_LOG_LENGTH = 500_000_000  # characters; a log is held in memory

_HEAD_LENGTH = 50_000  # characters
_JSON_START = re.compile(r'(?:\[\s*)?\{\s*"[^"]')  # CSV doubles the quotes of a JSON cell
_TOPIC = re.compile(r"(?<![^\s,;|])(?:[^\W\d]|[$/])[^\s,;|/]{0,200}/.*|(?<!\S)[a-z][\w-]{2,200}$")
_BARE_MESSAGE = re.compile(r"((?:\[?\d\S* ){0,3})([^\W\d][^\s,;|/]*/[^\s,;|]+) ([^,;|\t]*|\S+ \w+=.*)")
_WHITESPACE = re.compile(r"[\s,]*")


class LoggedMessage(NamedTuple):
    topic: str
    payload: bytes
    arrival: str  # the logger's timestamp as written, or ""


def read_messages(name: str, text: IO[str]) -> Iterator[LoggedMessage] | None:
    """Return the messages in `text`, or None if it is not a log. In that case `text` is rewound."""
    head = text.read(_HEAD_LENGTH).lstrip("\ufeff \t\n")
    text.seek(0)
    lines = [*filter(str.strip, head.split("\n", 100)[:100])]
    messages = [*map(_parse_line, lines)]
    json_count = sum(
        bool(message and message.payload.rstrip(b",").endswith((b"}", b"]"))) for message in messages
    )
    if _JSON_START.match(head) and (len(lines) == 1 or not lines[0].rstrip(" ,").endswith(("}", "]"))):
        return _iter_document_messages(name, text)
    is_topic_log = bool(lines and messages[0]) and sum(map(bool, messages)) >= 0.8 * len(lines)
    return _iter_line_messages(name, text) if is_topic_log or 2 * json_count >= len(lines) > 0 else None


def _parse_line(line: str) -> LoggedMessage | None:
    line = line.strip("\ufeff \t\n\0\x1e")
    if not (start := _JSON_START.search(line)):
        match = _BARE_MESSAGE.fullmatch(line[:1000])
        return match and LoggedMessage(match[2], match[3].encode(), match[1].strip(" []"))
    prefix, payload = line[: start.start()].strip(" \t,;|:"), line[start.start() :].removesuffix(",")
    if not prefix and '"topic"' in payload:
        try:
            return _wrap_object(json.loads(payload))
        except ValueError, RecursionError:
            pass  # the decoder reports it
    topic = _TOPIC.search(prefix[:1000])
    arrival = prefix[: topic.start()] if topic else prefix
    return LoggedMessage(topic[0] if topic else DEFAULT_TOPIC, payload.encode(), arrival.strip(" \t,;|:[]"))


def _wrap_object(node: Any) -> LoggedMessage:
    """Return `node` as a payload, or the message that it wraps, as from `mosquitto_sub -F %j`."""
    if not (isinstance(node, dict) and {"topic", "payload"} <= node.keys()):
        return LoggedMessage(DEFAULT_TOPIC, json.dumps(node).encode(), "")
    payload = node["payload"] if isinstance(node["payload"], str) else json.dumps(node["payload"])
    arrival = next((str(node[key]) for key in ("tst", "timestamp", "time", "ts") if key in node), "")
    # Mosquitto 2.0 writes local time as 08:00:00.000000Z+0100.
    return LoggedMessage(
        str(node["topic"]), payload.encode(errors="replace"), re.sub("Z(?=[-+])", "", arrival)
    )


def _iter_line_messages(name: str, text: IO[str]) -> Iterator[LoggedMessage]:
    length = 0
    for line in iter_lines(text, name):
        _check_length(name, length := length + len(line))
        if message := _parse_line(line):
            yield message


def _iter_document_messages(name: str, text: IO[str]) -> Iterator[LoggedMessage]:
    """Yield the objects of concatenated JSON values, or of the longest list in a single one."""
    document = text.read(MAX_LOG_LENGTH + 1).lstrip("\ufeff \t\n")
    _check_length(name, len(document))
    nodes, index, decoder = [], 0, json.JSONDecoder()
    try:
        while index < len(document):
            node, index = decoder.raw_decode(document, index)
            nodes += node if isinstance(node, list) else [node]
            index = match.end() if (match := _WHITESPACE.match(document, index)) else index
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} is not valid JSON ({error}). Correct it, or export it again.") from None
    if len(nodes) == 1 and isinstance(nodes[0], dict):
        nodes = max([nodes, *(value for value in nodes[0].values() if isinstance(value, list))], key=len)
    yield from map(_wrap_object, nodes)


def _check_length(name: str, length: int) -> None:
    if length > MAX_LOG_LENGTH:
        raise UserError(f"{name} has over {MAX_LOG_LENGTH:,} characters. Split it into several files.")
