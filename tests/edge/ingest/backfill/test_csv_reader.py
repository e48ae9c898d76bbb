"""The reader's column arrays, across chunks and on both number parsers."""

import random
from datetime import UTC
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.data.times import HOUR, format_time
from hazecast_edge.ingest.backfill import csv_reader
from hazecast_edge.ingest.backfill.cell_conversion import cache_converter, convert_regular_lines
from hazecast_edge.ingest.backfill.csv_reader import HourlyCsvReader
from hazecast_edge.ingest.backfill.delimited_text import parse_number
from tests.support.clocks import NOON


def read_block(path, rows):
    lines = (f"{format_time(hour)};{sensor};{cell};50" for hour, sensor, cell in rows)
    path.write_text("\n".join(["time;sensor;pm25;humidity", *lines]))
    (block,) = HourlyCsvReader(path, QUANTITIES, UTC)
    return block


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize("rare_cell", ["NA", "-", "5-", "1.234.567", "1e2", " 7 "])
def test_a_column_equals_its_cells_parsed_one_by_one(tmp_path, mark, rare_cell):
    rng = random.Random(0)
    cells = [f"1{mark}5", *rng.choices(["", "0", "-3", "1.234", "007"], k=800)]
    cells[600] = rare_cell
    rows = [(NOON + index * HOUR, rng.choice("ab"), cell) for index, cell in enumerate(cells)]
    block = read_block(tmp_path / "hours.csv", rows)
    np.testing.assert_array_equal(block.columns["pm25"], [parse_number(cell, {mark}) for cell in cells])
    keys = [(hour, block.names[index]) for hour, index in zip(block.hours, block.name_indices, strict=True)]
    assert keys == [row[:2] for row in rows]


def test_a_conflict_is_found_between_distant_rows_and_spellings(tmp_path):
    rows = [(NOON + index * HOUR, "a", "5") for index in range(1000)]
    with pytest.raises(UserError, match="gives a both 5 and 6"):
        read_block(tmp_path / "hours.csv", [*rows, (NOON, "a ", "6")])


NAME_CELLS = [
    "a",
    " a",
    "nan",
    "",
    '"a,,b"',
    '"x;;y"',
    '"a""b"',
    'a"b',
    ' "a"',
    '"two\nlines"',
    '"open',
    "#1",
]
VALUE_CELLS = ["", "1.5", "-3", "1.234", '"2,5"', '"7"', " 8 ", "1e2", "NA", "nan", "inf", "1_0", "0x1", "٣"]
ROWS = st.tuples(
    st.sampled_from(["2024-03-13T09:00Z", '"2024-03-13 10:00"'] * 8 + ["", "Total", "13/03"]),
    st.sampled_from(["a", "b"] * 12 + NAME_CELLS),
    *[st.sampled_from(["", "4", "0.25"] * 20 + VALUE_CELLS)] * 3,
    st.sampled_from(["", "text"] * 12 + NAME_CELLS),
).flatmap(lambda row: st.sampled_from([row] * 20 + [(), row[:3], (*row, ""), (*row, "9")]))


def read_rows_or_error(path):
    reader = HourlyCsvReader(path, QUANTITIES, UTC)
    try:
        rows = [
            (hour, block.names[index], repr(values))
            for block in reader
            for hour, index, *values in zip(
                block.hours, block.name_indices, *block.columns.values(), strict=True
            )
        ]
    except UserError:
        return "error"
    return rows, list(reader.list_warnings())


@settings(max_examples=100)
@given(st.lists(ROWS, max_size=6), st.sampled_from(",;\t"), st.integers(1, 3))
def test_bulk_conversion_equals_conversion_by_row(tmp_path_factory, rows, separator, chunk_size):
    path = tmp_path_factory.getbasetemp() / "rows.csv"
    header = "time", "sensor", "pm10", "no2", "o3", "note"
    path.write_text("\n".join(map(separator.join, [header, *rows])))
    with patch.object(csv_reader, "convert_regular_lines", return_value=None):
        expected = read_rows_or_error(path)
    with patch.object(csv_reader, "_CHUNK_LINE_COUNT", chunk_size):
        assert read_rows_or_error(path) == expected


def test_quoted_and_empty_cells_are_converted_in_bulk():
    lines = ['"a,,b",,,2.5\n', "c,1,2,"]
    actual = convert_regular_lines(lines, ",", 4, {0: cache_converter(len)})
    np.testing.assert_array_equal(actual, [[4, np.nan, np.nan, 2.5], [1, 1, 2, np.nan]])


def test_an_interrupt_in_a_converter_stops_the_conversion():
    def raise_interrupt(_cell):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        convert_regular_lines(["a,1\n"], ",", 2, {0: raise_interrupt})
