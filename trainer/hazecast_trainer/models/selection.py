"""Feature selection. A selector ranks all columns, best first, and the caller chooses how many to keep."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.stats import chi2_contingency
from scipy.stats.contingency import crosstab
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import RFE
from sklearn.linear_model import Ridge, lasso_path

from hazecast_edge.data.arrays import Floats, Ints
from hazecast_trainer.models.preprocessing import standardize_columns, subsample_indices
from hazecast_trainer.registry import SELECTORS, load_method

# Takes the z-scores X [row, column] and y [row, target], and a seed. Returns column indices.
Selector = Callable[[Floats, Floats, int], Ints]

RIDGE_PENALTY = 0.01  # per row, in the wrapper methods' model
FOLD_COUNT = 4
_MAX_ROWS = 30_000
_MAX_ROWS_PER_TREE = 4000
_BIN_COUNT = 8


def rank_features(X: Floats, y: Floats, method: str = "lasso", seed: int = 0) -> Ints:
    """Return the column indices of `X` [row, column], best first.

    `X` may contain NaN, `y` is [row] or [row, target], and the rows must be in time order.
    """
    rows = subsample_indices(_MAX_ROWS, len(X), seed)
    if X.shape[1] < 2 or len(rows) < FOLD_COUNT:
        return np.arange(X.shape[1])
    inputs = standardize_columns(X[rows]).astype(np.float64)
    targets = standardize_columns(y[rows].reshape(len(rows), -1)).astype(np.float64)
    selector: Selector = load_method(SELECTORS, method)
    return selector(inputs, targets, seed)


def rank_by_column_index(X: Floats, y: Floats, seed: int) -> Ints:
    """Keep the columns in their order."""
    return np.arange(X.shape[1])


def rank_by_pearson(X: Floats, y: Floats, seed: int) -> Ints:
    """Rank by squared correlation, summed over the targets."""
    return _sort_descending(((X.T @ y) ** 2).sum(axis=1))


def rank_by_chi_square(X: Floats, y: Floats, seed: int) -> Ints:
    """Rank by the chi-square statistic on quantile bins, minus its expectation under independence."""
    binned_targets = [_bin_by_quantile(target) for target in y.T]

    def measure_dependence(bins: Ints) -> float:
        tables = (crosstab(bins, target).count for target in binned_targets)
        tests = [chi2_contingency(table, correction=False) for table in tables]
        return float(sum(test.statistic - test.dof for test in tests))

    return _sort_descending(np.array([measure_dependence(_bin_by_quantile(column)) for column in X.T]))


def rank_by_rfe(X: Floats, y: Floats, seed: int) -> Ints:
    """Rank by recursive feature elimination around a ridge regression."""
    # The R factor of a QR decomposition gives the same least-squares fit with only one row per column.
    factor = np.linalg.qr(np.hstack([X, y])).R
    elimination = RFE(Ridge(RIDGE_PENALTY * len(X), fit_intercept=False), n_features_to_select=1)
    elimination.fit(factor[:, : X.shape[1]], factor[:, X.shape[1] :])
    return np.argsort(elimination.ranking_, kind="stable")


def rank_by_forward_selection(X: Floats, y: Floats, seed: int) -> Ints:
    """Repeatedly add the column that most lowers the cross-validated error."""
    return _SequentialSelector(X, y).order_columns(forward=True)


def rank_by_backward_elimination(X: Floats, y: Floats, seed: int) -> Ints:
    """Repeatedly remove the column whose removal least raises the cross-validated error."""
    return _SequentialSelector(X, y).order_columns(forward=False)[::-1]


def rank_by_forest(X: Floats, y: Floats, seed: int) -> Ints:
    """Rank by a random forest's impurity importance."""
    row_count = min(len(X), _MAX_ROWS_PER_TREE)
    forest = RandomForestRegressor(
        60, max_features=0.2, min_samples_leaf=20, max_samples=row_count, random_state=seed
    )
    return _sort_descending(forest.fit(X, y.squeeze()).feature_importances_)


