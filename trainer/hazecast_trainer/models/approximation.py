"""Sample approximation: for each query, fit a regressor to a sample of the rows that resemble it."""

import numpy as np

from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_trainer.models.regressor import fit_regressor
from hazecast_trainer.tuning.space import Settings

SAMPLE_SIZE = 600  # the expected row count
# Settings by estimator family. A sample is small, so the trees are few and shallow.
LOCAL_SETTINGS: dict[str, Settings] = {
    "boosting": {"trees": 20, "rate": 0.1, "leaves": 6, "leaf_rows": 20},
    "svm": {},
}
_MAX_ROUNDS = 4
_AGE_WEIGHT = 0.2  # in the dissimilarity; Euclidean distance has the rest
_TOLERANCE = 0.1  # between successive predictions, in standard deviations of the target
_BIN_COUNT = 20


def compute_dissimilarity(z_scores: Floats, query_z_scores: Floats, ages: Ints) -> Floats:
    """Return each row's dissimilarity to the query, in [0, 1], from its distance and its age."""
    distances = _scale_to_unit_range(np.linalg.norm(z_scores - query_z_scores, axis=1))
    relative_ages = _scale_to_unit_range(np.abs(ages))
    return _scale_to_unit_range((1 - _AGE_WEIGHT) * distances + _AGE_WEIGHT * relative_ages)


def predict_locally(
    family: str, X: Floats, y: Floats, query: Floats, dissimilarity: Floats, rng: np.random.Generator
) -> float:
    """Predict `query` from successively narrower samples of `X`, until two predictions agree."""
    prediction = np.inf
    for round_index in range(_MAX_ROUNDS):
        sample, previous = draw_sample(dissimilarity, round_index, rng), prediction
        regressor = fit_regressor(family, X[sample], y[sample], LOCAL_SETTINGS[family])
        prediction = float(regressor.predict(query[None])[0])
        if abs(prediction - previous) <= _TOLERANCE * y.std():
            break
    return prediction


def draw_sample(dissimilarity: Floats, round_index: int, rng: np.random.Generator) -> Bools:
    """Return a mask [row] drawn by rejection sampling.

    The target density over `dissimilarity` mixes a uniform term with a Gaussian that narrows each round.
    """
    uniform_weight, width = 0.2 * 0.5**round_index, 0.3 * 0.8**round_index
    density = uniform_weight + (1 - uniform_weight) * np.exp(-0.5 * (dissimilarity / width) ** 2)
    bins = (dissimilarity * _BIN_COUNT).astype(int)
    weights = density / np.bincount(bins)[bins]
    accepted: Bools = rng.random(len(weights)) < weights * SAMPLE_SIZE / weights.sum()
    return accepted


def _scale_to_unit_range(values: Floats | Ints) -> Floats:
    """Map the minimum to 0 and the 99th percentile to 1, so that outliers do not compress the rest."""
    low, high = np.quantile(values, [0, 0.99])
    scaled: Floats = np.minimum((values - low) / (high - low or 1), 1)
    return scaled
