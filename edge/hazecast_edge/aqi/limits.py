"""The concentrations at which each pollutant stops being clean, raises an alert and changes category."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hazecast_edge.aqi.index import compute_scale_index, compute_sub_index
from hazecast_edge.aqi.standards import STANDARDS, Scale
from hazecast_edge.config.services import AnswersConfig
from hazecast_edge.data.arrays import Floats

_MAX_CONCENTRATION = 2.0**20  # µg/m³; the upper end of the search for a limit
_BISECTION_STEPS = 32


class PollutantLimits(NamedTuple):
    """Inclusive upper bounds, in µg/m³, that apply to a present concentration."""

    clean: float
    alert: float
    category_bounds: tuple[float, ...]  # of each of the standard's categories but the last
    band_bounds: tuple[float, ...]  # all of the above, ascending: advice is constant within a band

    def get_category_position(self, concentration: float) -> int:
        return bisect_left(self.category_bounds, concentration)


def get_pollutant_limits(settings: AnswersConfig) -> dict[str, PollutantLimits]:
    """Return the limits of each pollutant of the configured standard. `clean` and `level` apply to PM2.5."""
    return _build_limits(settings.standard, settings.clean, settings.alerts.level)


def convert_to_pm25(concentration: ArrayLike, pollutant: str, settings: AnswersConfig) -> Floats:
    """Return the PM2.5 that stands to its clean and alert limits as `concentration` does to its own."""
    source, pm25 = (get_pollutant_limits(settings)[name] for name in (pollutant, "pm25"))
    source_points, pm25_points = ([0, item.clean, item.alert, 1000 * item.alert] for item in (source, pm25))
    return np.asarray(np.interp(np.asarray(concentration, float), source_points, pm25_points))


@cache
def get_scale_bounds(standard_name: str, scale: Scale) -> tuple[float, ...]:
    """Return the concentration on `scale`, in µg/m³, at which each category but the last ends."""
    standard = STANDARDS[standard_name]
    indices = [category.max_index for category in standard.categories[:-1]]
    return tuple(_invert_index(partial(compute_scale_index, standard, scale), indices))


@cache
def _build_limits(
    name: str, pm25_clean: float | None, pm25_alert: float | None
) -> dict[str, PollutantLimits]:
    """Give each pollutant the concentrations whose sub-indices equal those of the standard's PM2.5 limits."""
    standard, limits = STANDARDS[name], {}
    indices = compute_sub_index(standard, [standard.clean_limit, standard.alert_limit]).tolist()
    indices += [category.max_index for category in standard.categories[:-1]]
    for pollutant in standard.scales:
        compute_index = partial(compute_sub_index, standard, pollutant=pollutant)
        clean, alert, *bounds = _invert_index(compute_index, indices)
        if pollutant == "pm25":
            clean, alert = pm25_clean or standard.clean_limit, pm25_alert or standard.alert_limit
        bands = tuple(sorted({clean, alert, *bounds}))
        limits[pollutant] = PollutantLimits(min(clean, alert), alert, tuple(bounds), bands)
    return limits


def _invert_index(compute_index: Callable[[Floats], Floats], indices: list[float]) -> list[float]:
    """Return the highest concentration, in tenths of µg/m³, whose index is at most each of `indices`."""
    low, high = np.zeros(len(indices)), np.full(len(indices), 10 * _MAX_CONCENTRATION)
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) // 2
        is_within = ~(compute_index(middle / 10) > indices)  # true for NaN, below a scale's range
        low, high = np.where(is_within, middle, low), np.where(is_within, high, middle)
    return [tenths / 10 for tenths in low.tolist()]
