"""Rows of hourly values as column arrays, the form in which they are imported."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from hazecast_edge.data.arrays import Bools, Floats, Ints

BLOCK_ROW_COUNT = 2**16

HourlyRow = tuple[int, str, dict[str, float]]  # hour, sensor name, and raw values by quantity


class HourlyBlock(NamedTuple):
    """Every array has one element for each row."""

    hours: Ints
    names: Sequence[str]
    name_indices: Ints  # into `names`
    columns: dict[str, Floats]  # raw values by quantity, with NaN where missing

    def select_rows(self, mask: Bools) -> HourlyBlock:
        columns = {quantity: column[mask] for quantity, column in self.columns.items()}
        return HourlyBlock(self.hours[mask], self.names, self.name_indices[mask], columns)


def encode_categories(cells: Sequence[str]) -> tuple[list[str], Ints]:
    """Return the distinct `cells` in order of appearance, and each cell's index among them."""
    indices = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
    return list(indices), np.fromiter(map(indices.__getitem__, cells), np.int64, len(cells))


def iter_row_blocks(rows: Iterable[HourlyRow]) -> Iterator[HourlyBlock]:
    for batch in batched(rows, BLOCK_ROW_COUNT, strict=False):
        hours, names, values = zip(*batch, strict=True)
        columns = {
            quantity: np.array([row.get(quantity, np.nan) for row in values])
            for quantity in set().union(*values)
        }
        yield HourlyBlock(np.array(hours), *encode_categories(names), columns)
