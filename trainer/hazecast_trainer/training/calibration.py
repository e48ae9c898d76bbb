"""Calibrates the members' weights and the interval widths, on out-of-fold predictions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from joblib import parallel_config

from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.data.forecasts import LEADS, OUTPUTS, P10, P50, P90, RECENT_HOURS
from hazecast_edge.data.times import HOUR, create_fixed_zone
from hazecast_edge.inference.forecaster import DAY_COUNT, build_day_mask, compute_day_averages
from hazecast_edge.inference.metadata import DayShape
from hazecast_trainer.evaluation.observations import MIN_HOURS_PER_DAY
from hazecast_trainer.features.curves import select_median
from hazecast_trainer.features.feature_set import LEAD_HOURS
from hazecast_trainer.models.onnx_builder import Tensor
from hazecast_trainer.training.samples import TrainingSamples
from hazecast_trainer.tuning.search import SearchResult, run_search
from hazecast_trainer.tuning.space import Dimension, Settings

OBSERVED_OFFSETS = np.arange(1 - RECENT_HOURS, LEADS + 1)  # from the origin: the recent hours, then the leads

_LEAD_BANDS = [(1, 3), (4, 12), (13, 36), (37, LEADS)]  # inclusive
_BAND_CENTRES = [2, 7, 24, 60]  # leads; values are interpolated between them
_HALF_CREDIBILITY_HOURS = 30 * 24
_WEIGHT_TRIAL_COUNT = 250
_SHRINKAGE_LEADS = (2, 12, 60)  # the knots of the correction's scale
_WEIGHT_PENALTY = 0.002  # on the squared weights; a smaller gain is mostly noise
_MIN_MEMBER_WEIGHT = 0.03  # a member that never reaches it is left out of the file


def compute_credibility(hour_count: int) -> float:
    """Return the weight, in [0, 1), of an estimate from `hour_count` hours against its prior.

    A few weeks contain only a few episodes, so estimates from them are mostly noise.
    """
    return hour_count / (hour_count + _HALF_CREDIBILITY_HOURS)


class RelativeError:
    """The MAE of a shifted median on the `rows` of `samples`, relative to the base's, averaged over bands."""

    def __init__(self, samples: TrainingSamples, rows: Bools) -> None:
        self._spread, self._median = samples.spread[rows], np.exp(samples.base[rows, :, P50])
        self._target, self._weight = (
            np.exp(samples.target[rows]),
            (samples.weight.T * samples.reference).T[rows],
        )
        self._base_errors = self._sum_errors(np.zeros_like(self._spread))

    def measure_shifts(self, shifts: Floats) -> float:
        """Return the ratio for `shifts` [row, band], which are in spreads."""
        is_scored = self._base_errors > 0
        ratios = self._sum_errors(shifts)[is_scored] / self._base_errors[is_scored]
        return float(ratios.mean()) if len(ratios) else 1

    def _sum_errors(self, shifts: Floats) -> Floats:
        predicted = self._median * np.exp(shifts * self._spread)
        sums: Floats = (abs(predicted - self._target) * self._weight).sum(axis=0, dtype=np.float64)
        return sums


def tune_member_weights(
    samples: TrainingSamples, rows: Bools, shifts: Floats, tuner: str, effort: float, seed: int
) -> tuple[Floats, SearchResult]:
    """Return the weights [member, lead] of the out-of-fold `shifts` [member, row, band] at `rows`.

    A weight is the member's share, which changes linearly in the logarithm of the lead, times a common scale.
    """
    member_count, error, leads = len(shifts), RelativeError(samples, rows), samples.leads[rows] - 1
    space = {f"scale at {lead} h": Dimension(0, 1.5, 0.8) for lead in _SHRINKAGE_LEADS}
    if member_count > 1:
        space |= {
            f"member {index} at {lead} h": Dimension(0, 1, 0.5)
            for index in range(member_count)
            for lead in (1, LEADS)
        }
    log_leads, scored_shifts = np.log(LEAD_HOURS), shifts[:, rows]

    def decode_weights(settings: Settings) -> Floats:
        scale_knots, ends = np.split([*settings.values()], [len(_SHRINKAGE_LEADS)])
        scale = np.interp(log_leads, np.log(_SHRINKAGE_LEADS), scale_knots)
        pairs = ends.reshape(-1, 2) if len(ends) else [(1, 1)]
        shares = np.array([np.interp(log_leads, log_leads[[0, -1]], pair) for pair in pairs]) + 1e-3
        weights: Floats = (scale * shares / shares.sum(axis=0)).astype(np.float32)
        return weights

    def score_weights(settings: Settings) -> float:
        weights = decode_weights(settings)
        ratio = error.measure_shifts((weights[:, leads] * scored_shifts).sum(axis=0))
        return ratio + _WEIGHT_PENALTY * float((weights**2).sum(axis=0).mean())

    trial_count = round(_WEIGHT_TRIAL_COUNT * max(effort, 0.3))
    with parallel_config("threading", n_jobs=1):  # a trial takes less time than its dispatch
        search = run_search(score_weights, space, tuner, max_trials=trial_count, seed=seed)
    weights = decode_weights(search.best_settings)
    return weights * (weights.max(axis=1, keepdims=True) >= _MIN_MEMBER_WEIGHT), search


