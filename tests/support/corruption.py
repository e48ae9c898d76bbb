"""Corrupt a closed state database as a failing SD card would."""

import random
import sqlite3
from contextlib import closing

PAGE_SIZE = 4096


def find_pages(directory, name, leaves=False):
    """Return the root page number of the table or index `name`, or with `leaves` its children's."""
    with closing(sqlite3.connect(directory / "state.db")) as connection:
        (root,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (name,)).fetchone()
    if not leaves:
        return [root]
    page = (directory / "state.db").read_bytes()[(root - 1) * PAGE_SIZE : root * PAGE_SIZE]
    assert page[0] in (2, 5), "the table has only one page"
    cell_offsets = [
        int.from_bytes(page[12 + 2 * index : 14 + 2 * index]) for index in range(int.from_bytes(page[3:5]))
    ]
    return [int.from_bytes(page[offset : offset + 4]) for offset in [*cell_offsets, 8]]


def corrupt_pages(directory, pages):
    with (directory / "state.db").open("r+b") as file:
        for page in pages:
            file.seek((page - 1) * PAGE_SIZE)
            file.write(random.Random(page).randbytes(PAGE_SIZE))
