"""Report blocks and progress bars in the terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.table
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from hazecast_trainer.reports.blocks import Table, Verdict

_TONE_COLOURS = {"good": "green", "unclear": "yellow", "bad": "red"}


def create_console(stderr: bool = False) -> Console:
    """Return a console that wraps lines only on a terminal. Markup is off, because names are user input."""
    width = None if Console(stderr=stderr).is_terminal else 1000
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def create_grid() -> rich.table.Table:
    """Return an empty Rich table in the style of all terminal output."""
    return rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def print_blocks(*blocks: Verdict | Table | str) -> None:
    """Print `blocks` to stdout. A string is a paragraph."""
    console = create_console()
    for block in blocks:
        if isinstance(block, Verdict):
            console.print(Text(block.headline, f"bold {_TONE_COLOURS[block.tone]}"), block.detail, sep="\n")
        elif isinstance(block, Table):
            console.print("", Text(block.title, "bold"), sep="\n")
            console.print(_render_table(block))
            if block.note:
                console.print(block.note, style="dim")
        else:
            console.print(block)


@contextmanager
def show_progress(description: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Show a transient progress bar on stderr, if that is a terminal.

    Yields `update(advance=, completed=, total=, description=)`.
    """
    console = create_console(stderr=True)
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(description, total=total)
        yield lambda **changes: progress.update(task, **changes)


def _render_table(table: Table) -> rich.table.Table:
    grid = create_grid()
    for index, header in enumerate(table.headers):
        is_label = index < table.label_column_count
        grid.add_column(Text(header), justify="left" if is_label else "right", overflow="fold")
    for row in table.formatted_rows:
        grid.add_row(*map(Text, row))
    return grid
