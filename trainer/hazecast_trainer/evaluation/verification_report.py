"""A verification result as a terminal summary and as an HTML page."""

from pathlib import Path

import numpy as np
import polars as pl

from hazecast_trainer.evaluation.daily_scores import DailyScores
from hazecast_trainer.evaluation.head_to_head import PairedScores
from hazecast_trainer.evaluation.hourly_scores import HourlyScores
from hazecast_trainer.evaluation.skill import BLOCK_DAYS
from hazecast_trainer.evaluation.verdicts import derive_verdicts
from hazecast_trainer.evaluation.verification import Verification
from hazecast_trainer.reports.blocks import Cell, Section, Table, Tiles, Verdict, format_count, format_percent

METHOD_PARAGRAPHS = (
    "An hour is scored where its origin and its target were both observed, for all three forecasters alike. "
    "Faulty readings are screened out, and none is filled in. MAE scores p50; RMSE and bias score the mean; "
    "the band runs from p10 to p90, and should hold 80% of the hours.",
    "Persistence says that the last observed hour continues. Climatology is the sensor's median (for MAE) or "
    "mean within 30 days of the same date, from before the first forecast.",
    f"Intervals come from a bootstrap in blocks of {BLOCK_DAYS} days, each with all its sensors, as "
    "neighbouring hours and locations have correlated errors. The scores prove skill only if the model "
    "was trained on earlier hours than these.",
)
TABULATED_LEADS = (1, 3, 6, 12, 24, 48, 72, 96)
_DAY_LABELS = {1: "Tomorrow", 2: "In 2 days", 3: "In 3 days"}


def summarize_verification(result: Verification) -> list[Verdict | Table | str]:
    """Return the verdicts, the main tables and the notes, for `print_blocks`."""
    blocks: list[Verdict | Table | str] = [*derive_verdicts(result)]
    blocks += [_tabulate_comparison(comparison, by_season=False) for comparison in result.comparisons]
    if result.hourly:
        blocks.append(_tabulate_leads(result.hourly))
    elif result.daily:
        blocks.append(_tabulate_daily_means(result.daily))
    if result.daily:
        blocks += _tabulate_warnings(result.daily, result.threshold)
    return [*blocks, *([""] if result.notes else []), *result.notes]


def write_report(path: Path, result: Verification, name: str) -> None:
    """Write the full HTML report to `path`. `name` identifies the forecasts in the subtitle."""
    # Importing Matplotlib takes longer than scoring a typical file.
    from hazecast_trainer.evaluation import plots
    from hazecast_trainer.reports.html_page import write_page

    hourly, daily, threshold, sections = result.hourly, result.daily, result.threshold, []
    if result.comparisons:
        tables = [_tabulate_comparison(comparison, by_season=True) for comparison in result.comparisons]
        sections.append(Section("Head to head", tables))
    if hourly:
        by_lead = hourly.by_lead
        lead_charts = (
            plots.plot_error_by_lead(
                by_lead, "mae", "Mean absolute error", "The typical error. Lower is better."
            ),
            plots.plot_error_by_lead(
                by_lead, "rmse", "Root mean square error", "It weighs missed peaks most."
            ),
            plots.plot_bias_by_lead(by_lead),
            plots.plot_quantile_reliability(by_lead),
        )
        sections.append(
            Section("Hour by hour", [*lead_charts, _tabulate_leads(hourly), _describe_overall(hourly)])
        )
    if daily:
        mean_charts = plots.plot_daily_series(daily, threshold), plots.plot_daily_scatter(daily, threshold)
        chance_charts = []
        if daily.has_chances:
            chance_charts = [
                plots.plot_chance_reliability(daily),
                plots.plot_warning_trade_off(daily, threshold),
            ]
        sections += [
            Section("Daily means", [*mean_charts, _tabulate_daily_means(daily), *_describe_fairmode(daily)]),
            Section("Bad days", [*_tabulate_warnings(daily, threshold), *chance_charts]),
        ]
    subtitle = name if result.target == "pm25" else f"{name} ({result.target})"
    blocks: list[Verdict | Tiles | Section] = [*derive_verdicts(result)]
    if hourly:
        breakdowns = (
            _tabulate_scores("By sensor", hourly.by_sensor),
            _tabulate_scores("By season", hourly.by_season),
        )
        sections.append(Section("Where and when", breakdowns))
        first, last = (f"{day.day} {day:%B %Y}" for day in hourly.by_day["day"].gather([0, -1]))
        subtitle += f": {format_count(hourly.by_sensor.height, 'sensor')}, forecasts from {first} to {last}"
        blocks.append(_build_tiles(hourly, daily))
    method = METHOD_PARAGRAPHS if hourly else METHOD_PARAGRAPHS[-1:]
    blocks += [*sections, Section("How it was scored", [*result.notes, *method])]
    write_page(path, "Forecast verification", subtitle, blocks)


def _tabulate_comparison(comparison: PairedScores, by_season: bool) -> Table:
    scores = comparison.scores if by_season else comparison.scores.filter(season="All")
    rates = {"category_hits": "Right category", "pollutant_hits": "Right pollutant"}
    rates = {column: header for column, header in rates.items() if scores[column].count()}
    rows = [
        [
            row["season"],
            row["forecaster"],
            row["mae"],
            *(format_percent(row[name]) for name in rates),
            row["cells"],
        ]
        for row in scores.iter_rows(named=True)
    ]
    headers = "Season", "Forecaster", "MAE", *rates.values(), "Cells"
    note = "All forecasters are scored on the same cells."
    return Table(f"{comparison.subject}, head to head", headers, rows, note, label_column_count=2)


