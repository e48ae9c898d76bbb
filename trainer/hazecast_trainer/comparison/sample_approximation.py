"""Compares sample approximation, which refits for each query, with the same regressors fitted once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_trainer.comparison.holdout import Holdout
from hazecast_trainer.comparison.result import (
    Row,
    compute_errors,
    compute_ratio,
    get_number,
    measure_cpu_time,
)
from hazecast_trainer.models.approximation import (
    LOCAL_SETTINGS,
    SAMPLE_SIZE,
    compute_dissimilarity,
    predict_locally,
)
from hazecast_trainer.models.preprocessing import Standardizer, subsample_indices
from hazecast_trainer.models.regressor import fit_regressor
from hazecast_trainer.reports.blocks import Chart, Section, Table
from hazecast_trainer.reports.charts import render_chart
from hazecast_trainer.training.ensemble import flatten_leads
from hazecast_trainer.training.samples import TrainingSamples, gather_at_offsets

_LEADS = (24, 48, 72, 96)
_GLOBAL_FAMILIES = ("linear", "mlp", "boosting", "svm")
_MIN_TRAINING_ROWS, _MAX_TRAINING_ROWS = 24, 12_000
_CONTEXT_FEATURE_COUNT = 24  # from the top of the ranking
_MIN_MAPE_DENOMINATOR = 1.0  # µg/m³


@dataclass(frozen=True)
class _LeadTask:
    """The training rows and the queries of one lead. Times are in Unix seconds."""

    X: Floats
    y: Floats
    times: Ints
    queries: Floats
    query_times: Ints
    seed: int

    def predict_globally(self, family: str) -> Floats:
        return fit_regressor(family, self.X, self.y, seed=self.seed).predict(self.queries)

    def predict_locally(self, family: str, distance_columns: Bools) -> Floats:
        standardizer, rng = Standardizer.fit(self.X[:, distance_columns]), np.random.default_rng(self.seed)
        z_scores = standardizer.transform(self.X[:, distance_columns])
        predictions = []
        for query, time in zip(self.queries, self.query_times, strict=True):
            query_z_scores = standardizer.transform(query[distance_columns])
            dissimilarity = compute_dissimilarity(z_scores, query_z_scores, time - self.times)
            predictions.append(predict_locally(family, self.X, self.y, query, dissimilarity, rng))
        return np.array(predictions)


def compare_sample_approximation(
    holdout: Holdout, query_count: int, advance_progress: Callable[[float], None]
) -> tuple[list[Row], Section, str]:
    """Return a row per method and lead, their report section, and a note on the method.

    `advance_progress` is called with the fraction of the work that was just finished.
    """
    validation, dataset = holdout.validation, holdout.training_dataset
    columns = validation.ranking[:_CONTEXT_FEATURE_COUNT]
    feature_names = [*np.array(holdout.features.context.names)[columns], *holdout.features.by_lead.names]
    methods = _create_methods(feature_names)

    drawn = subsample_indices(_MAX_TRAINING_ROWS, len(validation.hours), holdout.seed)
    sensors, hours = validation.sensors[drawn], validation.hours[drawn]
    origins = dataset.replay_origins(sensors, hours, validation.uses_outlook)
    training = dataset.extract_samples(origins, np.tile(_LEADS, (len(hours), 1)))
    test = dataset.extract_features(holdout.test_inputs)
    observed = gather_at_offsets(holdout.full_dataset.values, *holdout.test_origins, np.array(_LEADS))
    rows: list[Row] = []
    squared_errors: dict[str, list[Floats]] = {name: [] for name in methods}
    for index, lead in enumerate(_LEADS):
        has_target, query_rows = training.weight[:, index] > 0, np.flatnonzero(~np.isnan(observed[:, index]))
        query_rows = query_rows[subsample_indices(query_count, len(query_rows), holdout.seed + index)]
        if has_target.sum() < _MIN_TRAINING_ROWS or not len(query_rows):
            continue
        queries, actual = test.select_rows(query_rows), observed[query_rows, index]
        task = _LeadTask(
            _build_matrix(training.select_rows(has_target), columns, index),
            training.residual[has_target, index],
            dataset.site.table.hours[hours[has_target]],
            _build_matrix(queries, columns, lead - 1),
            holdout.full_dataset.site.table.hours[holdout.test_origins[1][query_rows]],
            holdout.seed,
        )
        for name, predict in methods.items():
            shifts, seconds = measure_cpu_time(partial(predict, task))
            curves = queries.base[:, lead - 1] + (shifts * queries.spread[:, lead - 1])[:, None]
            mean, _, median, _ = queries.to_concentrations(curves).T
            mape = 100 * float(np.mean(np.abs(median - actual) / np.maximum(actual, _MIN_MAPE_DENOMINATOR)))
            errors = compute_errors(actual, mean, median)
            rows.append({"method": name, "lead_hours": lead, **errors, "seconds": seconds, "mape": mape})
            squared_errors[name].append((mean - actual) ** 2)
            advance_progress(1 / len(_LEADS) / len(methods))
    note = (
        f"Sample approximation is subsampled to {query_count} --queries a lead, {len(hours):,} training "
        f"origins and {len(feature_names)} features. For each query it draws about {SAMPLE_SIZE} rows a "
        "round; a plain regressor is fitted once a lead. No correction is shrunk there, so its table stands "
        "by itself."
    )
    items = _build_report_items(rows, squared_errors) if rows else ["Too few hours are a day apart."]
    return rows, Section("Sample approximation", items), note


def _create_methods(feature_names: list[str]) -> dict[str, Callable[[_LeadTask], Floats]]:
    """Return the global regressors, then the local ones: by all features, and by the outlook's alone."""
    methods: dict[str, Callable[[_LeadTask], Floats]] = {
        family: partial(_LeadTask.predict_globally, family=family) for family in _GLOBAL_FAMILIES
    }
    variants = {
        "sa": np.ones(len(feature_names), bool),
        "sa-outlook": np.char.startswith(feature_names, "outlook"),
    }
    for variant, columns in variants.items():
        for family in LOCAL_SETTINGS if columns.any() else ():
            methods[f"{variant}+{family}"] = partial(
                _LeadTask.predict_locally, family=family, distance_columns=columns
            )
    return methods


