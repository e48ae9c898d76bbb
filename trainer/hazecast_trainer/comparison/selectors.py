"""Compares every choice of `train --selector`: error, cost, stability, and transfer to another site."""

from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from hazecast_edge.data.arrays import Ints
from hazecast_trainer.comparison.holdout import COST_HEADERS, ComparisonInputs, Holdout
from hazecast_trainer.comparison.result import (
    ERROR_HEADERS,
    ComparisonResult,
    ProgressCallback,
    Row,
    build_table,
    measure_cpu_time,
)
from hazecast_trainer.models.preprocessing import subsample_indices
from hazecast_trainer.registry import SELECTOR_NAMES
from hazecast_trainer.reports.blocks import Section, Table
from hazecast_trainer.training.cross_validation import rank_context_features
from hazecast_trainer.training.samples import TrainingSamples

BUDGET_SECONDS = 12
_SELECTED_FRACTION = 0.25  # of the context features
_MIN_SUBSET_ROWS, _MAX_SUBSET_ROWS, _MAX_SUBSETS = 200, 2000, 5
_HEADERS = ERROR_HEADERS | {"features": "Features"} | COST_HEADERS | {"seconds": "CPU s to rank"}
_STABILITY_HEADERS = {
    "method": "Method",
    "season_overlap": "Across seasons",
    "sensor_overlap": "Across sensors",
    "mae": "MAE, own set",
    "transferred_mae": "MAE, set from elsewhere",
}


def compare_selectors(
    inputs: ComparisonInputs, other_site: ComparisonInputs | None, progress: ProgressCallback
) -> ComparisonResult:
    """Test the default model on each selector's features, and on those that it selects at `other_site`."""
    progress(description="Building features", total=len(SELECTOR_NAMES))
    holdout = Holdout(inputs, BUDGET_SECONDS)
    validation, dataset = holdout.validation, holdout.training_dataset
    names = holdout.features.context.names
    selected_count = max(1, round(_SELECTED_FRACTION * len(names)))
    months = (
        dataset.site.table.hours[validation.hours].astype("datetime64[s]").astype("datetime64[M]").astype(int)
    )
    subsets = {
        "season_overlap": _split_by_label(validation.samples, (months + 1) % 12 // 3),
        "sensor_overlap": _split_by_label(validation.samples, validation.sensors),
    }
    source, source_names, source_note = _choose_transfer_source(
        holdout, other_site, subsets["sensor_overlap"]
    )
    rows: list[Row] = []
    selected_names = {}
    for selector in SELECTOR_NAMES:
        progress(description=f"Selecting by {selector}")
        count = len(names) if selector == "none" else selected_count
        rank = partial(rank_context_features, selector=selector, seed=holdout.seed)
        ranking, seconds = measure_cpu_time(partial(rank, validation.samples))
        row = _evaluate_columns(holdout, selector, ranking[:count]) | {"features": count, "seconds": seconds}
        if selector != "none":
            selected_names[selector] = [names[column] for column in ranking[:count]]
            for metric, parts in subsets.items():
                row[metric] = _compute_mean_jaccard([rank(part)[:count] for part in parts])
            if source:
                source_ranking = (source_names[column] for column in rank(source))
                shared = np.array([names.index(name) for name in source_ranking if name in names])
                row["transferred_mae"] = _evaluate_columns(holdout, selector, shared[:count])["mae"]
        rows.append(row)
        progress(advance=1)

    baselines = holdout.evaluate_baselines()
    errors = build_table("Selectors", rows + baselines, _HEADERS)
    stability = build_table(
        "Stability and transfer",
        [row for row in rows if row["method"] in selected_names],
        _STABILITY_HEADERS,
        "The overlap (Jaccard) of sets chosen apart: 1 is the same set, "
        f"and chance gives {_SELECTED_FRACTION / (2 - _SELECTED_FRACTION):.2f}. {source_note}",
    )
    top_features = Table(
        "The first five features",
        ["Method", "Features"],
        [[selector, "; ".join(features[:5])] for selector, features in selected_names.items()],
        label_column_count=2,
    )
    sections = [
        Section("Error and cost", [errors, holdout.plot_gains(rows, baselines)]),
        Section("What was chosen", [stability, top_features]),
    ]
    notes = [
        holdout.describe_split(),
        f"Each selector keeps {selected_count} of the origin's {len(names)} features for the default model; "
        f"those of the hour predicted always stay. Stability is from {_MAX_SUBSET_ROWS:,} rows at most of "
        f"each season and of up to {_MAX_SUBSETS} sensors.",
    ]
    return ComparisonResult(
        holdout.build_verdict(rows, baselines, "--selector"), rows + baselines, sections, notes
    )


def _evaluate_columns(holdout: Holdout, selector: str, columns: Ints) -> Row:
    validation, column_count = holdout.validation, holdout.validation.samples.context.shape[1]
    ranking = np.concatenate([columns, np.setdiff1d(np.arange(column_count), columns)])
    validation = replace(validation, folds=[replace(fold, ranking=ranking) for fold in validation.folds])
    return holdout.evaluate_method(selector, validation, {"features": len(columns) / column_count})


def _split_by_label(samples: TrainingSamples, labels: Ints) -> list[TrainingSamples]:
    """Return a subsample for each of the most frequent `labels`."""
    counts = np.bincount(labels)
    groups = [np.flatnonzero(labels == label) for label in np.argsort(-counts)[:_MAX_SUBSETS]]
    return [
        samples.select_rows(rows[subsample_indices(_MAX_SUBSET_ROWS, len(rows))])
        for rows in groups
        if len(rows) >= _MIN_SUBSET_ROWS
    ]


def _compute_mean_jaccard(sets: list[Ints]) -> float | None:
    overlaps = [len(np.intersect1d(a, b)) / len(np.union1d(a, b)) for a, b in combinations(sets, 2)]
    return float(np.mean(overlaps)) if overlaps else None


def _choose_transfer_source(
    holdout: Holdout, other_site: ComparisonInputs | None, by_sensor: list[TrainingSamples]
) -> tuple[TrainingSamples | None, list[str], str]:
    """Return the samples on which to select features for transfer, their feature names, and a note."""
    if other_site:
        trainer = other_site.create_trainer(None, BUDGET_SECONDS)
        note = "Elsewhere is the other site, among the features that both have."
        return trainer.validations[0].samples, trainer.dataset.features.history.context.names, note
    if len(by_sensor) > 1:
        note = "Elsewhere is one sensor alone; --elsewhere FILE takes another site."
        return by_sensor[0], holdout.features.context.names, note
    return None, [], "Add --elsewhere FILE to choose a set at another site."