@dataclass(frozen=True)
class Calibration:
    """Combines the base curve with the members' predictions, in log space."""

    member_weights: Floats  # [member, lead]
    width_factors: Floats  # [lead, output]: multiply each output's distance from the median

    @classmethod
    def fit(
        cls, samples: TrainingSamples, shifts: Floats, member_weights: Floats, credibility: float
    ) -> Self:
        """Shrink `member_weights`, and fit the widths. `shifts` [member, row, lead] must be out of fold."""
        factors = np.ones((LEADS, len(OUTPUTS)), np.float32)
        calibration = cls(member_weights * np.float32(credibility), factors)
        curve = calibration.predict(samples, shifts)
        errors = samples.target - curve[..., P50]
        bands = [
            (samples.weight > 0) & (samples.leads >= first) & (samples.leads <= last)
            for first, last in _LEAD_BANDS
        ]
        for output, sign in ((P10, -1), (P90, 1)):
            ratios = sign * errors / np.maximum(sign * (curve[..., output] - curve[..., P50]), 0.01)
            by_band = np.clip([_compute_p90(ratios[cells], 1) for cells in bands], 0.5, 2)
            factors[:, output] = np.interp(LEAD_HOURS, _BAND_CENTRES, by_band ** (credibility**2))
        return calibration

    def predict(self, samples: TrainingSamples, shifts: Floats) -> Floats:
        """Return the curve [row, lead, output] for the members' `shifts` [member, row, lead]."""
        leads, median = samples.leads - 1, samples.base[..., P50, None]
        shift = (self.member_weights[:, leads] * shifts).sum(axis=0) * samples.spread
        curve: Floats = median + shift[..., None] + (samples.base - median) * self.width_factors[leads]
        return curve

    def to_tensor(self, base: Tensor, spread: Tensor, shifts: dict[int, Tensor]) -> Tensor:
        """Add `predict` to a graph, where curves are [B, output, lead]. `shifts` are [B, lead], by member."""
        median = select_median(base)
        curve = median + (base - median) * base.graph.add_float16(self.width_factors.T)
        for index, shift in shifts.items():
            curve += (shift * base.graph.add_float16(self.member_weights[index])).reshape(0, 1, -1) * spread
        return curve


def fit_day_shapes(
    curves: Floats, observed: Floats, local_hours: Ints, priors: tuple[DayShape, ...], credibility: float
) -> tuple[DayShape, ...]:
    """Return, for each forecast day, the parameters that turn hourly quantiles into those of a daily mean.

    `curves` is [row, lead, output] and `observed` is [row, OBSERVED_OFFSETS], both in µg/m³. `local_hours`
    holds each origin's hour of day. Estimates are shrunk towards `priors` by `credibility`.
    """
    predicted, daily_means = (
        np.empty((len(curves), DAY_COUNT, len(OUTPUTS))),
        np.empty((len(curves), DAY_COUNT)),
    )
    for hour in np.unique(local_hours).tolist():
        rows, day_mask = local_hours == hour, build_day_mask(hour * HOUR, create_fixed_zone(0))[1]
        predicted[rows] = compute_day_averages(curves[rows], observed[rows, :RECENT_HOURS], day_mask)
        counts = ~np.isnan(observed[rows]) @ day_mask.T
        sums = np.nan_to_num(observed[rows]) @ day_mask.T
        daily_means[rows] = sums / np.where(counts >= MIN_HOURS_PER_DAY, counts, np.nan)
    return tuple(
        _fit_day_shape(predicted[:, day], daily_means[:, day], prior, credibility)
        for day, prior in enumerate(priors)
    )


def _fit_day_shape(predicted: Floats, daily_means: Floats, prior: DayShape, credibility: float) -> DayShape:
    is_observed = ~np.isnan(daily_means)
    observed, (mean, p10, p50, p90) = np.log1p(daily_means[is_observed]), np.log1p(predicted[is_observed]).T
    pulls = np.linspace(0, 1, 11)
    losses = np.abs(observed - p50 - pulls[:, None] * (mean - p50)).sum(axis=1)
    pull = prior.pull + credibility * (pulls[losses.argmin()] - prior.pull) * is_observed.any()
    errors = observed - p50 - pull * (mean - p50)

    def fit_factor(ratios: Floats, default: float) -> float:
        return float(default + credibility * (np.clip(_compute_p90(ratios, default), 0.3, 1.5) - default))

    low = fit_factor(-errors / np.maximum(p50 - p10, 1e-3), prior.low)
    high = fit_factor(errors / np.maximum(p90 - p50, 1e-3), prior.high)
    return DayShape(*(round(float(value), 3) for value in (pull, low, high)))


def _compute_p90(values: Floats, default: float) -> float:
    return float(np.quantile(values, 0.9)) if len(values) else default
