"""Compares a candidate model with the serving model by a paired test of their backtests on the same hours."""

from collections.abc import Iterable, Sequence
from datetime import UTC
from statistics import geometric_mean
from typing import NamedTuple

import msgspec
import numpy as np

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.forecasts import LEADS, ForecastBatch, compute_pinball_loss
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.inference.forecaster import Forecaster
from hazecast_edge.inference.model_file import Model
from hazecast_edge.pipeline.backtesting import run_backtest
from hazecast_edge.pipeline.target_models import select_model
from hazecast_edge.quality.locations import assign_groups

MIN_SCORED_HOURS = 24  # origins that have at least one observed lead
ERROR_TOLERANCE = 0.1  # µg/m³

_QUANTILE_LEVELS = np.array([0.5, 0.1, 0.5, 0.9], np.float32)  # of OUTPUTS; the mean is scored as a median
_EPSILON = 1e-9  # keeps the ratio of two zero errors defined
_MAX_AUTOCORRELATION = 0.6  # an estimate from two weeks is too noisy to trust beyond this


class ErrorMetrics(msgspec.Struct, frozen=True):
    """Errors in µg/m³, averaged over all leads."""

    median: float  # MAE of the model's p50 before the persistence fallback, which could mask a poor model
    overall: float  # twice the mean pinball loss of the four outputs, which also penalizes a bad interval


class BacktestErrors(NamedTuple):
    """One model's errors, summed by the day that was forecast: its sensors and leads are not independent."""

    hour_count: int
    sample_count: int
    daily_sums: Floats  # [day, metric], for the days with an observation


class TargetComparison(msgspec.Struct, frozen=True):
    hours: int
    candidate: ErrorMetrics
    serving: ErrorMetrics
    limit: ErrorMetrics  # the highest errors of `candidate` that chance explains

    @property
    def clearly_worse(self) -> bool:
        return self.candidate.median > self.limit.median or self.candidate.overall > self.limit.overall

    def __str__(self) -> str:
        candidate, serving = self.candidate, self.serving
        return (
            f"over {self.hours} hours, MAE {candidate.median:.2f} against {serving.median:.2f} µg/m³ "
            f"and overall error {candidate.overall:.2f} against {serving.overall:.2f}"
        )


class ModelComparison(msgspec.Struct, frozen=True):
    targets: dict[str, TargetComparison]  # those with enough scored hours; never empty

    @property
    def better(self) -> bool:
        """Whether both errors are lower in their geometric mean over the targets, and none clearly worse."""
        errors = [(comparison.candidate, comparison.serving) for comparison in self.targets.values()]
        medians = [
            (candidate.median + _EPSILON) / (serving.median + _EPSILON) for candidate, serving in errors
        ]
        overall = [
            (candidate.overall + _EPSILON) / (serving.overall + _EPSILON) for candidate, serving in errors
        ]
        return geometric_mean(medians) < 1 and geometric_mean(overall) < 1 and not self.clearly_worse

    @property
    def clearly_worse(self) -> bool:
        return any(comparison.clearly_worse for comparison in self.targets.values())

    def __str__(self) -> str:
        """Describe the targets that are clearly worse, or else all. PM2.5 alone is not named."""
        if self.targets.keys() == {"pm25"}:
            return str(self.targets["pm25"])
        worse = {
            target: comparison for target, comparison in self.targets.items() if comparison.clearly_worse
        }
        return "; ".join(f"{target} {comparison}" for target, comparison in (worse or self.targets).items())


def compare_models(
    candidate: Model,
    serving: Model,
    table: HourlyTable,
    config: Config,
    start: int,
    outlooks: Sequence[Outlook] = (),
) -> ModelComparison | None:
    """Run `compare_target` for each of `config.targets`. Return None if no target could be compared."""
    targets = {
        target: comparison
        for target in config.targets
        if (comparison := compare_target(target, candidate, serving, table, config, start, outlooks))
    }
    return ModelComparison(targets) if targets else None


