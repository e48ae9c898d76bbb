"""Online adaptation: scores past forecasts, recalibrates intervals, and falls back to persistence.

The state is one row of `STATE_SIZE` floats per sensor, which is stored as is. All functions are pure.
"""

from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Any

import numpy as np

from hazecast_edge.data.arrays import Bools, Floats
from hazecast_edge.data.forecasts import LEADS, OUTPUTS, P10, P50, P90

LEAD_BANDS = ((1, 6), (7, 24), (25, 48), (49, 96))  # first and last lead
SCORING_HOURS = LEADS + 1  # the observed hours that one update reads

# A row holds each of these statistics for every band, followed by the two fallback values.
_LOWER_SCALE, _UPPER_SCALE, _COUNT, _WEIGHT, _ERROR, _PERSISTENCE_ERROR, _COVERED = range(7)
_BAND_VALUE_COUNT = 7 * len(LEAD_BANDS)
_CUSUM, _FALLBACK_FLAG = _BAND_VALUE_COUNT, _BAND_VALUE_COUNT + 1
STATE_SIZE = _BAND_VALUE_COUNT + 2

_DECAY = np.float32(1 - 1 / 720)  # per hour, so the scores reflect about a month
_LEARNING_RATES = np.array([0.008, 0.005, 0.003, 0.002], np.float32)  # long leads' errors are correlated
_MIN_LOG_SCALE, _MAX_LOG_SCALE = -0.5, 0.9
_FALLBACK_ERROR_RATIO = 1.25  # of the model's error to that of persistence
_ENTER_FALLBACK, _EXIT_FALLBACK = 48, 36  # CUSUM thresholds; it grows by at most 1 per hour

_BAND_STARTS = np.array([first - 1 for first, _ in LEAD_BANDS])
_BAND_SIZES = np.array([last - first + 1 for first, last in LEAD_BANDS])
_LEADS = np.arange(1, LEADS + 1)
_BAND_LAST_LEAD = np.repeat([last for _, last in LEAD_BANDS], _BAND_SIZES)  # [lead]
_BAND_MASK = np.repeat(np.eye(len(LEAD_BANDS), dtype=np.float32), _BAND_SIZES, axis=0)  # [lead, band]
_PERSISTENCE_LOG_SPREAD = (0.25 * _LEADS**0.3).astype(np.float32)


def create_adaptation_state(sensor_count: int) -> Floats:
    """Return the initial state, shaped [sensor_count, STATE_SIZE], which leaves forecasts unchanged."""
    return np.zeros((sensor_count, STATE_SIZE), np.float32)


def update_adaptation_state(
    state: Floats, observed: Floats, get_issued: Callable[[int], tuple[Floats, Floats]]
) -> Floats:
    """Return `state` after one hour. Each band of a past forecast is scored when its last hour arrives.

    `observed` is [sensor, at least SCORING_HOURS], ending with this hour. `get_issued(hours_ago)` returns
    that origin's published curve and model median, with NaN for sensors that had no forecast.
    """
    curve = np.empty((len(state), LEADS, len(OUTPUTS)), np.float32)
    median = np.empty((len(state), LEADS), np.float32)
    for first, last in LEAD_BANDS:
        issued_curve, issued_median = get_issued(last)
        band = slice(first - 1, last)
        curve[:, band], median[:, band] = issued_curve[:, band], issued_median[:, band]
    actual, persistence = observed[:, _LEADS - _BAND_LAST_LEAD - 1], observed[:, -_BAND_LAST_LEAD - 1]
    is_scored = ~np.isnan(actual + persistence + median)
    p10, p90 = curve[..., P10], curve[..., P90]
    scores = np.array(  # in the order of a row's statistics
        [
            _compute_soft_exceedance(p10, actual),
            _compute_soft_exceedance(actual, p90),
            is_scored,
            np.abs(median - actual),
            np.abs(persistence - actual),
            (p10 <= actual) & (actual <= p90),
        ],
        np.float32,
    )
    sums = np.add.reduceat(np.where(is_scored, scores, 0), _BAND_STARTS, axis=2).transpose(1, 0, 2)
    count = sums[:, 2]

    updated = state.copy()
    bands = updated[:, :_BAND_VALUE_COUNT].reshape(len(updated), -1, len(LEAD_BANDS))
    steps = _LEARNING_RATES * (sums[:, :2] - 0.1 * count[:, None]) / _BAND_SIZES
    bands[:, :_COUNT] = (bands[:, :_COUNT] + steps).clip(_MIN_LOG_SCALE, _MAX_LOG_SCALE)
    bands[:, _COUNT] += count
    bands[:, _WEIGHT:] = np.where(count > 0, _DECAY, 1)[:, None] * bands[:, _WEIGHT:] + sums[:, 2:]
    _update_fallback(updated, count, error=sums[:, 3], persistence_error=sums[:, 4])
    return updated


