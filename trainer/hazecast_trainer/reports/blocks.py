"""The building blocks of a report. Every string is plain text, in HTML and in the terminal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Cell = str | int | float | None
MISSING_TEXT = "–"


@dataclass(frozen=True)
class Verdict:
    """A conclusion, coloured by its `tone`."""

    headline: str
    detail: str = ""
    tone: Literal["good", "unclear", "bad"] = "good"


@dataclass(frozen=True)
class Tiles:
    """A row of headline figures, each a (value, label) pair."""

    figures: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    label_column_count: int = 1  # these leading columns are left-aligned

    @property
    def formatted_rows(self) -> list[list[str]]:
        return [[format_cell(cell) for cell in row] for row in self.rows]


@dataclass(frozen=True)
class Chart:
    """An inline SVG from `charts.render_chart`."""

    title: str
    svg: str
    note: str = ""


@dataclass(frozen=True)
class Section:
    """A titled group of blocks. A string is a paragraph; consecutive charts share a row if they fit."""

    title: str
    items: Sequence[Table | Chart | Tiles | str]


def format_cell(cell: Cell) -> str:
    """Return `cell` as text: floats with two decimals, and a dash for None, NaN and infinity."""
    if isinstance(cell, str):
        return cell
    if cell is None or not math.isfinite(cell):
        return MISSING_TEXT
    return f"{cell:,}" if hasattr(cell, "__index__") else f"{cell:z,.2f}"


def format_percent(fraction: float | None, signed: bool = False) -> str:
    """Return `fraction` as a whole percentage, or a dash for None, NaN and infinity."""
    if fraction is None or not math.isfinite(fraction):
        return MISSING_TEXT
    return f"{fraction:{'+' if signed else ''}z.0%}"


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun` with the plural ending, as in "1,200 days"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
