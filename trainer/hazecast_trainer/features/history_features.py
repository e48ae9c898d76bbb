"""Features of a sensor's own hours of the target. They are log ratios, so they transfer between sites.

An ONNX operator's overhead is about as large as its work, so similar features share one matrix product.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.forecasts import LEADS
from hazecast_trainer.features.feature_set import (
    LEAD_HOURS,
    FeatureSet,
    create_hour_ages,
    create_span_kernels,
    expand_to_leads,
    format_span_names,
)
from hazecast_trainer.models.onnx_builder import Tensor, concat_tensors

_WINDOW_DAYS = 28
WINDOW_HOURS = 24 * _WINDOW_DAYS
_MEAN_SPANS = [
    *pairwise([*range(12), *range(12, 30, 2), *range(30, 54, 4), *range(54, 97, 6)]),
    *pairwise(24 * day for day in (0, 1, 2, 3, 4, 5, 6, 7, 10, 14, 21, 28)),
    (0, WINDOW_HOURS),
]
_DAY_SPANS = list(pairwise(range(0, WINDOW_HOURS + 1, 24)))
_COVERAGE_SPANS = [(0, 24), (48, 72), (168, 240), (0, WINDOW_HOURS)]
_LAG_HOURS = (1, 4, 24)
_VOLATILITY_DECAY_DAYS, _CYCLE_DECAY_DAYS = (1, 4, 21), (2, 7, 40)
_CYCLE_AGES = (0, 1, 3, 6, 9, 12, 15, 18, 21, 23)  # hours
_LEAD_KNOTS = (1, 2, 4, 8, 14, 24, 40, 64, 96)


@dataclass(frozen=True)
class LogScale:
    """Converts between µg/m³ and a model's log space: log((value + offset) / reference)."""

    offset: Tensor  # [B, 1]; keeps the logarithm from amplifying noise in clean air
    reference: Tensor  # [B, 1]: the last week's level, plus the offset

    def to_logs(self, values: Tensor) -> Tensor:
        return ((values.relu() + self.offset) / self.reference).log()

    def to_concentrations(self, logs: Tensor) -> Tensor:
        return logs.exp() * self.reference - self.offset

    def compute_log_level(self) -> Tensor:
        """Return the logarithm of the reference level [B, 1], centred on about 20 µg/m³."""
        return self.reference.log() - 3


@dataclass(frozen=True)
class EncodedHistory:
    """A sensor's window of the target in log space, and its features."""

    scale: LogScale
    logs: Tensor  # [B, hour]; 0 where missing
    mask: Tensor  # [B, hour]; 1 where present
    anchors: Tensor  # [B, 3]: the logs of the last hour, the hour before it, and the window's mean level
    features: FeatureSet


def encode_history(history: Tensor) -> EncodedHistory:
    """Encode the target in `history` [B, WINDOW_HOURS]."""
    graph, features = history.graph, FeatureSet()
    values, mask = history.fill_missing()
    ages = create_hour_ages(graph, WINDOW_HOURS)
    week_kernel = (ages / -168).exp()
    level = (values.relu() @ week_kernel) / (mask @ week_kernel + 1e-8)
    offset = level * 0.08 + 0.7
    scale = LogScale(offset, level + offset)
    logs = scale.to_logs(values) * mask
    features.context.add_block(scale.compute_log_level(), "level")

    spans = [*_MEAN_SPANS, *_DAY_SPANS]
    kernels = create_span_kernels(graph, spans, WINDOW_HOURS)
    counts = mask @ kernels + 1e-8
    means = (logs @ kernels) / counts
    features.context.add_block(
        means.slice_axis(0, len(_MEAN_SPANS)), *format_span_names("target", _MEAN_SPANS)
    )
    differences = 2 * np.eye(len(spans), 1) - 2 * np.eye(len(spans), 3, -1)
    features.context.add_block(
        (means @ differences).apply_op("Tanh"), *(f"target rise in {hours} h" for hours in (1, 2, 3))
    )
    selection = np.eye(len(spans))[:, [spans.index(span) for span in _COVERAGE_SPANS]]
    coverage = (counts @ (selection / np.diff(_COVERAGE_SPANS).T) + 0.03).log()
    features.context.add_block(coverage, *format_span_names("coverage", _COVERAGE_SPANS))

    anchors = means.take_indices([0, 1, len(_MEAN_SPANS) - 1])
    trend = means.slice_axis(len(_MEAN_SPANS)) @ _create_day_interpolation(ages)
    anomalies = (logs - trend).clip(-1.5, 1.5) * mask
    _add_volatility_features(features, logs, mask, anomalies, anchors.slice_axis(0, 1))
    _add_daily_cycle_features(features, anomalies, mask)
    _add_lead_features(features, anchors)
    return EncodedHistory(scale, logs, mask, anchors, features)


