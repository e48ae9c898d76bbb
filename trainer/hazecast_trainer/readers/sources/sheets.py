"""The `Sheet` type that every source produces, and the splitting of a grid of cells into sheets."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, pairwise

import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_edge.ingest.backfill.delimited_text import HEAD_LINE_COUNT, normalize_text
from hazecast_trainer.readers.sources.headers import HeaderBlock, Row, find_time_row, locate_header

MAX_ROWS = 200_000_000
OVERFLOW_COLUMN = "\0overflow"  # follows the last header, and is non-empty in a row with too many cells
ENCODING_HELP = "If the file is text but not UTF-8, give --encoding."

# Takes the requested headers, and those among them that may be parsed as floats.
type RemainderReader = Callable[[list[str], Collection[str]], Iterator[pl.DataFrame]]


@dataclass(frozen=True)
class Sheet:
    """A table with named columns. Cells are strings, unless the source has types."""

    name: str
    sample: pl.DataFrame  # the first rows, or all rows of a small table
    titles: Sequence[Row] = ()
    read_remainder: RemainderReader | None = None  # the rows after `sample`, which can be read only once
    warnings: Sequence[str] = ()
    _example_cache: dict[str, list[str]] = field(default_factory=dict, init=False)

    @cached_property
    def headers(self) -> list[str]:
        return [name for name in self.sample.columns if name != OVERFLOW_COLUMN]

    def iter_batches(
        self, headers: Sequence[str], numeric_headers: Collection[str] = ()
    ) -> Iterator[pl.DataFrame]:
        """Yield all rows of `headers`. `numeric_headers` may be Float32 in batches of only plain numbers."""
        headers = [name for name in self.sample.columns if name in headers]
        yield self.sample[headers]
        if self.read_remainder:
            batches, row_count = self.read_remainder(headers, numeric_headers), 0
            with ThreadPoolExecutor(1) as executor:  # prefetches one batch while the caller processes another
                future = executor.submit(next, batches, None)
                while (batch := future.result()) is not None:
                    if (row_count := row_count + len(batch)) > MAX_ROWS:
                        raise UserError(
                            f"{self.name} has over {MAX_ROWS:,} rows. Split it into several files."
                        )
                    future = executor.submit(next, batches, None)
                    yield batch

    def read_all_rows(self) -> pl.DataFrame:
        """Consume the sheet, and return it as one frame."""
        return pl.concat(self.iter_batches(self.headers))

    def get_examples(self, header: str) -> list[str]:
        """Return about 40 non-empty cells of the column as strings, evenly spaced over the sample."""
        if header not in self._example_cache:
            cells = self.sample[header].drop_nulls()
            cells = cells.gather_every(len(cells) // 41 | 1).cast(pl.String)
            self._example_cache[header] = [text for cell in cells if (text := normalize_text(cell))]
        return self._example_cache[header]


def iter_worksheet_tables(name: str, cells: pl.DataFrame) -> Iterator[Sheet]:
    """Yield the tables in `cells`, a worksheet's grid of strings with no header applied."""
    head_rows = _to_rows(cells.head(HEAD_LINE_COUNT))
    if (time_row := find_time_row(head_rows)) is not None:
        yield from iter_transposed_tables(name, _to_rows(cells), time_row)
    elif header := locate_header(head_rows):
        yield from split_stacked_tables(name, cells, header)


def iter_transposed_tables(name: str, rows: Sequence[Row], time_row: int) -> Iterator[Sheet]:
    """Yield the tables in `rows`, which have one column per time. Short rows above `time_row` are titles."""
    is_title = [
        index < time_row and 2 * sum(map(bool, row)) < sum(map(bool, rows[time_row]))
        for index, row in enumerate(rows)
    ]
    titles = list(compress(rows, is_title))
    columns = [row for row, skip in zip(rows, is_title, strict=True) if any(row) and not skip]
    width = max(map(len, columns))
    cells = pl.DataFrame(
        [
            pl.Series(str(index), [cell or None for cell in row] + [None] * (width - len(row)), pl.String)
            for index, row in enumerate(columns)
        ]
    )
    if header := locate_header(_to_rows(cells.head(HEAD_LINE_COUNT))):
        yield from split_stacked_tables(name, cells, header._replace(titles=[*titles, *header.titles]))


def split_stacked_tables(name: str, cells: pl.DataFrame, header: HeaderBlock) -> Iterator[Sheet]:
    """Yield the table under `header`, and another wherever the first cell of that header repeats."""
    starts = []
    if (column := next((index for index, cell in enumerate(header.original_row) if cell), None)) is not None:
        is_repeat = cells.to_series(column).str.strip_chars(" \ufeff") == header.original_row[column]
        starts = [index for index in is_repeat.arg_true() if index > header.data_start]
    bounds = [*starts, len(cells)]
    yield _create_sheet(name, cells[header.data_start : bounds[0]], header, header.titles)
    for start, end in pairwise(bounds):
        if next_header := locate_header(_to_rows(cells[start:end].head(HEAD_LINE_COUNT))):
            titles = _to_rows(cells[max(start - header.data_start, 0) : start])  # may name another station
            yield _create_sheet(
                name, cells[start + next_header.data_start : end], next_header, [*header.titles, *titles]
            )


def _to_rows(cells: pl.DataFrame) -> list[Row]:
    return [[cell or "" for cell in row] for row in cells.drop(OVERFLOW_COLUMN, strict=False).iter_rows()]


def _create_sheet(name: str, cells: pl.DataFrame, header: HeaderBlock, titles: Sequence[Row]) -> Sheet:
    columns = zip(cells, [*header.names, OVERFLOW_COLUMN], strict=False)
    return Sheet(name, pl.DataFrame([column.alias(new_name) for column, new_name in columns]), titles)


def create_no_table_error(name: str) -> UserError:
    """Return the error for a source in which no table was found."""
    return UserError(
        f"{name} is empty, or has no rows of data. "
        "It should be a table (CSV, Excel, Parquet, JSON) with a header, and with times and numbers in its "
        f"first {HEAD_LINE_COUNT} rows. {ENCODING_HELP}"
    )


def create_open_error(name: str, error: BaseException) -> UserError:
    """Return the error for a file that a library failed to open with `error`."""
    cause = str(error).partition("\n")[0][:200]
    return UserError(f"Cannot open {name}: {cause}. If it is damaged or has a password, export it again.")
