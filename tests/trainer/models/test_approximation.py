import numpy as np
import pytest

from hazecast_trainer.models import approximation
from hazecast_trainer.models.approximation import (
    LOCAL_SETTINGS,
    SAMPLE_SIZE,
    compute_dissimilarity,
    draw_sample,
    predict_locally,
)
from hazecast_trainer.models.regressor import fit_regressor


def test_dissimilarity_grows_with_age_and_more_with_distance():
    z_scores = np.array([[0.0], [0.0], [3.0]])
    recent, old, distant = compute_dissimilarity(z_scores, np.zeros(1), np.array([1, 900, 1]))
    assert recent < old < distant


def test_later_rounds_draw_more_similar_rows():
    dissimilarity, rng = np.linspace(0, 1, 20_000), np.random.default_rng(0)
    samples = [dissimilarity[draw_sample(dissimilarity, round_index, rng)] for round_index in (0, 3)]
    assert 0.4 > samples[0].mean() > samples[1].mean() + 0.1
    assert [len(sample) for sample in samples] == pytest.approx([SAMPLE_SIZE, SAMPLE_SIZE], rel=0.15)


def test_a_dense_cluster_is_undersampled():
    dissimilarity = np.concatenate([np.linspace(0, 1, 5000), np.full(50_000, 0.32)])
    assert draw_sample(dissimilarity, 0, np.random.default_rng(0))[5000:].sum() < 0.15 * SAMPLE_SIZE


@pytest.mark.parametrize("family", LOCAL_SETTINGS)
def test_local_fits_beat_a_global_fit_on_a_nonlinear_target(family):
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (6000, 2))
    y = np.sin(X[:, 0]) * np.sin(X[:, 1])
    queries, expected = X[:12], y[:12]
    X, y = X[12:], y[12:]
    local_predictions = [
        predict_locally(family, X, y, query, compute_dissimilarity(X, query, np.zeros(len(X))), rng)
        for query in queries
    ]
    global_predictions = fit_regressor(family, X, y, LOCAL_SETTINGS[family]).predict(queries)
    assert np.linalg.norm(local_predictions - expected) < 0.8 * np.linalg.norm(global_predictions - expected)


def test_rounds_stop_when_two_predictions_agree(monkeypatch):
    calls = []
    monkeypatch.setattr(
        approximation, "fit_regressor", lambda *args: calls.append(args) or fit_regressor(*args)
    )
    X, y = np.random.default_rng(0).normal(size=(100, 2)), np.full(100, 4.0)
    assert predict_locally("svm", X, y, X[0], np.linspace(0, 1, 100), np.random.default_rng(0)) == 4
    assert len(calls) == 2