def _build_matrix(samples: TrainingSamples, columns: Ints, lead_index: int) -> Floats:
    return flatten_leads(samples.context[:, columns], samples.by_lead[:, lead_index, None])


def _build_report_items(rows: list[Row], squared_errors: dict[str, list[Floats]]) -> list[Table | Chart]:
    leads = list(dict.fromkeys(round(get_number(row, "lead_hours")) for row in rows))
    rmse, mape = (
        {name: [get_number(row, metric) for row in rows if row["method"] == name] for name in squared_errors}
        for metric in ("rmse", "mape")
    )

    def draw_lines(axes: Axes) -> None:
        for name, values in rmse.items():
            axes.plot(leads, values, "o-" if "+" in name else "o:", markersize=3, linewidth=1.5, label=name)
        axes.set(xlabel="Lead (hours)", ylabel="RMSE (µg/m³)", xticks=leads)

    table = Table(
        "Sample approximation: RMSE / MAPE",
        ["Method", *(f"{lead} h" for lead in leads), "RMSE to plain"],
        [
            [
                name,
                *(
                    f"{error:.1f} / {percent:.0f}%"
                    for error, percent in zip(rmse[name], mape[name], strict=True)
                ),
                _format_rmse_change(name, squared_errors),
            ]
            for name in squared_errors
        ],
        "The last column pools the leads, with two standard errors. Below zero, approximation wins.",
    )
    return [table, render_chart("Error by lead", draw_lines)]


def _format_rmse_change(name: str, squared_errors: dict[str, list[Floats]]) -> str | None:
    """Return a local method's RMSE relative to the same family fitted globally, or None for a global one."""
    if not (family := name.partition("+")[2]):
        return None
    local, reference = np.concatenate(squared_errors[name]), np.concatenate(squared_errors[family])
    margin = float((local - reference).std() / np.sqrt(len(local)) / max(reference.mean(), 1e-9))
    change = compute_ratio(float(local.mean()), float(reference.mean())) ** 0.5 - 1
    return f"{change:+z.1%} ± {margin:.1%}"
