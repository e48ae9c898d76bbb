"""Estimates a day's air quality index from that day's pollutants, with default and PSO-tuned models."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold, TimeSeriesSplit

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_trainer.comparison.daily_table import MAX_FORWARD_FILL_DAYS, DailyTable
from hazecast_trainer.comparison.result import (
    ERROR_HEADERS,
    ComparisonResult,
    ProgressCallback,
    Row,
    build_table,
    compute_errors,
    get_number,
    measure_cpu_time,
)
from hazecast_trainer.models.estimators import EstimatorFamily, get_family
from hazecast_trainer.models.preprocessing import Standardizer, subsample_indices
from hazecast_trainer.models.regressor import fit_regressor
from hazecast_trainer.reports.blocks import Chart, Section, Verdict
from hazecast_trainer.reports.charts import MUTED, render_chart
from hazecast_trainer.tuning.journal import Trial, open_journal
from hazecast_trainer.tuning.search import run_search
from hazecast_trainer.tuning.space import Dimension, Settings

_MIN_DAYS = 10
_MAX_FIT_ROWS, _MAX_TUNING_ROWS, _FOLD_COUNT = 8000, 2400, 3
_OUTLIER_Z_SCORE = 4

# The defaults are the libraries' own. The ranges suit a task with much less noise than forecasting.
_SPACES = {
    "svm": {
        "cost": Dimension(0.1, 30, 1, log=True),
        "gamma": Dimension(0.03, 5, 1, log=True),
        "epsilon": Dimension(0.01, 0.3, 0.1, log=True),
    },
    "forest": {
        "trees": Dimension(40, 120, 100, integer=True, log=True),
        "leaves": Dimension(64, _MAX_FIT_ROWS, _MAX_FIT_ROWS, integer=True, log=True),
        "leaf_rows": Dimension(1, 16, 1, integer=True, log=True),
        "column_share": Dimension(0.2, 1, 1.0),
    },
    "xgboost": {
        "trees": Dimension(50, 400, 100, integer=True, log=True),
        "rate": Dimension(0.02, 0.4, 0.3, log=True),
        "depth": Dimension(2, 8, 6, integer=True),
        "leaf_rows": Dimension(1, 30, 1, integer=True, log=True),
        "column_share": Dimension(0.4, 1, 1.0),
    },
}
_FAMILIES = {
    name: replace(get_family(name), space=space, max_rows=_MAX_FIT_ROWS) for name, space in _SPACES.items()
}
_HEADERS = ERROR_HEADERS | {"seconds": "CPU s"}
_SPLIT_TITLES = {"random": "Random 80:20 split", "time": "Split by time, the last 20% for testing"}


@dataclass(frozen=True)
class _CrossValidatedRmse:
    """The tuning objective. It is a class so that the journal can hash it and Dask can pickle it."""

    family: EstimatorFamily
    X: Floats
    y: Floats
    folds: list[tuple[Ints, Ints]]
    seed: int

    def __call__(self, settings: Settings) -> float:
        errors = []
        for training, validation in self.folds:
            regressor = fit_regressor(
                self.family, self.X[training], self.y[training], settings, seed=self.seed
            )
            errors.append(regressor.predict(self.X[validation]) - self.y[validation])
        return float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))


def compare_index_estimators(
    table: DailyTable, trial_count: int, seed: int, progress: ProgressCallback
) -> ComparisonResult:
    """Test the formula and each estimator, default and tuned, on a random split and on a split by time."""
    if (day_count := len(np.unique(table.day))) < _MIN_DAYS or not table.column_names:
        raise UserError(
            f"This comparison needs {_MIN_DAYS} days with an index and a pollutant, and found "
            f"{day_count if table.column_names else 0}. Give a longer history."
        )
    row_count = len(table.day)
    test_masks = {
        "random": np.isin(np.arange(row_count), subsample_indices(row_count // 5, row_count, seed)),
        "time": table.day > np.quantile(np.unique(table.day), 0.8),
    }
    progress(total=len(test_masks) * len(_FAMILIES) * trial_count)
    rows: list[Row] = []
    sections = []
    for split, is_test in test_masks.items():
        estimates, caption = _estimate_index(
            table, is_test, split, trial_count, seed, lambda _: progress(advance=1)
        )
        actual, title = table.index[is_test], _SPLIT_TITLES[split]
        split_rows: list[Row] = [
            {"method": name, "split": split, **compute_errors(actual, estimate, estimate), "seconds": seconds}
            for name, (estimate, seconds) in estimates.items()
        ]
        plots = [
            _plot_estimates(name, actual, estimates[name][0]) for name in estimates if name not in _FAMILIES
        ]
        sections.append(Section(title, [build_table(title, split_rows, _HEADERS, caption), *plots]))
        rows += split_rows
    notes = [
        f"{row_count:,} rows, each a day at a place. {table.source_note}",
        f"A gap takes the place's last value for {MAX_FORWARD_FILL_DAYS} days, then the training mean. "
        f"Training rows with a value {_OUTLIER_Z_SCORE} standard deviations out are dropped; test rows never "
        "are. LASSO selects.",
        f"The swarm has {trial_count} trials on {_FOLD_COUNT} folds. Subsampled: it sees at most "
        f"{_MAX_TUNING_ROWS:,} training rows, and the final fits {_MAX_FIT_ROWS:,}. A day's index from the "
        "same day is no forecast.",
    ]
    return ComparisonResult(_build_verdict(rows), rows, sections, notes)


def _estimate_index(
    table: DailyTable,
    is_test: Bools,
    split: str,
    trial_count: int,
    seed: int,
    on_trial: Callable[[Trial], None],
) -> tuple[dict[str, tuple[Floats, float]], str]:
    """Return each method's test estimates and CPU seconds, and a caption on the preprocessing."""
    values = np.column_stack([table.X, table.index])
    z_scores = Standardizer.fit(values[~is_test]).transform(values)
    is_training = ~is_test & (np.abs(z_scores) <= _OUTLIER_Z_SCORE).all(axis=1)
    lasso = LassoCV(cv=_FOLD_COUNT, tol=1e-3, max_iter=5000)
    coefficients = lasso.fit(z_scores[is_training, :-1], z_scores[is_training, -1]).coef_
    is_selected = (coefficients != 0) | (not coefficients.any())
    X = np.where(np.isnan(values), Standardizer.fit(values[is_training]).mean, values)[:, :-1][:, is_selected]
    X_train, y_train = X[is_training], table.index[is_training]

    def apply_formula() -> Floats:
        return np.nan_to_num(table.compute_formula_index()[is_test], nan=float(y_train.mean()))

    def fit_and_predict(family: EstimatorFamily, settings: Settings | None) -> Floats:
        return fit_regressor(family, X_train, y_train, settings, seed=seed).predict(X[is_test])

    rows = subsample_indices(_MAX_TUNING_ROWS, len(y_train), seed)
    splitter = (
        KFold(_FOLD_COUNT, shuffle=True, random_state=seed)
        if split == "random"
        else TimeSeriesSplit(_FOLD_COUNT)
    )
    estimates = {"formula": measure_cpu_time(apply_formula)}
    for name, family in _FAMILIES.items():
        objective = _CrossValidatedRmse(
            family, X_train[rows], y_train[rows], list(splitter.split(rows)), seed
        )
        with open_journal(objective, trial_count) as path:
            search = run_search(
                objective,
                family.space,
                max_trials=trial_count,
                seed=seed,
                journal_path=path,
                on_trial=on_trial,
            )
        estimates[name] = measure_cpu_time(partial(fit_and_predict, family, None))
        tuned, seconds = measure_cpu_time(partial(fit_and_predict, family, search.best_settings))
        estimates[f"{name}+pso"] = tuned, seconds + search.cpu_seconds
    caption = (
        f"{is_training.sum():,} training rows ({(~is_test & ~is_training).sum():,} outliers dropped), "
        f"{is_test.sum():,} test rows. Inputs: {', '.join(np.array(table.column_names)[is_selected])}."
    )
    return estimates, caption


