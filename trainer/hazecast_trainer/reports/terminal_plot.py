"""Forecast plots for the terminal. Colour is redundant: the characters carry all the information."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta, tzinfo

import numpy as np
import rich.table
from rich.console import Group
from rich.text import Text

from hazecast_edge.aqi.index import (
    categorize_indices,
    compute_running_index,
    compute_sub_index,
    get_category_position,
)
from hazecast_edge.aqi.overall_forecast import OverallForecaster
from hazecast_edge.aqi.sentences import format_headline, get_pollutant_label
from hazecast_edge.aqi.standards import STANDARDS, Standard
from hazecast_edge.config.services import AnswersConfig
from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.forecasts import LEADS, OUTPUTS, ForecastBatch, ForecastSet
from hazecast_edge.data.times import HOUR
from hazecast_trainer.reports.terminal import create_grid

PAST_HOURS = 24
MAX_WIDTH = 110  # characters
_Y_AXIS_WIDTH = 6
_BAR_CHARACTERS = " ▁▂▃▄▅▆▇█"
_HOURS_PER_SPARKLINE_BAR = 6


def render_forecast(
    batch: ForecastBatch, row: int, config: AnswersConfig, zone: tzinfo, width: int, height: int = 9
) -> Group:
    """Return a headline and a plot of the sensor in `row`, from `PAST_HOURS` ago to the last lead.

    The plot is at most `width` characters wide, and has `height` lines above its time axis.
    """
    column_count = min(PAST_HOURS + LEADS, max(20, min(width, MAX_WIDTH) - _Y_AXIS_WIDTH))
    hours = np.linspace(0, PAST_HOURS + LEADS - 1, column_count).round().astype(int)  # of each column
    timeline = np.vstack([np.tile(batch.recent[row, -PAST_HOURS:, None], len(OUTPUTS)), batch.curve[row]])
    _, p10, median, p90 = np.fmax.reduceat(timeline, hours).T  # the maximum, so downsampling hides no peak
    step = _round_up_step(float(np.nanmax(p90)) / height)  # µg/m³ per line
    colours = _get_category_colours(STANDARDS[config.standard], median, batch.target.quantity)
    columns = list(zip(hours, colours, p10 / step, median / step, p90 / step, strict=True))
    lines = []
    for level in reversed(range(height)):
        line = Text(
            f"{_format_tick((level + 1) * step)} ┤" if (height - level) % 2 else "     │", no_wrap=True
        )
        line.stylize("dim")
        for hour, colour, low, middle, high in columns:
            mark = (
                _draw_bar(middle - level) if hour < PAST_HOURS else _draw_interval(level, low, middle, high)
            )
            line.append(mark, "dim" if mark == "░" else colour)
        lines.append(line)
    times = [
        datetime.fromtimestamp(batch.origin + (hour + 1 - PAST_HOURS) * HOUR, zone) for hour in hours.tolist()
    ]
    headline = _format_headline(batch.select_rows([row]), STANDARDS[config.standard], zone)
    label = get_pollutant_label(batch.target.quantity, True)
    return Group(
        Text.assemble((batch.sensors[row], "bold"), f"  {headline}"),
        *lines,
        *(Text(text, "dim", no_wrap=True) for text in _format_time_axis(times)),
        Text(f"      {label} in µg/m³   █ observed   ● forecast   ░ likely range (p10 to p90)", "dim"),
    )


def render_overview(
    forecasts: Sequence[tuple[ForecastBatch, int]], config: AnswersConfig, zone: tzinfo
) -> rich.table.Table:
    """Return a table with a sparkline and tomorrow's summary for each (batch, row) in `forecasts`."""
    standard = STANDARDS[config.standard]
    issued = datetime.fromtimestamp(max(batch.origin for batch, _ in forecasts) + HOUR, zone)
    tomorrow = issued.date() + timedelta(1)
    categories = {  # tomorrow's, [row], by batch identity
        key: _rate_day(batch, standard, zone, tomorrow)
        for key, batch in {id(batch): batch for batch, _ in forecasts}.items()
    }

    grid = create_grid()
    grid.add_column("Sensor", max_width=20, no_wrap=True)
    grid.add_column("Now", justify="right", min_width=3)
    grid.add_column("Next 4 days", min_width=LEADS // _HOURS_PER_SPARKLINE_BAR)
    grid.add_column(f"{tomorrow:%a} {tomorrow.day}, mean", justify="right", no_wrap=True)
    grid.add_column(f"Chance >{forecasts[0][0].threshold:.5g}", justify="right", no_wrap=True)
    grid.add_column("Category")
    colour_by_category = {category.name: category.colour for category in standard.categories}
    full_scale = max(float(batch.median[row].max()) for batch, row in forecasts) + 0.1
    for batch, row in forecasts:
        medians = batch.median[row].reshape(-1, _HOURS_PER_SPARKLINE_BAR).mean(axis=1)
        bars = (_draw_bar(max(float(value) / full_scale, 1 / 8)) for value in medians)
        _, low, mean, high, chance = batch.days[row, (tomorrow - batch.first_day).days]
        category = categories[id(batch)][row] or ""
        grid.add_row(
            Text(batch.sensors[row]),
            f"{batch.recent[row, -1]:.0f}",
            Text.assemble(
                *zip(bars, _get_category_colours(standard, medians, batch.target.quantity), strict=True)
            ),
            f"{mean:.0f} ({low:.0f}–{high:.0f})",
            f"{chance:.0%}",
            Text.assemble(
                ("■ ", colour_by_category.get(category, "")), category, no_wrap=True, overflow="ellipsis"
            ),
        )
    return grid


def _rate_day(batch: ForecastBatch, standard: Standard, zone: tzinfo, day: date) -> list[str | None]:
    """Return the category of `day` for each sensor of `batch`, going by its pollutant alone."""
    rated = OverallForecaster(ForecastSet.from_batches([batch]), standard, zone).rate_days([day])
    return categorize_indices(standard, rated.index[:, 0])[1]


def _format_headline(batch: ForecastBatch, standard: Standard, zone: tzinfo) -> str:
    pollutant, category = batch.target.quantity, None
    if pollutant in standard.scales:
        index = compute_running_index(standard, batch.recent[0], pollutant, last_hours=1)
        (category,) = categorize_indices(standard, index)[1]
    (tomorrow,) = _rate_day(batch, standard, zone, batch.first_day + timedelta(1))
    return format_headline(pollutant, float(batch.recent[0, -1]), category, tomorrow)


def _draw_bar(fraction: float) -> str:
    return " " if np.isnan(fraction) else _BAR_CHARACTERS[round(8 * min(max(fraction, 0), 1))]


def _draw_interval(level: int, low: float, median: float, high: float) -> str:
    """Return the character for line `level`; the other arguments are in lines too."""
    return "●" if level == int(median) else "░" if low < level + 0.75 and high > level + 0.25 else " "


def _get_category_colours(standard: Standard, values: Floats, pollutant: str) -> list[str]:
    if pollutant not in standard.scales:
        return [""] * len(values)
    palette = [*(category.colour for category in standard.categories), ""]  # the last is for NaN
    positions = get_category_position(standard, compute_sub_index(standard, values, pollutant))
    return [palette[position] for position in positions.tolist()]


def _format_tick(value: float) -> str:
    """Return `value` in four characters."""
    return f"{value:4g}" if value < 10_000 else f"{value / 1000:3.0f}k"


def _round_up_step(minimum: float) -> float:
    """Return the smallest round axis step above `minimum`."""
    magnitude = 10 ** int(np.log10(max(minimum, 1)))
    steps = (digit * magnitude for digit in (1, 2, 3, 4, 5, 6, 8, 10))
    return float(next(step for step in steps if step > minimum))


def _format_time_axis(times: list[datetime]) -> Iterator[str]:
    midnights = {column for column in range(1, len(times)) if times[column].day != times[column - 1].day}
    yield "   0 └" + "".join("┬" if column in midnights else "─" for column in range(len(times)))
    labels = ""
    for column in sorted(midnights):
        label = f"{times[column]:%a} {times[column].day} "
        if len(labels) <= column <= len(times) - len(label) + 1:
            labels = labels.ljust(column) + label
    yield " " * _Y_AXIS_WIDTH + labels.rstrip()
