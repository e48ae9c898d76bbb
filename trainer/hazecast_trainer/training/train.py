"""Runs training from raw hours to a model file."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.outlook import Outlook
from hazecast_trainer.models.regressor import check_custom_estimator
from hazecast_trainer.training.model_builder import EvaluatedStage, build_model_file, measure_latency
from hazecast_trainer.training.options import TrainingOptions
from hazecast_trainer.training.site_history import SiteHistory, create_site_history
from hazecast_trainer.training.stage_trainer import StageTrainer
from hazecast_trainer.training.training_report import CandidateMetrics, TrainingSummary
from hazecast_trainer.tuning.workers import use_workers

# The size factors of the first target's members and of the others'. 0 leaves a target uncorrected.
_SIZE_FACTORS = ((1, 1), (1, 0.5), (0.5, 0.25), (0.25, 0.1), (0.1, 0), (0, 0))

ProgressCallback = Callable[..., None]


@dataclass(frozen=True)
class TrainingResult:
    """A trained model's ONNX file, and a summary of the run."""

    model_bytes: bytes
    summary: TrainingSummary


def train_model(
    raw: HourlyTable,
    config: Config,
    options: TrainingOptions | None = None,
    outlooks: Sequence[Outlook] = (),
    progress: ProgressCallback | None = None,
) -> TrainingResult:
    """Train on the unscreened hours `raw`, and return the largest model that fits `options.max_size`.

    `progress` is called with the keywords `description`, `completed` and, at first, `total`.
    Raises `UserError` if the history or the options allow no model.
    """
    options, progress = options or TrainingOptions(), progress or (lambda **_: None)
    if not isinstance(options.model, str):
        check_custom_estimator(options.model)
    progress(description="Building features", completed=0, total=1)
    site = create_site_history(raw, config, options, outlooks)
    if site.starter:
        _check_size(len(site.starter.data), options)
    with use_workers(options.jobs, options.scheduler):
        trainers = [*_iter_tuned_trainers(site, options, progress)]

        @cache
        def fit_stage(index: int, size_factor: float) -> EvaluatedStage:
            progress(
                description=f"Fitting {site.targets[index]}", completed=0.6 + 0.4 * index / len(trainers)
            )
            return trainers[index].fit_stage(size_factor)

        candidates: list[tuple[bytes, list[EvaluatedStage]]] = []
        for first, others in _SIZE_FACTORS:
            stages = [fit_stage(index, others if index else first) for index in range(len(trainers))]
            model_bytes = build_model_file(stages)
            if not candidates or model_bytes != candidates[-1][0]:
                candidates.append((model_bytes, stages))
            if len(model_bytes) <= options.max_size and not options.all_sizes:
                break
        uncorrected = [fit_stage(index, 0) for index in range(len(trainers))]
    _check_size(min(len(data) for data, _ in candidates), options)
    model_bytes, stages = next(each for each in candidates if len(each[0]) <= options.max_size)
    metrics = [
        CandidateMetrics(len(data), measure_latency(data, each[0]), each[0].mae, data is model_bytes)
        for data, each in candidates
        if options.all_sizes or data is model_bytes
    ]
    return TrainingResult(
        model_bytes, TrainingSummary.from_run(trainers, stages, uncorrected, metrics, options)
    )


def _check_size(min_size: int, options: TrainingOptions) -> None:
    if min_size > options.max_size:
        remedy = "Raise --max-size, or add --no-starter." if options.starter else "Raise --max-size."
        raise UserError(f"The smallest model takes at least {min_size / 1000:.0f} KB. {remedy}")


def _iter_tuned_trainers(
    site: SiteHistory, options: TrainingOptions, progress: ProgressCallback
) -> Iterator[StageTrainer]:
    """Yield a trainer for each target, which gets an equal share of the budget."""
    if options.budget is not None:
        options = replace(options, budget=options.budget / len(site.targets))
    trial_counter = itertools.count(1)
    for index, target in enumerate(site.targets):
        progress(description=f"Replaying the history of {target}", completed=0.6 * index / len(site.targets))
        trainer = StageTrainer(site, target, options, (False, True) if site.outlook_statistics else (False,))
        trainer.tune_settings(lambda _: progress(description=f"Tuning: {next(trial_counter)} tried"))
        yield trainer
