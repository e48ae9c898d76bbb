import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

from hazecast_edge.inference.metadata import ALLOWED_OPERATORS
from hazecast_trainer.models.onnx_builder import Graph
from hazecast_trainer.models.regressor import fit_regressor
from hazecast_trainer.registry import ESTIMATORS


def create_rows(seed):
    """Return X and y. X has missing values, and is rounded so that values fall on split thresholds."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 8)).round(1).astype(np.float32)
    y = 50 + 10 * X[:, 2] + 5 * np.abs(X[:, 5]) + rng.normal(size=len(X))
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, y


def export_regressor(regressor):
    graph = Graph()
    return graph.build_model(y=(regressor.to_tensor(graph.add_input("X", regressor.column_count)), [1]))


def run_model(model, X):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"X": X})[0]


@pytest.mark.parametrize(
    ("family", "loss"),
    [*((name, "squared") for name in ESTIMATORS), ("boosting", "absolute"), ("xgboost", "absolute")],
)
def test_regressor_learns_and_matches_its_onnx_graph_on_missing_values(family, loss):
    (X, y), (X_test, y_test) = create_rows(0), create_rows(1)
    X[:, 0], X[:, 1] = np.nan, 3  # an empty and a constant column, in the training set only
    regressor = fit_regressor(family, X, y, weights=np.ones(len(y)), loss=loss)
    model = export_regressor(regressor)

    assert np.std(regressor.predict(X_test) - y_test) < 0.8 * np.std(y_test)
    np.testing.assert_allclose(run_model(model, X_test), regressor.predict(X_test)[:, None], atol=1e-3)
    assert {node.op_type for node in model.graph.node} <= ALLOWED_OPERATORS


@pytest.mark.parametrize("family", ESTIMATORS)
def test_a_constant_target_is_exported(family):
    X = create_rows(0)[0][:20]
    model = export_regressor(fit_regressor(family, X, np.full(20, 7.0)))
    assert run_model(model, X) == pytest.approx(7, abs=0.5)


def test_batched_svm_prediction_matches_scikit_learn():
    X, y = create_rows(0)
    regressor = fit_regressor("svm", X, y)
    z_scores = regressor.estimator.predict(regressor.standardizer.transform(X))
    expected = regressor.target_mean + regressor.target_std * z_scores
    np.testing.assert_allclose(regressor.predict(X), expected, atol=1e-3)


def test_importing_the_converter_prints_no_warning():
    """A warning at import appears once per process, so this needs a new one."""
    code = "import hazecast_trainer.models.regressor, skl2onnx"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stderr == ""
