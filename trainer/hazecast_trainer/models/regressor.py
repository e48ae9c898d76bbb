"""Fits an estimator to rows with missing values, and converts it to ONNX."""

import copy
import math
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVR
from threadpoolctl import ThreadpoolController

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.arrays import Floats
from hazecast_edge.inference.metadata import ALLOWED_OPERATORS
from hazecast_trainer.models.estimators import EstimatorFamily, Loss, create_custom_family, get_family
from hazecast_trainer.models.onnx_builder import OPSETS, Graph, Tensor
from hazecast_trainer.models.preprocessing import MAX_Z_SCORE, Standardizer, subsample_indices
from hazecast_trainer.tuning.space import Settings, get_default_settings

_KERNEL_BATCH_ROWS = 1000
_PROBE_SHAPE = (300, 100)

# Trials run in parallel, so each fit gets one thread. OpenMP's limit is per thread, so every call sets it.
_limit_openmp = partial(ThreadpoolController().select(user_api="openmp").limit, limits=1)
# The epoch count is a hyperparameter. The filter is global because `catch_warnings` is not thread-safe.
warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn.neural_network")
# skl2onnx imports an obsolete scikit-learn module, which users can do nothing about.
warnings.filterwarnings("ignore", category=UserWarning, module="sklearn.experimental")


@dataclass(frozen=True)
class Regressor:
    """A fitted estimator with the standardization of its inputs and its target."""

    estimator: Any  # predicts the target's z-score
    column_count: int
    standardizer: Standardizer | None
    target_mean: float
    target_std: float
    output_shape: tuple[int, ...]  # after the row axis

    def predict(self, X: Floats) -> Floats:
        """Return float32 predictions [row, *output_shape] for `X` [row, column], which may contain NaN."""
        inputs = self.standardizer.transform(X) if self.standardizer else X.astype(np.float32, copy=False)
        with _limit_openmp():
            scores = _predict_scores(self.estimator, inputs)
        predictions = np.asarray(self.target_mean + self.target_std * scores, np.float32)
        return predictions.reshape(len(X), *self.output_shape)

    def to_tensor(self, X: Tensor) -> Tensor:
        """Add `predict` to the graph of `X` [row, column], and return the predictions [row, output]."""
        if self.standardizer:
            z_scores, _ = ((X - self.standardizer.mean) * self.standardizer.inverse_std).fill_missing()
            X = z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE)
            if self.standardizer.scales is not None:
                X *= self.standardizer.scales
        model = _convert_to_onnx(_make_convertible(self.estimator, self.column_count), self.column_count)
        scores = X.graph.splice_model(model, {model.graph.input[0].name: X}, model.graph.output[0].name)
        return scores.reshape(-1, math.prod(self.output_shape)) * self.target_std + self.target_mean


def fit_regressor(
    family: str | EstimatorFamily,
    X: Floats,
    y: Floats,
    settings: Settings | None = None,
    weights: Floats | None = None,
    seed: int = 0,
    loss: Loss = "squared",
    column_scales: Floats | None = None,
) -> Regressor:
    """Fit an estimator of `family` to `X` [row, column] and `y`, which is [row] or [row, output].

    Hyperparameters missing from `settings` take their defaults. Only `boosting` and `xgboost` use `loss`.
    `column_scales` multiply the z-scores, so that a penalty on the coefficients shrinks some columns less.
    """
    family = get_family(family) if isinstance(family, str) else family
    rows = subsample_indices(family.max_rows, len(X), seed)
    if weights is not None and family.weights_by_sampling:
        limits = np.random.default_rng(seed).random(len(rows)) * np.quantile(weights, 0.9)
        rows, weights = rows[limits <= weights[rows]], None
    X, y = X[rows].astype(np.float32, copy=False), y[rows]
    standardizer = None if family.accepts_nan else Standardizer.fit(X, column_scales)
    # Tree learners cannot bin a column that is all NaN.
    inputs = standardizer.transform(X) if standardizer else np.where(np.isnan(X).all(0), np.float32(0), X)
    mean, std = float(y.mean()), float(y.std()) or 1.0
    estimator = family.create(get_default_settings(family.space) | (settings or {}), X.shape, loss, seed)
    with _limit_openmp():
        family.fit(estimator, inputs, (y - mean) / std, None if weights is None else weights[rows])
    if isinstance(estimator, MLPRegressor):  # the graph then stores its weights in half the space
        estimator.coefs_ = [layer.astype(np.float16).astype(np.float32) for layer in estimator.coefs_]
    return Regressor(estimator, X.shape[1], standardizer, mean, std, y.shape[1:])


