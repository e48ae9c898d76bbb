"""Features of the weather outlook. The weather before a predicted hour determines how much accumulates."""

from collections.abc import Mapping

import numpy as np

from hazecast_edge.data.forecasts import LEADS
from hazecast_trainer.features.channels import (
    WIND_COMPONENTS,
    ChannelStatistics,
    StandardizedChannels,
    standardize_channels,
)
from hazecast_trainer.features.curves import BASE_PREFIX, select_median
from hazecast_trainer.features.feature_set import LEAD_HOURS, FeatureSet, compute_span_means
from hazecast_trainer.features.history_features import EncodedHistory
from hazecast_trainer.features.site_features import SHORT_WINDOW_HOURS
from hazecast_trainer.models.onnx_builder import Tensor

_TIME_CONSTANTS = (1.5, 6, 18, 48, -5)  # hours; the negative one looks ahead, since a front may arrive early
_SEASONAL_CHANNELS = ("temperature", "dew_point", "pressure")  # changes are more informative than values
_HORIZONS = (6, 24, LEADS)  # hours
_FADE_HOURS = 4  # before an outlook's end


def build_outlook_coverage(outlook: Tensor) -> Tensor:
    """Return [B, 1, lead]: 1 where `outlook` [B, lead, channel] has a value, fading to 0 at its end."""
    has_outlook = outlook.swap_last_axes().fill_missing()[1].apply_op("ReduceMax", axes=[1])
    later = [
        has_outlook.take_indices(np.minimum(LEAD_HOURS + shift, LEADS) - 1) for shift in (1, _FADE_HOURS)
    ]
    return has_outlook * (later[0] + later[1] + 1) / 3


def build_regional_features(regional: Tensor, history: EncodedHistory, base: Tensor) -> FeatureSet:
    """Return the log ratio of a regional model's forecast of the target, [B, lead], to the median of `base`.

    Its change from lead 1 is free of the regional model's bias at the site.
    """
    values, mask = regional.fill_missing()
    ratios = (history.scale.to_logs(values) - select_median(base).reshape(0, -1)) * mask
    changes = (ratios - ratios.slice_axis(0, 1)) * mask
    features = FeatureSet()
    features.by_lead.add_block(ratios.reshape(0, 1, -1), f"{BASE_PREFIX} gap to the regional forecast")
    features.by_lead.add_block(
        changes.reshape(0, 1, -1), f"{BASE_PREFIX} gap to the regional forecast, from lead 1"
    )
    return features


def build_outlook_features(
    outlook: Tensor, statistics: Mapping[str, ChannelStatistics], measured: StandardizedChannels | None
) -> FeatureSet:
    """Return the features of `outlook` [B, lead, channel], some relative to the `measured` channels."""
    weather, features = (
        standardize_channels(outlook.swap_last_axes(), [*statistics], statistics),
        FeatureSet(),
    )
    has_outlook = weather.mask.apply_op("ReduceMax", axes=[1])
    features.context.add_block(1 - has_outlook.apply_op("ReduceMean", axes=[2], keepdims=0), "no outlook")
    spans = [(LEADS - hours, LEADS) for hours in _HORIZONS]
    means = compute_span_means(weather.scores, weather.mask, spans, LEADS)
    features.context.add_block(
        means.reshape(0, -1),
        *(f"outlook's {name}, next {hours} h" for name in weather.names for hours in _HORIZONS),
    )
    first_day = means.slice_axis(1, 2)
    if measured:
        _add_change_features(features, weather, first_day, measured)

    leads = outlook.graph.add_float16(LEAD_HOURS)
    lags = leads - leads.reshape(-1, 1)  # [outlook hour, lead]
    is_seasonal = np.array([[name in _SEASONAL_CHANNELS] for name in weather.names])
    scores = (weather.scores - first_day * is_seasonal) * weather.mask * (1 + 1.5 * is_seasonal)
    kernels = _create_decay_kernels(lags)
    features.by_lead.add_block(
        (scores @ kernels).reshape(0, -1, LEADS),
        *(f"outlook's {name}, over {hours:g} h" for name in weather.names for hours in _TIME_CONSTANTS),
    )
    if WIND_COMPONENTS[0] in weather.names:
        speeds = abs(weather.select_channels(WIND_COMPONENTS).scores)
        features.by_lead.add_block(
            (speeds @ kernels.slice_axis(LEADS, 3 * LEADS)).reshape(0, -1, LEADS),
            *(
                f"strength of {name}, over {hours} h"
                for name in WIND_COMPONENTS
                for hours in _TIME_CONSTANTS[1:3]
            ),
        )
    _add_box_model_features(features, weather, (lags + 1).clip(0, 1), has_outlook)
    return features


def _add_change_features(
    features: FeatureSet, weather: StandardizedChannels, first_day: Tensor, measured: StandardizedChannels
) -> None:
    """Add the change from the last measured day to the outlook's first, for the channels that both have."""
    if not (shared := [name for name in weather.names if name in measured.names]):
        return
    past, indices = measured.select_channels(shared), [weather.names.index(name) for name in shared]
    has_past, has_future = (mask.apply_op("ReduceMax", axes=[2]) for mask in (past.mask, weather.mask))
    has_both = has_past * has_future.take_indices(indices, axis=1)
    next_day = first_day.take_indices(indices, axis=1)
    last_day = compute_span_means(past.scores, past.mask, [(0, 24)], SHORT_WINDOW_HOURS)
    features.context.add_block(
        ((next_day - last_day) * has_both * 2).reshape(0, -1),
        *(f"outlook's change in {name}" for name in shared),
    )


def _create_decay_kernels(lags: Tensor) -> Tensor:
    """Return the weights of exponential moving averages, as [outlook hour, time constant × lead]."""
    time_constants = np.array(_TIME_CONSTANTS)[:, None]
    ages = lags.reshape(LEADS, 1, LEADS) / time_constants
    normalizer = 1 - np.exp(-1 / abs(time_constants))
    weights: Tensor = (0 - ages).clip(-30, 0).exp() * (ages * 100 + 1).clip(0, 1) * normalizer
    return weights.reshape(LEADS, -1)


def _add_box_model_features(
    features: FeatureSet, weather: StandardizedChannels, cumsum_matrix: Tensor, has_outlook: Tensor
) -> None:
    """Add the log level of box models with constant emission, each with one sink: a wind, or rain.

    The members learn which sinks matter at a site.
    """
    sinks = [(name, sign) for name in WIND_COMPONENTS for sign in (1, -1)] + [("wind_speed", 1), ("rain", 1)]
    if not (sinks := [(name, sign) for name, sign in sinks if name in weather.names]):
        return
    selection = np.array([[sign * (name == channel) for channel in weather.names] for name, sign in sinks])
    strength = (selection @ weather.scores).relu()
    # The rate is capped so that the exponential of a 96-hour sum fits in float32.
    removal = (strength * strength.apply_op("Sqrt") * 0.13 + 0.03).clip(0, 0.8) @ cumsum_matrix
    levels = (removal.exp() @ cumsum_matrix / 15 + 1).log() - removal
    names = [f"box drained by {'' if sign > 0 else 'the opposite of '}{name}" for name, sign in sinks]
    features.by_lead.add_block(levels * (has_outlook * 1.5), *names)
