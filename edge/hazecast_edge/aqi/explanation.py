"""Attaches drivers to the days of published forecasts, and explains those days in a sentence or two."""

from collections.abc import Sequence

import numpy as np

from hazecast_edge.aqi.sentences import format_category
from hazecast_edge.aqi.standards import Standard
from hazecast_edge.aqi.summary import DaySummary, ForecastSummary
from hazecast_edge.data.arrays import Bools
from hazecast_edge.data.drivers import DriverReport
from hazecast_edge.data.forecasts import ForecastBatch

_MIN_MAIN_EFFECT = 0.15  # for a driver to be called the main reason for a category
_MAX_CLEARING_RATIO = 0.8  # of the polluted day's mean


def find_weather_driven_rows(batch: ForecastBatch, published: ForecastBatch) -> Bools:
    """Return which rows of `batch` used an outlook, and were `published` as the model gave them."""
    is_anchored = published is not batch and (published.curve != batch.curve).any(axis=(1, 2))
    is_weather_driven: Bools = ~(batch.fallback | is_anchored) & (batch.outlook_issued is not None)
    return is_weather_driven


def attach_drivers(
    summary: ForecastSummary, batch: ForecastBatch, is_weather_driven: Bools, report: DriverReport
) -> None:
    """Set `drivers` on the days of `summary`, for the rows of `batch` where `is_weather_driven`."""
    if report.applies_to(batch):
        for row in np.flatnonzero(is_weather_driven).tolist():
            for days in summary.days:
                days[row].drivers = report.get_drivers(batch.sensors[row], days[row].date)


def format_explanation(
    batch: ForecastBatch,
    published: ForecastBatch,
    days: Sequence[DaySummary],
    report: DriverReport,
    standard: Standard,
) -> str | None:
    """Return why the first sensor of `batch` has the `published` `days`; None until drivers are computed."""
    if not find_weather_driven_rows(batch, published)[0]:
        return "This forecast rests on recent readings, not on a weather outlook."
    if not report.applies_to(batch):
        return None
    raised = [day for day in days if day.drivers and day.drivers[0].effect > 0]
    lowered = [day for day in days if day.drivers and day.drivers[0].effect < 0]
    worst = max(days, key=lambda day: day.mean)
    has_main_driver = worst in raised and worst.drivers[0].effect >= _MIN_MAIN_EFFECT
    if has_main_driver and worst.category and worst.category != standard.categories[0][1]:
        sentence = (
            f"{worst.date:%A} is {format_category(worst.category)} mainly because {worst.drivers[0].cause}."
        )
        clearing = (
            day for day in lowered if day.date > worst.date and day.mean < _MAX_CLEARING_RATIO * worst.mean
        )
        if day := next(clearing, None):
            return f"{sentence} It clears on {day.date:%A}, when {day.drivers[0].cause}."
        return sentence
    if not raised + lowered:
        return "No weather input moves this forecast much."
    day = max(raised + lowered, key=lambda day: abs(day.drivers[0].effect))
    comparison = "worse" if day in raised else "cleaner"
    return f"The air on {day.date:%A} is {comparison} than in usual weather, because {day.drivers[0].cause}."
