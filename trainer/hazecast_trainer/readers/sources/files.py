"""Open the tables in a file or directory: delimited text, logs, gzip, zip, workbooks and Parquet."""

import re
import zipfile
from collections.abc import Callable, Iterator
from io import BytesIO
from pathlib import Path, PurePath
from typing import IO

import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_trainer.readers.sources.data_frames import open_data_frame
from hazecast_trainer.readers.sources.sheets import Sheet, create_open_error, iter_worksheet_tables

MAX_WORKBOOK_BYTES = 2 * 10**9  # decompressed
MAX_WORKSHEET_CELLS = 60_000_000  # including empty cells, because fastexcel allocates 32 bytes for each
TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".txt",
    ".dat",
    ".log",
    ".json",
    ".jsonl",
    ".ndjson",
    ".gz",
    ".zip",
    ".parquet",
    ".xlsx",
    ".xlsm",
    ".xlsb",
    ".xls",
    ".ods",
)

_ZIP_MAGIC, _PARQUET_MAGIC, _XLS_MAGIC = b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"

type TextReader = Callable[[IO[bytes], str], Iterator[Sheet]]  # takes a file and its name


def list_table_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, otherwise the sorted table files below it, except hidden ones."""
    if not path.exists():
        raise UserError(f"There is no file or directory {path}.")
    if not path.is_dir():
        return [path]
    files = sorted(
        file for file in path.rglob("*") if _is_table_path(file.relative_to(path)) and file.is_file()
    )
    if not files:
        raise UserError(f"The directory {path} holds no table: no file ends in {', '.join(TABLE_SUFFIXES)}.")
    return files


def _is_table_path(path: PurePath) -> bool:
    is_hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts)
    return path.suffix.lower() in TABLE_SUFFIXES and not is_hidden


def iter_file_sheets(path: Path, read_text: TextReader) -> Iterator[Sheet]:
    """Yield the sheets in the file at `path`, whose format is identified by its magic number."""
    with path.open("rb") as file:
        seekable = file if file.seekable() else BytesIO(file.read())
        yield from _iter_stream_sheets(seekable, str(path), read_text, is_archive_member=False)


def _iter_stream_sheets(
    file: IO[bytes], name: str, read_text: TextReader, is_archive_member: bool
) -> Iterator[Sheet]:
    magic = file.read(4)
    file.seek(0)
    if magic == _PARQUET_MAGIC:
        yield open_data_frame(name, pl.scan_parquet(file.read()))
    elif magic == _XLS_MAGIC:
        yield from _iter_workbook_sheets(file, name)
    elif magic == _ZIP_MAGIC:
        yield from _iter_zip_sheets(file, name, read_text, is_archive_member)
    else:
        yield from read_text(file, name)


def _iter_zip_sheets(
    file: IO[bytes], name: str, read_text: TextReader, is_archive_member: bool
) -> Iterator[Sheet]:
    try:
        with zipfile.ZipFile(file) as archive:
            if {"[Content_Types].xml", "content.xml"} & set(archive.namelist()):  # xlsx, xlsb or ods
                _check_workbook_size(archive, name)
                yield from _iter_workbook_sheets(file, name)
                return
            if is_archive_member:
                raise UserError(f"{name} is an archive within an archive. Extract it first.")
            for member in sorted(member for member in archive.namelist() if _is_table_path(PurePath(member))):
                with archive.open(member) as stream:
                    yield from _iter_stream_sheets(
                        stream, f"{name}/{member}", read_text, is_archive_member=True
                    )
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError) as error:
        raise create_open_error(name, error) from None


def _check_workbook_size(workbook: zipfile.ZipFile, name: str) -> None:
    if sum(member.file_size for member in workbook.infolist()) > MAX_WORKBOOK_BYTES:
        raise UserError(f"{name} decompresses to over {MAX_WORKBOOK_BYTES // 10**9} GB. Save it as CSV.")
    for member in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, workbook.namelist()):
        with workbook.open(member) as worksheet:
            dimension = re.search(rb'<dimension ref="(?:\w+:)?([A-Z]+)(\d+)"', worksheet.read(4096))
        # The declared dimension includes formatted empty cells, so check the cells that have values.
        if dimension and _count_cells(*dimension.groups()) > MAX_WORKSHEET_CELLS:
            cells = re.findall(rb'<c r="([A-Z]+)(\d+)"[^>/]*>', workbook.read(member)) or [(b"A", b"1")]
            column, row = (
                max(axis, key=lambda label: (len(label), label)) for axis in zip(*cells, strict=True)
            )
            if _count_cells(column, row) > MAX_WORKSHEET_CELLS:
                raise UserError(
                    f"{name} has values as far out as column {column.decode()} and row {int(row):,}. "
                    "Delete the stray cells, or save it as CSV."
                )


def _count_cells(column: bytes, row: bytes) -> int:
    """Return the number of cells from A1 to the cell at `column` and `row`, such as CA and 800."""
    return int(row) * sum((letter - 64) * int(26**power) for power, letter in enumerate(reversed(column)))


def _iter_workbook_sheets(file: IO[bytes], name: str) -> Iterator[Sheet]:
    import fastexcel

    file.seek(0)
    try:
        workbook = fastexcel.read_excel(file.read())
        for worksheet in workbook.sheet_names:
            cells = workbook.load_sheet(worksheet, header_row=None, dtypes="string").to_polars()
            yield from iter_worksheet_tables(
                name if len(workbook.sheet_names) == 1 else f"{name} [{worksheet}]", cells
            )
    except fastexcel.FastExcelError as error:
        raise create_open_error(name, error) from None