def _create_day_interpolation(ages: Tensor) -> Tensor:
    """Return the weights [day, hour] that interpolate linearly between the days' midpoints."""
    midpoints = 24 * np.arange(_WINDOW_DAYS)[:, None] + 11.5
    return (1 - abs(ages.reshape(1, -1).clip(11.5, WINDOW_HOURS - 12.5) - midpoints) / 24).relu()


def _add_volatility_features(
    features: FeatureSet, logs: Tensor, mask: Tensor, anomalies: Tensor, last_hour: Tensor
) -> None:
    """Add mean absolute changes and deviations, which indicate how long a change persists."""
    max_lag = max(_LAG_HOURS)

    def slice_lagged(values: Tensor) -> Tensor:
        lagged = [values.slice_axis(max_lag - lag, -lag) for lag in _LAG_HOURS]
        return concat_tensors(lagged).reshape(0, -1, WINDOW_HOURS - max_lag)

    def slice_current(values: Tensor) -> Tensor:
        return values.slice_axis(max_lag).reshape(0, 1, WINDOW_HOURS - max_lag)

    pair_mask = slice_lagged(mask) * slice_current(mask)
    changes = abs(slice_lagged(logs) - slice_current(logs)) * pair_mask
    deviations = abs(concat_tensors([anomalies, logs, (logs - last_hour) * mask, logs.relu()]))
    deviations = deviations.reshape(0, -1, WINDOW_HOURS)
    kernels = (create_hour_ages(logs.graph, WINDOW_HOURS) / (-24 * np.array(_VOLATILITY_DECAY_DAYS))).exp()
    pair_kernels = kernels.slice_axis(max_lag, axis=0)
    means = [
        (changes @ pair_kernels) / (pair_mask @ pair_kernels + 0.3),
        (deviations @ kernels) / (mask @ kernels + 0.3).reshape(0, 1, -1),
    ]
    names = [f"change in {lag} h" for lag in _LAG_HOURS]
    names += ["swing in a day", "spread", "gap to the last hour", "excess"]
    features.context.add_block(
        (concat_tensors(means, axis=1) * 4 + 0.08).log().reshape(0, -1),
        *(f"{name} over {days} d" for name in names for days in _VOLATILITY_DECAY_DAYS),
    )


def _add_daily_cycle_features(features: FeatureSet, anomalies: Tensor, mask: Tensor) -> None:
    """Add the mean anomaly by hour of day, at several decay rates. A cycle starts at the hour of lead 1."""
    day_weights = np.exp(-np.arange(_WINDOW_DAYS)[::-1] / np.array(_CYCLE_DECAY_DAYS)[:, None])
    taps = (-1, 0.2), (0, 0.6), (1, 0.2)
    smoothing = sum(weight * np.roll(np.eye(24), shift, axis=1) for shift, weight in taps)
    sums, counts = (day_weights @ hourly.reshape(0, _WINDOW_DAYS, 24) for hourly in (anomalies, mask))
    cycles = (sums @ (3 * smoothing)) / (counts @ smoothing + 0.5)
    names = [f"daily cycle over {days} d" for days in _CYCLE_DECAY_DAYS]

    tiled = np.tile(np.eye(24), LEADS // 24)
    relative_to_origin = (tiled - np.eye(24)[:, 23:]) * np.exp(-LEAD_HOURS / 12)
    features.by_lead.add_block(
        (cycles @ mask.graph.add_float16(np.hstack([tiled, relative_to_origin]))).reshape(0, -1, LEADS),
        *(name + suffix for name in names for suffix in ("", ", from the origin")),
    )
    features.context.add_block(
        abs(cycles).apply_op("ReduceMean", axes=[2], keepdims=0), *(f"size of {name}" for name in names)
    )
    features.context.add_block(
        cycles.reshape(0, -1).take_indices(
            [24 * cycle + 23 - age for cycle in (1, 2) for age in _CYCLE_AGES]
        ),
        *(f"{name}, {age} h ago" for name in names[1:] for age in _CYCLE_AGES),
    )


def _add_lead_features(features: FeatureSet, anchors: Tensor) -> None:
    """Add a linear spline basis over the leads, and the last hour decayed at two rates."""
    basis: Floats = np.array([np.interp(LEAD_HOURS, _LEAD_KNOTS, row) for row in np.eye(len(_LEAD_KNOTS))])
    offsets = np.vstack([basis, np.zeros((2, LEADS))])
    slopes = np.zeros((3, *offsets.shape))
    slopes[0, -2:] = np.exp(-LEAD_HOURS / np.array([[4], [24]]))
    names = [f"lead near {knot}" for knot in _LEAD_KNOTS]
    names += ["last hour, fading fast", "last hour, fading slowly"]
    features.by_lead.add_block(expand_to_leads(anchors, slopes, offsets), *names)
