"""Parsing of delimited text: its separator, its rows, and numbers in any locale's format."""

import csv
import gzip
import io
import lzma
import math
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from typing import IO

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.sensor_names import from_cell
from hazecast_edge.data.units import normalize_symbols

HEAD_LINE_COUNT = 300  # the header and some data must be within these first lines
MAX_LINE_LENGTH = 1_000_000  # characters

_GZIP_MAGIC = b"\x1f\x8b"
_SEPARATORS = "\t;|,"  # the comma has the lowest priority, because it may be the decimal mark
_ESCAPED_BYTE = re.compile(r"\\x[89a-f][0-9a-f]")  # as `open_text` writes it
_QUOTED_TEXT = re.compile(r'"[^"]*"')
# Terminal colours, invisible characters, and NUL padding. A single NUL inside a cell is kept: removing it
# would make UTF-16 look readable while corrupting its non-ASCII characters.
_NOISE = re.compile(r"\x1b\[[0-9;]*m|[\x01-\x08\x0e-\x1f\x7f\ufeff\u200b]|\x00{2,}|^\x00|\x00$")
_MISSING_VALUE = re.compile(
    r"[-–—?*./ ]*|#.*|[-+]?(nan|inf|infinity)|n[./]?[ad]\.?"
    r"|null|none|nil|missing|no ?data|unavailable|unknown",
    re.IGNORECASE,
)
_PLAIN_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}([., '’])(?:\d{2,3}\1)*\d{3}(?:(?!\1)[.,]\d+)?")


class AmbiguousNumberError(Exception):
    """A number such as 1,234 in a table that does not establish its decimal mark."""


@contextmanager
def open_text(file: IO[bytes], name: str, encoding: str = "utf-8") -> Iterator[IO[str]]:
    r"""Yield `file` as text, decompressing gzip. `name` identifies it in errors.

    Undecodable bytes become escapes such as `\xb5`, so cp1252 headers parse and distinct names stay distinct.
    """
    with translate_read_errors(name):
        is_gzip = file.read(2) == _GZIP_MAGIC
        file.seek(0)
        stream = gzip.GzipFile(fileobj=file) if is_gzip else file
        with io.TextIOWrapper(stream, encoding, "backslashreplace") as text:
            yield text


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert decompression, decoding and CSV errors into a UserError about the file `name`."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, lzma.LZMAError) as error:
        raise UserError(f"{name} is damaged or cut short ({error}). Copy or download it again.") from None
    except UnicodeError as error:
        raise UserError(f"{name} is not text in that encoding ({error}). Check --encoding.") from None
    except csv.Error as error:
        raise UserError(
            f"{name} is not valid CSV ({error}). Look for a quote that is never closed."
        ) from None


def iter_lines(text: IO[str], name: str) -> Iterator[str]:
    """Yield the lines of `text`. Raise UserError at one of `MAX_LINE_LENGTH` characters."""
    while line := text.readline(MAX_LINE_LENGTH):
        if len(line) == MAX_LINE_LENGTH:
            raise UserError(f"{name} has a line of over {MAX_LINE_LENGTH:,} characters, so it's not a table.")
        yield line


def read_head(text: IO[str], name: str) -> tuple[list[str], str]:
    """Return the first `HEAD_LINE_COUNT` lines, and the separator found in the longest run of them."""
    lines = list(islice(iter_lines(text, name), HEAD_LINE_COUNT))
    if lines:
        lines[0] = lines[0].removeprefix("\ufeff")
    unquoted_lines = [_QUOTED_TEXT.sub("", line) for line in lines if line.strip()]
    run_lengths = {
        separator: _count_longest_run(separator in line for line in unquoted_lines)
        for separator in _SEPARATORS
    }
    return lines, max(run_lengths, key=run_lengths.__getitem__) if any(run_lengths.values()) else " "


def _count_longest_run(flags: Iterable[bool]) -> int:
    return max((sum(run) for _, run in groupby(flags)), default=0)


def iter_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Yield the cells of each row. Raise csv.Error if an unclosed quote has absorbed the following rows."""
    for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        if "\n" in "".join(row) and any(cell.count("\n") > 1 and cell.count(separator) > 1 for cell in row):
            raise csv.Error(f"a cell spans several rows after {separator.join(row)[:40]!r}")
        yield row


def normalize_text(cell: str) -> str:
    """Return `cell` without control characters, and with whitespace collapsed to single spaces."""
    return " ".join(_NOISE.sub("", cell).split())


def parse_sensor_name(cell: str) -> str:
    """Return the name in `cell` in NFC form, without control characters or spreadsheet escaping."""
    text = re.sub(r"[^\S ]+", " ", _NOISE.sub("", cell))
    return unicodedata.normalize("NFC", from_cell(text.strip()))


def validate_name_encoding(names: Iterable[str], table_name: str) -> None:
    """Raise UserError for a name with an escaped byte, which could never match the sensor's live readings."""
    for name in filter(_ESCAPED_BYTE.search, names):
        raise UserError(
            f"The name {normalize_text(name)[:60]} in {table_name} is not UTF-8. Save the file as CSV in "
            "UTF-8, or give `hazecast` its encoding, as in --encoding cp1252."
        )


def detect_decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the characters that are unambiguously used as a decimal mark in `cells`."""
    marks = set()
    for cell in cells:
        digits = cell.strip().strip("-+−()")
        match = re.fullmatch(r"[\d.,'\s]*([.,])\d+", digits)
        if match and not _AMBIGUOUS_NUMBER.fullmatch(digits) and digits.count(match[1]) == 1:
            marks.add(match[1])
    return marks


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty or a missing-value token such as NA."""
    return bool(_MISSING_VALUE.fullmatch(cell))


def parse_number(cell: str, marks: Collection[str] = ()) -> float:
    """Return the number in `cell`, or NaN for a missing value, given the table's decimal `marks`.

    Raise ValueError for other text, and AmbiguousNumberError if `marks` cannot resolve a separator.
    """
    text = normalize_symbols(normalize_text(cell))
    if is_missing(text):
        return math.nan
    is_negative = text[0] == "-" or text[-1] == "-" or text[0] + text[-1] == "()"
    digits = text.strip("-+() ")
    if ambiguous := _AMBIGUOUS_NUMBER.fullmatch(digits):
        if len(marks) > 1 or (not marks and ambiguous[1] == ","):
            raise AmbiguousNumberError(text)
        digits = digits if ambiguous[1] in (marks or ".") else digits.replace(ambiguous[1], "")
    elif grouped := _GROUPED_NUMBER.fullmatch(digits):
        digits = digits.replace(grouped[1], "")
    if not _PLAIN_NUMBER.fullmatch(digits := digits.replace(",", ".")):
        raise ValueError(cell)
    return -float(digits) if is_negative else float(digits)


def format_input_names(names: Sequence[str], max_count: int = 12) -> str:
    """Return up to `max_count` `names` from an input file for a message, normalized and truncated."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(normalize_text(name)[:60] for name in names[:max_count]) + remainder
