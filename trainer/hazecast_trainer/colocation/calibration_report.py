"""Scores a co-location study on its held-out hours, beside the US EPA's targets for PM2.5 sensors.

The targets are those of EPA/600/R-20/280 (2021), as the EPA's sensortoolkit lists them. They apply to
24-hour means.
"""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy.stats import linregress

from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.times import format_time
from hazecast_trainer.colocation.study import ColocationStudy, SensorFit
from hazecast_trainer.evaluation.observations import Observations
from hazecast_trainer.reports.blocks import Cell, Section, Table, Verdict, format_count, format_percent
from hazecast_trainer.reports.charts import BLUE, MUTED, ORANGE, render_chart
from hazecast_trainer.reports.html_page import write_page

_RECOMMENDED_DAYS = 30
_RECOMMENDED_HIGH_PM25 = 25  # µg/m³; a fit that never saw this much says little about polluted days
_MIN_DAILY_RANGE = 10  # µg/m³
_MIN_POINT_COUNT = 3
_MAX_CHART_COUNT = 24
_TARGET_ROW: list[Cell] = ["EPA target", "", "", "1 ± 0.35", "± 5", "≥ 0.70", "≤ 7", "or ≤ 30%", ""]


class Agreement(NamedTuple):
    """The regression of a sensor on the reference, and its error. Values are NaN with too few points."""

    point_count: int
    slope: float = math.nan
    intercept: float = math.nan  # µg/m³
    r_squared: float = math.nan
    rmse: float = math.nan  # µg/m³
    normalized_rmse: float = math.nan  # relative to the reference's mean

    @property
    def meets_targets(self) -> bool:
        is_unbiased = abs(self.slope - 1) <= 0.35 and abs(self.intercept) <= 5
        return is_unbiased and self.r_squared >= 0.7 and (self.rmse <= 7 or self.normalized_rmse <= 0.3)


def compute_agreement(values: Floats, reference: Floats) -> Agreement:
    """Return the agreement at the points where both have a value."""
    is_paired = ~np.isnan(values + reference)
    values, reference = values[is_paired], reference[is_paired]
    if len(values) < _MIN_POINT_COUNT or not np.ptp(reference):
        return Agreement(len(values))
    line = linregress(reference, values)
    rmse = math.sqrt(((values - reference) ** 2).mean())
    return Agreement(
        len(values), line.slope, line.intercept, line.rvalue**2, rmse, rmse / float(reference.mean())
    )


def compute_precision(values: Floats) -> tuple[float, float]:
    """Return the standard deviation between sensors and its ratio to their mean, for [sensor, time]."""
    values = values[:, ~np.isnan(values).any(axis=0)]
    if min(values.shape) < 2 or not values.any():
        return math.nan, math.nan
    deviation = math.sqrt(((values - values.mean(axis=0)) ** 2).sum() / (values.size - 1))
    return deviation, deviation / float(values.mean())


def summarize_study(study: ColocationStudy) -> tuple[Verdict, list[str], list[Table]]:
    """Return the conclusion, the warnings and the tables."""
    hourly = np.array([[fit.raw, fit.calibrated] for fit in study.fits])  # [sensor, stage, hour]
    hourly_reference = np.where(np.isnan(hourly), np.nan, study.reference.get_column("pm25"))
    daily, daily_reference = (_average_days(values, study) for values in (hourly, hourly_reference))
    agreements = [compute_agreement(*pair) for pair in zip(daily[:, 1], daily_reference[:, 1], strict=True)]
    passing_count = sum(agreement.meets_targets for agreement in agreements)
    method = (
        "Each fifth of the period is scored with a fit on the other four; the written fit uses all of it."
        if study.until is None or study.until >= study.reference.end
        else f"The hours from {format_time(study.until, study.zone)} are scored, and were not fitted."
    )
    verdict = Verdict(
        f"After calibration, {passing_count} of {format_count(len(agreements), 'sensor')} "
        f"{'meets' if passing_count == 1 else 'meet'} the US EPA's targets on held-out days.",
        method,
        "good" if passing_count == len(agreements) else "unclear",
    )
    daily_table = _tabulate_agreement("Held-out daily means", "Days", study, daily, daily_reference)
    hourly_table = _tabulate_agreement("Held-out hours", "Hours", study, hourly, hourly_reference)
    tables = [
        _tabulate_fits(study),
        replace(
            daily_table,
            rows=[*daily_table.rows, _TARGET_ROW],
            note="Slope, intercept and R² are those of the sensor regressed on the reference. "
            "Intercept and RMSE are in µg/m³.",
        ),
        replace(
            hourly_table, headers=hourly_table.headers[:-1], rows=[row[:-1] for row in hourly_table.rows]
        ),
        _tabulate_precision(daily),
    ]
    return verdict, _list_warnings(study, daily_reference), tables


