"""Prepares, tunes and fits the stage of one target."""

import time
from collections.abc import Callable, Mapping

import numpy as np

from hazecast_trainer.imputation.impute import impute_quantity
from hazecast_trainer.models.preprocessing import subsample_indices
from hazecast_trainer.training.calibration import compute_credibility
from hazecast_trainer.training.cross_validation import CrossValidation, create_cross_validation
from hazecast_trainer.training.dataset import TrainingDataset
from hazecast_trainer.training.model_builder import EvaluatedStage, evaluate_stage
from hazecast_trainer.training.options import TrainingOptions
from hazecast_trainer.training.site_history import SiteHistory
from hazecast_trainer.training.site_stage import Corrector, SiteStage
from hazecast_trainer.tuning.journal import Trial, open_journal
from hazecast_trainer.tuning.search import SearchResult, run_search
from hazecast_trainer.tuning.space import Settings

_EVALUATION_ORIGIN_COUNT = 1500


class StageTrainer:
    """`outlook_modes` has an entry for each corrector to train: whether it uses outlooks."""

    def __init__(
        self, site: SiteHistory, target: str, options: TrainingOptions, outlook_modes: tuple[bool, ...]
    ) -> None:
        self._start_time, self._options = time.monotonic(), options
        self.dataset = dataset = TrainingDataset(site, target)
        imputed = impute_quantity(site.table, site.groups, options.imputer, options.seed, target)
        self.imputed_hour_count = int(np.isnan(dataset.values).sum() - np.isnan(imputed).sum())
        self.validations: list[CrossValidation] = []
        self.searches: dict[bool, SearchResult] = {}  # by `CrossValidation.uses_outlook`
        effort = options.compute_effort(len(outlook_modes))
        for uses_outlook in outlook_modes:
            if len(origins := dataset.draw_origins(uses_outlook, effort, options.seed)):
                self.validations.append(create_cross_validation(dataset, origins, imputed, options, effort))
                count = round(_EVALUATION_ORIGIN_COUNT * max(effort, 0.3))
                self._evaluation_origins = origins.select_rows(subsample_indices(count, len(origins)))

    def tune_settings(self, on_trial: Callable[[Trial], object]) -> None:
        """Run a search for each corrector. Without `trials`, they get half of the remaining budget."""
        options, budget_seconds = self._options, None
        if options.budget is not None and options.trials is None:
            remaining = max(options.budget - (time.monotonic() - self._start_time), 0)
            budget_seconds = remaining / 2 / len(self.validations)
        for validation in (validation for validation in self.validations if validation.folds):
            with open_journal(validation, options.tuner) as journal_path:
                self.searches[validation.uses_outlook] = run_search(
                    validation.score_settings,
                    validation.search_space,
                    options.tuner,
                    max_trials=options.max_trials,
                    budget_seconds=budget_seconds,
                    seed=options.seed,
                    journal_path=journal_path,
                    on_trial=on_trial,
                )

    def fit_stage(self, size_factor: float) -> EvaluatedStage:
        """Fit the best settings with members of `size_factor` times their size. 0 fits only intervals."""
        settings = {mode: search.best_settings for mode, search in self.searches.items() if size_factor}
        return self.fit_settings(self.validations, settings, size_factor)

    def fit_settings(
        self, validations: list[CrossValidation], settings: Mapping[bool, Settings], size_factor: float = 1
    ) -> EvaluatedStage:
        """Fit a corrector for each of `validations`. One without `settings` gets no members."""
        correctors = []
        for validation in validations:
            is_covered = self.dataset.site.find_outlook_hours() | (not validation.uses_outlook)
            credibility = compute_credibility(int((self.dataset.has_reading & is_covered).sum()))
            if best := settings.get(validation.uses_outlook):
                correctors.append(
                    Corrector.fit(validation, best, size_factor, self._options.tuner, credibility)
                )
            else:
                correctors.append(Corrector.fit_intervals(validation, credibility))
        return evaluate_stage(SiteStage(self.dataset, correctors), self._evaluation_origins)
