"""The result of a comparison, and the measurements that all comparisons share."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hazecast_edge.common.atomic_file import open_atomic
from hazecast_edge.data.arrays import Floats
from hazecast_trainer.reports.blocks import Cell, Section, Table, Verdict
from hazecast_trainer.reports.html_page import write_page

Row = dict[str, Cell]  # keyed by the CSV column names
ProgressCallback = Callable[..., None]  # as yielded by `reports.terminal.show_progress`

ERROR_HEADERS = {"method": "Method", "mae": "MAE", "rmse": "RMSE", "r2": "R²"}


@dataclass(frozen=True)
class ComparisonResult:
    """What a `hazecast compare` subcommand prints and writes."""

    verdict: Verdict
    rows: list[Row]  # the table that `--out` writes
    sections: list[Section]
    method_notes: list[str]  # how it was measured, and on what sample

    def to_blocks(self) -> list[Verdict | Table | str]:
        """Return the blocks to print in the terminal."""
        tables = [item for section in self.sections for item in section.items if isinstance(item, Table)]
        return [self.verdict, *tables, "", *self.method_notes]

    def write_table(self, path: Path) -> None:
        """Write `rows` to `path` as CSV. No cell holds user text, so none needs quoting."""
        columns = dict.fromkeys(name for row in self.rows for name in row)
        lines = [list(columns), *([_format_cell(row.get(name)) for name in columns] for row in self.rows)]
        with open_atomic(path) as file:
            file.write("".join(",".join(line) + "\n" for line in lines).encode())

    def write_report(self, path: Path, title: str, subtitle: str) -> None:
        """Write the HTML report to `path`."""
        write_page(
            path, title, subtitle, [self.verdict, *self.sections, Section("Method", self.method_notes)]
        )


def compute_errors(observed: Floats, mean: Floats, median: Floats) -> dict[str, float]:
    """Return the "mae" of the `median` forecast, and the "rmse" and "r2" of the `mean` forecast."""
    mse, variance = float(np.mean((mean - observed) ** 2)), float(observed.var())
    r2 = 1 - mse / variance if variance else math.nan
    return {"mae": float(np.abs(median - observed).mean()), "rmse": math.sqrt(mse), "r2": r2}


def measure_cpu_time[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    """Return the result of `function` and its CPU seconds, which other processes do not inflate."""
    start = time.process_time()
    return function(), time.process_time() - start


def get_number(row: Row, column: str) -> float:
    """Return a numeric cell, or NaN if it is empty."""
    cell = row.get(column)
    return math.nan if cell is None else float(cell)


def compute_ratio(value: float, reference: float) -> float:
    """Return `value / reference`, taking 0 / 0 as 1 and any other division by 0 as infinity."""
    if reference:
        return value / reference
    return math.inf if value else 1.0


def build_table(title: str, rows: Sequence[Row], headers: Mapping[str, str], note: str = "") -> Table:
    """Return a table of the columns that are keys of `headers`."""
    return Table(title, list(headers.values()), [[row.get(name) for name in headers] for row in rows], note)


def _format_cell(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:z.4f}" if math.isfinite(cell) else ""
    return "" if cell is None else str(cell)
