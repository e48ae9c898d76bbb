"""Repeated marker interpolation (RMI): fills gaps from their endpoints inwards, in rounds.

Each round marks the missing hours in its range of depths. For each pattern of available covariates, it
samples synthetic gaps from the observed hours and trains a perceptron to fill them, with the previous
round's output among the features. The perceptron learns a correction to linear interpolation, which is
weighted by its gain on validation blocks.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import nnls

from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_trainer.imputation.covariates import Covariates, Pattern
from hazecast_trainer.imputation.gap_features import GapFeatureExtractor
from hazecast_trainer.imputation.gaps import MAX_GAP_HOURS, Gaps
from hazecast_trainer.models.estimators import AVERAGED_MLP
from hazecast_trainer.models.regressor import Regressor, fit_regressor

_ROUND_DEPTHS = (0, 2, 8, 32, MAX_GAP_HOURS // 2)  # hours; round n fills the depths in (entry n, entry n + 1]
_MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 50, 8000  # synthetic gaps per round and pattern
_HALF_WEIGHT_GAIN = 0.05  # a correction that removes this fraction of the squared error gets half weight
_MAX_SHORT_GAP_HOURS = 3  # linear interpolation is accurate on short gaps, so they are weighted separately
_BATCH_SIZE = 50_000
_MLP_SETTINGS = {"units": 32, "decay": 1, "rate": 1e-2, "steps": 216}  # each step has a high fixed cost


def impute_rmi(table: HourlyTable, groups: Ints, gaps: Gaps, seed: int) -> Floats:
    """Return the first quantity of `table`, [cell] in µg/m³, for `gaps`."""
    covariates = Covariates(table, groups)
    blocks = np.arange(table.length) // min(336, max(12, table.length // 24))
    is_validation_hour = blocks % 3 == 1
    patterns = covariates.patterns[gaps.cells]
    estimates = covariates.estimate_values(map(Pattern, np.unique(patterns).tolist()), ~is_validation_hour)
    for pattern, estimate in estimates.items():
        patterns[(patterns == pattern) & np.isnan(estimate[gaps.cells])] = 0
    extractor = GapFeatureExtractor(covariates.values, covariates.log_offset)
    rng = np.random.default_rng(seed)
    imputers = [
        _PatternImputer(
            extractor, covariates, pattern, estimates.get(pattern), blocks, is_validation_hour, rng
        )
        for pattern in map(Pattern, np.unique(patterns).tolist())
    ]
    corrections = np.zeros_like(covariates.values)
    rounds = np.searchsorted(_ROUND_DEPTHS, gaps.depth) - 1
    for round_index, filled_depth in enumerate(_ROUND_DEPTHS[:-1]):
        for imputer in imputers:
            marked = np.flatnonzero((rounds == round_index) & (patterns == imputer.pattern))
            for start in range(0, len(marked), _BATCH_SIZE):
                batch = gaps[marked[start : start + _BATCH_SIZE]]
                frontier = [corrections[side.cells] for side in batch.move_to_depth(filled_depth)]
                corrections[batch.cells] = imputer.predict_corrections(round_index, batch, frontier)
    return gaps.interpolate_values(covariates.values) + corrections[gaps.cells]


@dataclass(frozen=True)
class _Corrector:
    """A perceptron plus a linear term, which extrapolates to episodes beyond the training range."""

    slopes: Floats
    perceptron: Regressor
    term_weights: Floats = field(default_factory=lambda: np.zeros((2, 2)))  # [gap is short, term]

    def predict_terms(self, X: Floats) -> Floats:
        return np.stack([X @ self.slopes, self.perceptron.predict(X)], axis=1)


@dataclass
class _PatternImputer:
    """Corrects the hours that have one covariate pattern. Each round's corrector is trained on first use."""

    extractor: GapFeatureExtractor
    covariates: Covariates
    pattern: Pattern
    covariate_estimate: Floats | None  # [sensor, hour]
    blocks: Ints  # [hour]
    is_validation_hour: Bools  # [hour]
    rng: np.random.Generator
    correctors: dict[int, _Corrector | None] = field(default_factory=dict)  # by round

    def predict_corrections(self, round_index: int, gaps: Gaps, frontier_corrections: list[Floats]) -> Floats:
        """Return the offsets [cell] from linear interpolation, in µg/m³."""
        if round_index not in self.correctors:
            self.correctors[round_index] = self._train_corrector(round_index)
        if (corrector := self.correctors[round_index]) is None:
            return np.zeros(len(gaps.hour), np.float32)
        X, level = self.extractor.extract_features(gaps, self.covariate_estimate, frontier_corrections)
        term_weights = corrector.term_weights[(gaps.length <= _MAX_SHORT_GAP_HOURS).astype(int)]
        return np.asarray((corrector.predict_terms(X) * term_weights).sum(axis=1) * level)

    def _train_corrector(self, round_index: int) -> _Corrector | None:
        gaps, values = self._sample_synthetic_gaps(round_index), self.covariates.values
        validation = self.is_validation_hour[gaps.hour]
        training = ~validation
        if min(validation.sum(), training.sum()) < _MIN_SAMPLE_COUNT:
            return None
        frontier = self._run_earlier_rounds(round_index, gaps)
        X, level = self.extractor.extract_features(gaps, self.covariate_estimate, frontier)
        y = (values[gaps.cells] - gaps.interpolate_values(values)) / level
        weights = level / level.mean()
        slopes = _fit_robust_ridge(X[training], y[training], weights[training])
        residuals = (y - X @ slopes)[training]
        residuals = np.clip(residuals, *np.quantile(residuals, [0.002, 0.998]))
        seed = int(self.rng.integers(2**31))
        perceptron = fit_regressor(
            AVERAGED_MLP, X[training], residuals, _MLP_SETTINGS, weights[training], seed
        )
        corrector = _Corrector(slopes, perceptron)
        for is_short in (0, 1):
            if (rows := validation & ((gaps.length <= _MAX_SHORT_GAP_HOURS) == is_short)).any():
                scale = np.sqrt(weights[rows])
                terms, blocks = (
                    corrector.predict_terms(X[rows]) * scale[:, None],
                    self.blocks[gaps.hour[rows]],
                )
                corrector.term_weights[is_short] = _fit_term_weights(terms, y[rows] * scale, blocks)
        return corrector

    def _sample_synthetic_gaps(self, round_index: int) -> Gaps:
        """Return observed hours, each inside its own synthetic gap, at a depth that the round fills."""
        values, estimate, count = self.covariates.values, self.covariate_estimate, 2 * _MAX_SAMPLE_COUNT
        is_usable = ~np.isnan(values if estimate is None else values + estimate)
        is_usable &= self.covariates.has_pattern(self.pattern)
        if not is_usable.any():
            return Gaps(*np.empty((4, 0), int))
        sensor, hour = np.divmod(self.rng.choice(np.flatnonzero(is_usable), count), values.shape[1])
        low, high = np.log1p(_ROUND_DEPTHS[round_index : round_index + 2])
        near = np.exp(self.rng.uniform(low, high, count)).astype(int)
        far = (near * ((MAX_GAP_HOURS + 2 - near) / near) ** (self.rng.random(count) ** 2)).astype(int)
        backward, forward = np.where(self.rng.random(count) < 0.5, (near, far), (far, near))
        gaps = Gaps(sensor, hour, hour - backward, hour + forward)
        gaps = gaps[(gaps.before >= 0) & (gaps.after < values.shape[1])]
        return gaps[np.flatnonzero(~np.isnan(sum(gaps.get_endpoints(values))))[:_MAX_SAMPLE_COUNT]]

    def _run_earlier_rounds(self, round_index: int, gaps: Gaps) -> list[Floats]:
        """Return the previous round's corrections for synthetic `gaps`, at the two hours where it stops."""
        frontier: list[Floats] = [np.zeros(len(gaps.hour), np.float32)] * 2
        for earlier in range(round_index):
            sides = gaps.move_to_depth(_ROUND_DEPTHS[earlier + 1])
            frontier = [self.predict_corrections(earlier, side, frontier) for side in sides]
        return frontier