def compare_target(
    target: str,
    candidate: Model,
    serving: Model,
    table: HourlyTable,
    config: Config,
    start: int,
    outlooks: Sequence[Outlook] = (),
) -> TargetComparison | None:
    """Backtest both models on the screened `table` from `start`, with the starter for one without `target`.

    `table` and `outlooks` must include the earlier hours that the models learn from. Returns None if neither
    model has `target`, or below MIN_SCORED_HOURS. Raises BadMessageError if `candidate` is not finite.
    """
    if (
        target not in (*candidate.info.targets, *serving.info.targets)
        or np.isnan(table.get_column(target)).all()
    ):
        return None
    groups = assign_groups(table.sensors, config)

    def score_model(model: Model) -> BacktestErrors:
        forecaster = Forecaster(select_model(model, target), UTC, target=target)
        return score_forecasts(run_backtest(forecaster, table, groups, start, outlooks), table, target)

    errors = score_model(candidate)
    if not np.isfinite(errors.daily_sums).all():
        raise BadMessageError(f"the model gives NaN or infinity on this site's hours of {target}")
    return compare_errors(errors, score_model(serving)) if errors.hour_count >= MIN_SCORED_HOURS else None


def score_forecasts(
    batches: Iterable[ForecastBatch], table: HourlyTable, target: str = "pm25"
) -> BacktestErrors:
    """Return the errors of `batches` against their `target` in `table`."""
    values = np.pad(table.get_column(target), ((0, 0), (0, LEADS)), constant_values=np.nan)
    rows = {sensor: row for row, sensor in enumerate(table.sensors)}
    hour_count, hourly_sums = 0, np.zeros((values.shape[1], 3))  # the sample count, then the two metrics
    for batch in batches:
        leads = slice(first := table.get_hour_index(batch.origin) + 1, first + LEADS)
        observed = values[[rows[sensor] for sensor in batch.sensors], leads]
        is_observed = ~np.isnan(observed)
        pinball = compute_pinball_loss(observed[..., None] - batch.curve, _QUANTILE_LEVELS).sum(axis=-1)
        terms = np.stack([is_observed, np.abs(observed - batch.model_median), pinball / 2], axis=-1)
        hourly_sums[leads] += np.where(is_observed[..., None], terms, 0).sum(axis=0)
        hour_count += int(is_observed.any())
    scored = hourly_sums[hourly_sums[:, 0] > 0]
    days = np.array_split(scored[:, 1:], max(round(len(scored) / 24), 1))
    return BacktestErrors(hour_count, int(scored[:, 0].sum()), np.array([day.sum(axis=0) for day in days]))


def compare_errors(candidate: BacktestErrors, serving: BacktestErrors) -> TargetComparison:
    """Return the paired comparison of two backtests of the same hours."""
    candidate_means, serving_means = (
        errors.daily_sums.sum(axis=0) / errors.sample_count for errors in (candidate, serving)
    )
    pairs = zip(candidate.daily_sums.T, serving.daily_sums.T, strict=True)
    margins = np.array([_compute_margin(*pair, candidate.hour_count / 24) for pair in pairs])
    limits = serving_means * (1 + margins) + ERROR_TOLERANCE
    metrics = (ErrorMetrics(*values.tolist()) for values in (candidate_means, serving_means, limits))
    return TargetComparison(candidate.hour_count, *metrics)


def _compute_margin(candidate: Floats, serving: Floats, day_count: float) -> float:
    """Return the relative loss that chance explains, from both models' daily errors [day].

    It is the half-width of a 95% Student's t interval for the log ratio of the totals, plus an allowance for
    a spell of weather that favours one model throughout. The cap applies where days are few or erratic.
    """
    cap: float = 0.15 + 0.8 / day_count**0.5
    if (degrees := len(serving) - 1) < 1 or not (candidate.sum() > 0 and serving.sum() > 0):
        return cap
    residuals = candidate / candidate.sum() - serving / serving.sum()  # the log ratio, linearized
    sum_of_squares = max(float(residuals @ residuals), 1e-18)
    correlation = min(max(float(residuals[1:] @ residuals[:-1]) / sum_of_squares, 0), _MAX_AUTOCORRELATION)
    variance = sum_of_squares * (degrees + 1) / degrees * (1 + correlation) / (1 - correlation)
    t_quantile = 1.96 + 2.4 / degrees + 3 / degrees**2  # within 1% from 3 degrees of freedom; avoids SciPy
    return min(float(np.expm1(t_quantile * variance**0.5)) + 0.7 / day_count, cap)
