"""Searches a space for the settings that minimize an objective."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import qmc

from hazecast_edge.data.arrays import Floats
from hazecast_trainer.registry import TUNERS, load_method
from hazecast_trainer.tuning.journal import Trial, append_trial, read_trials
from hazecast_trainer.tuning.optimizers import Optimizer
from hazecast_trainer.tuning.space import SearchSpace, Settings, decode_point, encode_defaults

Objective = Callable[[Settings], float]

_MAX_STALLED_GENERATIONS = 50  # without new settings; the space then counts as exhausted


@dataclass(frozen=True)
class SearchResult:
    """The trials of one search."""

    trials: list[Trial]  # in order; the first has the default settings
    resumed_count: int  # trials that were read from the journal

    @property
    def best_settings(self) -> Settings:
        return min(self.trials, key=lambda trial: trial.score).settings

    @property
    def best_score(self) -> float:
        return min(trial.score for trial in self.trials)

    @property
    def default_score(self) -> float:
        return self.trials[0].score

    @property
    def cpu_seconds(self) -> float:
        """The total over all workers."""
        return sum(trial.seconds for trial in self.trials)


def run_search(
    objective: Objective,
    space: SearchSpace,
    tuner: str = "pso",
    *,
    max_trials: int,
    budget_seconds: float | None = None,
    seed: int = 0,
    journal_path: Path | None = None,
    on_trial: Callable[[Trial], object] | None = None,
) -> SearchResult:
    """Evaluate `max_trials` distinct settings, or as many as start within `budget_seconds`.

    The defaults are always evaluated, first. The result depends on `seed` but not on the worker count, so a
    search resumes by running again and taking recorded scores from `journal_path`.
    """
    deadline = time.monotonic() + (math.inf if budget_seconds is None else budget_seconds)
    rng = np.random.default_rng(seed)
    optimizer: Optimizer = load_method(TUNERS, tuner)
    generations = optimizer(_create_first_generation(space, max_trials, rng), rng)
    recorded = {_to_key(trial.settings): trial for trial in read_trials(journal_path)} if journal_path else {}
    finished: dict[tuple[float, ...], Trial] = {}
    scattered = _ScatteredObjective(objective)

    generation = [decode_point(space, point) for point in next(generations)]
    defaults, stalled_count = generation[0], 0

    def can_start(settings: Settings) -> bool:
        return _to_key(settings) in recorded or settings is defaults or time.monotonic() < deadline

    while stalled_count < _MAX_STALLED_GENERATIONS:
        untried = {key: settings for settings in generation if (key := _to_key(settings)) not in finished}
        pending = list(untried.values())[: max(max_trials, 1) - len(finished)]
        jobs = (
            delayed(_run_trial)(scattered, settings, recorded.get(_to_key(settings)))
            for settings in itertools.takewhile(can_start, pending)
        )
        for trial in Parallel(return_as="generator", batch_size=1, pre_dispatch="n_jobs")(jobs):
            finished[_to_key(trial.settings)] = trial
            if journal_path and _to_key(trial.settings) not in recorded:
                append_trial(journal_path, trial)
            if on_trial:
                on_trial(trial)
        if len(finished) >= max_trials or untried.keys() - finished.keys():
            break
        stalled_count = 0 if untried else stalled_count + 1
        scores = np.array([finished[_to_key(settings)].score for settings in generation])
        generation = [decode_point(space, point) for point in generations.send(scores)]
    return SearchResult(list(finished.values()), len(finished.keys() & recorded.keys()))


@dataclass(eq=False)
class _ScatteredObjective:
    """Reports a large size, so that joblib sends it to a Dask cluster once instead of with every trial."""

    objective: Objective

    def __sizeof__(self) -> int:
        return 2**20


def _create_first_generation(space: SearchSpace, max_trials: int, rng: np.random.Generator) -> Floats:
    """Return the defaults and a Latin hypercube sample, as [point, dimension].

    The population size is about the number of generations, so that a short search still iterates.
    """
    size = min(max(round(math.sqrt(max(max_trials, 1))), 4), 40)
    return np.vstack([encode_defaults(space), qmc.LatinHypercube(len(space), seed=rng).random(size - 1)])


def _run_trial(scattered: _ScatteredObjective, settings: Settings, recorded: Trial | None) -> Trial:
    if recorded:
        return recorded
    start = time.thread_time()
    score = float(scattered.objective(settings))
    return Trial(settings, score if math.isfinite(score) else math.inf, time.thread_time() - start)


def _to_key(settings: Settings) -> tuple[float, ...]:
    return tuple(settings.values())
