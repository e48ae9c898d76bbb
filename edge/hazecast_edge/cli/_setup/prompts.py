"""Prompts that can be answered with their defaults, and the parsers of their answers."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import click

from hazecast_edge.common.errors import UserError

_DEGREES = r"([-+]?\d+(?:[.,]\d+)?)\s*°?\s*"
_COORDINATES = re.compile(rf"\(?{_DEGREES}([NS]?)[\s,;]+{_DEGREES}([EW]?)\)?")


@dataclass(frozen=True)
class Prompter:
    """Asks the user, or returns each default if `is_interactive` is false."""

    is_interactive: bool

    def ask_confirmation(self, question: str, default: bool) -> bool:
        return click.confirm(question, default) if self.is_interactive else default

    def ask_value[T](self, question: str, default: str, parse: Callable[[str], T]) -> T:
        """Return the parsed answer. Ask again while `parse` raises ValueError or UserError."""
        while self.is_interactive:
            try:
                return parse(click.prompt(question, default, show_default=bool(default)).strip())
            except (ValueError, UserError) as error:
                click.echo(f"  {error}")
        return parse(default)


def parse_selection(text: str, names: list[str]) -> set[str]:
    """Return the `names` that `text` selects by number (from 1), range, `all` or `none`. Raise ValueError."""
    if text.lower() in ("all", "none"):
        return set(names) if text.lower() == "all" else set()
    selection: set[str] = set()
    for word in re.findall(r"[^\s,;]+", re.sub(r"\s*[-–]\s*", "-", text)):
        match = re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", word)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= len(names):
            raise ValueError(f"Give numbers from 1 to {len(names)}, as in 1, 3-5, or the word all or none.")
        selection.update(names[first - 1 : last])
    return selection


def parse_coordinates(text: str) -> tuple[float, float] | None:
    """Return the latitude and longitude in `text`, or None if it is empty. Raise ValueError."""
    if text.lower() in ("", "n", "no", "none"):
        return None
    match = _COORDINATES.fullmatch(text.upper().replace("−", "-"))
    if match and not re.fullmatch(r"-?\d+,\d+", text):  # that may be one number with a decimal comma
        latitude, longitude = (
            -abs(degrees) if hemisphere in ("S", "W") else degrees
            for number, hemisphere in (match.group(1, 2), match.group(3, 4))
            for degrees in [float(number.replace(",", "."))]
        )
        if abs(latitude) <= 90 and abs(longitude) <= 180:
            return latitude, longitude
    raise ValueError("Give the latitude, then the longitude, in decimal degrees, as in 52.23, 21.01.")
