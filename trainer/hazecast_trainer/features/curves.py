"""The baseline curve that a model corrects, and the output stage that converts a curve to µg/m³.

Inside the graph, a curve is [B, output, lead] in the log space of `LogScale`.
"""

import numpy as np

from hazecast_edge.data.forecasts import LEADS, OUTPUTS, P50
from hazecast_trainer.features.feature_set import LEAD_HOURS, expand_to_leads
from hazecast_trainer.features.history_features import EncodedHistory
from hazecast_trainer.models.onnx_builder import Tensor

BASE_PREFIX = "base's"  # of the name of every feature that is computed from the base curve
MIN_SMOKE_LEVELS = {"pm25": 55.0, "pm10": 200.0}  # µg/m³; gases have no smoke rule

_MIN_SPREAD = 0.025
_HELD_LEADS, _HOLD_TOLERANCE = 6, 0.03  # in smoke, the starter's median stays this near the last hour's log
# The rest are for a model without a starter.
_SMOKE_RATIO = 10  # the threshold, as a multiple of the window's mean level
# For each output: the fraction of the smoke level that persists, and its half-life in hours.
_SMOKE_FRACTIONS, _SMOKE_HALF_LIVES = np.array([[1], [0.7], [1], [1.25]]), np.array([[60], [10], [48], [240]])


def build_damped_persistence(history: EncodedHistory) -> Tensor:
    """Return a curve that decays from the last hour to the window's mean level."""
    persistence = np.tile(np.exp(-((LEAD_HOURS / 20) ** 0.8)), (len(OUTPUTS), 1))
    offsets = np.array([[0.15], [-1], [0], [1]]) * 0.8 * np.sqrt(1 - persistence**2)
    return expand_to_leads(
        history.anchors, np.array([persistence, 0 * persistence, 1 - persistence]), offsets
    )


def convert_starter_forecast(base: Tensor, history: EncodedHistory) -> Tensor:
    """Return the starter's forecast `base` [B, lead, output], in µg/m³, as a curve."""
    return history.scale.to_logs(base.swap_last_axes().reshape(0, -1)).reshape(0, len(OUTPUTS), LEADS)


def select_median(curve: Tensor) -> Tensor:
    """Return the p50 output of `curve`, as [B, 1, lead]."""
    return curve.slice_axis(P50, P50 + 1, axis=1)


def build_spread(curve: Tensor) -> Tensor:
    """Return half the distance from p10 to p90 of `curve`, as [B, 1, lead]."""
    half_width: Tensor = np.array([[0, -0.5, 0, 0.5]]) @ curve
    return half_width.clip(_MIN_SPREAD, 2)


def restore_base_in_smoke(
    curve: Tensor, base: Tensor, history: EncodedHistory, target: str, max_trained_level: float
) -> Tensor:
    """Fade `curve` to the starter's `base` where its smoke rule is more reliable than a correction.

    That is every lead if the last hour exceeds `max_trained_level` (µg/m³). Below it, the site's history has
    such episodes to learn from, so only the first leads are restored, if the starter holds them.
    """
    if not (min_level := MIN_SMOKE_LEVELS.get(target)):
        return curve
    last_log, last_level = (
        anchors.slice_axis(0, 1).reshape(0, 1, 1)
        for anchors in (history.anchors, history.scale.to_concentrations(history.anchors))
    )

    def build_excess_share(threshold: float) -> Tensor:
        return ((last_level / threshold).clip(1, 1.25) - 1) * 4

    drift = abs(select_median(base).slice_axis(0, _HELD_LEADS) - last_log).apply_op("ReduceMax", axes=[2])
    is_held = (2 - drift * (2 / _HOLD_TOLERANCE)).clip(0, 1) * build_excess_share(min_level)
    held_share = is_held * np.interp(LEAD_HOURS, (_HELD_LEADS, 3 * _HELD_LEADS), (1, 0))
    share = held_share.apply_op("Max", build_excess_share(max(min_level, max_trained_level)))
    return curve + (base - curve) * share


def build_forecast_output(
    curve: Tensor, history: EncodedHistory, max_smoke_threshold: float | None
) -> Tensor:
    """Return `curve` as [B, lead, output] in µg/m³, non-negative and with ordered quantiles.

    A `max_smoke_threshold` of None omits the lower bound for smoke episodes.
    """
    median, unbounded = select_median(curve), 100
    upper = median + unbounded * np.array([[1], [0], [0], [1]])
    lower = median - unbounded * np.array([[1], [1], [0], [0]])
    ordered = curve.apply_op("Min", upper).apply_op("Max", lower).swap_last_axes().reshape(0, -1)
    concentrations = history.scale.to_concentrations(ordered.clip(-8, 6))
    minimum = 0 if max_smoke_threshold is None else _build_smoke_minimum(history, max_smoke_threshold)
    return concentrations.apply_op("Max", minimum).reshape(0, LEADS, len(OUTPUTS))


def _build_smoke_minimum(history: EncodedHistory, max_threshold: float) -> Tensor:
    """Return a lower bound [B, lead × output] in µg/m³, which is 0 outside smoke episodes.

    Far above its training range, a model predicts too fast a decline. The bound starts once two hours have
    exceeded the threshold, and applies in full at 1.5 times the threshold.
    """
    levels = history.scale.to_concentrations(history.anchors)
    sustained = levels.slice_axis(0, 2).apply_op("ReduceMin", axes=[1])
    threshold = levels.slice_axis(2) * _SMOKE_RATIO
    threshold = threshold.clip(MIN_SMOKE_LEVELS["pm25"], max(max_threshold, MIN_SMOKE_LEVELS["pm25"]))
    half_smoke = (sustained * ((sustained / threshold).clip(1, 1.5) - 1)).relu()
    return half_smoke * np.ravel((2 * _SMOKE_FRACTIONS * 0.5 ** (LEAD_HOURS / _SMOKE_HALF_LIVES)).T)
