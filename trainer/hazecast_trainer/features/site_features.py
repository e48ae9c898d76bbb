"""Features that only a site's model has: neighbours, other measured channels and the calendar."""

from collections.abc import Mapping
from itertools import pairwise, product

import numpy as np

from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.inference.inputs import DAYS_PER_YEAR
from hazecast_trainer.features.channels import ChannelStatistics, StandardizedChannels, standardize_channels
from hazecast_trainer.features.feature_set import (
    LEAD_HOURS,
    FeatureSet,
    GraphInputs,
    compute_span_means,
    expand_to_leads,
    format_span_names,
)
from hazecast_trainer.features.history_features import EncodedHistory
from hazecast_trainer.models.onnx_builder import Tensor

SHORT_WINDOW_HOURS = 72  # of the neighbours and of the measured channels
_CHANNEL_SPANS = [(0, 1), (1, 2), (3, 4), (0, 6), (6, 12), (0, 24), (24, 48), (0, 72)]
_CONTRASTS = {  # coefficients on the means over `_CHANNEL_SPANS`
    "now": [1, 0, 0, 0, 0, 0, 0, 0],
    "rise in 1 h": [3, -3, 0, 0, 0, 0, 0, 0],
    "rise in 3 h": [2, 0, -2, 0, 0, 0, 0, 0],
    "over 6 h, against 72": [0, 0, 0, 1.5, 0, 0, 0, -1.5],
    "rise in 6 h": [0, 0, 0, 1.5, -1.5, 0, 0, 0],
    "over 24 h": [0, 0, 0, 0, 0, 1, 0, 0],
    "rise in 24 h": [0, 0, 0, 0, 0, 2, -2, 0],
}
_NEIGHBOUR_SPANS = list(pairwise((0, 1, 2, 3, 6, 12, 24, SHORT_WINDOW_HOURS)))

# By name: the cycles per unit of each calendar input (hour, weekday, day of year), and the phase in cycles.
_Cosines = dict[str, tuple[Floats, float]]


def build_neighbour_features(neighbour_median: Tensor, history: EncodedHistory) -> FeatureSet:
    """Return the log ratio of `neighbour_median` [B, hour] to the sensor's hours. Local peaks decay fast."""
    values, mask = neighbour_median.fill_missing()
    has_both = mask * history.mask.slice_axis(-SHORT_WINDOW_HOURS)
    ratios = (history.scale.to_logs(values) - history.logs.slice_axis(-SHORT_WINDOW_HOURS)) * has_both
    means = compute_span_means(ratios, has_both, _NEIGHBOUR_SPANS, SHORT_WINDOW_HOURS) * 3
    features = FeatureSet()
    features.context.add_block(means, *format_span_names("neighbours' lead", _NEIGHBOUR_SPANS))
    features.context.add_block(1 - has_both.slice_axis(-1), "no neighbours")
    slopes = np.zeros((len(_NEIGHBOUR_SPANS), 1, LEADS))  # the newest span's ratio minus the oldest's
    slopes[[0, -1], 0] = np.outer([1, -1], (1 - np.exp(-LEAD_HOURS / 2)) * np.exp(-LEAD_HOURS / 30))
    features.by_lead.add_block(expand_to_leads(means, slopes, np.zeros((1, LEADS))), "neighbours' lead")
    return features


def standardize_measurements(
    inputs: GraphInputs, statistics: Mapping[str, ChannelStatistics]
) -> StandardizedChannels:
    """Return the measured channels, with the neighbours' median in place of missing values."""
    filled = inputs.own.apply_op("IsNaN").apply_op("Where", inputs.others, inputs.own)
    return standardize_channels(filled.swap_last_axes(), [*statistics], statistics)


def build_channel_features(measured: StandardizedChannels) -> FeatureSet:
    """Return the recent levels and changes of each `measured` channel."""
    means = compute_span_means(measured.scores, measured.mask, _CHANNEL_SPANS, SHORT_WINDOW_HOURS)
    features = FeatureSet()
    features.context.add_block(
        (means @ np.array([*_CONTRASTS.values()]).T).reshape(0, -1),
        *(f"{name} {contrast}" for name in measured.names for contrast in _CONTRASTS),
    )
    return features


def build_calendar_features(calendar: Tensor, include_seasons: bool) -> FeatureSet:
    """Return daily, weekly and, optionally, annual harmonics of `calendar` [B, 3]."""
    features, daily, annual = FeatureSet(), np.array([1 / 24, 0, 0]), np.array([0, 0, 1 / DAYS_PER_YEAR])
    cosines = _create_harmonics("hour", daily, 1)
    if include_seasons:
        cosines |= _create_harmonics("season", annual, 2)
    frequencies, phases = _to_radians(cosines)
    features.context.add_block((calendar @ frequencies.T + phases).apply_op("Cos"), *cosines)

    # These peak early on Sunday (hour 148 of the week), because concentrations lag emissions.
    weekly = {f"weekend {n}": (n * np.array([1, 24, 0]) / 168, -n * 148 / 168) for n in (1, 2)}
    cosines = _create_harmonics("hour predicted", daily, 3) | weekly
    if include_seasons:
        # The sum and the difference of two frequencies let the daily cycle change with the season.
        cosines |= _create_harmonics("season predicted", annual, 2)
        for (operator, sign), cycles in product((("plus", 1), ("minus", -1)), (1, 2)):
            cosines |= _create_harmonics(
                f"{cycles} × hour {operator} season", cycles * daily + sign * annual, 1
            )
    frequencies, phases = _to_radians(cosines)
    angles = expand_to_leads(
        calendar, frequencies.T[..., None] * np.ones(LEADS), phases[:, None] + frequencies[:, :1] * LEAD_HOURS
    )
    amplitudes = np.array([[0.4 if name in weekly else 1] for name in cosines])
    features.by_lead.add_block(angles.apply_op("Cos") * amplitudes, *cosines)
    return features


def _create_harmonics(name: str, frequencies: Floats, count: int) -> _Cosines:
    return {
        f"{name} ({function} {n})": (n * frequencies, phase)
        for n in range(1, count + 1)
        for function, phase in (("cos", 0), ("sin", -0.25))
    }


def _to_radians(cosines: _Cosines) -> tuple[Floats, Floats]:
    frequencies, phases = zip(*cosines.values(), strict=True)
    return 2 * np.pi * np.array(frequencies), 2 * np.pi * np.array(phases)
