"""Validation of sensor names, and their escaping for MQTT topics, spreadsheets and terminals."""

import re
from urllib.parse import quote, unquote

MAX_NAME_LENGTH = 128
MAX_SENSORS = 20_000  # on one device, not counting the dormant ones

# A % is escaped only where it would parse as an escape, so every other name equals its topic level.
_TOPIC_SYNTAX = re.compile(r"[/+#]|%(?=(?:25)*2[FB3])")
_TOPIC_ESCAPE = re.compile(r"%(?:2[FB3]|25(?=(?:25)*2[FB3]))")
_FORMULA_PREFIX = re.compile(r"'*[=+\-@\t\r]")


def get_name_error(name: str) -> str | None:
    """Return why `name` is not a valid sensor name, or None if it is."""
    if not name.strip():
        return "the sensor name is empty"
    if len(name) > MAX_NAME_LENGTH:
        return f"the sensor name is longer than {MAX_NAME_LENGTH} characters"
    visible_text = re.sub(r"[\s\u200c\u200d]", "", name)  # Persian, Hindi and emoji need the two joiners
    if not visible_text.isprintable() or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        return "the sensor name contains a control character"
    return None


def to_topic_level(name: str) -> str:
    """Return `name` as one MQTT topic level, with separators and wildcards percent-encoded."""
    return _TOPIC_SYNTAX.sub(lambda match: quote(match[0], safe=""), name)


def from_topic_level(level: str) -> str:
    """Invert `to_topic_level`."""
    return _TOPIC_ESCAPE.sub(lambda match: unquote(match[0]), level)


def to_cell(name: str) -> str:
    """Return `name`, prefixed with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return "'" + name if _FORMULA_PREFIX.match(name) else name


def from_cell(cell: str) -> str:
    """Invert `to_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA_PREFIX.match(cell) else cell


def sanitize_text(text: str) -> str:
    """Return untrusted `text` with each non-printable character replaced by `?`, for a terminal or log."""
    return "".join(character if character.isprintable() else "?" for character in text)
