"""The charts of the verification report."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from hazecast_trainer.evaluation.daily_scores import DailyScores
from hazecast_trainer.reports.blocks import Chart
from hazecast_trainer.reports.charts import BLUE, GREEN, INK, MUTED, ORANGE, render_chart

MAX_PLOTTED_DAYS = 90
MAX_SCATTER_POINTS = 1500
_FORECASTER_STYLES = (  # column prefix, label, colour
    ("", "Forecast", BLUE),
    ("persistence_", "Persistence", ORANGE),
    ("climatology_", "Climatology", GREEN),
)


def plot_error_by_lead(by_lead: pl.DataFrame, metric: str, title: str, note: str) -> Chart:
    """Plot `metric` ("mae" or "rmse") of the forecast and both baselines."""

    def draw_axes(axes: Axes) -> None:
        for prefix, label, colour in _FORECASTER_STYLES:
            _plot_column(axes, by_lead, prefix + metric, label=label, color=colour, zorder=2 if prefix else 3)
        axes.set_ylim(0, axes.get_ylim()[1] * 1.03)
        axes.set_ylabel("µg/m³")

    return render_chart(title, draw_axes, note)


def plot_bias_by_lead(by_lead: pl.DataFrame) -> Chart:
    """Plot the bias on the scale of the MAE, so that a small bias looks small."""

    def draw_axes(axes: Axes) -> None:
        axes.axhline(0, color=MUTED, linewidth=1)
        _plot_column(axes, by_lead, "bias", color=BLUE)
        max_bias, mean_error = np.abs(by_lead["bias"].to_numpy()).max(), by_lead["mae"].to_numpy().mean()
        limit = max(1.15 * max_bias, mean_error / 2, 0.1)
        axes.set(ylim=(-limit, limit), ylabel="µg/m³")

    note = "The forecast mean less the observed one. Below zero, it promises cleaner air."
    return render_chart("Bias", draw_axes, note)


def plot_quantile_reliability(by_lead: pl.DataFrame) -> Chart:
    """Plot the fraction of observations below each forecast quantile."""

    def draw_axes(axes: Axes) -> None:
        for percentile, colour in ((90, ORANGE), (50, BLUE), (10, GREEN)):
            if by_lead[column := f"below_p{percentile}"].count():
                axes.axhline(percentile / 100, color=MUTED, linewidth=1, linestyle="--")
                _plot_column(axes, by_lead, column, label=f"Below p{percentile}", color=colour)
        axes.set(ylim=(0, 1), yticks=(0.1, 0.5, 0.9), ylabel="Share of observed hours")
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))

    note = "An honest quantile follows its dashed line."
    return render_chart("Reliability of the quantiles", draw_axes, note)


def plot_chance_reliability(scores: DailyScores) -> Chart:
    """Plot the observed frequency of exceedance against its forecast probability."""
    bins = scores.reliability

    def draw_axes(axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], color=MUTED, linewidth=1, linestyle="--")
        axes.plot(bins["chance"], bins["happened"], "o-", color=BLUE, clip_on=False)
        for chance, frequency, day_count in bins.iter_rows():
            offset = (0, -15) if frequency > 0.85 else (-5, 9)
            axes.annotate(
                f"{day_count:,}", (chance, frequency), offset, textcoords="offset points", ha="center", size=9
            )
        _set_percent_axes(axes, "Chance given", "How often it happened")

    brier = ", ".join(f"{name} {score:.3f}" for name, score in scores.brier.items())
    note = f"Honest chances follow the dashed line. Labels count sensor-days. Brier scores: {brier}."
    return render_chart("Reliability of tomorrow's chance", draw_axes, note)


def plot_warning_trade_off(scores: DailyScores, threshold: float) -> Chart:
    """Plot the detection rate and the false alarm ratio against the probability that triggers a warning."""
    tomorrow = scores.pairs.filter(ahead=1).drop_nulls("chance")
    cutoffs, is_event = np.linspace(0.05, 0.95, 19), tomorrow["observed"].to_numpy() > threshold
    is_warned = tomorrow["chance"].to_numpy() >= cutoffs[:, None]
    hits = (is_warned & is_event).sum(axis=1)
    with np.errstate(invalid="ignore"):
        detection_rate, false_alarm_ratio = hits / is_event.sum(), 1 - hits / is_warned.sum(axis=1)

    def draw_axes(axes: Axes) -> None:
        axes.plot(cutoffs, detection_rate, color=BLUE, label="Bad days caught", clip_on=False)
        axes.plot(cutoffs, false_alarm_ratio, color=ORANGE, label="Warnings false", clip_on=False)
        _set_percent_axes(axes, "Warning from a chance of", "")

    note = "A lower bar catches more bad days, and cries wolf more often."
    return render_chart("When to warn", draw_axes, note)


def plot_daily_series(scores: DailyScores, threshold: float) -> Chart:
    """Plot tomorrow's forecast and observed means over time, averaged over the sensors."""
    days = scores.pairs.filter(ahead=1).group_by("day").agg(pl.mean("observed", "forecast")).sort("day")
    days = days.upsample("day", every="1d").tail(MAX_PLOTTED_DAYS)

    def draw_axes(axes: Axes) -> None:
        for column, colour in (("observed", INK), ("forecast", BLUE)):
            points = days["day"].to_numpy(), days[column].to_numpy()
            axes.plot(*points, ".-", markersize=3, linewidth=1.2, color=colour, label=column.capitalize())
        if threshold < 2 * axes.get_ylim()[1]:
            axes.axhline(threshold, color=ORANGE, linewidth=1, linestyle="--", label="Threshold")
        axes.set(ylim=(0, None), ylabel="µg/m³")

    suffix = ", averaged over the sensors." if scores.fairmode.height > 1 else "."
    return render_chart("Tomorrow's mean, day by day", draw_axes, f"The last {days.height} days{suffix}")


def plot_daily_scatter(scores: DailyScores, threshold: float) -> Chart:
    """Plot tomorrow's forecast mean against the observed mean."""
    pairs = scores.pairs.filter(ahead=1).select("observed", "forecast")
    points = pairs.sample(min(pairs.height, MAX_SCATTER_POINTS), seed=0).to_numpy()

    def draw_axes(axes: Axes) -> None:
        limit = 1.05 * max(points.max(), 1)
        axes.plot([0, limit], [0, limit], color=MUTED, linewidth=1, linestyle="--")
        axes.plot(*points.T, ".", color=BLUE, markersize=5, markeredgewidth=0, alpha=0.5)
        for draw_line in (axes.axhline, axes.axvline):
            draw_line(threshold, color=ORANGE, linewidth=1, linestyle="--")
        axes.set(xlim=(0, limit), ylim=(0, limit), xlabel="Observed, µg/m³", ylabel="Forecast, µg/m³")

    note = "Orange lines mark the threshold."
    if len(points) < pairs.height:
        note += f" A sample of {len(points):,} sensor-days."
    return render_chart("Tomorrow's mean against what happened", draw_axes, note)


def _set_percent_axes(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel=x_label, ylabel=y_label)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, 0))


def _plot_column(axes: Axes, by_lead: pl.DataFrame, column: str, **style: object) -> None:
    leads = by_lead["lead"].to_numpy()
    axes.plot(leads, by_lead[column].to_numpy(), "o-" if len(leads) < 20 else "-", markersize=4, **style)  # type: ignore[arg-type]
    axes.set(xlim=(0, leads[-1] * 1.02), xlabel="Hours ahead")
    if leads[-1] >= 48:
        axes.set_xticks(range(0, leads[-1] + 1, 24 * (1 + leads[-1] // 200)))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
