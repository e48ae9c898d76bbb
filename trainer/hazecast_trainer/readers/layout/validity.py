"""Mask the values that other columns of the same row mark as invalid."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from hazecast_edge.ingest.backfill.delimited_text import format_input_names
from hazecast_trainer.readers import header_patterns
from hazecast_trainer.readers.layout.detection import Layout
from hazecast_trainer.readers.sources.sheets import OVERFLOW_COLUMN

RAGGED_ROW_REASON = "in rows with more cells than the header"


class _Rule(NamedTuple):
    """Where the cell under `header` contains `pattern`, the values under `targets` are invalid."""

    header: str
    pattern: str
    targets: Sequence[str]
    reason: str


def mask_invalid_values(
    values: pl.DataFrame, frame: pl.DataFrame, layout: Layout
) -> tuple[pl.DataFrame, Counter[str]]:
    """Return `values`, which were parsed from `frame`, with invalid ones null, and their counts by reason."""
    counts = Counter[str]()
    for header, pattern, targets, reason in _iter_rules(layout, values.columns):
        if header not in frame.columns or not frame[header].count():
            continue
        if (is_invalid := _match_cells(frame[header], pattern)).any():
            targets = [name for name in targets if name in values.columns]
            counts[reason] += sum(values[name].filter(is_invalid).count() for name in targets)
            values = values.with_columns(
                pl.when(~is_invalid).then(pl.col(name)).alias(name) for name in targets
            )
    return values, counts


def _iter_rules(layout: Layout, value_headers: Sequence[str]) -> Iterator[_Rule]:
    for header, targets in layout.flags.items():
        pattern = header_patterns.INVALID_FLAG_CELL
        if header_patterns.match_headers(header_patterns.VALIDITY, [header]):
            pattern += f"|{header_patterns.FALSE_CELL}"
        yield _Rule(header, pattern, targets, f"marked as not valid in {header}")
    if layout.duration_header:
        reason = "averaged over more than an hour"
        yield _Rule(layout.duration_header, header_patterns.LONG_DURATION_CELL, value_headers, reason)
    if layout.statistic and (cells := layout.statistic.excluded_cells):
        pattern = f"^({'|'.join(map(pl.escape_regex, cells))})$"
        reason = f"whose {layout.statistic.header} is {format_input_names(sorted(cells))}"
        yield _Rule(layout.statistic.header, pattern, value_headers, reason)
    if layout.model_header:
        reason = "from a sensor that counts particles and gives no mass"
        yield _Rule(layout.model_header, header_patterns.PARTICLE_COUNTER_CELL, value_headers, reason)
    yield _Rule(OVERFLOW_COLUMN, r"\S", value_headers, RAGGED_ROW_REASON)


def _match_cells(cells: pl.Series, pattern: str) -> pl.Series:
    cells = cells.cast(pl.String)
    distinct = cells.unique()
    is_match = distinct.str.replace_all(header_patterns.NO_ERROR_CELL, "ok").str.contains(pattern)
    return cells.is_in(distinct.filter(is_match).implode()).fill_null(False)
