import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import Ridge

from hazecast_trainer.models.selection import FOLD_COUNT, RIDGE_PENALTY, rank_features
from hazecast_trainer.registry import SELECTOR_NAMES, SELECTORS, load_method


@pytest.mark.parametrize("method", sorted(SELECTORS.keys() - {"none"}))
def test_informative_columns_rank_first_despite_noise_and_missing_values(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 12))
    y = 3 * X[:, 7] - 2 * X[:, 3] + rng.normal(size=800)
    X[:, 7] *= 1e-3  # a column's unit must not matter
    X[rng.random(X.shape) < 0.1] = np.nan
    X[:, 0], X[:, 1] = np.nan, 5
    assert rank_features(X, y, method)[:2].tolist() == [7, 3]


@pytest.mark.parametrize("method", ["lasso", "forward", "backward"])
def test_a_redundant_column_ranks_below_a_weaker_independent_one(method):
    strong, weak, noise, copy_noise = np.random.default_rng(0).normal(size=(4, 2000))
    X, y = np.column_stack([strong + 0.5 * copy_noise, strong, weak]), 3 * strong + weak + noise
    assert rank_features(X, y, "pearson").tolist() == [1, 0, 2]
    assert rank_features(X, y, method).tolist() == [1, 2, 0]


@pytest.mark.parametrize("method", ["chi2", "forest"])
def test_nonlinear_dependence_is_detected(method):
    X = np.random.default_rng(0).normal(size=(1000, 6))
    assert rank_features(X, X[:, 4] ** 2 + 0.3 * X[:, 1], method)[0] == 4


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("count", [2, 4])
def test_sequential_selection_matches_scikit_learn(direction, count):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(120, 7)) @ rng.normal(size=(7, 7))
    y = X @ rng.normal(size=7) + 4 * rng.normal(size=120)
    reference = SequentialFeatureSelector(
        Ridge(RIDGE_PENALTY * len(X), fit_intercept=False),
        n_features_to_select=count,
        direction=direction,
        scoring="neg_mean_squared_error",
        cv=FOLD_COUNT,
    )
    ranking = load_method(SELECTORS, direction)(X, y[:, None], 0)
    assert set(ranking[:count]) == set(reference.fit(X, y).get_support(True))


@settings(max_examples=30)
@given(
    st.sampled_from(SELECTOR_NAMES),
    arrays(
        float,
        st.tuples(st.integers(1, 12), st.integers(1, 5)),
        elements=st.sampled_from([np.nan, 0, 1, -7, 1e4]),
    ),
)
def test_a_ranking_is_a_permutation_of_the_columns(method, X):
    assert sorted(rank_features(X, np.nan_to_num(X[:, 0]), method)) == list(range(X.shape[1]))