def write_report(path: Path, study: ColocationStudy) -> None:
    """Write the summary, with a scatter plot for each sensor, as one HTML page."""
    verdict, warnings, tables = summarize_study(study)
    reference = study.reference.get_column("pm25")[0]
    charts = [
        render_chart(fit.name, partial(_plot_scatter, fit, reference), height=3.6)
        for fit in study.fits[:_MAX_CHART_COUNT]
    ]
    sections = [Section("Warnings", warnings), Section("Results", tables), Section("Held-out hours", charts)]
    blocks = [section for section in sections if section.items]
    write_page(path, "Calibration", f"PM2.5 against {study.reference_name}", [verdict, *blocks])


def _list_warnings(study: ColocationStudy, daily_reference: Floats) -> list[str]:
    warnings = [f"{name} is not calibrated. {reason}" for name, reason in study.skip_reasons.items()]
    warnings += [
        f"The timestamps of {fit.name} are {format_count(abs(fit.clock_offset_hours), 'hour')} "
        f"{'later' if fit.clock_offset_hours > 0 else 'earlier'} than the reference's. The fit allows for "
        "this clock offset. Check both time zones, and whether one stamps the end of each hour (--stamps)."
        for fit in study.fits
        if fit.clock_offset_hours
    ]
    if (day_count := min(len(fit.fitted_reference) for fit in study.fits) / 24) < 0.75 * _RECOMMENDED_DAYS:
        warnings.append(
            f"The fitted period is short: {day_count:.0f} days of valid hours. A test by the EPA's protocol "
            f"runs for {_RECOMMENDED_DAYS} days."
        )
    high_pm25 = min(float(np.quantile(fit.fitted_reference, 0.99)) for fit in study.fits)
    if high_pm25 < _RECOMMENDED_HIGH_PM25:
        warnings.append(
            f"The fitted range is narrow: 99% of the hours are under {math.ceil(high_pm25)} µg/m³. Higher "
            "values are extrapolated, so calibrate again after a polluted period."
        )
    if np.nanmax(daily_reference, initial=0) - np.nanmin(daily_reference, initial=np.inf) < _MIN_DAILY_RANGE:
        warnings.append(
            f"The held-out daily means span under {_MIN_DAILY_RANGE} µg/m³, which is too little to estimate "
            "a slope, an intercept or R². Judge by the RMSE."
        )
    return warnings


def _average_days(values: Floats, study: ColocationStudy) -> Floats:
    """Return the means of local days, [sensor, stage, day], of `values` [sensor, stage, hour]."""
    series = values.reshape(-1, values.shape[-1], 1)
    table = replace(study.reference, sensors=("",) * len(series), values=series)
    return Observations(table, study.zone).daily.reshape(*values.shape[:2], -1)


def _tabulate_fits(study: ColocationStudy) -> Table:
    rows: list[list[Cell]] = [
        [
            fit.name,
            len(fit.fitted_reference),
            f"{fit.calibration.slope:.3f}",
            f"{fit.calibration.humidity:.4f}" if fit.calibration.humidity else None,
            fit.calibration.offset,
        ]
        for fit in study.fits
    ]
    note = "Calibrated PM2.5 = slope × PM2.5 + humidity × RH + offset."
    return Table("Calibrations", ["Sensor", "Fitted hours", "Slope", "Humidity", "Offset"], rows, note)


def _tabulate_agreement(
    title: str, count_header: str, study: ColocationStudy, values: Floats, reference: Floats
) -> Table:
    rows: list[list[Cell]] = []
    for row, fit in enumerate(study.fits):
        for stage, label in enumerate(("before", "after")):
            agreement = compute_agreement(values[row, stage], reference[row, stage])
            outcome = None if math.isnan(agreement.rmse) else "met" if agreement.meets_targets else "not met"
            rows.append(
                [fit.name, label, *agreement[:-1], format_percent(agreement.normalized_rmse), outcome]
            )
    headers = ["Sensor", "", count_header, "Slope", "Intercept", "R²", "RMSE", "NRMSE", "Targets"]
    return Table(title, headers, rows, label_column_count=2)


def _tabulate_precision(daily: Floats) -> Table:
    precisions = {
        label: compute_precision(daily[:, stage]) for stage, label in enumerate(("before", "after"))
    }
    rows: list[list[Cell]] = [[label, sd, format_percent(cv)] for label, (sd, cv) in precisions.items()]
    note = (
        "The spread of daily means between the sensors. It needs two sensors; the EPA's protocol has three."
    )
    return Table("Precision", ["", "SD, µg/m³", "CV"], [*rows, ["EPA target", "≤ 5", "or ≤ 30%"]], note)


def _plot_scatter(fit: SensorFit, reference: Floats, axes: Axes) -> None:
    step = max(int((~np.isnan(fit.raw)).sum()) // 1000, 1)  # bounds the size of the page
    for values, colour, label in ((fit.raw, ORANGE, "Before"), (fit.calibrated, BLUE, "After")):
        axes.scatter(reference[::step], values[::step], s=8, color=colour, alpha=0.6, lw=0, label=label)
    axes.axline((0, 0), slope=1, color=MUTED, linewidth=1, label="1:1")
    axes.set(xlabel="Reference, µg/m³", ylabel="Sensor, µg/m³")
