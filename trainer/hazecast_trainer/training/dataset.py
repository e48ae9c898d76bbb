"""One target's origins at a site, the starter's forecasts there, and the samples extracted from both."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.forecasts import LEADS, OUTPUTS
from hazecast_edge.inference.inputs import ModelInputs, build_inputs
from hazecast_edge.inference.onnx_stages import INFERENCE_BATCH_SIZE
from hazecast_edge.pipeline.table_replay import TableWindows, predict_origins
from hazecast_trainer.features.feature_set import LEAD_HOURS
from hazecast_trainer.models.preprocessing import subsample_indices
from hazecast_trainer.training.input_dropout import drop_inputs
from hazecast_trainer.training.samples import SampleExtractor, TrainingSamples, gather_at_offsets
from hazecast_trainer.training.site_history import SiteHistory

# Replaying the starter costs most per distinct hour, and the forecasts of adjacent hours are nearly equal.
_MAX_ORIGIN_HOURS, _MAX_ORIGINS = 4000, 12_000
_BATCH_SIZE = 2 * INFERENCE_BATCH_SIZE


@dataclass(frozen=True)
class Origins:
    """Forecast origins in time order, with the inputs that depend on a replay of the history."""

    sensors: Ints  # [row]: indices into the site's table
    hours: Ints  # [row]
    base: Floats  # [row, lead, output]: the starter's forecast
    uses_outlook: bool  # if False, outlooks were withheld from the starter and are from the features

    def __len__(self) -> int:
        return len(self.hours)

    def select_rows(self, rows: Ints | slice) -> Self:
        return type(self)(self.sensors[rows], self.hours[rows], self.base[rows], self.uses_outlook)


class TrainingDataset:
    """The hours of one `target` at `site`."""

    def __init__(self, site: SiteHistory, target: str) -> None:
        self.site, self.target, self.values = site, target, site.table.get_column(target)
        self.has_reading = ~np.isnan(self.values).all(axis=0)  # [hour]
        self.hour_count = int(self.has_reading.sum())
        self._windows = TableWindows(site.table, site.groups, site.metadata, target)
        self.features = site.graph.build_features(target, self._windows.has_neighbours)
        self._extractor = SampleExtractor(self.features.with_outlook, site.graph)

    def draw_origins(self, uses_outlook: bool, effort: float, seed: int) -> Origins:
        """Return random origins that have a reading and, if `uses_outlook`, an outlook."""
        is_eligible = self.has_reading & (self.site.find_outlook_hours() | (not uses_outlook))
        # The order is the same for every target, so that they share the site's cached outlooks.
        shuffled = np.random.default_rng(seed).permutation(len(is_eligible))
        distinct_hours = np.sort(shuffled[is_eligible[shuffled]][: round(_MAX_ORIGIN_HOURS * effort)])
        hour_indices, sensors = np.nonzero(~np.isnan(self.values[:, distinct_hours].T))
        rows = subsample_indices(round(_MAX_ORIGINS * effort), len(sensors), seed)
        return self.replay_origins(sensors[rows], distinct_hours[hour_indices[rows]], uses_outlook)

    def replay_origins(self, sensors: Ints, hours: Ints, uses_outlook: bool) -> Origins:
        """Run the starter at the given origins, with what it would have learned on a device by then."""
        site, base = self.site, create_nan_array(len(hours), LEADS, len(OUTPUTS))
        if site.starter and len(hours):
            windows = TableWindows(site.table, site.groups, site.starter.info, self.target)
            outlooks = site.outlooks if uses_outlook else ()
            base = predict_origins(site.starter, windows, outlooks, sensors, hours)
        if uses_outlook and len(hours):
            site.replay_outlooks(hours)  # fills the cache in one pass
        return Origins(sensors, hours, base, uses_outlook)

    def build_inputs(self, origins: Origins) -> ModelInputs:
        """Return the site stage's inputs at `origins`, as new arrays."""
        metadata = self.site.metadata
        outlook = create_nan_array(len(origins), LEADS, len(metadata.outlook_channels))
        if origins.uses_outlook:
            outlook = self.site.replay_outlooks(origins.hours)
        windows = self._windows.get_windows(origins.sensors, origins.hours)
        return build_inputs(metadata, self.target, windows, outlook, origins.base)

    def extract_samples(
        self, origins: Origins, leads: Ints, dropout_rng: np.random.Generator | None = None
    ) -> TrainingSamples:
        """Return the samples at `origins` and `leads` [row, lead]. `dropout_rng` masks inputs."""
        observed = gather_at_offsets(self.values, origins.sensors, origins.hours, leads)
        site_mean, batches = float(np.nanmean(self.values)), []
        for start in range(0, len(origins), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            inputs = self.build_inputs(origins.select_rows(rows))
            if dropout_rng:
                drop_inputs(inputs, self.site.metadata.channels.index(self.target), dropout_rng)
            samples = self._extractor.extract_samples(inputs, leads[rows], observed[rows], site_mean)
            batches.append(samples.select_features(self.features.select_set(origins.uses_outlook)))
        return TrainingSamples.concat_batches(batches)

    def extract_features(self, inputs: ModelInputs) -> TrainingSamples:
        """Return samples of `inputs` that have every lead and no targets."""
        leads = np.tile(LEAD_HOURS, (len(inputs.own), 1))
        return self._extractor.extract_samples(inputs, leads, create_nan_array(*leads.shape), site_mean=0)
