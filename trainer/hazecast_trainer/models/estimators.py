"""The estimator families of scikit-learn and XGBoost, each with its search space."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVR
from sklearn.utils.validation import has_fit_parameter

from hazecast_edge.data.arrays import Floats
from hazecast_trainer.registry import ESTIMATORS, load_method
from hazecast_trainer.tuning.space import Dimension, SearchSpace, Settings

Loss = Literal["squared", "absolute"]
Shape = tuple[int, ...]

_AVERAGING_ROUNDS, _AVERAGING_BATCH_SIZE = 12, 256


def _fit_estimator(estimator: Any, X: Floats, y: Floats, weights: Floats | None) -> None:
    if weights is not None and has_fit_parameter(estimator, "sample_weight"):
        estimator.fit(X, y, sample_weight=weights)
    else:
        estimator.fit(X, y)


@dataclass(frozen=True)
class EstimatorFamily:
    """How to create and tune one kind of estimator."""

    space: SearchSpace
    create: Callable[[Settings, Shape, Loss, int], Any]  # (settings, shape of X, loss, seed)
    max_rows: int = 1_000_000  # a larger training set is subsampled
    accepts_nan: bool = False  # if False, the inputs are standardized
    weights_by_sampling: bool = False  # if True, sample weights become chances of keeping a row
    fit: Callable[[Any, Floats, Floats, Floats | None], object] = _fit_estimator  # (estimator, X, y, weights)


def get_family(name: str) -> EstimatorFamily:
    """Return the family that `registry.ESTIMATORS` lists under `name`."""
    family: EstimatorFamily = load_method(ESTIMATORS, name)
    return family


def create_custom_family(estimator: Any) -> EstimatorFamily:
    """Return a family without hyperparameters, whose estimators are clones of `estimator`."""
    return EstimatorFamily({}, partial(_clone_estimator, estimator))


def create_band_ridge(leads: Floats) -> EstimatorFamily:
    """Return a ridge regression with an output for each of `leads`, whose penalty grows with the lead."""
    space = {"penalty": Dimension(0.02, 3, 0.2, log=True), "penalty_growth": Dimension(0, 1.2, 0.5)}
    return EstimatorFamily(space, partial(_create_band_ridge, leads))


def _clone_estimator(estimator: Any, settings: Settings, shape: Shape, loss: Loss, seed: int) -> Any:
    return clone(estimator)


def _create_band_ridge(leads: Floats, settings: Settings, shape: Shape, loss: Loss, seed: int) -> Any:
    return Ridge(settings["penalty"] * shape[0] * leads ** settings["penalty_growth"])


def _create_ridge(settings: Settings, shape: Shape, loss: Loss, seed: int) -> Any:
    return Ridge(settings["penalty"] * shape[0])


def _create_svm(settings: Settings, shape: Shape, loss: Loss, seed: int) -> Any:
    return SVR(C=settings["cost"], gamma=settings["gamma"] / shape[1], epsilon=settings["epsilon"])


def _create_random_forest(settings: Settings, shape: Shape, loss: Loss, seed: int) -> Any:
    return RandomForestRegressor(
        settings["trees"],
        max_leaf_nodes=settings["leaves"],
        min_samples_leaf=settings["leaf_rows"],
        max_features=settings["column_share"],
        max_samples=min(shape[0], 8000),
        random_state=seed,
    )


def _create_gradient_boosting(settings: Settings, shape: Shape, loss: Loss, seed: int) -> Any:
    return HistGradientBoostingRegressor(
        loss=f"{loss}_error",
        max_iter=settings["trees"],
        learning_rate=settings["rate"],
        max_leaf_nodes=settings["leaves"],
        min_samples_leaf=settings["leaf_rows"],
        max_features=settings["column_share"],
        max_bins=63,
        early_stopping=False,
        random_state=seed,
    )


def _create_xgboost(settings: Settings, shape: Shape, loss: Loss, seed: int) -> Any:
    from xgboost.sklearn import XGBRegressor

    return XGBRegressor(
        objective=f"reg:{loss}error",
        n_estimators=settings["trees"],
        learning_rate=settings["rate"],
        max_depth=settings["depth"],
        min_child_weight=settings["leaf_rows"],
        colsample_bytree=settings["column_share"],
        n_jobs=1,
        random_state=seed,
    )


def _create_mlp(settings: Settings, shape: Shape, loss: Loss, seed: int) -> Any:
    return MLPRegressor(
        hidden_layer_sizes=(settings["units"],),
        alpha=settings["decay"],
        learning_rate_init=settings["rate"],
        max_iter=settings["epochs"],
        batch_size=max(1, min(256, shape[0] // 50)),
        random_state=seed,
    )


def _create_averaged_mlp(settings: Settings, shape: Shape, loss: Loss, seed: int) -> Any:
    return MLPRegressor(
        hidden_layer_sizes=(settings["units"],),
        alpha=settings["decay"],
        learning_rate_init=settings["rate"],
        max_iter=settings["steps"],
        batch_size=_AVERAGING_BATCH_SIZE,
        shuffle=False,
        random_state=seed,
    )


def _fit_averaged_mlp(mlp: Any, X: Floats, y: Floats, weights: Floats | None) -> None:
    """Take `mlp.max_iter` steps on rows drawn by `weights`, and average the parameters over the second half.

    scikit-learn's Adam has a constant learning rate, so its last parameters are noisy.
    """
    probabilities = None if weights is None else weights.astype(np.float64) / weights.sum(dtype=np.float64)
    shape = _AVERAGING_ROUNDS, max(1, mlp.max_iter // _AVERAGING_ROUNDS) * _AVERAGING_BATCH_SIZE
    snapshots = []
    for rows in np.random.default_rng(mlp.random_state).choice(len(X), shape, p=probabilities):
        mlp.partial_fit(X[rows], y[rows])
        snapshots.append([parameter.copy() for parameter in (*mlp.coefs_, *mlp.intercepts_)])
    means = [np.mean(values, axis=0) for values in zip(*snapshots[_AVERAGING_ROUNDS // 2 :], strict=True)]
    mlp.coefs_, mlp.intercepts_ = means[: len(mlp.coefs_)], means[len(mlp.coefs_) :]


_TREE_SPACE = {
    "trees": Dimension(20, 200, 80, integer=True, log=True),
    "leaf_rows": Dimension(5, 500, 50, integer=True, log=True),
    "column_share": Dimension(0.1, 1, 0.3, log=True),
}
_BOOSTED_TREE_SPACE = _TREE_SPACE | {"rate": Dimension(0.01, 0.3, 0.05, log=True)}

RIDGE = EstimatorFamily({"penalty": Dimension(1e-4, 30, 0.1, log=True)}, _create_ridge)
SVM = EstimatorFamily(
    {
        "cost": Dimension(0.01, 10, 0.2, log=True),
        "gamma": Dimension(0.03, 3, 0.5, log=True),
        "epsilon": Dimension(0.05, 1, 0.5, log=True),
    },
    _create_svm,
    max_rows=2000,  # the fit time is quadratic in the row count, and the file size linear
)
RANDOM_FOREST = EstimatorFamily(
    _TREE_SPACE
    | {
        "trees": Dimension(20, 100, 50, integer=True, log=True),
        "leaves": Dimension(16, 256, 64, integer=True, log=True),
        "column_share": Dimension(0.05, 0.5, 0.15, log=True),
    },
    _create_random_forest,
)
GRADIENT_BOOSTING = EstimatorFamily(
    _BOOSTED_TREE_SPACE | {"leaves": Dimension(4, 63, 15, integer=True, log=True)},
    _create_gradient_boosting,
    accepts_nan=True,
    weights_by_sampling=True,  # scikit-learn takes many times longer to bin weighted rows than to fit them
)
XGBOOST = EstimatorFamily(
    _BOOSTED_TREE_SPACE | {"depth": Dimension(2, 6, 4, integer=True)}, _create_xgboost, accepts_nan=True
)
MLP = EstimatorFamily(
    {
        "units": Dimension(8, 128, 32, integer=True, log=True),
        "decay": Dimension(0.01, 30, 3, log=True),
        "rate": Dimension(3e-4, 1e-2, 1e-3, log=True),
        "epochs": Dimension(3, 30, 10, integer=True, log=True),
    },
    _create_mlp,
)
# It has no search space: the caller gives `units`, `decay`, `rate` and `steps`.
AVERAGED_MLP = EstimatorFamily({}, _create_averaged_mlp, fit=_fit_averaged_mlp)
