"""Standardization and row subsampling."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hazecast_edge.data.arrays import Floats, Ints

MAX_Z_SCORE = 6.0  # limits how far a linear model or a perceptron extrapolates


@dataclass(frozen=True)
class Standardizer:
    """Converts columns to clipped z-scores, for estimators that need equal scales and no NaN."""

    mean: Floats  # [column]
    inverse_std: Floats  # [column]; 0 for a constant column
    scales: Floats | None = None  # [column]; multiply the clipped z-scores

    @classmethod
    def fit(cls, X: Floats, scales: Floats | None = None) -> Self:
        """Estimate the column statistics of `X` [row, column], ignoring NaN."""
        is_missing = np.isnan(X)
        count = np.maximum(len(X) - is_missing.sum(axis=0), 1)
        deviations = np.where(is_missing, 0, X)
        mean = deviations.sum(axis=0, dtype=np.float64) / count
        deviations -= mean.astype(deviations.dtype)
        deviations[is_missing] = 0
        std = np.sqrt(np.einsum("ij,ij->j", deviations, deviations) / count)
        inverse_std = np.divide(1, std, out=np.zeros_like(std), where=std > 1e-6 * (1 + np.abs(mean)))
        return cls(mean.astype(np.float32), inverse_std.astype(np.float32), scales)

    def transform(self, X: Floats) -> Floats:
        """Return the float32 z-scores of `X`, with 0 (the mean) in place of NaN."""
        scores = (X.astype(np.float32, copy=False) - self.mean) * self.inverse_std
        scores[np.isnan(scores)] = 0
        np.clip(scores, -MAX_Z_SCORE, MAX_Z_SCORE, out=scores)
        return np.asarray(scores if self.scales is None else scores * self.scales)


def standardize_columns(X: Floats) -> Floats:
    """Return the z-scores of `X` [row, column] by its own statistics."""
    return Standardizer.fit(X).transform(X)


def subsample_indices(max_count: int, row_count: int, seed: int = 0) -> Ints:
    """Return the sorted indices of up to `max_count` of `row_count` rows, drawn without replacement."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(seed).choice(row_count, max_count, replace=False))