def rank_by_lasso(X: Floats, y: Floats, seed: int) -> Ints:
    """Rank by the coefficients along the LASSO path, weighted by penalty, so early entry counts most."""
    gram, importance = X.T @ X, np.zeros(X.shape[1])
    for target in y.T:
        covariance = X.T @ target
        penalties = np.geomspace(1, 0.01, 16) * max(np.abs(covariance).max() / len(X), 1e-9)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            _, coefficients, _ = lasso_path(
                X, target.copy(), alphas=penalties, precompute=gram, Xy=covariance, max_iter=50
            )
        tie_breaker = 1e-12 * np.abs(covariance) / len(X)
        importance += np.abs(coefficients) @ penalties + tie_breaker
    return _sort_descending(importance)


def _compose_selectors(first: Selector, second: Selector) -> Selector:
    """Return a hybrid selector: `first` keeps half of the columns, and `second` reorders those."""

    def rank_columns(X: Floats, y: Floats, seed: int) -> Ints:
        top, bottom = np.split(first(X, y, seed), [max(2, X.shape[1] // 2)])
        return np.concatenate([top[second(X[:, top], y, seed)], bottom])

    return rank_columns


rank_by_pearson_then_rfe = _compose_selectors(rank_by_pearson, rank_by_rfe)
rank_by_pearson_then_lasso = _compose_selectors(rank_by_pearson, rank_by_lasso)
rank_by_chi_square_then_forest = _compose_selectors(rank_by_chi_square, rank_by_forest)


class _SequentialSelector:
    """Sequential selection around a ridge regression, cross-validated on consecutive blocks of rows.

    scikit-learn's `SequentialFeatureSelector` refits for every candidate, which takes hours on a few
    hundred columns. The sweep operator gives the same fits from each fold's Gram matrix.
    """

    def __init__(self, X: Floats, y: Floats) -> None:
        self._column_count = X.shape[1]
        blocks = np.array_split(np.hstack([X, y]), FOLD_COUNT)
        self._validation_gram = np.stack([block.T @ block for block in blocks])
        self._swept_gram = self._validation_gram.sum(axis=0) - self._validation_gram
        diagonal = np.arange(self._column_count)
        self._swept_gram[:, diagonal, diagonal] += RIDGE_PENALTY * len(X)
        self._is_selected = np.zeros(self._column_count, bool)

    def order_columns(self, forward: bool) -> Ints:
        """Return the columns in the order in which they are added (`forward`) or removed."""
        for column in () if forward else range(self._column_count):
            self._apply_sweep(column)
        order = []
        while len(candidates := np.flatnonzero(self._is_selected != forward)):
            order.append(int(candidates[self._compute_error_changes(candidates).argmin()]))
            self._apply_sweep(order[-1])
        return np.array(order)

    def _compute_error_changes(self, candidates: Ints) -> Floats:
        """Return the change in validation squared error from adding or removing each candidate."""
        targets = np.arange(self._column_count, self._swept_gram.shape[1])
        residuals, directions = self._compute_residuals(targets), self._compute_residuals(candidates)
        pivots = self._swept_gram[:, candidates, candidates]
        steps = self._swept_gram[:, candidates, self._column_count :] / pivots[:, :, None]
        projected = self._validation_gram @ directions
        norms = (projected * directions).sum(axis=1)[:, :, None]
        changes: Floats = (steps * (steps * norms - 2 * projected.mT @ residuals)).sum(axis=(0, 2))
        return changes

    def _compute_residuals(self, columns: Ints) -> Floats:
        """Return the residuals of `columns` as weights [fold, original column, len(columns)]."""
        weights = np.zeros((FOLD_COUNT, self._swept_gram.shape[1], len(columns)))
        weights[:, columns, np.arange(len(columns))] = 1
        selected = np.flatnonzero(self._is_selected)
        weights[:, selected] = -self._swept_gram[:, selected][:, :, columns]
        return weights

    def _apply_sweep(self, column: int) -> None:
        """Add `column` to the regression, or remove it if it is selected."""
        pivot_row = self._swept_gram[:, column].copy()
        pivot = pivot_row[:, column, None].copy()
        self._swept_gram -= pivot_row[:, :, None] * (pivot_row / pivot)[:, None]
        self._swept_gram[:, column] = self._swept_gram[:, :, column] = pivot_row / np.abs(pivot)
        self._swept_gram[:, column, column] = -1 / pivot[:, 0]
        self._is_selected[column] ^= True


def _sort_descending(importance: Floats) -> Ints:
    return np.argsort(-importance, kind="stable")


def _bin_by_quantile(values: Floats) -> Ints:
    return np.digitize(values, np.quantile(values, np.linspace(0, 1, _BIN_COUNT + 1)[1:-1]))
