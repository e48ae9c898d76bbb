"""Rewrites the command-line options in a message as arguments of the Python API."""

import re

# Options whose Python argument has another name, or another meaning.
_RENAMED = {
    "column": "columns",
    "from": "start",
    "no-starter": "starter=None",
}
_VALUE_PATTERNS = {  # the values that messages write after an option
    "timezone": r"UTC|[+-]\d\d:\d\d",
    "date-order": "dmy|mdy|ymd",
    "decimal": r"[.,](?= or|$| |\.$)",
    "sensor": "NAME",
}
_COMMAND = r"`hazecast [^`]*`"  # a shell command stays as it is
_COLUMN_OPTION = r"--column (?:'(?P<quoted>[^'=]+=[^']*)'|(?P<bare>\w+=\S*?)(?=[.,;:]?(?:\s|$)))"


def to_python_arguments(message: str) -> str:
    """Return `message` with, say, `max_size` for --max-size and `timezone="UTC"` for --timezone UTC."""
    values = "|".join(f"(?<=--{name} )(?:{pattern})" for name, pattern in _VALUE_PATTERNS.items())
    option = rf"(?<![\w-])--(?P<name>[a-z][a-z-]*)(?: (?P<value>{values}))?"
    return re.sub(f"{_COMMAND}|{_COLUMN_OPTION}|{option}", _format_argument, message)


def _format_argument(match: re.Match[str]) -> str:
    if mapping := match["quoted"] or match["bare"]:
        role, _, header = mapping.partition("=")
        return f'`columns={{"{role}": "{header}"}}`'
    if not (option := match["name"]):
        return match[0]
    name = _RENAMED.get(option, option.replace("-", "_"))
    return f'`{name}="{match["value"]}"`' if match["value"] else f"`{name}`"