def _build_tiles(hourly: HourlyScores, daily: DailyScores | None) -> Tiles:
    overall, by_lead = hourly.overall.row(0, named=True), hourly.by_lead
    better_leads = by_lead.filter(pl.col("mae") < pl.min_horizontal("persistence_mae", "climatology_mae"))
    figures = [
        (f"{overall['mae']:.1f} µg/m³", f"mean error, where the air averaged {overall['observed']:.1f}"),
        (f"{better_leads.height} of {by_lead.height}", "leads have a lower error than both baselines"),
    ]
    if overall["coverage"] is not None:
        figures.append((format_percent(overall["coverage"]), "of the hours fell in the band; the aim is 80%"))
    if daily:
        counts = daily.warnings.filter(days="all", forecaster="forecast").row(0, named=True)
        if event_count := counts["hits"] + counts["misses"]:
            label = f"bad sensor-days foreseen, with {format_count(counts['false_alarms'], 'false alarm')}"
            figures.append((f"{counts['hits']:,} of {event_count:,}", label))
    return Tiles(figures)


def _describe_overall(scores: HourlyScores) -> str:
    overall = scores.overall.row(0, named=True)
    template = "Over all leads, RMSE is {rmse:.2f} µg/m³; persistence's is {persistence_rmse:.2f}"
    template += " and climatology's {climatology_rmse:.2f}."
    if overall["width"] is not None:
        template += " The band is {width:.1f} µg/m³ wide on average, and the pinball loss is {pinball:.2f}."
    return template.format_map(overall)


def _describe_fairmode(scores: DailyScores) -> list[str]:
    if not len(ratios := scores.fairmode["mqi"].to_numpy()):
        return []
    return [
        f"FAIRMODE's forecast indicator for tomorrow is {np.median(ratios):.2f} at the median sensor, "
        f"and at most 1 at {(ratios <= 1).sum()} of {len(ratios)}. It allows for measurement uncertainty, "
        "so that persistence itself stays below 1: the verdict is the harder test."
    ]


def _tabulate_leads(scores: HourlyScores) -> Table:
    by_lead, lead = scores.by_lead, pl.col("lead")
    if by_lead.height > 12:
        extremes = by_lead["lead"][0], by_lead["lead"][-1]
        by_lead = by_lead.filter(lead.is_in([*TABULATED_LEADS, *extremes]) | (lead % 24 == 0))
    labelled = by_lead.select(pl.format("{} h", "lead").alias("lead"), pl.exclude("lead"))
    rows = pl.concat([labelled, scores.overall.select(pl.lit("All").alias("lead"), pl.all())])
    note = "In µg/m³. The baselines' columns are MAE, and skill is the share saved of the better one's."
    return _tabulate_scores("By lead", rows, note)


def _tabulate_scores(title: str, scores: pl.DataFrame, note: str = "") -> Table:
    """Return a table of hourly `scores`, whose first column labels the rows."""
    label_column = scores.columns[0]
    rows: list[list[Cell]] = []
    for row in scores.iter_rows(named=True):
        baseline_errors = row["persistence_mae"], row["climatology_mae"]
        skill = 1 - row["mae"] / min(baseline_errors) if min(baseline_errors) else None
        metrics = (
            format_percent(skill, signed=True),
            row["rmse"],
            row["bias"],
            format_percent(row["coverage"]),
        )
        rows.append([row[label_column], row["mae"], *baseline_errors, *metrics, row["cells"]])
    headers = "MAE", "Persistence", "Climatology", "Skill", "RMSE", "Bias", "In band", "Hours"
    return Table(title, (label_column.capitalize(), *headers), rows, note)


def _tabulate_daily_means(scores: DailyScores) -> Table:
    rows = [
        [
            _DAY_LABELS[row["ahead"]] if row["forecaster"] == "forecast" else "",
            row["forecaster"].capitalize(),
            *(row[name] for name in ("mae", "rmse", "bias")),
            format_percent(row["nmb"], signed=True),
            row["r"],
            format_percent(row["fac2"]),
            format_percent(row["coverage"]),
            row["days"],
        ]
        for row in scores.means.iter_rows(named=True)
    ]
    headers = "Day", "", "MAE", "RMSE", "Bias", "NMB", "r", "FAC2", "In band", "Sensor-days"
    note = (
        "One forecast a day, made nearest to noon. Persistence is the mean of the 24 hours before it. "
        "NMB is the bias over the observed mean; FAC2, the share within a factor of two."
    )
    return Table("Errors of the daily mean, µg/m³", headers, rows, note, label_column_count=2)


def _tabulate_warnings(scores: DailyScores, threshold: float) -> list[Table]:
    """Return the contingency table of all days, and that of the days after a clean day."""

    def build_table(subset: str, title: str, note: str) -> Table:
        rows = [
            [
                row["forecaster"].capitalize(),
                *(row[name] for name in ("hits", "misses", "false_alarms")),
                *(format_percent(row[name]) for name in ("pod", "far", "csi")),
            ]
            for row in scores.warnings.filter(days=subset).iter_rows(named=True)
        ]
        return Table(title, ("", "Hits", "Misses", "False alarms", "POD", "FAR", "CSI"), rows, note)

    return [
        build_table(
            "all",
            f"Warnings of a mean above {threshold:g} µg/m³ tomorrow",
            "In sensor-days. POD: events caught. FAR: warnings that were false. CSI: hits among all three.",
        ),
        build_table(
            "first",
            "The first day of an episode",
            "The same, of days that follow one at or below the threshold.",
        ),
    ]
