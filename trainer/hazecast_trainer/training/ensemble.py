"""The members that correct the base curve. Each has one regressor, and returns a shift in spreads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

from hazecast_edge.data.arrays import Floats, Ints
from hazecast_edge.data.forecasts import LEADS, P50
from hazecast_trainer.features.curves import select_median
from hazecast_trainer.features.feature_set import LEAD_HOURS, FeatureSet
from hazecast_trainer.features.site_graph import ColumnGroups, SiteGraph
from hazecast_trainer.models.estimators import (
    AVERAGED_MLP,
    GRADIENT_BOOSTING,
    MLP,
    EstimatorFamily,
    create_band_ridge,
    create_custom_family,
    get_family,
)
from hazecast_trainer.models.onnx_builder import Tensor, concat_tensors
from hazecast_trainer.models.preprocessing import subsample_indices
from hazecast_trainer.models.regressor import Regressor, fit_regressor
from hazecast_trainer.registry import BLEND
from hazecast_trainer.training.samples import BAND_LEADS, TrainingSamples
from hazecast_trainer.tuning.space import Dimension, SearchSpace, Settings, get_default_settings

COMMON_SPACE = {
    "features": Dimension(0.2, 1, 0.7),  # the fraction that is kept, from the top of the ranking
    "repaired": Dimension(0, 1, 0.3),  # the sample weight of an imputed target
    "memory": Dimension(1, 20, 5, log=True),  # the years after which a sample's weight halves
    "level_power": Dimension(0, 1, 0.5),  # of the level in a sample's weight: 0 fits ratios, 1 fits µg/m³
}
_DIRECT_SPACE = {"climatology": Dimension(1, 8, 3, log=True)}  # the scale of `ColumnGroups.climatology`
_SIZE_SETTINGS = ("units", "trees", "leaves")  # the hyperparameters that determine a member's file size
_PREDICTION_BATCH_SIZE = 256  # origins
_BAND_INTERPOLATION = np.array(
    [np.interp(LEAD_HOURS, BAND_LEADS, row) for row in np.eye(len(BAND_LEADS))], np.float32
)
# Long leads have few independent episodes, so their errors get less weight in a direct member's loss.
_BAND_SCALES = (BAND_LEADS**-0.25).astype(np.float32)
# The base is hard to beat at the first leads, so an independent member's shift grows with the lead.
_INDEPENDENT_SCALES = (LEAD_HOURS / (LEAD_HOURS + 6)).astype(np.float32)


class MemberKind(Enum):
    """What a member's regressor predicts."""

    DIRECT = auto()  # `TrainingSamples.residual` in all lead bands at once, from the origin's features
    BY_LEAD = auto()  # the residual at one lead, from the features of the origin and of that lead
    # The target at one lead, without any feature of the base. A penalty draws the other kinds towards the
    # base, so they keep its noise; averaging with a separate forecast reduces it.
    INDEPENDENT = auto()


@dataclass(frozen=True)
class MemberSpec:
    """How to fit one member. The first member of a model gets the tuned settings."""

    name: str
    family: EstimatorFamily
    kind: MemberKind = MemberKind.BY_LEAD
    settings: Mapping[str, float] = field(default_factory=dict)  # override the family's defaults
    max_context_count: int | None = None  # of the selected features
    max_cell_count: int = 40_000  # pairs of origin and lead, unless it is direct


_HISTORY_MEMBERS = (
    MemberSpec("ridge", create_band_ridge(BAND_LEADS), MemberKind.DIRECT),
    MemberSpec(
        "direct mlp", MLP, MemberKind.DIRECT, {"decay": 10, "rate": 0.003, "epochs": 12, "climatology": 1}
    ),
    MemberSpec(
        "independent mlp",
        AVERAGED_MLP,
        MemberKind.INDEPENDENT,
        {"units": 32, "decay": 0.5, "rate": 0.004, "steps": 480},
        max_context_count=16,
        max_cell_count=80_000,
    ),
)
# Weather has thresholds and interactions, so it needs more capacity at each lead.
_OUTLOOK_MEMBERS = (
    *_HISTORY_MEMBERS,
    MemberSpec(
        "mlp",
        AVERAGED_MLP,
        settings={"units": 40, "decay": 1, "rate": 0.004, "steps": 720},
        max_context_count=40,
        max_cell_count=80_000,
    ),
    MemberSpec(
        "boosting",
        GRADIENT_BOOSTING,
        settings={"trees": 32, "rate": 0.13, "leaves": 12, "leaf_rows": 200, "column_share": 0.25},
        max_context_count=24,
    ),
)


