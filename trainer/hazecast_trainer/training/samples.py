"""Training samples, computed by running the model's own feature graph."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.data.forecasts import LEADS, OUTPUTS, P50
from hazecast_edge.inference.inputs import ModelInputs
from hazecast_edge.inference.onnx_stages import Stage
from hazecast_trainer.features.feature_set import FeatureSet
from hazecast_trainer.features.site_graph import SiteGraph

# A sample holds one random lead from each of these bands, instead of all 96 leads.
_LEAD_BAND_EDGES = np.array([1, 2, 4, 7, 12, 18, 25, 35, 47, 59, 71, 84, LEADS + 1])
BAND_LEADS = (_LEAD_BAND_EDGES[:-1] + _LEAD_BAND_EDGES[1:] - 1) / 2  # each band's centre

_SOFT_CLIP = 0.6  # in spreads


@dataclass(frozen=True)
class TrainingSamples:
    """Each row is one origin of one sensor. Curves and targets are in the log space of `LogScale`."""

    context: Floats  # [row, feature]
    by_lead: Floats  # [row, lead, feature]
    base: Floats  # [row, lead, output]: the curve to correct
    spread: Floats  # [row, lead]: half the base's p10-p90 interval
    outlook_coverage: Floats  # [row, lead]: 1 within the outlook, and 0 past its end
    target: Floats  # [row, lead]
    weight: Floats  # [row, lead]; 0 where there is no target
    leads: Ints  # [row, lead], in hours
    log_offset: Floats  # [row]: `LogScale.offset`
    reference: Floats  # [row]: `LogScale.reference`
    relative_level: Floats  # [row]: the log ratio of `reference` to the site's mean

    def __len__(self) -> int:
        return len(self.context)

    @classmethod
    def concat_batches(cls, batches: Sequence[Self]) -> Self:
        """Return the rows of all `batches`, in order."""
        return cls(*(np.concatenate([getattr(batch, f.name) for batch in batches]) for f in fields(cls)))

    @property
    def residual(self) -> Floats:
        """The error of the base's median [row, lead] in spreads, softly clipped; 0 without a target.

        Dividing by the spread puts all leads on one scale. With the clipping, least squares takes one step of
        a robust regression, so that any regressor moves the median and not the mean.
        """
        errors = (self.target - self.base[..., P50]) / self.spread
        residual: Floats = np.tanh(errors / _SOFT_CLIP) * (self.weight > 0)
        return residual

    @property
    def clipped_target(self) -> Floats:
        """The target [row, lead], softly clipped to one spread around the base's median."""
        median = self.base[..., P50]
        clipped: Floats = median + self.spread * np.tanh((self.target - median) / self.spread)
        return clipped

    def select_rows(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def select_features(self, features: FeatureSet) -> Self:
        """Keep only `features`, which must be the first columns."""
        context_count, by_lead_count = len(features.context.names), len(features.by_lead.names)
        return replace(
            self, context=self.context[:, :context_count], by_lead=self.by_lead[..., :by_lead_count].copy()
        )

    def to_logs(self, values: Floats) -> Floats:
        """Convert `values` [row, lead] from µg/m³ to log space, with 0 in place of NaN."""
        return _to_logs(values, self.log_offset[:, None], self.reference[:, None])

    def to_concentrations(self, logs: Floats) -> Floats:
        """Convert `logs` [row, ...] from log space to µg/m³."""
        concentrations: Floats = np.maximum(np.exp(logs).T * self.reference - self.log_offset, 0).T
        return concentrations


class SampleExtractor:
    """Runs a feature graph in ONNX Runtime."""

    def __init__(self, features: FeatureSet, graph: SiteGraph) -> None:
        model = graph.base.graph.build_model(
            context=(features.context.to_tensor(), [len(features.context.names)]),
            by_lead=(features.by_lead.to_tensor(), [len(features.by_lead.names), LEADS]),
            base_curve=(graph.base, [len(OUTPUTS), LEADS]),
            spread=(graph.spread, [1, LEADS]),
            coverage=(graph.outlook_coverage, [1, LEADS]),
            log_offset=(graph.history.scale.offset, [1]),
            reference=(graph.history.scale.reference, [1]),
        )
        self._stage = Stage(model.SerializeToString())

    def extract_samples(
        self, inputs: ModelInputs, leads: Ints, observed: Floats, site_mean: float
    ) -> TrainingSamples:
        """Return the samples at `leads` [row, lead], whose targets are `observed` [row, lead] in µg/m³."""
        context, by_lead, base, spread, coverage, log_offset, reference = self._stage.run(inputs._asdict())
        at_leads = np.arange(len(leads))[:, None], slice(None), leads - 1
        return TrainingSamples(
            context=context,
            by_lead=by_lead[at_leads],
            base=base[at_leads],
            spread=spread[at_leads][..., 0],
            outlook_coverage=coverage[at_leads][..., 0],
            target=_to_logs(observed, log_offset, reference),
            weight=(~np.isnan(observed)).astype(np.float32),
            leads=leads,
            log_offset=log_offset[:, 0],
            reference=reference[:, 0],
            relative_level=np.log(reference[:, 0] / np.float32(site_mean + 1)),
        )


def draw_leads(row_count: int, rng: np.random.Generator) -> Ints:
    """Return one random lead from each band, as [row, band]."""
    return rng.integers(_LEAD_BAND_EDGES[:-1], _LEAD_BAND_EDGES[1:], (row_count, len(_LEAD_BAND_EDGES) - 1))


def gather_at_offsets(values: Floats, sensors: Ints, hours: Ints, offsets: Ints) -> Floats:
    """Return `values` [sensor, hour] at `offsets` from `hours`, as [row, offset]; NaN out of range."""
    indices = hours[:, None] + offsets
    in_range = (indices >= 0) & (indices < values.shape[1])
    return np.where(in_range, values[sensors[:, None], indices * in_range], np.float32(np.nan))


def _to_logs(values: Floats, log_offset: Floats, reference: Floats) -> Floats:
    ratios = (np.maximum(values, 0) + log_offset) / reference
    return np.nan_to_num(np.log(ratios))