def apply_adaptation(curve: Floats, last_observed: Floats, state: Floats) -> tuple[Floats, Bools]:
    """Return `curve` [sensor, lead - 1, OUTPUTS] with recalibrated intervals, and a fallback mask [sensor].

    Where the mask is set, persistence of `last_observed` replaces the model's prediction.
    """
    fallback = state[:, _FALLBACK_FLAG] > 0
    curve = curve.copy()
    if fallback.any():
        factors = np.exp(_PERSISTENCE_LOG_SPREAD[:, None] * np.array([0, -1, 0, 1], np.float32))
        curve[fallback] = np.maximum((last_observed[fallback, None, None] + 1) * factors - 1, 0)
    median, center = curve[..., P50], curve[..., P50] + 1
    for output, statistic, bounds in ((P10, _LOWER_SCALE, (0, median)), (P90, _UPPER_SCALE, (median, None))):
        log_scales = state[:, statistic * len(LEAD_BANDS) : (statistic + 1) * len(LEAD_BANDS)]
        scales = np.exp(log_scales) @ _BAND_MASK.T
        quantile = center * np.exp(scales * np.log((curve[..., output] + 1) / center)) - 1
        curve[..., output] = quantile.clip(*bounds)  # rounding may cross the median
    return curve, fallback


def compute_live_skill(state_row: Floats) -> dict[str, Any]:
    """Return one sensor's scores by band of leads, as `status` prints them.

    `count` covers all time. The other scores are exponentially weighted, and None without data.
    """
    bands = state_row[:_BAND_VALUE_COUNT].reshape(-1, len(LEAD_BANDS)).T.tolist()

    def compute_mean(band: list[float], statistic: int) -> float | None:
        return round(band[statistic] / band[_WEIGHT], 3) if band[_WEIGHT] > 1e-6 else None

    return {
        "fallback": bool(state_row[_FALLBACK_FLAG]),
        "bands": [
            {
                "leads": f"{first}-{last}",
                "count": int(band[_COUNT]),
                "mae": compute_mean(band, _ERROR),
                "persistence_mae": compute_mean(band, _PERSISTENCE_ERROR),
                "coverage": compute_mean(band, _COVERED),
            }
            for (first, last), band in zip(LEAD_BANDS, bands, strict=True)
        ],
    }


def compute_mean_live_skill(state_rows: Iterable[Floats | None]) -> dict[str, float] | None:
    """Return `mae`, `persistence_mae` and `coverage` over all sensors and bands, weighted by count.

    Rows that are None are skipped. Return None if no forecast has been scored.
    """
    bands = [band for row in state_rows if row is not None for band in compute_live_skill(row)["bands"]]
    if not (scored_bands := [band for band in bands if band["mae"] is not None]):
        return None
    counts = [band["count"] for band in scored_bands]
    return {
        name: fmean([band[name] for band in scored_bands], counts)
        for name in ("mae", "persistence_mae", "coverage")
    }


def _compute_soft_exceedance(value: Floats, bound: Floats) -> Floats:
    """Return 1 above `bound` and 0 below. The ramp between keeps rounding from diverging across CPUs."""
    ramp: Floats = 0.5 + 50 * (value - bound) / (bound + 1)
    return ramp.clip(0, 1)


def _update_fallback(state: Floats, count: Floats, error: Floats, persistence_error: Floats) -> None:
    """Update, in place, a CUSUM of the model's excess error. It takes days to reach its threshold."""
    in_fallback = state[:, _FALLBACK_FLAG] > 0
    allowed_error = persistence_error * np.where(in_fallback, 1, _FALLBACK_ERROR_RATIO)[:, None]
    # `count` adds 1 µg/m³ per forecast to the divisor, which discounts negligible differences.
    band_excess = (error - allowed_error) / (error + allowed_error + count + 1e-6)
    mean_excess = band_excess.sum(axis=1) / np.maximum((count > 0).sum(axis=1), 1)
    cusum = (state[:, _CUSUM] + mean_excess).clip(0, _ENTER_FALLBACK)
    state[:, _CUSUM] = cusum
    state[:, _FALLBACK_FLAG] = cusum >= np.where(in_fallback, _EXIT_FALLBACK, _ENTER_FALLBACK)