def _build_verdict(rows: list[Row]) -> Verdict:
    rmse = {str(row["method"]): get_number(row, "rmse") for row in rows if row["split"] == "time"}
    best = min((name for name in rmse if name != "formula"), key=rmse.__getitem__)
    improved_count = sum(rmse[f"{name}+pso"] < rmse[name] for name in _FAMILIES)
    detail = (
        f"The RMSE of {best} is {rmse[best]:.1f} and the formula's {rmse['formula']:.1f}. "
        f"The swarm improved {improved_count} of {len(_FAMILIES)} models there."
    )
    if rmse[best] < rmse["formula"]:
        return Verdict(f"On later days, {best} estimates the index best", detail, "good")
    return Verdict("On later days, no model beats the formula", detail, "unclear")


def _plot_estimates(name: str, actual: Floats, estimate: Floats) -> Chart:
    rows = subsample_indices(600, len(actual))

    def draw_scatter(axes: Axes) -> None:
        axes.axline((0, 0), slope=1, color=MUTED, linewidth=1)
        axes.plot(actual[rows], estimate[rows], ".", markersize=4, alpha=0.5, markeredgewidth=0)
        limits = 0, 1.05 * actual.max() + 1
        axes.set(xlabel="Actual index", ylabel="Predicted index", xlim=limits, ylim=limits)

    caption = f"{len(rows):,} of {len(actual):,} test rows."
    return render_chart(f"Predicted against actual: {name}", draw_scatter, caption)
