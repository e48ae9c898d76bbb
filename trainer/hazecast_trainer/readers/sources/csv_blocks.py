"""Read delimited text as sheets, in blocks so that memory use does not grow with the file."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO

import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_edge.ingest.backfill.delimited_text import (
    iter_lines,
    iter_rows,
    normalize_text,
    read_head,
    translate_read_errors,
)
from hazecast_trainer.readers.sources.headers import HeaderBlock, Row, find_time_row, locate_header
from hazecast_trainer.readers.sources.sheets import (
    OVERFLOW_COLUMN,
    Sheet,
    iter_transposed_tables,
    split_stacked_tables,
)

MAX_COLUMNS = 20_000

_BLOCK_SIZE, _CHUNK_SIZE = 8_000_000, 50_000  # characters


def iter_text_sheets(name: str, text: IO[str]) -> Iterator[Sheet]:
    """Yield the tables in `text`. A file longer than one block must hold a single table."""
    head_lines, separator = read_head(text, name)
    head_rows = list(islice(iter_rows(chain(head_lines, iter_lines(text, name)), separator), len(head_lines)))
    if (time_row := find_time_row(head_rows)) is not None:
        rows = [*head_rows, *islice(iter_rows(iter_lines(text, name), separator), MAX_COLUMNS)]
        if len(rows) > MAX_COLUMNS:
            raise UserError(f"{name} has a column for each time, and over {MAX_COLUMNS:,} rows. Split it.")
        yield from iter_transposed_tables(name, rows, time_row)
        return
    if max(map(len, head_rows), default=0) > MAX_COLUMNS:
        raise UserError(f"{name} has over {MAX_COLUMNS:,} columns. Delete those that you do not need.")
    if not (header := locate_header(head_rows)):
        return
    reader = _BlockReader(name, text, separator, header)
    cells = reader.build_frame(head_rows)
    if block := reader.read_block():
        cells = pl.concat([cells, reader.parse_block(block, reader.column_names)])
    if len(block) < _BLOCK_SIZE:
        yield from split_stacked_tables(name, cells, header)
    else:
        reader.reject_second_table(block)
        yield Sheet(name, cells[header.data_start :], header.titles, reader.iter_remaining_blocks)


@dataclass(frozen=True)
class _BlockReader:
    """The separator and columns of one open file, shared by every block of it."""

    name: str
    text: IO[str]
    separator: str
    header: HeaderBlock

    @property
    def column_names(self) -> list[str]:
        return [*self.header.names, OVERFLOW_COLUMN]

    def iter_remaining_blocks(
        self, headers: list[str], numeric_headers: Collection[str]
    ) -> Iterator[pl.DataFrame]:
        """Yield a frame per block, with `numeric_headers` as Float32 until that first fails."""
        with translate_read_errors(self.name):
            while block := self.read_block():
                frame = self._parse_with_polars(block, headers, numeric_headers) if numeric_headers else None
                if frame is None:
                    self.reject_second_table(block)
                    frame, numeric_headers = self.parse_block(block, headers), ()
                yield frame

    def read_block(self) -> bytes:
        """Return the next block as UTF-8, extended to the end of a row even across quoted line breaks."""
        lines = iter_lines(self.text, self.name)
        with io.BytesIO() as buffer:
            for _ in range(_BLOCK_SIZE // _CHUNK_SIZE):  # five times as fast as one large read
                buffer.write(self.text.read(_CHUNK_SIZE).encode())
            buffer.write(next(lines, "").encode())
            block = buffer.getvalue()
        if b'"' in block and block.count(b'"') % 2:
            for line in islice(lines, 100):
                block += line.encode()
                if line.count('"') % 2:
                    break
        return block

    def parse_block(self, block: bytes, headers: list[str]) -> pl.DataFrame:
        """Return `headers` as strings. Polars is faster, but only `iter_rows` handles stray quotes."""
        if (frame := self._parse_with_polars(block, headers)) is not None:
            return frame
        return self.build_frame(list(iter_rows(io.StringIO(block.decode()), self.separator)))[headers]

    def build_frame(self, rows: Sequence[Row]) -> pl.DataFrame:
        """Return `rows` as string columns, padded or truncated to the header, with null for empty cells."""
        return pl.DataFrame(
            [
                pl.Series(name, [row[index] or None if index < len(row) else None for row in rows], pl.String)
                for index, name in enumerate(self.column_names)
            ]
        )

    def _parse_with_polars(
        self, block: bytes, headers: list[str], numeric_headers: Collection[str] = ()
    ) -> pl.DataFrame | None:
        """Return None where Polars fails, or could split the block differently from `iter_rows`."""
        if self.separator == " ":  # columns are aligned with runs of spaces
            return None
        names, has_quotes = self.column_names, b'"' in block
        try:
            frame = pl.read_csv(
                block,
                has_header=False,
                separator=self.separator,
                quote_char='"' if has_quotes else None,
                schema={
                    str(index): pl.Float32 if name in numeric_headers else pl.String
                    for index, name in enumerate(names)
                },
                columns=[index for index, name in enumerate(names) if name in headers],
                truncate_ragged_lines=True,
                missing_columns="insert",
                extra_columns="ignore",
            )
        except pl.exceptions.PolarsError:
            return None
        if has_quotes and (len(frame) < block.count(b"\n") or f'{self.separator} "'.encode() in block):
            return None
        return frame.rename(lambda index: names[int(index)])

    def reject_second_table(self, block: bytes) -> None:
        """Raise `UserError` if `block` has a different header row. An identical one may repeat."""
        expected_cells = [*filter(None, self.header.original_row)]
        if not expected_cells or (first_cell := expected_cells[0]).encode() not in block:
            return
        pattern = re.compile(
            rf'{re.escape(first_cell)}[" ]*(?:{re.escape(self.separator)}|\r?$)', re.MULTILINE
        )
        if not pattern.search(text := block.decode()):
            return
        for line in set(filter(pattern.search, text.split("\n"))):
            row = [normalize_text(cell) for cell in next(iter_rows([line], self.separator), [])]
            if first_cell in row and [*filter(None, row)] != expected_cells:
                raise UserError(
                    f"{self.name} holds a second table, under {line[:80]!r}. Put each in its own file."
                )
