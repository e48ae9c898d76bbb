"""Splits samples by time into folds. Each fold is predicted by members that were fitted on the others."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.data.forecasts import LEADS
from hazecast_trainer.features.site_graph import ColumnGroups
from hazecast_trainer.models.selection import rank_features
from hazecast_trainer.training.calibration import RelativeError
from hazecast_trainer.training.dataset import Origins, TrainingDataset
from hazecast_trainer.training.ensemble import (
    COMMON_SPACE,
    Member,
    MemberKind,
    MemberSpec,
    fit_member,
    get_search_space,
    list_member_specs,
)
from hazecast_trainer.training.options import TrainingOptions
from hazecast_trainer.training.samples import TrainingSamples, draw_leads, gather_at_offsets
from hazecast_trainer.training.site_history import MIN_TRAINING_HOURS
from hazecast_trainer.tuning.space import SearchSpace, Settings

_FOLD_COUNT = 4
_HOURS_PER_YEAR = 8766
_TRIAL_WEIGHTS = (0.3, 0.6, 1)  # of a trial's correction


@dataclass(frozen=True)
class Fold:
    """One validation period, and the samples that may be used to predict it."""

    validation_hours: range  # indices into the site's table
    training_rows: Ints  # their targets overlap neither the validation hours nor those hours' targets
    ranking: Ints  # of the context features, from the training rows only

    def find_validation_rows(self, hours: Ints) -> slice:
        """Return the range of the ascending `hours` that is in the validation period."""
        return slice(*np.searchsorted(hours, (self.validation_hours.start, self.validation_hours.stop)))


@dataclass(frozen=True)
class CrossValidation:
    """Everything that a trial needs. It can be pickled and sent to a worker."""

    samples: TrainingSamples  # with input dropout; imputed targets have weight 0
    sensors: Ints  # [row]
    hours: Ints  # [row]
    uses_outlook: bool
    is_imputed: Bools  # [row, lead]
    folds: list[Fold]
    column_groups: ColumnGroups
    member_specs: tuple[MemberSpec, ...]
    selects_features: bool
    effort: float
    seed: int

    @property
    def ranking(self) -> Ints:
        """The context features, ordered by their mean rank over the folds."""
        ranks = np.array([np.argsort(fold.ranking) for fold in self.folds])
        return np.argsort(ranks.sum(axis=0), kind="stable")

    @property
    def search_space(self) -> SearchSpace:
        return get_search_space(self.member_specs[0])

    def replace_model(self, model: object) -> Self:
        return replace(self, member_specs=list_member_specs(model, self.uses_outlook))

    def select_columns(self, fraction: float, fold: Fold | None = None) -> Ints:
        """Return the indices of the best `fraction` of the context features, best first."""
        ranking = fold.ranking if fold else self.ranking
        return ranking[: max(1, round(fraction * len(ranking)))] if self.selects_features else ranking

    def fit_members(self, settings: Settings, size_factor: float, fold: Fold | None = None) -> list[Member]:
        """Fit every member on the training rows of `fold`, or on all rows if it is None."""
        samples = replace(self.samples, weight=self._compute_weights(settings, fold))
        seed, groups = self.seed + (fold.validation_hours.start if fold else 0), self.column_groups
        columns = self.select_columns(settings["features"] * size_factor, fold)
        tuned = {name: value for name, value in settings.items() if name not in COMMON_SPACE}
        return [
            fit_member(spec, samples, columns, groups, {} if index else tuned, size_factor, self.effort, seed)
            for index, spec in enumerate(self.member_specs)
        ]

    def score_settings(self, settings: Settings) -> float:
        """Return the validation MAE at the best weight of the correction, as a fraction of the base's.

        To save time only the first member is fitted, and one that is not direct only on every second fold.
        """
        first_only = replace(self, member_specs=self.member_specs[:1], effort=self.effort / 2)
        shifts = np.zeros_like(self.samples.target)
        is_scored = np.zeros(len(shifts), bool)
        for fold in self.folds if self.member_specs[0].kind is MemberKind.DIRECT else self.folds[::-2]:
            if len(samples := self.samples.select_rows(rows := fold.find_validation_rows(self.hours))):
                (member,) = first_only.fit_members(settings, 1, fold)
                shifts[rows], is_scored[rows] = member.predict(samples), True
        error = RelativeError(self.samples, is_scored)
        return min(error.measure_shifts(weight * shifts[is_scored]) for weight in _TRIAL_WEIGHTS)

    def _compute_weights(self, settings: Settings, fold: Fold | None) -> Floats:
        """Return the sample weights [row, lead], which are 0 outside the training rows of `fold`.

        A sample's age counts from the period to predict.
        """
        samples = self.samples
        period = fold.validation_hours if fold else range(self.hours[-1], self.hours[-1])
        age_hours = np.maximum(period.start - self.hours, self.hours - period.stop).clip(0)
        recency = 0.5 ** (age_hours / _HOURS_PER_YEAR / settings["memory"])
        level = np.exp(settings["level_power"] * samples.relative_level.clip(-2, 2))
        rows, row_weights = fold.training_rows if fold else slice(None), np.zeros(len(samples))
        row_weights[rows] = (recency * level)[rows]
        weights: Floats = (samples.weight + settings["repaired"] * self.is_imputed) * row_weights[:, None]
        return weights.astype(np.float32)


def create_cross_validation(
    dataset: TrainingDataset, origins: Origins, imputed: Floats, options: TrainingOptions, effort: float
) -> CrossValidation:
    """Extract samples at `origins` and split them. A short history may give no folds.

    An imputer reads hours after a gap, so `imputed` [sensor, hour] supplies targets but never inputs.
    """
    rng = np.random.default_rng(options.seed)
    samples = dataset.extract_samples(origins, draw_leads(len(origins), rng), dropout_rng=rng)
    targets = gather_at_offsets(imputed, origins.sensors, origins.hours, samples.leads)
    is_used = ~np.isnan(targets) & ((samples.outlook_coverage > 0) | (not origins.uses_outlook))
    samples = replace(samples, target=samples.to_logs(targets), weight=samples.weight * is_used)
    return CrossValidation(
        samples,
        origins.sensors,
        origins.hours,
        origins.uses_outlook,
        is_imputed=is_used & (samples.weight == 0),
        folds=_create_folds(samples, origins.hours, dataset.site.table.length, options),
        column_groups=ColumnGroups.from_features(dataset.features.select_set(origins.uses_outlook)),
        member_specs=list_member_specs(options.model, origins.uses_outlook),
        selects_features=options.selector != "none",
        effort=effort,
        seed=options.seed,
    )


def rank_context_features(
    samples: TrainingSamples, selector: str, seed: int, rows: Ints | slice = slice(None)
) -> Ints:
    """Rank the context features by how well they explain the residuals at short, medium and long leads."""
    residuals = samples.residual.reshape(len(samples), 3, -1).mean(axis=2)
    return rank_features(samples.context[rows], residuals[rows], selector, seed)


def _create_folds(
    samples: TrainingSamples, hours: Ints, hour_count: int, options: TrainingOptions
) -> list[Fold]:
    edges = [0, *(int(hours[len(hours) * n // _FOLD_COUNT]) for n in range(1, _FOLD_COUNT)), hour_count]
    folds, has_target = [], samples.weight.any(axis=1)
    for start, end in pairwise(edges):
        rows = np.flatnonzero(((hours < start - LEADS) | (hours >= end + LEADS)) & has_target)
        if len(np.unique(hours[rows])) >= MIN_TRAINING_HOURS and start < end:
            ranking = rank_context_features(samples, options.selector, options.seed, rows)
            folds.append(Fold(range(start, end), rows, ranking))
    return folds
