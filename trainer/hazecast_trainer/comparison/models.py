"""Compares every choice of `train --model`, and sample approximation with the plain regressors."""

from matplotlib.axes import Axes

from hazecast_trainer.comparison.holdout import COST_HEADERS, ComparisonInputs, Holdout
from hazecast_trainer.comparison.result import (
    ERROR_HEADERS,
    ComparisonResult,
    ProgressCallback,
    Row,
    build_table,
    get_number,
)
from hazecast_trainer.comparison.sample_approximation import compare_sample_approximation
from hazecast_trainer.registry import MODEL_NAMES
from hazecast_trainer.reports.blocks import Chart, Section
from hazecast_trainer.reports.charts import render_chart

BUDGET_SECONDS = 15


def compare_models(
    inputs: ComparisonInputs, query_count: int, progress: ProgressCallback
) -> ComparisonResult:
    """Test each model with its default settings. Sample approximation gets `query_count` queries per lead."""
    progress(description="Building features", total=2 * len(MODEL_NAMES))
    holdout, rows = Holdout(inputs, BUDGET_SECONDS), []
    for name in MODEL_NAMES:
        progress(description=f"Fitting {name}")
        rows.append(holdout.evaluate_method(name, holdout.validation.replace_model(name)))
        progress(advance=1)
    baselines = holdout.evaluate_baselines()
    table = build_table("Models", rows + baselines, ERROR_HEADERS | COST_HEADERS)
    section = Section("Models", (table, holdout.plot_gains(rows, baselines), _plot_latency(rows + baselines)))
    progress(description="Sample approximation")
    lead_rows, approximation_section, approximation_note = compare_sample_approximation(
        holdout, query_count, lambda fraction: progress(advance=fraction * len(MODEL_NAMES))
    )
    note = f"{holdout.describe_split()} Settings are each model's defaults; `train` would tune them."
    pooled_rows: list[Row] = [
        {"method": row["method"], "lead_hours": "all", **row} for row in rows + baselines
    ]
    return ComparisonResult(
        holdout.build_verdict(rows, baselines, "--model"),
        pooled_rows + lead_rows,
        [section, approximation_section],
        [note, approximation_note],
    )


def _plot_latency(rows: list[Row]) -> Chart:
    def draw_points(axes: Axes) -> None:
        for row, marker in zip((row for row in rows if "microseconds" in row), "osD^vP*Xp", strict=False):
            axes.plot(get_number(row, "microseconds"), get_number(row, "mae"), marker, label=row["method"])
        axes.set(xlabel="µs of CPU a forecast", ylabel="MAE (µg/m³)", xscale="log")

    return render_chart("Error against latency", draw_points)
