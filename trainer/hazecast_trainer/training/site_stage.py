"""One target's stage of a site's model: the correctors of the base curve, their fitting and their export.

One corrector is trained without outlooks. With outlooks, a second takes over at the leads that one covers.
So where the outlook is absent, stale or has ended, the correction is that of a history-only model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from joblib import Parallel, delayed

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.inference.onnx_stages import Stage
from hazecast_trainer.features.curves import build_forecast_output, restore_base_in_smoke
from hazecast_trainer.models.onnx_builder import Tensor
from hazecast_trainer.training.calibration import Calibration, compute_credibility, tune_member_weights
from hazecast_trainer.training.cross_validation import CrossValidation, Fold
from hazecast_trainer.training.dataset import Origins, TrainingDataset
from hazecast_trainer.training.ensemble import Member
from hazecast_trainer.training.samples import TrainingSamples
from hazecast_trainer.tuning.search import SearchResult
from hazecast_trainer.tuning.space import Settings

_VERIFICATION_ORIGIN_COUNT = 200


@dataclass(frozen=True)
class Corrector:
    """Calibrated members. Without members, it adjusts only the intervals."""

    uses_outlook: bool
    calibration: Calibration
    members: Sequence[Member] = ()  # fitted on all rows
    fold_members: Sequence[tuple[Fold, Sequence[Member]]] = ()
    columns: Ints = field(default_factory=lambda: np.zeros(0, int))  # the context features kept, best first
    weight_search: SearchResult | None = None

    @classmethod
    def fit_intervals(cls, validation: CrossValidation, credibility: float) -> Self:
        samples = validation.samples
        shifts, weights = np.zeros((0, *samples.target.shape), np.float32), np.zeros((0, LEADS), np.float32)
        return cls(validation.uses_outlook, Calibration.fit(samples, shifts, weights, credibility))

    @classmethod
    def fit(
        cls,
        validation: CrossValidation,
        settings: Settings,
        size_factor: float,
        tuner: str,
        credibility: float,
    ) -> Self:
        """Fit the members on every fold and on all rows, and calibrate on the out-of-fold predictions."""
        jobs = (
            delayed(validation.fit_members)(settings, size_factor, fold) for fold in (None, *validation.folds)
        )
        members, *by_fold = Parallel()(jobs)
        fold_members, samples = [*zip(validation.folds, by_fold, strict=True)], validation.samples
        shifts, rows = _predict_out_of_fold(fold_members, samples, validation.hours)
        weights, search = tune_member_weights(
            samples, rows, shifts, tuner, validation.effort, validation.seed
        )
        calibration = Calibration.fit(samples.select_rows(rows), shifts[:, rows], weights, credibility)
        columns = validation.select_columns(settings["features"] * size_factor)
        return cls(validation.uses_outlook, calibration, members, fold_members, columns, search)

    def predict(self, samples: TrainingSamples) -> Floats:
        """Return the curve [row, lead, output] that the graph computes."""
        shifts = np.array([member.predict(samples) for member in self.members], np.float32)
        return self.calibration.predict(samples, shifts.reshape(-1, *samples.target.shape))

    def predict_out_of_fold(self, samples: TrainingSamples, hours: Ints) -> Floats:
        """Return the curve [row, lead, output], each row from members that were not fitted near its hour."""
        return self.calibration.predict(samples, _predict_out_of_fold(self.fold_members, samples, hours)[0])

    def to_tensor(self, dataset: TrainingDataset) -> Tensor:
        """Add `predict` to the site's graph, and return [B, output, lead]."""
        features, graph = dataset.features.select_set(self.uses_outlook), dataset.site.graph
        shifts = {
            index: member.to_tensor(features, graph)
            for index, member in enumerate(self.members)
            if self.calibration.member_weights[index].any()
        }
        return self.calibration.to_tensor(graph.base, graph.spread, shifts)


