"""Forecasts as an image: recent observations, the median and its interval, over the AQI categories."""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import DateFormatter, DayLocator
from matplotlib.figure import Figure

from hazecast_edge.aqi.limits import get_pollutant_limits
from hazecast_edge.aqi.sentences import get_pollutant_label
from hazecast_edge.aqi.standards import Standard
from hazecast_edge.config.services import AnswersConfig
from hazecast_edge.data.forecasts import LEADS, RECENT_HOURS, ForecastBatch
from hazecast_edge.data.times import HOUR
from hazecast_trainer.reports.charts import BLUE, INK, MUTED, use_style


def save_forecast_plot(
    path: Path, forecasts: Sequence[tuple[ForecastBatch, int]], standard: Standard, zone: tzinfo
) -> None:
    """Save a panel for each (batch, row) in `forecasts`. The suffix of `path` selects the format."""
    column_count = 1 if len(forecasts) <= 3 else 2
    row_count = -(-len(forecasts) // column_count)
    with use_style():
        figure = Figure((3 + 6 * column_count, 1.2 + 2.6 * row_count), dpi=110)
        for panel_number, (batch, row) in enumerate(forecasts, 1):
            _draw_panel(figure.add_subplot(row_count, column_count, panel_number), batch, row, standard, zone)
        origin = datetime.fromtimestamp(max(batch.origin for batch, _ in forecasts), zone)
        pollutant = forecasts[0][0].target.quantity
        figure.suptitle(
            f"{get_pollutant_label(pollutant, True)} forecast from {origin:%Y-%m-%d %H:%M %Z}",
            size=13,
            weight="bold",
        )
        handles, labels = figure.axes[0].get_legend_handles_labels()
        title = f"Colours: the categories of {standard.title}" if pollutant in standard.scales else None
        figure.legend(handles, labels, loc="outside lower center", ncols=3, title=title)
        figure.savefig(path)


def _draw_panel(axes: Axes, batch: ForecastBatch, row: int, standard: Standard, zone: tzinfo) -> None:
    times = (batch.origin + HOUR * np.arange(1 - RECENT_HOURS, LEADS + 1)).astype("datetime64[s]")
    past, future = times[:RECENT_HOURS], times[RECENT_HOURS:]
    observed, (_, p10, median, p90) = batch.recent[row], batch.curve[row].T
    axes.plot(past, observed, ".-", color=INK, linewidth=1.3, markersize=3, label="Observed")
    axes.plot(future, median, color=BLUE, label="Forecast (median)")
    axes.fill_between(future, p10, p90, color=BLUE, alpha=0.2, linewidth=0, label="p10 to p90")
    axes.axvline(past[-1], color=MUTED, linewidth=1, linestyle=":")
    y_max = 1.08 * max(float(np.nanmax(observed)), float(p90.max()), 5)
    limits = get_pollutant_limits(AnswersConfig(standard=standard.name)).get(batch.target.quantity)
    bounds = np.minimum([0, *limits.category_bounds, y_max], y_max).tolist() if limits else []
    for (lower, upper), category in zip(pairwise(bounds), standard.categories, strict=False):
        axes.axhspan(lower, upper, color=category.colour, alpha=0.13, linewidth=0, zorder=0)
        if upper - lower > 0.07 * y_max:  # tall enough for a label
            anchor = {"xycoords": ("axes fraction", "data"), "ha": "right", "va": "top"}
            axes.annotate(category.name, (0.995, upper - 0.01 * y_max), size=8, color=MUTED, **anchor)  # type: ignore[arg-type]
    axes.set(xlim=(times[0], times[-1]), ylim=(0, y_max), ylabel="µg/m³")
    axes.set_title(batch.sensors[row], loc="left", size=11)
    axes.grid(axis="y", visible=False)
    axes.xaxis.set_major_locator(DayLocator(tz=zone))  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_formatter(DateFormatter("%a %d", tz=zone))  # type: ignore[no-untyped-call]
