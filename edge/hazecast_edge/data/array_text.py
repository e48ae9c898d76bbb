"""Vectorized formatting of arrays as text.

A forecast has 384 numbers, and formatting them in a Python loop would cost more than the inference. Each
string is therefore stored as NUL-padded 8-byte words, and `join_columns` removes the padding.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from hazecast_edge.data.arrays import Bools, Floats, Ints

MAX_VALUE = 9_999_999  # seven digits, which leave a word's last byte free
_INTEGER_TABLE_SIZE = 10_000
_SPARSE_PADDING_RATIO = 1 / 32  # below which searching for the padding is faster than filtering every byte

type Column = Ints | str  # words shaped [..., word], or a literal


def encode_strings(strings: Iterable[str]) -> Ints:
    """Return `strings` as padded UTF-8 words, shaped [string, word]."""
    encoded = [string.encode() for string in strings]
    word_count = -(-max(map(len, encoded)) // 8)
    return np.array(encoded, f"S{word_count * 8}").view("<u8").reshape(len(encoded), word_count)


def encode_decimals(values: Floats, precision: int = 3) -> Ints:
    """Return `values`, clipped to [0, MAX_VALUE], as words shaped [..., 1], with 1 to 3 decimal digits.

    From 10,000 up, which CO reaches, a value is rounded to an integer.
    """
    scale = 10**precision
    scaled = np.rint(values.clip(0, _INTEGER_TABLE_SIZE) * np.float64(scale)).astype(np.int32)
    integer_parts = scaled // scale
    integer_words = _build_integer_table().take(integer_parts, mode="clip")
    fraction_words = _build_fraction_table(precision).take(scaled - integer_parts * scale)
    words = np.asarray(integer_words | fraction_words)
    return _encode_large_values(words, values, integer_parts == _INTEGER_TABLE_SIZE)[..., None]


def encode_integers(values: Floats) -> Ints:
    """Return `values`, which are non-negative integers, as words shaped [..., 1]. NaN becomes `null`."""
    words = _build_integer_table().take(np.fmin(values, _INTEGER_TABLE_SIZE).astype(np.intp))
    return _encode_large_values(words, values, values >= _INTEGER_TABLE_SIZE)[..., None]


def mask_columns(is_present: Bools, *columns: Column) -> list[Column]:
    """Return `columns` with empty strings in the rows where `is_present` [row] is false."""
    if is_present.all():
        return [*columns]
    return [_to_words(column) * is_present[:, None] for column in columns]


def join_columns(*columns: Column) -> bytes:
    """Broadcast `columns` against each other, and return their text row by row."""
    fields = [
        np.void(column.encode()) if isinstance(column, str) else _trim_words(column) for column in columns
    ]
    shape = np.broadcast_shapes(*{field.shape for field in fields})
    rows = np.empty(shape, [(str(index), field.dtype) for index, field in enumerate(fields)])
    for index, field in enumerate(fields):
        rows[str(index)] = field
    text = rows.tobytes()
    if np.count_nonzero(np.frombuffer(text, np.uint8)) > (1 - _SPARSE_PADDING_RATIO) * len(text):
        return text.replace(b"\0", b"")
    return text.translate(None, b"\0")


def _encode_large_values(words: Ints, values: Floats, is_large: Bools) -> Ints:
    """Overwrite `words` where `is_large` with the rounded `values`, which are beyond the integer table."""
    if is_large.any():
        large_values = values[is_large].clip(max=MAX_VALUE).tolist()
        words[is_large] = encode_strings(f"{value:.0f}" for value in large_values)[:, 0]
    return words


def _to_words(column: Column) -> Ints:
    return encode_strings([column])[0] if isinstance(column, str) else column


def _trim_words(words: Ints) -> NDArray[np.void]:
    """Return each row of `words` [..., word] as one item, without the bytes at its ends that no row uses."""
    words = np.ascontiguousarray(words)
    used = np.bitwise_or.reduce(words.reshape(-1, words.shape[-1])).tobytes()
    start, end = len(used) - len(used.lstrip(b"\0")), len(used.rstrip(b"\0"))
    characters = words.view(np.uint8)[..., slice(start, end) if end else slice(1)]
    return characters.view(f"V{characters.shape[-1]}")[..., 0]


@cache
def _build_integer_table() -> Ints:
    """Align the digits to the fourth byte of each word, where the fraction follows. `null` comes last."""
    numbers = (str(number).rjust(4, "\0") for number in range(_INTEGER_TABLE_SIZE))
    return encode_strings([*numbers, "null"])[:, 0]


@cache
def _build_fraction_table(precision: int) -> Ints:
    """Leave the first four bytes of each word empty for the integer part."""
    return encode_strings(f"\0\0\0\0.{fraction:0{precision}}" for fraction in range(10**precision))[:, 0]