@dataclass(frozen=True)
class Member:
    """One fitted regressor of an ensemble."""

    spec: MemberSpec
    columns: Ints  # the context features that it reads
    lead_columns: Ints  # the same, of each lead's features
    regressor: Regressor

    def predict(self, samples: TrainingSamples) -> Floats:
        """Return the shift [row, lead] of the base's median, in spreads."""
        context = samples.context[:, self.columns]
        if self.spec.kind is MemberKind.DIRECT:
            curves = (self.regressor.predict(context) / _BAND_SCALES) @ _BAND_INTERPOLATION
            return np.take_along_axis(curves, samples.leads - 1, axis=1)
        starts = range(0, len(context), _PREDICTION_BATCH_SIZE)
        batches = [
            self.regressor.predict(
                flatten_leads(context[rows], samples.by_lead[rows].take(self.lead_columns, 2))
            )
            for rows in (slice(start, start + _PREDICTION_BATCH_SIZE) for start in starts)
        ]
        predictions = np.concatenate(batches).reshape(len(context), -1)
        if self.spec.kind is MemberKind.INDEPENDENT:
            gaps = (predictions - samples.base[..., P50]) / samples.spread
            predictions = np.tanh(gaps) * _INDEPENDENT_SCALES[samples.leads - 1]
        return predictions

    def to_tensor(self, features: FeatureSet, graph: SiteGraph) -> Tensor:
        """Add `predict` to the graph, and return [B, lead]."""
        context = features.context.to_tensor().take_indices(self.columns)
        if self.spec.kind is MemberKind.DIRECT:
            return (self.regressor.to_tensor(context) / _BAND_SCALES) @ _BAND_INTERPOLATION
        repeated = context.reshape(0, 1, -1) * np.ones((LEADS, 1))
        by_lead = features.by_lead.to_tensor().take_indices(self.lead_columns, axis=1).swap_last_axes()
        X = concat_tensors([repeated, by_lead]).reshape(-1, self.regressor.column_count)
        predictions = self.regressor.to_tensor(X).reshape(-1, LEADS)
        if self.spec.kind is MemberKind.INDEPENDENT:
            gaps = (predictions.reshape(0, 1, -1) - select_median(graph.base)) / graph.spread
            predictions = gaps.apply_op("Tanh").reshape(0, -1) * _INDEPENDENT_SCALES
        return predictions


def list_member_specs(model: Any, uses_outlook: bool) -> tuple[MemberSpec, ...]:
    """Return the members of `model`, which is a `--model` choice or a scikit-learn regressor."""
    if not isinstance(model, str):
        return (MemberSpec(type(model).__name__, create_custom_family(model)),)
    if model == BLEND:
        return _OUTLOOK_MEMBERS if uses_outlook else _HISTORY_MEMBERS
    return (MemberSpec(model, get_family(model)),)


def get_search_space(spec: MemberSpec) -> SearchSpace:
    """Return the hyperparameters that are tuned with `spec`, a model's first member."""
    return COMMON_SPACE | (_DIRECT_SPACE if spec.kind is MemberKind.DIRECT else {}) | dict(spec.family.space)


def fit_member(
    spec: MemberSpec,
    samples: TrainingSamples,
    ranked_columns: Ints,
    groups: ColumnGroups,
    settings: Settings,
    size_factor: float,
    effort: float,
    seed: int,
) -> Member:
    """Fit to `samples`, by their weights. `ranked_columns` are the context features to use, best first."""
    settings = get_default_settings(get_search_space(spec)) | settings | dict(spec.settings)
    settings |= {
        name: max(2, round(settings[name] * size_factor)) for name in settings.keys() & _SIZE_SETTINGS
    }
    # Fewer rows alone save no time, because a direct member's batches shrink with the row count.
    for name in settings.keys() & ({"epochs"} if spec.kind is MemberKind.DIRECT else {"steps"}):
        settings[name] = max(2, round(settings[name] * effort**0.5))
    columns, lead_columns = _select_columns(spec, ranked_columns, groups, samples.by_lead.shape[2])
    column_scales = None
    if spec.kind is MemberKind.DIRECT:
        # One weight serves a row's bands, so a band of less weight is shrunk to 0 instead.
        weights = samples.weight.max(axis=1)
        rows = np.flatnonzero(weights)
        X, weights = samples.context[rows].take(columns, 1), weights[rows]
        y = (samples.residual * samples.weight)[rows] / weights[:, None] * _BAND_SCALES
        is_climatology = np.isin(columns, groups.climatology)
        column_scales = np.where(is_climatology, settings["climatology"], 1).astype(np.float32)
    else:
        cells = np.argwhere(samples.weight > 0)
        rows, leads = cells[subsample_indices(round(spec.max_cell_count * effort), len(cells), seed)].T
        X = np.hstack(
            [samples.context.take(columns, 1)[rows], samples.by_lead[rows, leads].take(lead_columns, 1)]
        )
        y = (samples.clipped_target if spec.kind is MemberKind.INDEPENDENT else samples.residual)[rows, leads]
        weights = samples.weight[rows, leads]
    regressor = fit_regressor(
        spec.family, X, y, settings, weights / weights.mean(), seed, column_scales=column_scales
    )
    return Member(spec, columns, lead_columns, regressor)


def _select_columns(
    spec: MemberSpec, ranked_columns: Ints, groups: ColumnGroups, lead_column_count: int
) -> tuple[Ints, Ints]:
    """Return the indices of the context features and of the lead's features that a member reads."""
    selected = ranked_columns[: spec.max_context_count]
    if spec.kind is MemberKind.DIRECT:
        return np.union1d(selected, groups.climatology), np.arange(0)
    if spec.kind is MemberKind.INDEPENDENT:
        columns = np.setdiff1d(np.union1d(selected, groups.levels), groups.base_context)
        return columns, groups.independent_by_lead
    return np.sort(selected), np.arange(lead_column_count)


def flatten_leads(context: Floats, by_lead: Floats) -> Floats:
    """Return [row × lead, feature]: each lead's features, after those of its origin."""
    return np.hstack([np.repeat(context, by_lead.shape[1], axis=0), by_lead.reshape(-1, by_lead.shape[2])])