@dataclass(frozen=True)
class SiteStage:
    """The correctors of one target. One that uses outlooks comes last."""

    dataset: TrainingDataset
    correctors: Sequence[Corrector]

    def predict_out_of_fold(self, samples: TrainingSamples, hours: Ints) -> Floats:
        """Return [row, lead, output] in µg/m³."""
        curve = self._mix_curves(samples, lambda corrector: corrector.predict_out_of_fold(samples, hours))
        return samples.to_concentrations(curve)

    def build_forecast(self, origins: Origins) -> Tensor:
        """Add the stage to the site's graph, check it at some of `origins`, and return its output."""
        dataset, graph = self.dataset, self.dataset.site.graph
        curve = graph.base
        for corrector in self.correctors:
            corrected = corrector.to_tensor(dataset)
            curve = (
                curve + (corrected - curve) * graph.outlook_coverage if corrector.uses_outlook else corrected
            )
        self._verify_graph(curve, origins)
        max_smoke_threshold = None
        if dataset.site.starter:
            max_level = float(np.nanquantile(dataset.values, 0.999))
            curve = restore_base_in_smoke(curve, graph.base, graph.history, dataset.target, max_level)
        elif dataset.target == "pm25":
            # A short history underestimates the site's ordinary maximum, so dividing raises the limit.
            maximum = float(np.nanquantile(dataset.values, 0.9999))
            max_smoke_threshold = maximum / compute_credibility(dataset.hour_count)
        return build_forecast_output(curve, graph.history, max_smoke_threshold)

    def _mix_curves(self, samples: TrainingSamples, predict: Callable[[Corrector], Floats]) -> Floats:
        curve = samples.base
        for corrector in self.correctors:
            share = samples.outlook_coverage[..., None] if corrector.uses_outlook else 1
            curve = curve + (predict(corrector) - curve) * share
        return curve

    def _verify_graph(self, curve: Tensor, origins: Origins) -> None:
        """Raise `UserError` unless ONNX Runtime reproduces the fitted members.

        A converter can be wrong without any error, especially on missing values.
        """
        step, rng = len(origins) // _VERIFICATION_ORIGIN_COUNT + 1, np.random.default_rng(0)
        inputs = self.dataset.build_inputs(origins.select_rows(slice(None, None, step)))
        for values in (
            inputs.history[::2, :-1],
            inputs.own[::2, :-1],
            inputs.others[::2],
            inputs.outlook[::2],
        ):
            values[rng.random(values.shape) < 0.3] = np.nan
        inputs.own[::5] = inputs.others[::5] = inputs.outlook[::5] = np.nan
        samples = self.dataset.extract_features(inputs)
        expected = self._mix_curves(samples, lambda corrector: corrector.predict(samples))
        model = curve.graph.build_model(logs=(curve.swap_last_axes(), expected.shape[1:]))
        actual = Stage(model.SerializeToString()).run(inputs._asdict())[0]
        # A few mismatches are expected: an input within rounding error of a split can take either branch.
        if (mismatch_rate := np.mean(~(abs(actual - expected) < 0.003))) > 0.002:
            raise UserError(
                f"ONNX Runtime disagrees with the fitted model on {mismatch_rate:.1%} of the values checked, "
                "so no file was written. Choose another --model, or upgrade skl2onnx and onnxmltools."
            )


def _predict_out_of_fold(
    fold_members: Sequence[tuple[Fold, Sequence[Member]]], samples: TrainingSamples, hours: Ints
) -> tuple[Floats, Bools]:
    """Return the shifts [member, row, lead], and a mask of the rows that are in a fold. The others get 0."""
    member_count = len(fold_members[0][1]) if fold_members else 0
    shifts, is_predicted = (
        np.zeros((member_count, *samples.target.shape), np.float32),
        np.zeros(len(hours), bool),
    )
    for fold, members in fold_members:
        if len(fold_samples := samples.select_rows(rows := fold.find_validation_rows(hours))):
            shifts[:, rows], is_predicted[rows] = [member.predict(fold_samples) for member in members], True
    return shifts, is_predicted
