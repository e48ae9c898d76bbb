"""Robust regression of a reference monitor on one sensor. Arrays are [hour], with PM2.5 in µg/m³."""

import numpy as np
from scipy.stats import spearmanr

from hazecast_edge.config.sensors import LinearCalibration
from hazecast_edge.data.arrays import Bools, Floats, Ints, create_nan_array
from hazecast_edge.quality.calibration import DEFAULT_HUMIDITY, calibrate_pm25

MAX_CLOCK_OFFSET_HOURS = 14  # covers every time zone

_MAX_DAY_FOLDS = 60
_START_COUNT = 200  # random subsets from which the first estimate is chosen
_OUTLIER_SIGMAS = 5  # wide enough that clean data gives the least-squares fit
_MAD_TO_SIGMA = 1.4826
_MIN_SIGMA = 0.05  # µg/m³; keeps rounding errors from being outliers
_GRAM_TOLERANCE = 1e-13  # smaller relative eigenvalues are rounding errors, as with a constant humidity
_MIN_CORRELATION_GAIN = 0.1  # by which an offset must beat no offset


def fit_calibration(pm25: Floats, humidity: Floats, reference: Floats) -> LinearCalibration:
    """Return the robust fit. Its humidity term counts only as far as held-out days support it.

    `pm25` and `reference` have no NaN, and are in time order. Gaps in `humidity` are filled as on the device.
    """
    design = np.column_stack([np.ones(len(pm25)), pm25, np.nan_to_num(humidity, nan=DEFAULT_HUMIDITY)])
    inliers = _find_inliers(design, reference)
    design, reference = design[inliers], reference[inliers]
    has_humidity = np.isnan(humidity).mean() < 0.5
    weight = _choose_humidity_weight(design, reference) if has_humidity else 0
    plain = np.append(_solve_least_squares(design[:, :2], reference), 0)
    offset, slope, humidity_term = (
        (plain + weight * (_solve_least_squares(design, reference) - plain)).round(4).tolist()
    )
    return LinearCalibration(slope, offset, humidity_term)


def predict_held_out(pm25: Floats, humidity: Floats, reference: Floats) -> Floats:
    """Return calibrated `pm25`, each fifth of it by a fit on the other hours."""
    calibrated, folds = create_nan_array(len(pm25)), _assign_folds(len(pm25), 5)
    for is_held_out in folds == np.unique(folds)[:, None]:
        fitted = fit_calibration(pm25[~is_held_out], humidity[~is_held_out], reference[~is_held_out])
        calibrated[is_held_out] = calibrate_pm25(pm25[is_held_out], humidity[is_held_out], fitted)
    return calibrated


def find_clock_offset(pm25: Floats, reference: Floats) -> int:
    """Return the hours by which the timestamps of `pm25` are later than the reference's; 0 if unclear.

    It compares changes over two hours, because levels correlate well at any small offset.
    """
    changes, reference_changes = (values - shift_hours(values, 2) for values in (pm25, reference))
    offsets = range(-MAX_CLOCK_OFFSET_HOURS, MAX_CLOCK_OFFSET_HOURS + 1)
    correlations = {
        offset: compute_rank_correlation(shift_hours(changes, -offset), reference_changes)
        for offset in offsets
    }
    best_offset = max(offsets, key=correlations.__getitem__)
    return best_offset if correlations[best_offset] > max(correlations[0] + _MIN_CORRELATION_GAIN, 0.4) else 0


def shift_hours(values: Floats, hours: int) -> Floats:
    """Return `values` delayed by `hours`, which may be negative, and padded with NaN."""
    source_indices = np.arange(len(values)) - hours
    is_inside = (source_indices >= 0) & (source_indices < len(values))
    shifted = create_nan_array(len(values))
    shifted[is_inside] = values[source_indices[is_inside]]
    return shifted


def compute_rank_correlation(first: Floats, second: Floats) -> float:
    """Return Spearman's correlation where both have values; 0 for under a day of them, or a constant."""
    is_paired = ~np.isnan(first + second)
    first, second = first[is_paired], second[is_paired]
    if len(first) < 24 or not (np.ptp(first) and np.ptp(second)):
        return 0.0
    return float(spearmanr(first, second).statistic)


def _find_inliers(design: Floats, reference: Floats) -> Bools:
    """Return the hours that agree with a robust fit.

    It starts from a least-median fit, because a corrupt sensor value has enough leverage to defeat
    reweighting that starts from least squares.
    """
    subsets: Ints = np.random.default_rng(0).integers(len(design), size=(_START_COUNT, 3 * design.shape[1]))
    starts = np.matvec(np.linalg.pinv(design[subsets]), reference[subsets])
    middle = len(design) // 2  # one partition is several times faster than `np.median`
    coefficients = min(
        starts, key=lambda start: np.partition(abs(design @ start - reference), middle)[middle]
    )
    typical_level = max(float(np.median(reference)), 1)
    for _ in range(5):
        predicted = design @ coefficients
        # Noise grows with the concentration, and the high hours are those that matter most.
        relative_level = np.minimum(predicted, reference) / typical_level
        residuals = abs(predicted - reference) / relative_level.clip(1)
        sigma = max(_MAD_TO_SIGMA * float(np.median(residuals)), _MIN_SIGMA)
        inliers: Bools = residuals <= _OUTLIER_SIGMAS * sigma
        coefficients = _solve_least_squares(design[inliers], reference[inliers])
    return inliers


def _choose_humidity_weight(design: Floats, reference: Floats) -> float:
    """Return the blend of the fits without (0) and with (1) humidity that has the least held-out error."""
    folds = _assign_folds(len(reference), min(max(len(reference) // 24, 2), _MAX_DAY_FOLDS))
    plain, with_humidity = (_cross_validate(terms, reference, folds) for terms in (design[:, :2], design))
    change = with_humidity - plain
    return min(max(float(change @ (reference - plain) / (change @ change + 1e-9)), 0), 1)


def _cross_validate(design: Floats, reference: Floats, folds: Ints) -> Floats:
    """Return each hour's prediction by a least-squares fit on the other `folds`.

    Normal equations are sums over hours, so a fold's are the total less its own.
    """
    fold_starts = np.flatnonzero(np.diff(folds, prepend=-1))
    grams = np.add.reduceat(design[:, :, None] * design[:, None, :], fold_starts)
    moments = np.add.reduceat(design * reference[:, None], fold_starts)
    inverses = np.linalg.pinv(grams.sum(axis=0) - grams, _GRAM_TOLERANCE, hermitian=True)
    return np.asarray(np.vecdot(design, np.matvec(inverses, moments.sum(axis=0) - moments)[folds]))


def _solve_least_squares(design: Floats, reference: Floats) -> Floats:
    coefficients: Floats = np.linalg.lstsq(design, reference)[0]
    return coefficients


def _assign_folds(hour_count: int, fold_count: int) -> Ints:
    """Return each hour's fold, ascending. Random folds would leak, since adjacent hours are correlated."""
    return np.arange(hour_count) * fold_count // hour_count
