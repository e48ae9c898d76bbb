"""Turns a model's raw prediction into the published forecast: adapted hourly curves and daily means."""

from datetime import date, datetime, time, timedelta, tzinfo

import msgspec
import numpy as np

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.arrays import Bools, Floats
from hazecast_edge.data.forecasts import LEADS, MEAN, P50, RECENT_HOURS, TARGETS, ForecastBatch
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.adaptation import apply_adaptation
from hazecast_edge.inference.anchoring import anchor_curve, select_anchor_levels
from hazecast_edge.inference.model_file import Model
from hazecast_edge.inference.predictor import Prediction

DAY_COUNT = 4


class Forecaster:
    """Forecasts one `target` with `model`, with local days in `zone`. `threshold` overrides the default."""

    def __init__(
        self, model: Model, zone: tzinfo, threshold: float | None = None, target: str = "pm25"
    ) -> None:
        if target not in model.info.targets:
            raise UserError(
                f"The model does not forecast {target}, only {', '.join(model.info.targets)}. "
                f"Use the starter, or train a model for {target}."
            )
        self.model, self.zone, self.target = model, zone, TARGETS[target]
        model_threshold = model.info.threshold if target == "pm25" else None
        self.threshold = threshold or model_threshold or self.target.threshold
        self._day_shapes = np.array([msgspec.structs.astuple(day) for day in model.info.days], np.float32)

    def adapt_curve(
        self, predicted: Floats, recent: Floats, adaptation_state: Floats
    ) -> tuple[Floats, Bools]:
        """Return the published curve and the fallback mask. `recent` [sensor, hour] ends with the origin."""
        curve, fallback = apply_adaptation(predicted, recent[:, -1], adaptation_state)
        return anchor_curve(curve, select_anchor_levels(recent, self.target.threshold))[0], fallback

    def build_batch(
        self,
        sensors: list[str],
        origin: int,
        observed: Floats,
        prediction: Prediction,
        adaptation_state: Floats,
        provisional: bool = False,
    ) -> ForecastBatch:
        """Return `prediction` adapted to each sensor, with its daily forecasts.

        `observed` holds the target's screened values [sensor, window], ending with `origin`.
        """
        recent = observed[:, -RECENT_HOURS:].astype(np.float32)
        curve, fallback = self.adapt_curve(prediction.curve, recent, adaptation_state)
        first_day, day_mask = build_day_mask(origin, self.zone)
        day_averages = compute_day_averages(curve, recent, day_mask)
        return ForecastBatch(
            origin=origin,
            sensors=sensors,
            curve=curve,
            model_median=prediction.curve[..., P50].copy(),  # a view would keep the whole prediction
            fallback=fallback,
            recent=recent,
            history_hours=observed.shape[1] - np.isnan(observed).sum(axis=1),
            first_day=first_day,
            days=compute_day_forecasts(day_averages, self._day_shapes, self.threshold),
            threshold=self.threshold,
            outlook_issued=prediction.outlook_issued,
            provisional=provisional,
            target=self.target,
        )


def build_day_mask(origin: int, zone: tzinfo) -> tuple[date, Floats]:
    """Return the local date of lead 1, and a 0/1 matrix [day, hour] of each complete day from that date.

    The hour axis holds the `RECENT_HOURS` that end with `origin`, followed by the leads.
    """
    first_day = datetime.fromtimestamp(origin + HOUR, zone).date()
    midnights = [
        datetime.combine(first_day + timedelta(offset), time(), zone).timestamp()
        for offset in range(DAY_COUNT + 1)
    ]
    horizon_end = origin + (LEADS + 1) * HOUR
    boundaries = np.array([midnight for midnight in midnights if midnight <= horizon_end])[:, None]
    hours = origin + HOUR * np.arange(1 - RECENT_HOURS, LEADS + 1)
    return first_day, ((hours >= boundaries[:-1]) & (hours < boundaries[1:])).astype(np.float32)


def compute_day_averages(curve: Floats, recent: Floats, day_mask: Floats) -> Floats:
    """Return each output's average [sensor, day, OUTPUTS]. Past hours contribute their observed values."""
    past_mask, future_mask = day_mask[:, :RECENT_HOURS], day_mask[:, RECENT_HOURS:]
    is_observed = ~np.isnan(recent)
    sums = future_mask @ curve + (np.where(is_observed, recent, 0) @ past_mask.T)[..., None]
    return np.asarray(sums / (is_observed @ past_mask.T + future_mask.sum(axis=1))[..., None])


def compute_day_forecasts(averages: Floats, shapes: Floats, threshold: float) -> Floats:
    """Return the distribution of each daily mean, shaped [sensor, day, DAY_OUTPUTS].

    Hourly errors are only partly correlated, so a daily mean's distribution is narrower and less skewed
    than `averages` suggests. `shapes` [day, (pull, low, high)] holds the calibrated corrections.
    """
    mean, p10, p50, p90 = np.log1p(averages).transpose(2, 0, 1)
    pull, low, high = shapes[: averages.shape[1]].T
    median = p50 + pull * (mean - p50)
    lower_spread, upper_spread = low * (p50 - p10), high * (p90 - p50)
    margin = median - np.float32(np.log1p(threshold))
    # A logistic CDF through the three quantiles: the odds are 9 to 1 at a distance of one spread.
    spread = np.where(margin > 0, lower_spread, upper_spread) + 1e-3
    probability = 0.5 + 0.5 * np.tanh(np.float32(np.log(3)) * margin / spread)
    quantiles = np.expm1(np.maximum([median - lower_spread, median, median + upper_spread], 0))
    return np.array([averages[..., MEAN], *quantiles, probability], np.float32).transpose(1, 2, 0)
