"""Compares the imputers on synthetic gaps in real readings."""

from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed
from matplotlib.axes import Axes

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_trainer.comparison.result import ComparisonResult, ProgressCallback, Row, compute_ratio
from hazecast_trainer.imputation.impute import impute_quantity
from hazecast_trainer.registry import IMPUTER_NAMES
from hazecast_trainer.reports.blocks import Chart, Section, Table, Verdict
from hazecast_trainer.reports.charts import INK, render_chart

GAP_LENGTHS = np.array([1, 2, 3, 6, 12, 24, 48, 72, 96])  # hours
MAX_PASSES = 30
_MAX_SENSOR_HOURS = 2_500_000  # over all passes
# A short gap contributes few hours, so short gaps are drawn more often.
_LENGTH_PROBABILITIES = GAP_LENGTHS**-0.5 / (GAP_LENGTHS**-0.5).sum()

_RmseByImputer = dict[str, list[float]]  # one value per gap length


@dataclass(frozen=True)
class _PassResult:
    gap_counts: Ints  # [length]
    hour_counts: Ints  # [length]
    squared_errors: Floats  # [imputer, length]: sums
    example: dict[str, Floats]  # the readings and each imputer's values around the first longest gap


def compare_imputers(
    table: HourlyTable, groups: Ints, seed: int, progress: ProgressCallback
) -> ComparisonResult:
    """Measure each imputer's RMSE by gap length, on the screened `table` with neighbour `groups`."""
    pass_count = int(np.clip(_MAX_SENSOR_HOURS // (len(table.sensors) * table.length), 1, MAX_PASSES))
    scenarios = {"PM2.5 alone is missing": False}
    if any(not np.isnan(table.get_column(name)).all() for name in table.quantities if name != "pm25"):
        scenarios["the whole sensor is silent"] = True
    progress(total=pass_count * len(scenarios))
    results: dict[str, list[_PassResult]] = {scenario: [] for scenario in scenarios}
    for scenario, masks_all_channels in scenarios.items():
        jobs = (delayed(_run_pass)(table, groups, masks_all_channels, seed + n) for n in range(pass_count))
        for result in Parallel(return_as="generator", pre_dispatch="n_jobs")(jobs):
            results[scenario].append(result)
            progress(advance=1)
    pm25_results = next(iter(results.values()))
    gap_counts = np.sum([result.gap_counts for result in pm25_results], axis=0)
    if not gap_counts.any():
        raise UserError(
            "There are too few consecutive hours of PM2.5 to cut gaps into. Give a longer history."
        )
    lengths, rmse = GAP_LENGTHS[gap_counts > 0].tolist(), _compute_rmse(pm25_results)
    rows: list[Row] = [
        {"method": name, "gap_hours": length, "rmse": value}
        for name, values in rmse.items()
        for length, value in zip(lengths, values, strict=True)
    ]
    sections = [
        _build_section(scenario, lengths, gap_counts[gap_counts > 0].tolist(), _compute_rmse(passes))
        for scenario, passes in results.items()
    ]
    example = max((result.example for result in pm25_results), key=lambda series: len(series["observed"]))
    sections.append(Section("An example", [_plot_example(example)]))
    note = (
        f"Subsampled: {gap_counts.sum():,} gaps, cut at random over {pass_count} passes, and at any hour at "
        "only one sensor in ten or so. No imputer sees what was cut. "
        "Errors are in µg/m³, over the readings cut."
    )
    return ComparisonResult(_build_verdict(lengths, rmse), rows, sections, [note])


def draw_gaps(present: Bools, rng: np.random.Generator) -> Ints:
    """Return [sensor, hour]: the length of the synthetic gap that covers each hour, or 0.

    A gap has a reading at both ends and a cooldown after it. In each group of about ten sensors, gaps
    do not overlap.
    """
    sensor_count, hour_count = present.shape
    gap_lengths = np.zeros(present.shape, np.uint8)
    for group in np.array_split(rng.permutation(sensor_count), max(1, sensor_count // 10)):
        start, cooldown_ends = (
            1 + int(rng.integers(min(24, hour_count // 4 + 1))),
            np.zeros(sensor_count, int),
        )
        for length in rng.choice(np.array(GAP_LENGTHS), size=hour_count, p=_LENGTH_PROBABILITIES).tolist():
            if start + 1 >= hour_count:
                break
            if (end := start + length) >= hour_count or length > hour_count // 3:
                continue
            eligible = group[
                present[group, start - 1] & present[group, end] & (cooldown_ends[group] <= start)
            ]
            if len(eligible := eligible[present[eligible, start:end].any(axis=1)]):
                sensor = eligible[rng.integers(len(eligible))]
                gap_lengths[sensor, start:end] = length
                start, cooldown_ends[sensor] = end, end + 12 + 2 * length
            start += int(rng.integers(2, 12))
    return gap_lengths


def _run_pass(table: HourlyTable, groups: Ints, masks_all_channels: bool, seed: int) -> _PassResult:
    observed = table.get_column("pm25")
    gap_lengths = draw_gaps(~np.isnan(observed), np.random.default_rng(seed))
    is_masked = (gap_lengths > 0)[:, :, None] & (masks_all_channels | (np.array(table.quantities) == "pm25"))
    masked = replace(table, values=np.where(is_masked, np.float32("nan"), table.values))
    imputed = {name: impute_quantity(masked, groups, name, seed) for name in IMPUTER_NAMES}
    is_scored = (gap_lengths > 0) & ~np.isnan(observed)
    bins, bin_count = np.searchsorted(GAP_LENGTHS, gap_lengths[is_scored]), len(GAP_LENGTHS)
    errors = [np.bincount(bins, (pm25 - observed)[is_scored] ** 2, bin_count) for pm25 in imputed.values()]
    gap_counts = np.array([(gap_lengths == length).sum() // length for length in GAP_LENGTHS])
    sensor, start = np.unravel_index(gap_lengths.argmax(), gap_lengths.shape)
    longest_gap = sensor, slice(max(0, int(start) - 1), int(start) + int(gap_lengths.max()) + 1)
    example = {name: pm25[longest_gap].copy() for name, pm25 in ({"observed": observed} | imputed).items()}
    return _PassResult(gap_counts, np.bincount(bins, minlength=bin_count), np.array(errors), example)


def _compute_rmse(passes: list[_PassResult]) -> _RmseByImputer:
    counts = np.sum([result.hour_counts for result in passes], axis=0)
    sums = np.sum([result.squared_errors for result in passes], axis=0)
    is_scored = counts > 0
    mean_squares: Floats = sums[:, is_scored] / counts[is_scored]
    errors = np.sqrt(mean_squares).tolist()
    return dict(zip(IMPUTER_NAMES, errors, strict=True))


def _compute_rmi_ratios(rmse: _RmseByImputer) -> list[float]:
    return list(map(compute_ratio, rmse["rmi"], rmse["linear"], strict=True))


def _build_verdict(lengths: list[int], rmse: _RmseByImputer) -> Verdict:
    ratios = _compute_rmi_ratios(rmse)
    best_count = int(np.sum(rmse["rmi"] <= np.min([*rmse.values()], axis=0)))
    return Verdict(
        f"RMI is best, or level with the best, at {best_count} of {len(lengths)} gap lengths",
        f"Its RMSE is {ratios[0]:.2f} of linear filling's at {lengths[0]} h, "
        f"and {ratios[-1]:.2f} at {lengths[-1]} h.",
        "good" if 2 * best_count > len(lengths) else "unclear",
    )


def _build_section(scenario: str, lengths: list[int], gap_counts: list[int], rmse: _RmseByImputer) -> Section:
    def draw_lines(axes: Axes) -> None:
        for name, values in rmse.items():
            axes.plot(lengths, values, marker="o", markersize=3, label=name)
        y_max = 1.25 * max(*rmse["mean"], *rmse["linear"], 1e-3)  # the spline's error can be far larger
        axes.set(xlabel="Gap (hours)", ylabel="RMSE (µg/m³)", xscale="log", ylim=(0, y_max))
        axes.set_xticks(lengths)
        axes.minorticks_off()

    rows = list(zip(lengths, gap_counts, *rmse.values(), _compute_rmi_ratios(rmse), strict=True))
    headers = ["Gap (h)", "Gaps", *rmse, "rmi / linear"]
    table = Table(f"RMSE where {scenario}", headers, rows, label_column_count=0)
    return Section(f"Where {scenario}", [table, render_chart("Error by length of gap", draw_lines)])


def _plot_example(example: dict[str, Floats]) -> Chart:
    def draw_series(axes: Axes) -> None:
        for name in IMPUTER_NAMES:
            axes.plot(example[name], linewidth=1.5, label=name)
        axes.plot(example["observed"], ".", color=INK, markersize=4, label="observed")
        y_max = 1.3 * np.nanmax([example[name] for name in ("observed", "rmi", "mean")]) + 1e-3
        axes.set(xlabel="Hours into the gap", ylabel="PM2.5 (µg/m³)", ylim=(0, y_max))

    return render_chart("The first of the longest gaps", draw_series)
