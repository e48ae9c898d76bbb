"""Conversion of delimited text to an array of numbers, with NumPy's tokenizer and a cache of parsed cells."""

from collections.abc import Callable, Mapping

import numpy as np

from hazecast_edge.data.arrays import Floats

type Converter = Callable[[str], float]

_MAX_CACHE_SIZE = 2**18  # the hours of 30 years
# `loadtxt` rejects an empty number, but reads this as NaN. The control character keeps it distinct from text.
_EMPTY_MARKER = "\x1fnan"


class _CellCache(dict[str, float]):
    def __init__(self, convert: Converter) -> None:
        self._convert = convert

    def __missing__(self, cell: str) -> float:
        if len(self) >= _MAX_CACHE_SIZE:
            self.clear()
        value = self[cell] = self._convert(cell.replace(_EMPTY_MARKER, ""))
        return value


def cache_converter(convert: Converter) -> Converter:
    """Return `convert` with a bounded cache, whose hits cost less than those of `functools.lru_cache`."""
    return _CellCache(convert).__getitem__


def convert_regular_lines(
    lines: list[str], separator: str, width: int, converters: Mapping[int, Converter]
) -> Floats | None:
    """Return `lines` as [row, column], if each is one row of `width` cells that convert. Otherwise None.

    `converters` come from `cache_converter`, and receive the cells of `iter_rows` with their leading spaces.
    In a column without one, a cell must be empty or a finite number with a decimal point.
    """
    text = "".join(lines).removesuffix("\n") + "\n"
    if separator == " " or ' "' in text:  # `iter_rows` splits these differently
        return None
    for terminator in (separator, separator, "\n"):  # one pass fills only every other cell of an empty run
        text = text.replace(separator + terminator, separator + _EMPTY_MARKER + terminator)
    if text.isspace():
        return None
    filled_lines = text.split("\n")
    filled_lines[-1] = filled_lines[0]  # a quote that is still open at the end absorbs this extra row
    try:
        rows: Floats = np.loadtxt(
            filled_lines, comments=None, delimiter=separator, converters=converters, quotechar='"', ndmin=2
        )
    except ValueError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):  # `loadtxt` wraps whatever a converter raises
            raise error.__cause__ from None
        return None
    return rows[:-1] if rows.shape == (len(lines) + 1, width) and not np.isinf(rows).any() else None