def _fit_robust_ridge(X: Floats, y: Floats, weights: Floats) -> Floats:
    """Return the slopes of a ridge regression without intercept. High-leverage rows are down-weighted."""
    X = X.astype(np.float64)
    squared_norms = (X**2).sum(axis=1)
    weighted = X.T * (weights / np.maximum(1, squared_norms / (np.quantile(squared_norms, 0.95) + 1e-9)))
    gram = weighted @ X
    return np.linalg.solve(gram + np.diag(0.01 * np.diag(gram) + 1e-6), weighted @ y)


def _fit_term_weights(terms: Floats, y: Floats, blocks: Ints) -> Floats:
    """Return each term's least-squares weight, shrunk if the gain is small or comes from few blocks.

    A correction with a small mean gain still increases the error on nearly half of all gaps.
    """
    weights: Floats = np.minimum(nnls(terms, y)[0], 1)
    gains = np.bincount(blocks, y**2 - (y - terms @ weights) ** 2)
    if gains.sum() <= 0:
        return np.zeros_like(weights)
    gain = float(gains.sum() / (y**2).sum())
    effective_block_count = float(gains.sum() ** 2 / (gains**2).sum())
    return weights * gain**2 / (gain**2 + _HALF_WEIGHT_GAIN**2) * max(0, 1 - effective_block_count**-2)
