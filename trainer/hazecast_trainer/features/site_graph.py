"""Assembles the features of a site's model. Its targets share one graph, so common nodes are stored once."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from hazecast_edge.data.arrays import Ints
from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.inference.metadata import ModelMetadata
from hazecast_trainer.features.channels import ChannelStatistics
from hazecast_trainer.features.curves import (
    BASE_PREFIX,
    build_damped_persistence,
    build_spread,
    convert_starter_forecast,
    select_median,
)
from hazecast_trainer.features.feature_set import LEAD_HOURS, FeatureSet, create_graph_inputs
from hazecast_trainer.features.history_features import encode_history
from hazecast_trainer.features.outlook_features import (
    build_outlook_coverage,
    build_outlook_features,
    build_regional_features,
)
from hazecast_trainer.features.site_features import (
    build_calendar_features,
    build_channel_features,
    build_neighbour_features,
    standardize_measurements,
)

_BASE_SPANS = list(pairwise((0, 6, 24, 48, LEADS)))  # of leads
_LEVEL_NAMES = ("level", *(f"target {span} h ago" for span in ("0", "1", "0-24", "24-48", "0-672")))


class ColumnGroups(NamedTuple):
    """The indices of features that a member treats differently from the others."""

    # Context: the base's level and the season. A linear model of them shrinks towards the climatology.
    climatology: Ints
    levels: Ints  # context: the target's recent levels
    base_context: Ints
    independent_by_lead: Ints  # those that are not computed from the base curve

    @classmethod
    def from_features(cls, features: FeatureSet) -> Self:
        context, by_lead = features.context, features.by_lead
        return cls(
            context.find_columns(BASE_PREFIX, "season ("),
            context.find_columns(*_LEVEL_NAMES),
            context.find_columns(BASE_PREFIX),
            np.setdiff1d(np.arange(len(by_lead.names)), by_lead.find_columns(BASE_PREFIX)),
        )


@dataclass(frozen=True)
class TargetFeatures:
    """One target's features. Those of `history` are the first columns of `with_outlook`."""

    history: FeatureSet
    with_outlook: FeatureSet

    def select_set(self, uses_outlook: bool) -> FeatureSet:
        return self.with_outlook if uses_outlook else self.history


class SiteGraph:
    """The inputs `history` and `base` hold the target of whichever stage is run."""

    def __init__(
        self,
        metadata: ModelMetadata,
        channels: Mapping[str, ChannelStatistics],
        outlook_channels: Mapping[str, ChannelStatistics],
        has_starter: bool,
        include_seasons: bool,
    ) -> None:
        self._metadata, self._inputs = metadata, (inputs := create_graph_inputs(metadata))
        self.history = history = encode_history(inputs.history)
        # The curve that training corrects.
        self.base = (
            convert_starter_forecast(inputs.base, history)
            if has_starter
            else build_damped_persistence(history)
        )
        self.spread = build_spread(self.base)
        self._history_features = history.features + build_calendar_features(inputs.calendar, include_seasons)
        measured = None
        if len(channels) > 1:
            measured = standardize_measurements(inputs, channels)
            self._history_features += build_channel_features(measured)
        self._history_features += self._build_base_features()

        self._outlook_features, self.outlook_coverage = FeatureSet(), self.spread * 0  # [B, 1, lead]
        if outlook_channels:
            self._outlook_features = build_outlook_features(inputs.outlook, outlook_channels, measured)
            self.outlook_coverage = build_outlook_coverage(inputs.outlook)

    def _build_base_features(self) -> FeatureSet:
        features, median = FeatureSet(), select_median(self.base)
        unscaled = median + self.history.scale.compute_log_level().reshape(0, 1, 1)
        features.by_lead.add_block(median, f"{BASE_PREFIX} median")
        features.by_lead.add_block(unscaled, f"{BASE_PREFIX} median, unscaled")
        features.by_lead.add_block(self.spread, f"{BASE_PREFIX} spread")
        kernels = [((start < LEAD_HOURS) & (end >= LEAD_HOURS)) / (end - start) for start, end in _BASE_SPANS]
        features.context.add_block(
            unscaled.reshape(0, -1) @ np.transpose(kernels),
            *(f"{BASE_PREFIX} median in {start + 1}-{end} h" for start, end in _BASE_SPANS),
        )
        return features

    def build_features(self, target: str, has_neighbours: bool) -> TargetFeatures:
        """Return the shared features, with the neighbours' values and a regional forecast of `target`."""
        inputs, metadata = self._inputs, self._metadata
        features, outlook_features = self._history_features, self._outlook_features
        if has_neighbours:
            neighbours = inputs.others.take_indices(metadata.channels.index(target))
            features += build_neighbour_features(neighbours, self.history)
        if target in metadata.outlook_channels:
            regional = inputs.outlook.take_indices(metadata.outlook_channels.index(target))
            outlook_features += build_regional_features(regional, self.history, self.base)
        return TargetFeatures(features, features + outlook_features)