def check_custom_estimator(estimator: Any) -> None:
    """Raise `UserError` unless `estimator` can be fitted and converted to operators that a device allows."""
    name, X = type(estimator).__name__, np.random.default_rng(0).standard_normal(_PROBE_SHAPE, np.float32)
    try:
        with warnings.catch_warnings(action="ignore"):
            regressor = fit_regressor(create_custom_family(estimator), X, np.tanh(X[:, 0]))
        regressor.to_tensor(Graph().add_input("X", X.shape[1]))
    except UserError:
        raise
    except Exception as error:  # scikit-learn and the converters share no narrower base class
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Cannot fit {name} and convert it to ONNX ({reason}). Give a regressor that skl2onnx supports."
        ) from error


def _predict_scores(estimator: Any, X: Floats) -> Any:
    is_rbf = isinstance(estimator, SVR) and estimator.kernel == "rbf" and isinstance(estimator.gamma, float)
    if not is_rbf or not len(estimator.support_):
        return estimator.predict(X)
    # `SVR.predict` evaluates the kernel one pair of rows at a time, which is many times slower than BLAS.
    vectors = estimator.support_vectors_.astype(np.float32)
    coefficients = estimator.dual_coef_[0].astype(np.float32)
    batches = np.array_split(X, len(X) // _KERNEL_BATCH_ROWS + 1)
    sums = [rbf_kernel(batch, vectors, gamma=estimator.gamma) @ coefficients for batch in batches]
    return np.concatenate(sums) + estimator.intercept_


def _make_convertible(estimator: Any, column_count: int) -> Any:
    """Return an estimator with the same predictions that skl2onnx converts correctly."""
    if isinstance(estimator, SVR) and not len(estimator.support_):
        return Ridge().fit(np.zeros((1, column_count)), estimator.intercept_)
    if isinstance(estimator, HistGradientBoostingRegressor):
        # ONNX stores float32 thresholds. Rounding one up would send values just above it to the left branch.
        estimator = copy.deepcopy(estimator)
        for (tree,) in estimator._predictors:
            exact = tree.nodes["num_threshold"]
            rounded = exact.astype(np.float32)
            exact[:] = np.where(rounded > exact, np.nextafter(rounded, np.float32("-inf")), rounded)
    return estimator


def _convert_to_onnx(estimator: Any, column_count: int) -> ModelProto:
    # The converters take a second to import.
    model: ModelProto
    if hasattr(estimator, "get_booster"):
        from onnxmltools import convert_xgboost
        from onnxmltools.convert.common.data_types import FloatTensorType

        model = convert_xgboost(estimator, initial_types=[("X", FloatTensorType([None, column_count]))])
    else:
        import skl2onnx

        model = skl2onnx.to_onnx(estimator, np.zeros((1, column_count), np.float32), target_opset=OPSETS)
    if forbidden := sorted({node.op_type for node in model.graph.node} - ALLOWED_OPERATORS):
        raise UserError(
            f"{type(estimator).__name__} converts to the ONNX operators {', '.join(forbidden)}, which a "
            "device refuses. Give a linear model, a tree ensemble, an SVM or an MLP."
        )
    for node in model.graph.node:  # the hit rates are optional, and take an eighth of a tree's size
        for attribute in [attribute for attribute in node.attribute if attribute.name == "nodes_hitrates"]:
            node.attribute.remove(attribute)
    return model
